"""LSTM whose memory is mixed only within each of N heads, as in FlashRNN."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t

X, N, D = dims(X=8, N=4, D=8)
x, c, h = Input("x", X), Var("c", N, D), Var("h", N, D)


def affine(gate):
    W, R = Param(f"W_{gate}", N, D, X), Param(f"R_{gate}", N, D, D)
    return W @ x[t] + einsum("nij,nj->ni", R, h[t - 1]) + Param(f"b_{gate}", N, D)


lstm_heads = Recurrence(
    Eq(c[t], sigmoid(affine("f")) * c[t - 1] + sigmoid(affine("i")) * tanh(affine("z"))),
    Eq(h[t], sigmoid(affine("o")) * tanh(c[t])),
    outputs=[h],
)
