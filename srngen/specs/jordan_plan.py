"""Serial order, after Jordan: a constant plan and a fading trace of the outputs choose the next output."""

from sympy import Eq

from srngen import Param, Recurrence, Static, Var, dims, sigmoid, t

X, H, Y = dims(X=4, H=16, Y=4)
plan, s, h, y = Static("plan", X), Var("s", Y), Var("h", H), Var("y", Y)
W_h, U_h, b_h = Param("W_h", H, X), Param("U_h", H, Y), Param("b_h", H)
W_y, b_y = Param("W_y", Y, H), Param("b_y", Y)
mu = Param("mu", init=0.5, trainable=False)

jordan_plan = Recurrence(
    Eq(h[t], sigmoid(W_h @ plan + U_h @ s[t] + b_h)),
    Eq(y[t], sigmoid(W_y @ h[t] + b_y)),
    Eq(s[t + 1], mu * s[t] + y[t]),
    outputs=[y],
)
