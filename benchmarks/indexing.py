"""Recurrences that index, each with a size that its cost should not follow."""

import numpy as np
import scipy.sparse
from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, argmax, constant, t, take, take_along_axis


def sparse_reservoir(units: int, inputs_each: int) -> Recurrence:
    weights = scipy.sparse.random_array((units, units), density=inputs_each / units, rng=0) / inputs_each
    h = Var("h", units)
    return Recurrence(Eq(h[t], tanh(constant(weights) @ h[t - 1] + Input("x", units)[t])), outputs=[h])


def delay_line(window: int, units: int = 16) -> Recurrence:
    """Each unit reads its own past at one lag."""
    h, rows = Var("h", units), np.random.default_rng(0).integers(window, size=(1, units))
    past = take_along_axis(h[t - window : t], constant(rows), 0)[0]
    return Recurrence(Eq(h[t], tanh(past + Input("x", units)[t])), outputs=[h])


def long_filter(taps: int) -> Recurrence:
    x, y, w = Input("x"), Var("y"), Param("w", taps)
    return Recurrence(Eq(y[t], sum(w[lag] * x[t - lag] for lag in range(taps))), outputs=[y])


def sampler(vocabulary: int, units: int = 64) -> Recurrence:
    """Given Gumbel noise, it draws a symbol from its own prediction and reads it at the next step."""
    h, symbol = Var("h", units), Var("symbol")
    E, U, W = Param("E", vocabulary, units), Param("U", units, units), Param("W", vocabulary, units)
    return Recurrence(
        Eq(h[t], tanh(take(E, symbol[t - 1]) + U @ h[t - 1])),
        Eq(symbol[t], argmax(W @ h[t] + Input("noise", vocabulary)[t])),
        outputs=[symbol],
    )
