"""Sparse echo state network: each unit of the frozen reservoir reads K others, so a step costs H * K."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, t, take, total


def reservoir(rng, shape, spectral_radius=0.9):
    """The radius is approximate, and closer in a large reservoir."""
    return rng.standard_normal(shape) * spectral_radius / shape[1] ** 0.5


X, H, K, Y = dims(X=1, H=100, K=8, Y=1)
u, x, y = Input("u", X), Var("x", H), Var("y", Y)
sources = Param("sources", H, K, init=lambda rng, shape: rng.integers(shape[0], size=shape), trainable=False)
W_in, W = Param("W_in", H, X, trainable=False), Param("W", H, K, init=reservoir, trainable=False)
a = Param("a", init=0.3, trainable=False)  # the leak rate
W_out, b_out = Param("W_out", Y, H), Param("b_out", Y)

sparse_esn = Recurrence(
    Eq(x[t], (1 - a) * x[t - 1] + a * tanh(W_in @ u[t] + total(W * take(x[t - 1], sources)))),
    Eq(y[t], W_out @ x[t] + b_out),
    outputs=[y],
)
