"""A gradient inside a step."""

from typing import Any

import sympy

from srngen.errors import SpecError
from srngen.language.complex_values import require_real
from srngen.language.composite import alike, walk
from srngen.language.expressions import as_expression, shape_of
from srngen.language.functions import as_tensor, named
from srngen.language.reductions import guard, total
from srngen.language.sizes import show
from srngen.language.source import here
from srngen.language.tensors import Arange, Gradient, Tensor, Window


def grad(e: Any, v: Any) -> Tensor:
    """The gradient of the scalar `e` by a tensor `v` that it is built from. Other Vars are held fixed."""
    scalar, v = as_tensor(e), as_expression(v)
    _check(scalar, v)
    windows: list[Window] = []
    for part in walk(scalar):
        if isinstance(part, Window) and part.has_row(v) and not any(alike(part, x) for x in windows):
            windows.append(part)
    rows = [_row(_gradient(scalar, window), v.offset - window.operands[0].offset) for window in windows]
    return named(sum(rows, _gradient(scalar, v)), "grad", e, v) if rows else _gradient(as_expression(e), v)


def _gradient(scalar: sympy.Expr, v: Tensor) -> Tensor:
    return Gradient.make(v.shape, operands=(scalar, v), notation="grad({}, {})")


def _row(v: Tensor, row: sympy.Expr) -> Tensor:
    """Zeros at the sizes at which it has no such row."""
    rows = Arange.of(v.shape[0])[(..., *[None] * (len(v.shape) - 1))]
    return total(guard((v, sympy.Eq(rows, row)), (0, True)), axis=0)


def _check(scalar: Tensor, v: sympy.Expr) -> None:
    if scalar.shape:
        mistake = f"grad needs a scalar, and {show(scalar.operands[0])} has shape {show(scalar.shape)}."
        raise SpecError(mistake, here(), "Sum it first, with total(e, axis=None).")
    require_real(scalar, "grad", here())
    shape_of(v)
    require_real(v, "grad", here(), "Build it from two real tensors, and differentiate by each.")
    if not isinstance(v, Tensor):
        fix = "Name it first, as v = as_tensor(...), and build the scalar from that."
        raise SpecError(f"grad differentiates by a tensor, and {show(v)} is a plain expression.", here(), fix)
    if (whole := scalar.whole_of(v)) is not None:
        mistake = f"grad cannot find {show(v)} inside {show(whole)}, which is used whole."
        raise SpecError(mistake, here(), "Differentiate by the whole, and slice the gradient.")
    if not scalar.holds(v):
        fix = "grad does not look into other equations: write what depends on it as an expression, not a Var."
        raise SpecError(f"{show(scalar.operands[0])} is not built from {show(v)}.", here(), fix)
