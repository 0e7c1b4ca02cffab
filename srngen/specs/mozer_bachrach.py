"""Mozer and Bachrach's update graph: a linear network with one matrix for each action.

The action a is one-hot, so the sum over k picks its matrix.
"""

import numpy as np
from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, einsum, t


def stochastic(rng, shape):
    """Sparse rows that sum to one, so that an action moves values about without growing them."""
    *rows, columns = shape
    return rng.dirichlet(np.full(columns, 1 / columns), rows)


X, H = dims(X=3, H=8)
x_0 = Param("x_0", H, init=lambda rng, shape: rng.uniform(0, 1, shape))
a, x = Input("a", X), Var("x", H, initial=x_0)
W = Param("W", X, H, H, init=stochastic)

mozer_bachrach = Recurrence(
    Eq(x[t], einsum("kij,k,j->i", W, a[t], x[t - 1])),
    outputs=[x],
)
