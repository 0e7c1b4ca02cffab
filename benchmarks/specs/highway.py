"""Recurrent highway network of depth three, after Zilly and others: three dependent products a step."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, split, t

X, H = dims(X=8, H=32)
x, s_1, s_2, h = Input("x", X), Var("s_1", H), Var("s_2", H), Var("h", H)
W = Param("W", 2 * H, X)


def layer(depth, s, drive=0):
    R, b = Param(f"R_{depth}", 2 * H, H), Param(f"b_{depth}", 2 * H)
    candidate, gate = split(drive + R @ s + b, 2)
    return s + sigmoid(gate) * (tanh(candidate) - s)


highway = Recurrence(
    Eq(s_1[t], layer(1, h[t - 1], W @ x[t])),
    Eq(s_2[t], layer(2, s_1[t])),
    Eq(h[t], layer(3, s_2[t])),
    outputs=[h],
)
