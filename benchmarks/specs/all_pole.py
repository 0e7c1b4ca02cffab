"""An all-pole filter of order K, as in linear prediction."""

import numpy as np
from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, t


def stable(rng, shape, radius=0.95):
    """No pole lies beyond the radius."""
    shares = rng.uniform(-1, 1, shape)
    return shares / abs(shares).sum() * radius ** np.arange(1, len(shares) + 1)


(K,) = dims(K=16)
x, y, a = Input("x"), Var("y"), Param("a", K, init=stable)

all_pole = Recurrence(Eq(y[t], x[t] - a[::-1] @ y[t - K : t]), outputs=[y])
