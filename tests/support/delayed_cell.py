"""A small cell with a learned start, a Static and a lag of two, and its arguments under vmap."""

import numpy as np
from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Static, Var, t

T, B, X, H, M = 4, 2, 2, 3, 3


def spec():
    x, s, h = Input("x", X), Static("s", H), Var("h", H, initial=tanh(Param("start", H)))
    return Recurrence(
        Eq(h[t], tanh(Param("W", H, X) @ x[t] + Param("U", H, H) @ h[t - 1] + s * h[t - 2])), outputs=[h]
    )


def draw(*front, batch=B):
    """The params, x, s, the state, the lengths and the resets, each with these axes in front."""
    rng = np.random.default_rng([batch, *front])

    def noise(*shape):
        return rng.normal(size=(*front, *shape))

    params = {"start": noise(H), "W": noise(H, X), "U": noise(H, H)}
    masks = rng.integers(2, T + 1, (*front, batch)), rng.random((*front, T, batch)) < 0.3
    return [params, noise(T, batch, X), noise(batch, H), noise(2, batch, H), *masks]


AXES = {
    "inputs": (None, 0, 0, None, None, None),
    "state": (None, None, None, 0, None, None),
    "masks": (None, None, None, None, 0, 0),
    "params": (0, None, None, None, None, None),
    "one param": ({"start": None, "W": None, "U": 0}, 0, None, None, 0, None),
    "all": (0,) * 6,
}


def mapped_over(axes, single, many):
    if isinstance(axes, tuple):
        return [mapped_over(*each) for each in zip(axes, single, many, strict=True)]
    if isinstance(axes, dict):
        return {name: mapped_over(axis, single[name], many[name]) for name, axis in axes.items()}
    return single if axes is None else many
