"""One equation of a spec, checked on its own."""

from dataclasses import dataclass, replace
from typing import Any

import sympy

from srngen.errors import Location, SpecError
from srngen.language.advice import OWN_ARRAYS, SYMPY_MATRIX
from srngen.language.composite import walk
from srngen.language.declarations import Read, Var
from srngen.language.expressions import declared, shape_of
from srngen.language.mistakes import FormulasCompared
from srngen.language.rewriting import Rewrite
from srngen.language.sizes import fits, show
from srngen.language.source import argument_location


@dataclass(frozen=True)
class Equation:
    """`var[t + offset] = value`, with an offset of 0 or 1."""

    var: Var
    offset: int
    value: sympy.Expr
    where: Location
    reads: tuple[Read, ...]

    def rewritten(self, rewrite: Rewrite) -> "Equation":
        var, value = rewrite.of(self.var), rewrite.value_of(self.var, self.value)
        return replace(self, var=var, value=value, reads=tuple(map(rewrite.of, self.reads)))


def parse_equation(equation: Any, position: int) -> Equation:
    if isinstance(equation, bool | FormulasCompared | sympy.logic.boolalg.BooleanAtom):
        mistake = f"Equation {position + 1} collapsed to {bool(equation)} before srngen saw it."
        fix = (
            "Write Eq(a, b), not a == b."
            if not isinstance(equation, sympy.Basic)
            else "SymPy decides an Eq whose sides differ by a constant, or by its imaginary unit I: "
            f"a Var of complex values needs complex=True. It also decides one with a Matrix. {SYMPY_MATRIX} "
            + OWN_ARRAYS
        )
        raise SpecError(mistake, argument_location(position), fix)
    if not isinstance(equation, sympy.Eq):
        fix = "Pass each Eq as an argument of its own, as in Recurrence(*equations, outputs=[h])."
        raise SpecError(f"Argument {position + 1} is not an Eq.", argument_location(position), fix)
    left, value = equation.args
    if not (isinstance(left, Read) and isinstance(left.declaration, Var) and left.offset in (0, 1)):
        fix = "The left side of an equation is a whole Var at t or at t + 1."
        raise SpecError(f"An equation cannot define {show(left)}.", argument_location(position), fix)
    if not fits(shape := shape_of(value, left.where), left.shape):
        mistake = f"{left.name} has shape {show(left.shape)}, but its right side has {show(shape)}."
        raise SpecError(mistake, left.where, declared(left))
    left.declaration.check_kind(value, left.where)
    reads = tuple(part for part in walk(value) if isinstance(part, Read))
    return Equation(left.declaration, int(left.offset), value, left.where, reads)
