"""The second-order network that `induce` trains: each symbol has its own matrix, bias and gate."""

import numpy as np
from sympy import Eq, tanh

from srngen.language import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t

# Adam moves all weights at one pace, and a gate has further to go.
GATE_GAIN = 3


def acceptor(units: int, openness: float) -> Recurrence:
    """`openness` is the gates' logit at the start. A closed gate lets a symbol pass unnoticed."""
    X, H = dims(X=3, H=units)
    x, h, y = Input("x", X), Var("h", H), Var("y")
    # Small matrices make a network that forgets, so it first learns what the last few symbols decide.
    W = Param("W", H, H, X, init=lambda rng, shape: rng.normal(0, 0.5 / np.sqrt(shape[1]), shape))
    W_h = Param("W_h", H, X, init=lambda rng, shape: rng.normal(0, 0.3, shape))
    U_h, b_h = Param("U_h", H, H, init=0), Param("b_h", H, init=0)
    W_g, b_g = Param("W_g", H, X, init=0), Param("b_g", H, init=0)
    w_y, b_y = Param("w_y", H), Param("b_y", init=0.5)
    bias = Param("openness", init=openness, trainable=False)

    proposal = tanh(einsum("ijk,j,k->i", W, h[t - 1], x[t]) + W_h @ x[t] + U_h @ h[t - 1] + b_h)
    gate = sigmoid(GATE_GAIN * (W_g @ x[t] + b_g) + bias)
    return Recurrence(
        Eq(h[t], gate * proposal + (1 - gate) * h[t - 1]),
        Eq(y[t], w_y @ h[t] / 2 + b_y),
        outputs=[y],
    )
