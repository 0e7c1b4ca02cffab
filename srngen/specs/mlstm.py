"""xLSTM's mLSTM: each of N heads stores key-value pairs in a matrix, and reads it with a query.

The stabiliser m cancels in the read-out. It is there to keep the exponentials at most 1.
"""

from sympy import Abs, Eq, Max, exp, sqrt

from srngen import Input, Param, Recurrence, Var, as_tensor, dims, einsum, sigmoid, softplus, t, total

X, N, D = dims(X=8, N=2, D=8)
x, i, f, m = Input("x", X), Var("i", N), Var("f", N), Var("m", N)
C, n, h = Var("C", N, D, D), Var("n", N, D), Var("h", N, D)


def by_last_axis(rng, shape):
    return rng.uniform(-1, 1, shape) / shape[-1] ** 0.5


def affine(name, *shape):
    return Param(f"W_{name}", *shape, X, init=by_last_axis) @ x[t] + Param(f"b_{name}", *shape)


q, k, v = affine("q", N, D), affine("k", N, D) / sqrt(D), affine("v", N, D)
o = sigmoid(affine("o", N, D))
# Each is rounded once, so that m less the larger is exactly 0.
log_i, log_f = as_tensor(affine("i", N)), as_tensor(m[t - 1] - softplus(-affine("f", N)))
normaliser = Max(Abs(total(n[t] * q)), exp(-m[t]))

mlstm = Recurrence(
    Eq(m[t], Max(log_f, log_i)),
    Eq(i[t], exp(log_i - m[t])),
    Eq(f[t], exp(log_f - m[t])),
    Eq(C[t], einsum("n,nij->nij", f[t], C[t - 1]) + einsum("n,ni,nj->nij", i[t], v, k)),
    Eq(n[t], einsum("n,nj->nj", f[t], n[t - 1]) + einsum("n,nj->nj", i[t], k)),
    Eq(h[t], o * einsum("nij,nj,n->ni", C[t], q, 1 / normaliser)),
    outputs=[h],
)
