"""An audio model as RTNeural runs one: a sample in, a bundled cell, and a read-out to a sample."""

from sympy import Eq

import srngen
from srngen import Param, Recurrence, Var, t


def with_read_out(name):
    cell = srngen.load(name)
    (h,) = cell.outputs
    y, W_y, b_y = Var("y", 1), Param("W_y", 1, *h.shape), Param("b_y", 1)
    equations = [Eq(each.var[t], each.value) for each in cell.equations.values()]
    return Recurrence(*equations, Eq(y[t], W_y @ h[t] + b_y), outputs=[y], name="amp")


lstm, gru = with_read_out("lstm"), with_read_out("gru")
