"""Cells at the two ends of size, which the cpu backend lays out in other ways than a dense one."""

from sympy import Eq, log

from srngen import Input, Param, Recurrence, Static, Var, einsum, sigmoid, t


def volatility():
    """GARCH. A lane with no sequence in it divides 0 by 0."""
    r, floor, variance, loss = Input("r"), Static("floor"), Var("variance", initial=1), Var("loss")
    a, b = Param("a", init=0.1), Param("b", init=0.8)
    return Recurrence(
        Eq(variance[t], floor**2 + a * r[t - 2] ** 2 + b * variance[t - 1]),
        Eq(loss[t], log(variance[t]) + r[t] ** 2 / variance[t]),
        outputs=[loss, variance],
    )


def linear_attention(heads, size):
    """Its read-out sums over the axis that is tiled."""
    x, S, o = Input("x", 3), Var("S", heads, size, size), Var("o", heads, size)
    q, k, v, gate = (Param(name, heads, size, 3) @ x[t] for name in ("W_q", "W_k", "W_v", "W_g"))
    return Recurrence(
        Eq(S[t], sigmoid(gate)[:, :, None] * S[t - 1] + einsum("ni,nj->nij", k, v)),
        Eq(o[t], einsum("ni,nij->nj", q, S[t])),
        outputs=[o],
    )
