"""Coupled oscillatory network (coRNN): damped, driven oscillators with position y and velocity z."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, t

X, H = dims(X=8, H=32)
x, y, z = Input("x", X), Var("y", H), Var("z", H)
W_y, W_z, V, b = Param("W_y", H, H), Param("W_z", H, H), Param("V", H, X), Param("b", H)
dt, gamma, epsilon = 0.05, 2, 4  # the time step, the stiffness and the damping

drive = tanh(W_y @ y[t - 1] + W_z @ z[t - 1] + V @ x[t] + b)

cornn = Recurrence(
    Eq(z[t], z[t - 1] + dt * (drive - gamma * y[t - 1] - epsilon * z[t - 1])),
    Eq(y[t], y[t - 1] + dt * z[t]),
    outputs=[y],
)
