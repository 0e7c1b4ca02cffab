"""Hopfield network: sign updates take a probe to the nearest of P stored patterns.

All units update together. To store patterns of your own, put them in params["patterns"].
"""

import numpy as np
from sympy import Eq, sign

from srngen import Param, Recurrence, Static, Var, dims, einsum, matmul, t

H, P = dims(H=64, P=3)
probe = Static("probe", H)
s = Var("s", H, initial=probe)
patterns = Param("patterns", P, H, init=lambda rng, shape: rng.choice([-1, 1], shape), trainable=False)
identity = Param("identity", H, H, init=lambda rng, shape: np.eye(*shape), trainable=False)

W = einsum("pi,pj->ij", patterns, patterns) * (1 - identity)  # Hebb's rule, with a zero diagonal

hopfield = Recurrence(
    Eq(s[t], sign(matmul(W, s[t - 1]))),
    outputs=[s],
)
