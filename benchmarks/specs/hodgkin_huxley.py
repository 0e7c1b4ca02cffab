"""Hodgkin-Huxley neurons, in mV and ms: one alone, and N that gap junctions pull towards their mean."""

from sympy import Abs, Eq, Piecewise, exp
from sympy.codegen.cfunctions import expm1

from srngen import Input, Param, Recurrence, Var, dims, mean, sigmoid, t

(N,) = dims(N=8)
dt = 0.025


def ramp(u):
    return Piecewise((1 + u / 2, Abs(u) < 0.01), (-u / expm1(-u), True))


def gate(x, opening, closing):
    """By exponential Euler."""
    steady = opening / (opening + closing)
    return Eq(x[t], steady + (x[t - 1] - steady) * exp(-dt * (opening + closing)))


def neurons(*shape):
    current, V = Input("current", *shape), Var("V", *shape, initial=-65)
    m, h, n = (Var(name, *shape, initial=rest) for name, rest in [("m", 0.05), ("h", 0.6), ("n", 0.32)])
    g_Na, g_K, g_L = (Param(name, *shape, init=g) for name, g in [("g_Na", 120), ("g_K", 36), ("g_L", 0.3)])
    v = V[t - 1]
    sodium, potassium = g_Na * m[t] ** 3 * h[t], g_K * n[t] ** 4
    drive = current[t] + 50 * sodium - 77 * potassium - 54.4 * g_L
    if shape:
        drive += Param("g_gap", *shape, init=0.02) * (mean(v) - v)
    return Recurrence(
        gate(m, ramp((v + 40) / 10), 4 * exp(-(v + 65) / 18)),
        gate(h, 0.07 * exp(-(v + 65) / 20), sigmoid((v + 35) / 10)),
        gate(n, 0.1 * ramp((v + 55) / 10), 0.125 * exp(-(v + 65) / 80)),
        Eq(V[t], (v + dt * drive) / (1 + dt * (sodium + potassium + g_L))),  # by backward Euler
        outputs=[V],
    )


single, population = neurons(), neurons(N)
