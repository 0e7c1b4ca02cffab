"""Long short-term memory, with the weights and gate order of torch.nn.LSTM."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, split, t

X, H = dims(X=8, H=32)
x, z, c, h = Input("x", X), Var("z", 4 * H), Var("c", H), Var("h", H)
i, f, g, o = Var("i", H), Var("f", H), Var("g", H), Var("o", H)
W_ih, W_hh = Param("W_ih", 4 * H, X), Param("W_hh", 4 * H, H)
b_ih, b_hh = Param("b_ih", 4 * H), Param("b_hh", 4 * H)

z_i, z_f, z_g, z_o = split(z[t], 4)

lstm = Recurrence(
    Eq(z[t], W_ih @ x[t] + b_ih + W_hh @ h[t - 1] + b_hh),
    Eq(i[t], sigmoid(z_i)),
    Eq(f[t], sigmoid(z_f)),
    Eq(g[t], tanh(z_g)),
    Eq(o[t], sigmoid(z_o)),
    Eq(c[t], f[t] * c[t - 1] + i[t] * g[t]),
    Eq(h[t], o[t] * tanh(c[t])),
    outputs=[h],
)
