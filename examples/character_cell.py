"""A gated cell that predicts the next character. The two specs in character_specs.py share it."""

from sympy import Eq, tanh

from srngen import Param, Var, dims, sigmoid, split, t, take

V, H = dims(V=27, H=96)
h, logits = Var("h", H), Var("logits", V)
E, U, W, b = Param("E", V, 2 * H), Param("U", 2 * H, H), Param("W", V, H), Param("b", V)


def equations(previous):
    """One step, given the number of the character before."""
    gate, candidate = split(take(E, previous) + U @ h[t - 1], 2)
    return Eq(h[t], h[t - 1] + sigmoid(gate) * (tanh(candidate) - h[t - 1])), Eq(logits[t], W @ h[t] + b)
