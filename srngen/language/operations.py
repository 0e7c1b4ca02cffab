"""Contractions, and functions that rearrange a tensor."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_letters
from typing import Any

import sympy

from srngen.errors import SpecError
from srngen.language import limits
from srngen.language.expressions import as_expression, axes_of, declared, shape_of
from srngen.language.functions import named
from srngen.language.sizes import as_shape, as_size, is_count, same_shape, same_size, show
from srngen.language.source import here
from srngen.language.tensors import Concat, Einsum, Patches, Reshape, Slice, Tensor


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
            if not same_size(sizes.setdefault(letter, size), size):
                mistake = (
                    f"einsum's index {letter} has size {sizes[letter]}, but size {size} in {show(operand)}."
                )
                raise SpecError(mistake, here(), declared(*operands))
    return sizes


def conv(v: Any, kernel: Any, padding: str = "same") -> Tensor:
    """The cross-correlation of `(*space, C)` with `(*window, C, F)`."""
    v, kernel = as_expression(v), as_expression(kernel)
    (*space, channels), taps = axes_of(v, "conv"), shape_of(kernel)
    if padding not in ("same", "valid", "circular"):
        raise SpecError(f"conv has no padding {padding!r}.", here(), 'Choose "same", "valid" or "circular".')
    if not 1 <= len(space) <= 3 or not same_shape(taps[len(space) : -1], (channels,)):
        mistake = f"conv cannot apply a kernel of shape {show(taps)} to shape {show(shape_of(v))}."
        fix = (
            "It takes (*space, C) and (*window, C, F), with one to three axes of space; v[..., None] adds C."
        )
        raise SpecError(mistake, here(), fix)
    places = [size - (tap - 1) * int(padding == "valid") for size, tap in zip(space, taps, strict=False)]
    if any(size.is_nonpositive for size in places):
        mistake = f"A kernel of shape {show(taps)} does not fit inside shape {show(shape_of(v))}."
        raise SpecError(mistake, here(), 'Use padding="same", or a smaller window.')
    shape = (*places, *taps[:-2], channels)
    patches = Patches.make(shape, operands=(v,), padding=padding, notation="patches({})")
    at, window = "xyz"[: len(space)], "ijk"[: len(space)]
    value = einsum(f"{at}{window}c,{window}cf->{at}f", patches, kernel)
    return named(value, "conv", v, kernel, options=f', padding="{padding}"' * (padding != "same"))


def as_axis(v: sympy.Expr, axis: Any, function: str) -> int:
    """An axis of v, counted from 0."""
    count = len(shape := axes_of(v, function))
    if not is_count(axis, -count) or axis >= count:
        mistake = f"{function} cannot take axis={axis!r} of {show(v)}, of shape {show(shape)}."
        raise SpecError(mistake, here(), f"An axis is an integer from {-count} to {count - 1}.")
    return int(axis) % count


def unpacked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """They may come one by one, or in a single tuple or list as NumPy takes them."""
    return (
        tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments
    )


def transpose(v: Any, *axes: Any) -> Tensor:
    """Its axes in this order, or reversed."""
    shape = shape_of(v := as_expression(v))
    axes = unpacked(axes)
    order = [as_axis(v, axis, "transpose") for axis in axes] or list(reversed(range(len(shape))))
    if sorted(order) != list(range(len(shape))):
        mistake = f"transpose cannot put shape {show(shape)} in the order {axes}."
        raise SpecError(mistake, here(), "Give each axis once.")
    return Einsum.make(
        tuple(shape[axis] for axis in order),
        operands=(v,),
        inputs=(ascii_letters[: len(shape)],),
        output="".join(ascii_letters[axis] for axis in order),
        notation="transpose({}" + "".join(f", {axis}" for axis in order if axes) + ")",
    )


def concat(*parts: Any, axis: int = 0) -> Tensor:
    """Join along an axis."""
    if not (parts := unpacked(parts)):
        raise SpecError("concat needs at least one part.", here())
    exprs = tuple(as_expression(part) for part in parts)
    shapes = [axes_of(expr, "concat") for expr in exprs]
    axis = as_axis(exprs[0], axis, "concat")
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    for expr, shape in zip(exprs, shapes, strict=True):
        if len(shape) != len(shapes[0]) or not same_shape(shape[:axis] + shape[axis + 1 :], before + after):
            mistake = (
                f"concat joins shapes {show(shapes[0])} and {show(shape)}, which differ beside axis {axis}."
            )
            raise SpecError(mistake, here(), declared(exprs[0], expr))
    joined = (*before, sum(shape[axis] for shape in shapes), *after)
    notation = "concat(" + ", ".join(["{}"] * len(exprs)) + f", axis={axis}" * (axis != 0) + ")"
    return Concat.make(joined, operands=exprs, axis=axis, notation=notation)


def split(v: Any, parts: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """So many equal parts along an axis, or the parts between these places."""
    axis = as_axis(v := as_expression(v), axis, "split")
    size = shape_of(v)[axis]
    if isinstance(parts, tuple | list):
        places = (place + size if place.is_negative else place for place in map(as_size, parts))
        return tuple(sliced(v, axis, *ends) for ends in pairwise([sympy.S.Zero, *places, size]))
    if not is_count(parts):
        raise SpecError(f"split takes a number of parts from 1 up, not {show(parts)}.", here())
    if parts > limits.OPERATIONS:
        raise SpecError(f"split is asked for {parts:,} parts; the limit is {limits.OPERATIONS:,}.", here())
    if size.is_Integer and size % parts:
        raise SpecError(
            f"split cannot cut an axis of size {size} into {parts} equal parts.", here(), declared(v)
        )
    return tuple(sliced(v, axis, size * part / parts, size * (part + 1) / parts) for part in range(parts))


def sliced(expr: sympy.Expr, axis: int, start: sympy.Expr, stop: sympy.Expr) -> Tensor:
    shape = shape_of(expr)
    notation = "{}[" + ":, " * axis + f"{start}:{stop}]"
    if (stop - start).is_nonpositive or (stop - shape[axis]).is_positive or start.is_negative:
        mistake = f"{notation.format(show(expr))} is empty or outside an axis of size {shape[axis]}."
        raise SpecError(mistake, here(), declared(expr))
    part = (*shape[:axis], stop - start, *shape[axis + 1 :])
    return Slice.make(part, operands=(expr,), axis=axis, start=sympy.expand(start), notation=notation)


def reshape(v: Any, *shape: Any) -> Tensor:
    """The same elements, in row-major order, under another shape. One size may be -1, for what is left."""
    old, given = shape_of(v := as_expression(v)), tuple(map(as_size, unpacked(shape)))
    if given.count(-1) == 1 and 0 not in given:
        given = tuple(math.prod(old) / -math.prod(given) if size == -1 else size for size in given)
        if any(size.is_number and not size.is_Integer for size in given):
            raise SpecError(f"reshape cannot cut shape {show(old)} evenly into {show(shape)}.", here())
    new = as_shape(given)
    # H // N counts as H / N here; concrete sizes show whether it divides.
    difference = sympy.sympify(math.prod(old) - math.prod(new)).replace(
        sympy.floor, lambda quotient: quotient
    )
    if sympy.expand(difference) != 0 and not same_size(math.prod(old), math.prod(new)):
        mistake = f"reshape cannot turn shape {show(old)} into {show(new)}: their sizes differ."
        raise SpecError(mistake, here(), declared(v))
    return Reshape.make(new, operands=(v,), notation=f"reshape({{}}, {', '.join(map(str, new))})")
