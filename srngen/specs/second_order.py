"""Second-order network with its sub-orders: at W = 0 it is Elman's hidden layer."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, einsum, t

X, H = dims(X=3, H=8)
x, h = Input("x", X), Var("h", H)
W = Param("W", H, H, X)
W_h, U_h, b_h = Param("W_h", H, X), Param("U_h", H, H), Param("b_h", H)

second_order = Recurrence(
    Eq(h[t], tanh(einsum("ijk,j,k->i", W, h[t - 1], x[t]) + W_h @ x[t] + U_h @ h[t - 1] + b_h)),
    outputs=[h],
)
