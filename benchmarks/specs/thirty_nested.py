"""Thirty functions inside one another."""

from sympy import Eq, sin, tanh

from srngen import Input, Param, Recurrence, Var, dims, softplus, t

(H,) = dims(H=32)
x, h, U, b = Input("x", H), Var("h", H), Param("U", H, H), Param("b", H)

value = U @ h[t - 1] + x[t]
for function in [tanh, sin, softplus] * 10:
    value = function(value + b)

thirty_nested = Recurrence(Eq(h[t], value), outputs=[h])
