"""xLSTM's sLSTM: an exponential input gate, a normaliser, and memory mixed within each of N heads.

The stabiliser m cancels in c / n. It keeps the larger of i and f at exactly 1, so that n is at least 1.
It starts as the logarithm of an empty memory, since the first step has only i.
"""

from sympy import Eq, Max, exp, tanh

from srngen import Input, Param, Recurrence, Var, as_tensor, dims, einsum, sigmoid, softplus, t

X, N, D = dims(X=8, N=4, D=8)
x, i, f = Input("x", X), Var("i", N, D), Var("f", N, D)
c, n, m, h = Var("c", N, D), Var("n", N, D), Var("m", N, D, initial=-1e30), Var("h", N, D)


def by_last_axis(rng, shape):
    return rng.uniform(-1, 1, shape) / shape[-1] ** 0.5


def affine(gate):
    W = Param(f"W_{gate}", N, D, X, init=by_last_axis)
    R = Param(f"R_{gate}", N, D, D, init=by_last_axis)
    return W @ x[t] + einsum("nij,nj->ni", R, h[t - 1]) + Param(f"b_{gate}", N, D)


# Each is rounded once, so that m less the larger is exactly 0.
log_i, log_f = as_tensor(affine("i")), as_tensor(m[t - 1] - softplus(-affine("f")))

slstm = Recurrence(
    Eq(m[t], Max(log_f, log_i)),
    Eq(i[t], exp(log_i - m[t])),
    Eq(f[t], exp(log_f - m[t])),
    Eq(c[t], f[t] * c[t - 1] + i[t] * tanh(affine("z"))),
    Eq(n[t], f[t] * n[t - 1] + i[t]),
    Eq(h[t], sigmoid(affine("o")) * c[t] / n[t]),
    outputs=[h],
)
