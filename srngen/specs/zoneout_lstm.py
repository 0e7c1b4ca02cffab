"""LSTM with zoneout and recurrent dropout, whose random masks are inputs.

Where zone_c or zone_h is 1, the unit keeps its previous value. `keep` multiplies the cell's update:
0 where it is dropped, 1 / (1 - rate) elsewhere. At test time, pass each mask's mean.
"""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, split, t

X, H = dims(X=8, H=32)
x, z, c_new, c, h = Input("x", X), Var("z", 4 * H), Var("c_new", H), Var("c", H), Var("h", H)
zone_c, zone_h, keep = Input("zone_c", H), Input("zone_h", H), Input("keep", H)
W_ih, W_hh, b = Param("W_ih", 4 * H, X), Param("W_hh", 4 * H, H), Param("b", 4 * H)

i, f, g, o = split(z[t], 4)

zoneout_lstm = Recurrence(
    Eq(z[t], W_ih @ x[t] + W_hh @ h[t - 1] + b),
    Eq(c_new[t], sigmoid(f) * c[t - 1] + sigmoid(i) * keep[t] * tanh(g)),
    Eq(c[t], zone_c[t] * c[t - 1] + (1 - zone_c[t]) * c_new[t]),
    Eq(h[t], zone_h[t] * h[t - 1] + (1 - zone_h[t]) * sigmoid(o) * tanh(c_new[t])),
    outputs=[h],
)
