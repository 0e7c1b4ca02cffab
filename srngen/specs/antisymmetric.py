"""Antisymmetric network: Euler steps under W - Wᵀ, whose imaginary eigenvalues preserve gradients."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, matmul, t

X, H = dims(X=8, H=32)
x, h = Input("x", X), Var("h", H)
W, V, b = Param("W", H, H), Param("V", H, X), Param("b", H)
epsilon, gamma = 0.1, 0.15  # the time step, and the diffusion that keeps Euler's method stable

antisymmetric = Recurrence(
    Eq(h[t], h[t - 1] + epsilon * tanh(matmul(W - W.T, h[t - 1]) - gamma * h[t - 1] + V @ x[t] + b)),
    outputs=[h],
)
