"""The second-order network that `induce` trains: each symbol has its own matrix and its own bias."""

import numpy as np
from sympy import Eq, tanh

from srngen.language import Input, Param, Recurrence, Var, dims, einsum, t

X, H = dims(X=3, H=32)
x, h, y = Input("x", X), Var("h", H), Var("y")
# Small matrices make a network that forgets, so it first learns what the last few symbols decide.
W = Param("W", H, H, X, init=lambda rng, shape: rng.normal(0, 0.5 / np.sqrt(shape[1]), shape))
b = Param("b", H, X, init=lambda rng, shape: rng.normal(0, 0.3, shape))
w_y, b_y = Param("w_y", H), Param("b_y", init=0.5)

acceptor = Recurrence(
    Eq(h[t], tanh(einsum("ijk,j,k->i", W, h[t - 1], x[t]) + b @ x[t])),
    Eq(y[t], w_y @ h[t] / 2 + b_y),
    outputs=[y],
)
