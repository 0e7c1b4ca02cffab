"""GARCH(1, 1), after Bollerslev: the variance of returns, and twice their negative log-likelihood."""

from sympy import Eq, log

from srngen import Input, Param, Recurrence, Var, t

r, variance, loss = Input("r"), Var("variance", initial=1), Var("loss")
omega, alpha, beta = Param("omega", init=0.05), Param("alpha", init=0.1), Param("beta", init=0.85)

garch = Recurrence(
    Eq(variance[t], omega + alpha * r[t - 1] ** 2 + beta * variance[t - 1]),
    Eq(loss[t], log(variance[t]) + r[t] ** 2 / variance[t]),
    outputs=[loss],
)
