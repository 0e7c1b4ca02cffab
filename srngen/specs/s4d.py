"""S4D, after Gu and others: each channel drives N complex modes of a diagonal state-space model.

The input is held over each step. The modes start as S4D-Lin's, and each stands for its conjugate too.
"""

import numpy as np
from sympy import Eq, I, exp, re
from sympy.codegen.cfunctions import expm1

from srngen import Input, Param, Recurrence, Var, dims, t, total

X, N = dims(X=8, N=8)
u, x, y = Input("u", X), Var("x", X, N, complex=True), Var("y", X)
log_decay = Param("log_decay", X, N, init=np.log(0.5))
frequency = Param("frequency", X, N, init=lambda rng, shape: np.pi * np.arange(shape[-1]))
log_dt = Param("log_dt", X, init=lambda rng, shape: rng.uniform(np.log(0.001), np.log(0.1), shape))
B, C, D = Param("B", X, N, init=1, complex=True), Param("C", X, N, complex=True), Param("D", X)

A, dt = -exp(log_decay) + I * frequency, exp(log_dt[:, None])
A_bar, B_bar = exp(dt * A), expm1(dt * A) / A * B

s4d = Recurrence(
    Eq(x[t], A_bar * x[t - 1] + B_bar * u[t][:, None]),
    Eq(y[t], 2 * re(total(C * x[t])) + D * u[t]),
    outputs=[y],
)
