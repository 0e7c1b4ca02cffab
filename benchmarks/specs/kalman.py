"""A Kalman filter of H states and one observation, with twice its negative log-likelihood.

In `with_gaps` a step may have no observation, so that each sequence has a covariance of its own.
"""

import numpy as np
from sympy import Eq, exp, log

from srngen import Input, Param, Recurrence, Var, dims, einsum, eye, t

(H,) = dims(H=4)
y, m, P, loss = Input("y"), Var("m", H), Var("P", H, H, initial=eye(H)), Var("loss")
A = Param("A", H, H, init=lambda rng, shape: 0.9 * np.linalg.qr(rng.standard_normal(shape))[0])
c, log_q, log_r = Param("c", H), Param("log_q", H, init=-2), Param("log_r", init=-1)


def kalman(seen):
    mean, covariance = A @ m[t - 1], A @ P[t - 1] @ A.T + exp(log_q) * eye(H)
    error, cross = y[t] - c @ mean, covariance @ c
    variance = c @ cross + exp(log_r)
    gain = seen * cross / variance
    return Recurrence(
        Eq(m[t], mean + gain * error),
        Eq(P[t], covariance - einsum("i,j->ij", gain, cross)),
        Eq(loss[t], seen * (log(variance) + error**2 / variance)),
        outputs=[loss],
    )


complete, with_gaps = kalman(1), kalman(Input("seen")[t])
