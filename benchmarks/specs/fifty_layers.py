"""Fifty equations: a stack of recurrent layers."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, t

(H,) = dims(H=32)
signals = [Input("x", H), *(Var(f"h{layer}", H) for layer in range(50))]


def layer(below, h):
    W, U, b = Param(f"W_{h.name}", H, H), Param(f"U_{h.name}", H, H), Param(f"b_{h.name}", H)
    return Eq(h[t], tanh(W @ below[t] + U @ h[t - 1] + b))


fifty_layers = Recurrence(*map(layer, signals, signals[1:]), outputs=signals[-1:])
