"""The real-gated linear recurrent unit, after De and others: a gate is the exponent of each unit's decay."""

from sympy import Eq, sqrt

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, t

X, H = dims(X=8, H=32)
x, h = Input("x", X), Var("h", H)
Lambda = Param("Lambda", H, init=lambda rng, shape: rng.uniform(2, 5, shape))

u, r, i = (Param(f"W_{name}", H, X) @ x[t] + Param(f"b_{name}", H) for name in "uri")
a = sigmoid(Lambda) ** (8 * sigmoid(r))

rg_lru = Recurrence(Eq(h[t], a * h[t - 1] + sqrt(1 - a**2) * sigmoid(i) * u), outputs=[h])
