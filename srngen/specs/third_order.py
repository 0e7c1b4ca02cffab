"""Third-order network: each weight joins two state units and one input."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t

X, H = dims(X=3, H=8)
I, S, y = Input("I", X), Var("S", H, initial=0.5), Var("y", 1)
W = Param("W", H, H, H, X)

third_order = Recurrence(
    Eq(S[t + 1], sigmoid(einsum("ijkl,j,k,l->i", W, S[t], S[t], I[t]))),
    Eq(y[t], S[t + 1][:1]),
    outputs=[y],
)
