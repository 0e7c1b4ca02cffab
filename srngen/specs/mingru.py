"""minGRU, after Feng and others: a GRU whose gate and candidate do not see the state."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, t

X, H = dims(X=8, H=32)
x, z, h = Input("x", X), Var("z", H), Var("h", H)
W_z, b_z = Param("W_z", H, X), Param("b_z", H)
W_h, b_h = Param("W_h", H, X), Param("b_h", H)

mingru = Recurrence(
    Eq(z[t], sigmoid(W_z @ x[t] + b_z)),
    Eq(h[t], (1 - z[t]) * h[t - 1] + z[t] * (W_h @ x[t] + b_h)),
    outputs=[h],
)
