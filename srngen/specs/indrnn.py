"""Independently recurrent network: each unit sees only its own past."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, relu, t

X, H = dims(X=8, H=32)
x, h = Input("x", X), Var("h", H)
W, b = Param("W", H, X), Param("b", H, init=0)
u = Param("u", H, init=lambda rng, shape: rng.uniform(0, 1, shape))

indrnn = Recurrence(
    Eq(h[t], relu(W @ x[t] + u * h[t - 1] + b)),
    outputs=[h],
)
