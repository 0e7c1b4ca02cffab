"""Gated DeltaNet, after Yang, Kautz and Hatamizadeh: each of N fading matrices learns by the delta rule."""

from sympy import Eq, exp, sqrt

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, softplus, t, total

X, N, D = dims(X=8, N=2, D=8)
x, S, o = Input("x", X), Var("S", N, D, D), Var("o", N, D)


def projected(name):
    z = Param(name, N, D, X, init=lambda rng, shape: rng.uniform(-1, 1, shape) / shape[-1] ** 0.5) @ x[t]
    return z * sigmoid(z)


def unit(v):
    return v / sqrt(total(v**2, keepdims=True) + 1e-6)


q, k, v = unit(projected("W_q")), unit(projected("W_k")), projected("W_v")
dt = softplus(Param("W_alpha", N, X) @ x[t] + Param("b_alpha", N, init=-3))
alpha, beta = exp(-exp(Param("log_decay", N)) * dt), sigmoid(Param("W_beta", N, X) @ x[t])

faded = einsum("n,nij->nij", alpha, S[t - 1])
error = v - einsum("nij,nj->ni", faded, k)

gated_deltanet = Recurrence(
    Eq(S[t], faded + einsum("n,ni,nj->nij", beta, error, k)),
    Eq(o[t], einsum("nij,nj->ni", S[t], q)),
    outputs=[o],
)
