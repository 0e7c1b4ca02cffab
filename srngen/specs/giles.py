"""Giles's second-order network: a soft finite automaton, whose first unit accepts or rejects.

The input is one-hot, and by default has two symbols and an end symbol.
"""

import numpy as np
from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t

X, H = dims(X=3, H=8)
S_0 = Param("S_0", H, init=lambda rng, shape: np.eye(1, *shape)[0], trainable=False)  # (1, 0, ..., 0)
I, S, y = Input("I", X), Var("S", H, initial=S_0), Var("y", 1)
W = Param("W", H, H, X)

giles = Recurrence(
    Eq(S[t + 1], sigmoid(einsum("ijk,j,k->i", W, S[t], I[t]))),
    Eq(y[t], S[t + 1][:1]),
    outputs=[y],
)
