"""Mamba's selective scan, after Gu and Dao: a state-space model whose input sets its step, B and C.

The input is held over each step. This is the scan alone, without the block's convolution and gate.
"""

import numpy as np
from sympy import Eq, exp
from sympy.codegen.cfunctions import expm1

from srngen import Input, Param, Recurrence, Var, dims, softplus, t

X, N = dims(X=8, N=8)
x, dt, h, y = Input("x", X), Var("dt", X), Var("h", X, N), Var("y", X)
W_B, W_C, W_dt, D = Param("W_B", N, X), Param("W_C", N, X), Param("W_dt", X, X), Param("D", X, init=1)
b_dt = Param("b_dt", X, init=lambda rng, shape: np.log(np.expm1(10 ** rng.uniform(-3, -1, shape))))
log_decay = Param("log_decay", X, N, init=lambda rng, shape: np.log(1 + np.arange(shape[-1])))

A, B, C = -exp(log_decay), W_B @ x[t], W_C @ x[t]
A_bar, B_bar = exp(dt[t][:, None] * A), expm1(dt[t][:, None] * A) / A * B

mamba = Recurrence(
    Eq(dt[t], softplus(W_dt @ x[t] + b_dt)),
    Eq(h[t], A_bar * h[t - 1] + B_bar * x[t][:, None]),
    Eq(y[t], h[t] @ C + D * x[t]),
    outputs=[y],
)
