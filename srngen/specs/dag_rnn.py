"""DAG network on a grid: each node sums the states of its left and upper neighbours.

The steps are the nodes in raster order. The inputs `left` and `up` are 1 where that edge exists, else 0.
"""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, t

X, H, width = dims(X=8, H=32, width=4)
x, left, up, h = Input("x", X), Input("left"), Input("up"), Var("h", H)
U, W, b = Param("U", H, X), Param("W", H, H), Param("b", H)

predecessors = left[t] * h[t - 1] + up[t] * h[t - width]

dag_rnn = Recurrence(
    Eq(h[t], tanh(U @ x[t] + W @ predecessors + b)),
    outputs=[h],
)
