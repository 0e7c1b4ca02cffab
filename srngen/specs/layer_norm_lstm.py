"""Layer-normalised LSTM, after Ba, Kiros and Hinton: both projections and the cell are normalised."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, layer_norm, sigmoid, split, t

X, H = dims(X=8, H=32)
x, z, c, h = Input("x", X), Var("z", 4 * H), Var("c", H), Var("h", H)
W_ih, W_hh, b = Param("W_ih", 4 * H, X), Param("W_hh", 4 * H, H), Param("b", 4 * H)
gain_ih = Param("gain_ih", 4 * H, init=1)
gain_hh = Param("gain_hh", 4 * H, init=0.5)  # at 1, gradients grow along the sequence
gain_c, b_c = Param("gain_c", H, init=1), Param("b_c", H, init=0)

i, f, g, o = split(z[t], 4)

layer_norm_lstm = Recurrence(
    Eq(z[t], gain_ih * layer_norm(W_ih @ x[t]) + gain_hh * layer_norm(W_hh @ h[t - 1]) + b),
    Eq(c[t], sigmoid(f) * c[t - 1] + sigmoid(i) * tanh(g)),
    Eq(h[t], sigmoid(o) * tanh(gain_c * layer_norm(c[t]) + b_c)),
    outputs=[h],
)
