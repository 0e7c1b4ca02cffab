"""Functions along an axis, each a few lines on top of contractions and slices."""

import math
from string import ascii_letters
from typing import Any

import sympy

from srngen.errors import SpecError
from srngen.language.functions import as_tensor
from srngen.language.sizes import as_shape, is_count, show
from srngen.language.source import here
from srngen.language.tensors import (
    Concat,
    Einsum,
    Peak,
    Reshape,
    Tensor,
    as_expression,
    axes_of,
    declared,
    shape_of,
    take,
)


def total(v: Any) -> Tensor:
    """The sum over the last axis."""
    shape = axes_of(v := as_expression(v), "total")
    letters = ascii_letters[: len(shape)]
    return Einsum.make(
        shape[:-1], operands=(v,), inputs=(letters,), output=letters[:-1], notation="total({})"
    )


def mean(v: Any) -> Tensor:
    """The mean over the last axis."""
    size = axes_of(v := as_expression(v), "mean")[-1]
    return as_tensor(total(v) / size)


def softmax(v: Any) -> Tensor:
    """`exp(v)`, scaled to sum to 1 over the last axis."""
    shape = axes_of(v := as_expression(v), "softmax")
    peak = Peak.make((*shape[:-1], sympy.S.One), operands=(v,), notation="max({})")
    weights = as_tensor(sympy.exp(as_tensor(v) - peak))
    return as_tensor(weights / _keep_axis(total(weights)))


def layer_norm(v: Any, eps: Any = 1e-5) -> Tensor:
    """`(v - mean) / sqrt(variance + eps)` over the last axis, with no gain or bias."""
    axes_of(v := as_expression(v), "layer_norm")
    v = as_tensor(v)
    centred = as_tensor(v - _keep_axis(mean(v)))
    return as_tensor(centred * _keep_axis(1 / sympy.sqrt(mean(centred**2) + as_expression(eps))))


def _keep_axis(reduced: sympy.Expr) -> Tensor:
    return reshape(reduced, *shape_of(reduced), 1)


def concat(*parts: Any) -> Tensor:
    """Join along the first axis."""
    if not parts:
        raise SpecError("concat needs at least one part.", here())
    exprs = tuple(as_expression(part) for part in parts)
    shapes = [axes_of(expr, "concat") for expr in exprs]
    for expr, shape in zip(exprs, shapes, strict=True):
        if shape[1:] != shapes[0][1:]:
            mistake = (
                f"concat joins shapes {show(shapes[0])} and {show(shape)}, which differ after the first axis."
            )
            raise SpecError(mistake, here(), declared(exprs[0], expr))
    joined = (sum(shape[0] for shape in shapes), *shapes[0][1:])
    return Concat.make(joined, operands=exprs, notation=f"concat({', '.join(['{}'] * len(exprs))})")


def split(v: Any, parts: int) -> tuple[Tensor, ...]:
    """Equal parts along the first axis."""
    size = axes_of(v := as_expression(v), "split")[0]
    if not is_count(parts):
        raise SpecError(f"split takes a positive number of parts, not {show(parts)}.", here())
    if size.is_Integer and size % parts:
        raise SpecError(
            f"split cannot cut an axis of size {size} into {parts} equal parts.", here(), declared(v)
        )
    return tuple(take(v, 0, size * part / parts, size * (part + 1) / parts) for part in range(parts))


def reshape(v: Any, *shape: Any) -> Tensor:
    """The same elements, in row-major order, under another shape."""
    old, new = shape_of(v := as_expression(v)), as_shape(shape)
    # H // N counts as H / N here; concrete sizes show whether it divides.
    difference = sympy.sympify(math.prod(old) - math.prod(new)).replace(
        sympy.floor, lambda quotient: quotient
    )
    if sympy.expand(difference) != 0:
        mistake = f"reshape cannot turn shape {show(old)} into {show(new)}: their sizes differ."
        raise SpecError(mistake, here(), declared(v))
    return Reshape.make(new, operands=(v,), notation=f"reshape({{}}, {', '.join(map(str, new))})")
