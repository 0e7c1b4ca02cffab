"""LSTM with peepholes, after Gers and Schmidhuber: each gate also sees its own cell."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, t

X, H = dims(X=8, H=32)
x, c, h = Input("x", X), Var("c", H), Var("h", H)
i, f, o = Var("i", H), Var("f", H), Var("o", H)
p_i, p_f, p_o = Param("p_i", H), Param("p_f", H), Param("p_o", H)


def affine(gate):
    W, U, b = Param(f"W_{gate}", H, X), Param(f"U_{gate}", H, H), Param(f"b_{gate}", H)
    return W @ x[t] + U @ h[t - 1] + b


peephole_lstm = Recurrence(
    Eq(i[t], sigmoid(affine("i") + p_i * c[t - 1])),
    Eq(f[t], sigmoid(affine("f") + p_f * c[t - 1])),
    Eq(c[t], f[t] * c[t - 1] + i[t] * tanh(affine("c"))),
    Eq(o[t], sigmoid(affine("o") + p_o * c[t])),
    Eq(h[t], o[t] * tanh(c[t])),
    outputs=[h],
)
