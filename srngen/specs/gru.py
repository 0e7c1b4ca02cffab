"""Gated recurrent unit, with the weights and gate order of torch.nn.GRU."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, split, t

X, H = dims(X=8, H=32)
x, h = Input("x", X), Var("h", H)
u, v = Var("u", 3 * H), Var("v", 3 * H)
r, z, n = Var("r", H), Var("z", H), Var("n", H)
W_ih, W_hh = Param("W_ih", 3 * H, X), Param("W_hh", 3 * H, H)
b_ih, b_hh = Param("b_ih", 3 * H), Param("b_hh", 3 * H)

u_r, u_z, u_n = split(u[t], 3)
v_r, v_z, v_n = split(v[t], 3)

gru = Recurrence(
    Eq(u[t], W_ih @ x[t] + b_ih),
    Eq(v[t], W_hh @ h[t - 1] + b_hh),
    Eq(r[t], sigmoid(u_r + v_r)),
    Eq(z[t], sigmoid(u_z + v_z)),
    Eq(n[t], tanh(u_n + r[t] * v_n)),
    Eq(h[t], (1 - z[t]) * n[t] + z[t] * h[t - 1]),
    outputs=[h],
)
