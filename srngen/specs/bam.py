"""Bidirectional associative memory: two layers recall a stored pair by updating in turn.

Row p of params["patterns_a"] is paired with row p of params["patterns_b"].
"""

from sympy import Eq, sign

from srngen import Param, Recurrence, Static, Var, dims, einsum, t


def bipolar(rng, shape):
    return rng.choice([-1, 1], shape)


X, H, P = dims(X=63, H=47, P=3)  # odd, so that no sum of ±1 ties at zero
probe = Static("probe", X)
a, b = Var("a", X, initial=probe), Var("b", H)
patterns_a = Param("patterns_a", P, X, init=bipolar, trainable=False)
patterns_b = Param("patterns_b", P, H, init=bipolar, trainable=False)

K = einsum("pi,pj->ij", patterns_b, patterns_a)

bam = Recurrence(
    Eq(b[t], sign(K @ a[t - 1])),
    Eq(a[t], sign(K.T @ b[t])),
    outputs=[a, b],
)
