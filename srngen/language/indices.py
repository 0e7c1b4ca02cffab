"""What can be told of an index before any call."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import sympy

from srngen.errors import SpecError
from srngen.language.complex_values import require_real
from srngen.language.declarations import Param
from srngen.language.expressions import as_expression, shape_of
from srngen.language.functions import shaped
from srngen.language.sizes import show
from srngen.language.source import here
from srngen.language.tensors import (
    Arange,
    Concat,
    Constant,
    Elementwise,
    Gather,
    Gradient,
    Reshape,
    ScatterAdd,
    Tensor,
)
from srngen.scalars import Sigmoid, Softplus, Surrogate

_ROUND = "Round it with floor, or interpolate between two whole indices to give it a gradient."
_SMOOTH = (Sigmoid, Softplus, sympy.tanh, sympy.exp, sympy.erf)
_PASSING = (sympy.Add, sympy.Mul, sympy.Max, sympy.Min, sympy.Abs)


def as_index(value: Any, needed_by: str) -> sympy.Expr:
    """A number, a list, an array or an expression, unless it is plain that it will not be whole."""
    index = _listed(value) if isinstance(value, list | tuple | range | np.ndarray) else as_expression(value)
    shape_of(index)
    require_real(index, needed_by, here())
    if (values := _fixed(index)) is not None and (wrong := values[values != np.floor(values)]).size:
        raise SpecError(f"The index {show(index)} is not whole: it has {wrong[0]:g}.", here(), _ROUND)
    if (source := _fraction_in(index)) is not None:
        fix = f"{_ROUND} A Param of indices needs trainable=False." if isinstance(source, Param) else _ROUND
        raise SpecError(f"The index {show(index)} is not whole, as {show(source)} is not.", here(), fix)
    return index


def _listed(entries: Any) -> Tensor:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(entries)).dtype.kind in "biufO":
            return Constant.of(array)
    exprs = [as_expression(entry) for entry in entries]
    if len(shapes := set(map(shape_of, exprs))) > 1:
        raise SpecError("The indices in this list differ in shape.", here(), "Join them with concat.")
    (shape,) = shapes
    rows = tuple(shaped(expr, 1, *shape) for expr in exprs)
    return Concat.make((len(rows), *shape), operands=rows, notation=f"[{', '.join(['{}'] * len(rows))}]")


def _fixed(index: sympy.Expr) -> np.ndarray | None:
    """Its values, if it is plain arithmetic on numbers and at most one constant array or `arange`."""
    if index.is_number:
        return np.array(float(index))
    if isinstance(index, Constant):
        return index.array
    if isinstance(index, Arange):
        return np.arange(1 if index.shape[0] == 1 else 2)
    if isinstance(index, Elementwise | Reshape):
        return _fixed(index.operands[0])
    if not (index.is_Add or index.is_Mul):
        return None
    known = [part for part in map(_fixed, index.args) if part is not None]
    if len(known) < len(index.args) or sum(part.ndim > 0 for part in known) > 1:
        return None
    return np.asarray(sum(known) if index.is_Add else math.prod(known))


def _fraction_in(index: sympy.Expr) -> sympy.Expr | None:
    """A smooth function or a random weight that reaches the index, with nothing to round it on the way."""
    seen, waiting = dict[sympy.Expr, None](), [index]
    while waiting:
        if (part := waiting.pop()) not in seen:
            seen[part] = None
            waiting += _unrounded(part)
    if any(isinstance(part, sympy.frac | sympy.Mod) for part in seen):
        return None
    drawn = (x for x in seen if isinstance(x, Param) and x.trainable and x.init is None)
    return next((x for x in seen if isinstance(x, _SMOOTH)), next(drawn, None))


def _unrounded(part: sympy.Expr) -> tuple[sympy.Expr, ...]:
    """The operands from which a fraction would pass into it."""
    if isinstance(part, Gather | ScatterAdd):
        return part.operands[:1]
    if isinstance(part, Tensor):
        return () if isinstance(part, Gradient) else part.operands
    if isinstance(part, Surrogate):
        return part.args[:1]
    return part.args if isinstance(part, _PASSING) else ()
