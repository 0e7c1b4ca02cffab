"""Leaky integrate-and-fire layer: recurrent spiking neurons, trained through a surrogate gradient."""

from sympy import Eq, Heaviside

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, stop_gradient, surrogate, t

X, H = dims(X=8, H=32)
x, v, s = Input("x", X), Var("v", H), Var("s", H)
W, U = Param("W", H, X), Param("U", H, H)
beta, threshold, steepness = 0.8, 1, 4

excess = v[t] - threshold

lif = Recurrence(
    Eq(v[t], beta * v[t - 1] + W @ x[t] + U @ s[t - 1] - threshold * stop_gradient(s[t - 1])),
    Eq(s[t], surrogate(Heaviside(excess), like=sigmoid(steepness * excess))),
    outputs=[s],
)
