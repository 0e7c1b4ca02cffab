"""Contractions, and functions that rearrange a tensor."""

import math
import re
from collections.abc import Sequence
from typing import Any

import sympy

from srngen.errors import SpecError
from srngen.language import limits
from srngen.language.sizes import as_shape, is_count, show
from srngen.language.source import here
from srngen.language.tensors import (
    Concat,
    Einsum,
    Reshape,
    Tensor,
    as_expression,
    axes_of,
    declared,
    shape_of,
    take,
)


def einsum(subscripts: str, *operands: Any) -> Tensor:
    """A sum of products in NumPy's notation, over any number of operands."""
    parsed = re.fullmatch(r"([a-zA-Z,]*)(?:->([a-zA-Z]*))?", str(subscripts).replace(" ", ""))
    if not parsed:
        raise SpecError(
            f"einsum cannot read {subscripts!r}.", here(), 'Write a letter an axis, as in "ijk,j,k->i".'
        )
    inputs, output = tuple(parsed[1].split(",")), parsed[2]
    if output is None:
        output = "".join(sorted(letter for letter in "".join(inputs) if parsed[1].count(letter) == 1))
    if len(inputs) != len(operands):
        raise SpecError(
            f"einsum {subscripts!r} names {len(inputs)} operands and is given {len(operands)}.", here()
        )
    if len(operands) > limits.OPERANDS:
        raise SpecError(f"An einsum has {len(operands)} operands; the limit is {limits.OPERANDS}.", here())
    exprs = tuple(as_expression(operand) for operand in operands)
    sizes = _letter_sizes(inputs, exprs)
    for letter in output:
        if letter not in sizes or output.count(letter) > 1:
            problem = "is repeated" if letter in sizes else "is on no operand"
            raise SpecError(f"In einsum {subscripts!r}, the result's index {letter} {problem}.", here())
    notation = f'einsum("{",".join(inputs)}->{output}"' + ", {}" * len(exprs) + ")"
    shape = tuple(sizes[letter] for letter in output)
    return Einsum.make(shape, operands=exprs, inputs=inputs, output=output, notation=notation)


def _letter_sizes(inputs: Sequence[str], operands: Sequence[sympy.Expr]) -> dict[str, sympy.Expr]:
    sizes: dict[str, sympy.Expr] = {}
    for letters, operand in zip(inputs, operands, strict=True):
        shape = axes_of(operand, "einsum") if letters else shape_of(operand)
        if len(letters) != len(shape):
            mistake = f"einsum gives the indices {letters!r} to {show(operand)}, of shape {show(shape)}."
            raise SpecError(mistake, here(), declared(operand))
        for letter, size in zip(letters, shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                mistake = (
                    f"einsum's index {letter} has size {sizes[letter]}, but size {size} in {show(operand)}."
                )
                raise SpecError(mistake, here(), declared(*operands))
    return sizes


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
        raise SpecError(f"split takes a number of parts from 1 up, not {show(parts)}.", here())
    if parts > limits.OPERATIONS:
        raise SpecError(f"split is asked for {parts:,} parts; the limit is {limits.OPERATIONS:,}.", here())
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
