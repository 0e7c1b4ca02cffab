"""Spiking layer with learned delays, after Hammouamri and others: each synapse reads its own past step.

A delay lies between 0 and K. It reads the two steps around it, in proportion, and so has a gradient.
"""

from sympy import Eq, Heaviside, Min, atan, floor, pi

from srngen import (
    Input,
    Param,
    Recurrence,
    Var,
    dims,
    sigmoid,
    stop_gradient,
    surrogate,
    t,
    take_along_axis,
    total,
)

X, H, K = dims(X=8, H=32, K=16)
x, v, s = Input("x", X), Var("v", H), Var("s", H)
W, D = Param("W", H, X), Param("D", H, X, init=lambda rng, shape: rng.logistic(size=shape))
beta, threshold = 0.8, 1

delay = K * sigmoid(D)
steps = Min(floor(delay), K - 1)
share = delay - steps
newer, older = (take_along_axis(x[t - K : t + 1], K - lag, axis=0) for lag in (steps, steps + 1))
current = total(W * ((1 - share) * newer + share * older))
excess = v[t] - threshold

delay_lif = Recurrence(
    Eq(v[t], beta * v[t - 1] * (1 - stop_gradient(s[t - 1])) + current),
    Eq(s[t], surrogate(Heaviside(excess), like=atan(pi * excess) / pi)),
    outputs=[s],
)
