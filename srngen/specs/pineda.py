"""Pineda's network: Euler steps of dx/dt = -x + g(W x) + I, which relax to a fixed point."""

from sympy import Eq

from srngen import Param, Recurrence, Static, Var, dims, sigmoid, t

(H,) = dims(H=16)
I, x = Static("I", H), Var("x", H)
W = Param("W", H, H)
dt = 0.2

pineda = Recurrence(
    Eq(x[t], x[t - 1] + dt * (-x[t - 1] + sigmoid(W @ x[t - 1]) + I)),
    outputs=[x],
)
