"""Echo state network: a frozen, leaky reservoir under a trained linear read-out."""

import numpy as np
from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, t


def reservoir(rng, shape, spectral_radius=0.9):
    weights = rng.standard_normal(shape)
    return weights * spectral_radius / np.abs(np.linalg.eigvals(weights)).max()


X, H, Y = dims(X=1, H=100, Y=1)
u, x, y = Input("u", X), Var("x", H), Var("y", Y)
W_in = Param("W_in", H, X, trainable=False)
W = Param("W", H, H, init=reservoir, trainable=False)
a = Param("a", init=0.3, trainable=False)  # the leak rate
W_out, b_out = Param("W_out", Y, H), Param("b_out", Y)

esn = Recurrence(
    Eq(x[t], (1 - a) * x[t - 1] + a * tanh(W_in @ u[t] + W @ x[t - 1])),
    Eq(y[t], W_out @ x[t] + b_out),
    outputs=[y],
)
