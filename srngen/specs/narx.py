"""NARX network: a perceptron over tapped delay lines of the input and of its own output."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, concat, dims, t

X, H, Y = dims(X=8, H=32, Y=4)
x, h, y = Input("x", X), Var("h", H), Var("y", Y)
W_h, b_h = Param("W_h", H, 3 * X + 3 * Y), Param("b_h", H)
W_y, b_y = Param("W_y", Y, H), Param("b_y", Y)

taps = concat(x[t], x[t - 1], x[t - 2], y[t - 1], y[t - 2], y[t - 3])

narx = Recurrence(
    Eq(h[t], tanh(W_h @ taps + b_h)),
    Eq(y[t], W_y @ h[t] + b_y),
    outputs=[y],
)
