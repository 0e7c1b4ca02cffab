"""The shape of a SymPy expression of tensors, and what such an expression may hold."""

from numbers import Complex
from typing import Any

import sympy

from srngen.errors import Location, SpecError
from srngen.language.advice import CONDITION_AS_NUMBER, CONSTANT_ARRAY, OWN_ARRAYS, SYMPY_MATRIX
from srngen.language.complex_values import check_functions
from srngen.language.composite import Composite, walk
from srngen.language.sizes import Shape, Size, broadcast, show, t
from srngen.language.source import here, line_of
from srngen.primitives import KNOWN


class Timed(Composite):
    """A declaration that has a value at each step, and so none until it is indexed."""

    def without_step(self, where: Location) -> SpecError:
        return SpecError(f"{self.name} is used without a step.", where, f"Read it as {self.name}[t].")

    @property
    def _diff_wrt(self) -> bool:
        raise self.without_step(here())


def as_expression(value: Any) -> sympy.Expr:
    if isinstance(value, sympy.MatrixBase):
        raise SpecError(SYMPY_MATRIX, here(), OWN_ARRAYS)
    if isinstance(value, sympy.Expr):
        return value
    if isinstance(value, Complex):
        return sympy.sympify(+value)
    fix = CONDITION_AS_NUMBER if isinstance(value, sympy.logic.boolalg.Boolean) else CONSTANT_ARRAY
    raise SpecError(f"A number or an expression is needed here, not {type(value).__name__}.", here(), fix)


def is_stray(part: sympy.Basic) -> bool:
    return bool(part.is_Symbol) and not isinstance(part, Composite | Size)


def is_provisional(expr: sympy.Expr) -> bool:
    """Whether it holds a plain symbol, such as SymPy or a spec puts in for a moment and then replaces."""
    return any(map(is_stray, walk(expr, into_tensors=False)))


def shape_of(expr: sympy.Expr, where: Location | None = None) -> Shape:
    """The shape to which an expression's tensors broadcast. What srngen cannot compute stops here."""
    where = where or here()
    shape: Shape = ()
    earlier: list[Composite] = []
    for part in walk(expr, into_tensors=False):
        check_part(part, where)
        if isinstance(part, Composite):
            if (joint := broadcast(shape, part.shape)) is None:
                other = next(tensor for tensor in earlier if broadcast(tensor.shape, part.shape) is None)
                both = f"{show(other)} has shape {show(other.shape)} and {show(part)} has {show(part.shape)}"
                raise SpecError(f"{both}: they do not broadcast.", where, declared(other, part))
            shape = joint
            earlier.append(part)
    check_functions(expr, where)
    return shape


def check_part(part: sympy.Basic, where: Location) -> None:
    if isinstance(part, Timed):
        raise part.without_step(where)
    if isinstance(part, Composite | Size):
        return
    if part == t:
        raise SpecError(
            "t appears outside an index.", where, "To depend on time, count in a Var or pass an Input."
        )
    if isinstance(part, sympy.MatrixBase | sympy.MatrixExpr):
        raise SpecError(SYMPY_MATRIX, where, OWN_ARRAYS)
    if part.is_Symbol:
        fix = "Declare it with Param, Input, Static, Var or dims."
        raise SpecError(f"{show(part)} is a stray SymPy symbol.", where, fix)
    if part in (sympy.zoo, sympy.nan):
        raise SpecError(f"SymPy reduced part of this to {part}, as it does a division by zero.", where)
    if part.is_Number or part.is_NumberSymbol or part in (sympy.I, sympy.true, sympy.false):
        return
    if isinstance(part, sympy.Derivative | sympy.Sum | sympy.Product | sympy.Integral | sympy.Subs):
        fix = "Call .doit() on it if SymPy can evaluate it. A sum over an axis is total, a gradient grad."
        raise SpecError(f"SymPy left a {part.func.__name__} unevaluated.", where, fix)
    if part.func not in KNOWN and part.func is not sympy.arg:
        fix = "Write it with the functions in the language reference; a Python function can name the result."
        raise SpecError(f"{part.func.__name__} is an unknown function.", where, fix)
    if isinstance(part, sympy.Piecewise) and part.args[-1].cond is not sympy.true:
        raise SpecError(
            "A Piecewise has no value where all its conditions fail.", where, "End it with (value, True)."
        )


def declared(*exprs: sympy.Expr) -> str:
    """A sentence for each of these that is a declaration, or a reading of one."""
    declarations = dict.fromkeys(getattr(expr, "declaration", None) for expr in exprs)
    return " ".join(
        f"{each.name} is declared with shape {show(each.shape)} {line_of(each.where)}."
        for each in declarations
        if each is not None
    )


def axes_of(expr: sympy.Expr, needed_by: str) -> Shape:
    if not (shape := shape_of(expr)):
        fix = "SymPy simplifies first, so v - v and 0 * v arrive as the scalar 0." if expr.is_number else ""
        raise SpecError(
            f"{show(expr)} is a scalar, and {needed_by} needs an axis.", here(), fix or declared(expr)
        )
    return shape
