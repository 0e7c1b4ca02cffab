"""A forced Lotka-Volterra system, with twenty sub-steps of the classical Runge-Kutta method in each step."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, t

u, prey, predators = Input("u"), Var("prey", initial=1), Var("predators", initial=0.5)
a, b, c, d = (Param(name, init=1) for name in "abcd")
SUB_STEPS = 20
dt = 0.1 / SUB_STEPS


def slope(x, y):
    return a * x - b * x * y + u[t], d * x * y - c * y


def moved(state, slopes, by):
    return [value + by * k for value, k in zip(state, slopes, strict=True)]


state = prey[t - 1], predators[t - 1]
for _ in range(SUB_STEPS):
    k1 = slope(*state)
    k2 = slope(*moved(state, k1, dt / 2))
    k3 = slope(*moved(state, k2, dt / 2))
    k4 = slope(*moved(state, k3, dt))
    state = moved(state, [p + 2 * q + 2 * r + s for p, q, r, s in zip(k1, k2, k3, k4, strict=True)], dt / 6)

runge_kutta = Recurrence(Eq(prey[t], state[0]), Eq(predators[t], state[1]), outputs=[prey, predators])
