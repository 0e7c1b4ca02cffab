"""Holt-Winters smoothing, with an additive trend and a multiplicative season of M steps."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, t

(M,) = dims(M=12)
y, forecast = Input("y"), Var("forecast")
level, trend, season = Var("level", initial=1), Var("trend"), Var("season", initial=1)
alpha, beta, gamma = Param("alpha", init=0.3), Param("beta", init=0.05), Param("gamma", init=0.2)

expected = level[t - 1] + trend[t - 1]

holt_winters = Recurrence(
    Eq(forecast[t], expected * season[t - M]),
    Eq(level[t], alpha * y[t] / season[t - M] + (1 - alpha) * expected),
    Eq(trend[t], beta * (level[t] - level[t - 1]) + (1 - beta) * trend[t - 1]),
    Eq(season[t], gamma * y[t] / level[t] + (1 - gamma) * season[t - M]),
    outputs=[forecast],
)
