"""Sigma-pi network: the products S_i I_j and S_j I_i share one weight.

Input and state therefore have one size, and only the symmetric part of W counts.
"""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, einsum, sigmoid, t

(H,) = dims(H=8)
I, S, y = Input("I", H), Var("S", H, initial=0.5), Var("y", 1)
W = Param("W", H, H, H)

W_shared = (W + einsum("kij->kji", W)) / 2

sigma_pi = Recurrence(
    Eq(S[t + 1], sigmoid(einsum("kij,i,j->k", W_shared, S[t], I[t]))),
    Eq(y[t], S[t + 1][:1]),
    outputs=[y],
)
