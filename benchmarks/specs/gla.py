"""Gated linear attention, after Yang and others: the input sets how fast each row of N matrices fades."""

from sympy import Eq, exp, log, sqrt

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t


def by_fan_in(rng, shape):
    return rng.uniform(-1, 1, shape) / shape[-1] ** 0.5


X, N, D = dims(X=8, N=2, D=8)
x, S, o = Input("x", X), Var("S", N, D, D), Var("o", N, D)

q, k, v, gate = (Param(f"W_{name}", N, D, X, init=by_fan_in) @ x[t] for name in "qkvg")
alpha = exp(log(sigmoid(gate)) / 16)

gla = Recurrence(
    Eq(S[t], einsum("ni,nij->nij", alpha, S[t - 1]) + einsum("ni,nj->nij", k, v)),
    Eq(o[t], einsum("ni,nij->nj", q, S[t]) / sqrt(D)),
    outputs=[o],
)
