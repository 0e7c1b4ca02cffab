"""Convolutional LSTM, after Shi and others: an LSTM with peepholes at each pixel, whose gates see K by K."""

import math

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, conv, dims, sigmoid, split, t


def by_fan_in(rng, shape):
    return rng.uniform(-1, 1, shape) / math.prod(shape[:-1]) ** 0.5


height, width, X, H, K = dims(height=4, width=4, X=2, H=4, K=3)
x, c, h = Input("x", height, width, X), Var("c", height, width, H), Var("h", height, width, H)
W_x, W_h = Param("W_x", K, K, X, 4 * H, init=by_fan_in), Param("W_h", K, K, H, 4 * H, init=by_fan_in)
W_ci, W_cf, W_co = (Param(name, height, width, H) for name in ("W_ci", "W_cf", "W_co"))

i, f, g, o = split(conv(x[t], W_x) + conv(h[t - 1], W_h) + Param("b", 4 * H), 4, axis=-1)

conv_lstm = Recurrence(
    Eq(c[t], sigmoid(f + W_cf * c[t - 1]) * c[t - 1] + sigmoid(i + W_ci * c[t - 1]) * tanh(g)),
    Eq(h[t], sigmoid(o + W_co * c[t]) * tanh(c[t])),
    outputs=[h],
)
