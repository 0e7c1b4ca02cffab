"""Pollack's sequential cascaded network: the state sets the weights that read the input."""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, dims, sigmoid, t

X, H, Y = dims(X=3, H=8, Y=1)
I, S, O = Input("I", X), Var("S", H, initial=0.5), Var("O", Y)
W, V = Param("W", Y, X, H), Param("V", H, X, H)

pollack = Recurrence(
    Eq(O[t], sigmoid((W @ S[t]) @ I[t])),
    Eq(S[t + 1], sigmoid((V @ S[t]) @ I[t])),
    outputs=[O],
)
