"""Linear recurrent unit, after Orvieto and others: a diagonal, complex recurrence inside the unit circle."""

import numpy as np
from sympy import Eq, I, exp, re

from srngen import Input, Param, Recurrence, Var, dims, t


def radii(shape, least=0.9, most=0.999):
    """They cover a ring evenly."""
    return np.sqrt(np.linspace(least**2, most**2, *shape))


X, H = dims(X=8, H=32)
u, x, y = Input("u", X), Var("x", H, complex=True), Var("y", X)
nu = Param("nu", H, init=lambda rng, shape: np.log(-np.log(radii(shape))))
theta = Param("theta", H, init=lambda rng, shape: np.log(rng.uniform(0.01, np.pi, shape)))
gamma = Param("gamma", H, init=lambda rng, shape: np.log(1 - radii(shape) ** 2) / 2)
B, C, D = Param("B", H, X, complex=True), Param("C", X, H, complex=True), Param("D", X)

eigenvalues = exp(-exp(nu) + I * exp(theta))

lru = Recurrence(
    Eq(x[t], eigenvalues * x[t - 1] + exp(gamma) * (B @ u[t])),
    Eq(y[t], re(C @ x[t]) + D * u[t]),
    outputs=[y],
)
