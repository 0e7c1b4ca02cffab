"""A GRU that goes on from a given state, as a decoder does: alone, and with a read-out of Y scores."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Static, Var, dims, sigmoid, split, t

X, H, Y = dims(X=8, H=32, Y=100)
x, h, y = Input("x", X), Var("h", H, initial=Static("h_0", H)), Var("y", Y)

u_r, u_z, u_n = split(Param("W_ih", 3 * H, X) @ x[t] + Param("b_ih", 3 * H), 3)
v_r, v_z, v_n = split(Param("W_hh", 3 * H, H) @ h[t - 1] + Param("b_hh", 3 * H), 3)
r, z = sigmoid(u_r + v_r), sigmoid(u_z + v_z)
update = Eq(h[t], (1 - z) * tanh(u_n + r * v_n) + z * h[t - 1])

alone = Recurrence(update, outputs=[h])
with_read_out = Recurrence(update, Eq(y[t], Param("W_out", Y, H) @ h[t] + Param("b_out", Y)), outputs=[y])
