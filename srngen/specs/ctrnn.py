"""Noisy continuous-time rate network under Dale's law: a unit only excites, or only inhibits.

The input `noise` takes standard normal samples.
"""

import numpy as np
from sympy import Abs, Eq, sqrt

from srngen import Input, Param, Recurrence, Var, dims, matmul, relu, t


def every_fifth_inhibits(rng, shape):
    return np.resize([1, 1, 1, 1, -1], shape)


def balanced(rng, shape):
    """Inhibitory columns are four times as strong, to cancel the four excitatory ones."""
    return rng.uniform(0, 0.4, shape) * np.resize([1, 1, 1, 1, 4], shape[1]) / shape[1] ** 0.5


X, H, Y = dims(X=8, H=40, Y=4)
x, noise = Input("x", X), Input("noise", H)
h, r, y = Var("h", H), Var("r", H), Var("y", Y)
W_in, W, b = Param("W_in", H, X), Param("W", H, H, init=balanced), Param("b", H)
W_out = Param("W_out", Y, H)
signs = Param("signs", H, init=every_fifth_inhibits, trainable=False)
alpha, sigma = 0.2, 0.15  # the time step over the time constant, and the noise level

current = matmul(Abs(W) * signs, r[t - 1]) + W_in @ x[t] + b

ctrnn = Recurrence(
    Eq(h[t], (1 - alpha) * h[t - 1] + alpha * current + sqrt(2 * alpha) * sigma * noise[t]),
    Eq(r[t], relu(h[t])),
    Eq(y[t], W_out @ r[t]),
    outputs=[y],
)
