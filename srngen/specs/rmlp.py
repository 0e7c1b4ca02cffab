"""Recurrent multilayer perceptron: stacked layers, each recurrent on itself."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, t

X, H, Y = dims(X=8, H=32, Y=4)
x, h_1, h_2, y = Input("x", X), Var("h_1", H), Var("h_2", H), Var("y", Y)
W_1, U_1, b_1 = Param("W_1", H, X), Param("U_1", H, H), Param("b_1", H)
W_2, U_2, b_2 = Param("W_2", H, H), Param("U_2", H, H), Param("b_2", H)
W_y, b_y = Param("W_y", Y, H), Param("b_y", Y)

rmlp = Recurrence(
    Eq(h_1[t], tanh(W_1 @ x[t] + U_1 @ h_1[t - 1] + b_1)),
    Eq(h_2[t], tanh(W_2 @ h_1[t] + U_2 @ h_2[t - 1] + b_2)),
    Eq(y[t], W_y @ h_2[t] + b_y),
    outputs=[y],
)
