"""Elman network: the hidden layer sees its own previous value."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, t

X, H, Y = dims(X=8, H=32, Y=4)
x, h, y = Input("x", X), Var("h", H), Var("y", Y)
W_h, U_h, b_h = Param("W_h", H, X), Param("U_h", H, H), Param("b_h", H)
W_y, b_y = Param("W_y", Y, H), Param("b_y", Y)

elman = Recurrence(
    Eq(h[t], tanh(W_h @ x[t] + U_h @ h[t - 1] + b_h)),
    Eq(y[t], sigmoid(W_y @ h[t] + b_y)),
    outputs=[y],
)
