"""DeltaNet, after Schlag, Irie and Schmidhuber: each of N matrices learns by the delta rule."""

from sympy import Eq, sqrt

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t, total

X, N, D = dims(X=8, N=2, D=8)
x, S, o = Input("x", X), Var("S", N, D, D), Var("o", N, D)


def projected(name):
    z = Param(name, N, D, X, init=lambda rng, shape: rng.uniform(-1, 1, shape) / shape[-1] ** 0.5) @ x[t]
    return z * sigmoid(z)


def unit(v):
    return v / sqrt(total(v**2, keepdims=True) + 1e-6)


q, k, v = unit(projected("W_q")), unit(projected("W_k")), projected("W_v")
beta = sigmoid(Param("W_beta", N, X) @ x[t])

deltanet = Recurrence(
    Eq(S[t], S[t - 1] + einsum("n,ni,nj->nij", beta, v - einsum("nij,nj->ni", S[t - 1], k), k)),
    Eq(o[t], einsum("nij,nj->ni", S[t], q)),
    outputs=[o],
)
