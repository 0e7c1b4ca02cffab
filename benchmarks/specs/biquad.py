"""A second-order IIR filter, in direct form I."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, t

x, y = Input("x"), Var("y")
b, a = Param("b", 3, init=[0.2, 0.4, 0.2]), Param("a", 2, init=[-1.2, 0.8])

biquad = Recurrence(
    Eq(y[t], b[0] * x[t] + b[1] * x[t - 1] + b[2] * x[t - 2] - a[0] * y[t - 1] - a[1] * y[t - 2]),
    outputs=[y],
)
