"""A character model twice over, with the same weights: one reads a text, and one reads its own samples."""

from character_cell import V, equations, logits
from sympy import Eq

from srngen import Input, Recurrence, Var, argmax, t

previous, noise, token = Input("previous"), Input("noise", V), Var("token")

reader = Recurrence(*equations(previous[t]), outputs=[logits])

# With Gumbel noise added, the largest logit is a draw from their softmax.
sampler = Recurrence(*equations(token[t - 1]), Eq(token[t], argmax(logits[t] + noise[t])), outputs=[token])
