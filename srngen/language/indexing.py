"""NumPy's indexing, `take` and `scatter_add`."""

import math
from typing import Any

import numpy as np
import sympy

from srngen.errors import SpecError
from srngen.language.expressions import as_expression, axes_of, declared, shape_of
from srngen.language.functions import broadcast_to, named, shaped
from srngen.language.indices import as_index
from srngen.language.operations import as_axis, concat, sliced, transpose
from srngen.language.sizes import Shape, as_size, broadcast, same_shape, show, t
from srngen.language.source import here
from srngen.language.tensors import Arange, Constant, Gather, Reshape, ScatterAdd, Tensor, tensors_in


def take(v: Any, index: Any, axis: int | None = 0) -> Tensor:
    """The elements at these indices along an axis. One that is out of range gives NaN."""
    v, index = as_expression(v), as_index(index, "take")
    table, at = _table(v, axis, "take")
    before, after, own = shape_of(table)[:at], shape_of(table)[at + 1 :], shape_of(index)
    flat = shaped(index, *[1] * len(before), math.prod(own), *[1] * len(after))
    taken = shaped(_gathered(table, flat, at, (*before, math.prod(own), *after)), *before, *own, *after)
    return named(taken, "take", v, index, options=f", axis={at if axis else axis}" * (axis != 0))


def take_along_axis(v: Any, index: Any, axis: int | None = -1) -> Tensor:
    """Each element from its own place along an axis. The other axes broadcast."""
    v, index = as_expression(v), as_index(index, "take_along_axis")
    table, at = _table(v, axis, "take_along_axis")
    found, own = shape_of(table), shape_of(index)
    same = len(found) == len(own)
    if not same or (shape := broadcast((*found[:at], own[at], *found[at + 1 :]), own)) is None:
        mistake = f"take_along_axis has an index of shape {show(own)} for a tensor of shape {show(found)}."
        fix = f"They need as many axes, which broadcast but for axis {at}. Add one with None, or use take."
        raise SpecError(mistake, here(), fix)
    options = f", axis={axis if axis is None else at}"
    return named(_gathered(table, index, at, shape), "take_along_axis", v, index, options=options)


def scatter_add(values: Any, index: Any, size: Any) -> Tensor:
    """Row i sums the rows of `values` whose index is i. An index that is out of range makes it all NaN."""
    values, index = as_expression(values), as_index(index, "scatter_add")
    own = shape_of(index)
    shape = shape_of(values) or own
    if not same_shape(shape[: len(own)], own):
        mistake = f"scatter_add has an index of shape {show(own)} for values of shape {show(shape)}."
        raise SpecError(mistake, here(), f"It needs an index for each row. {declared(values, index)}".strip())
    count, row = math.prod(own), shape[len(own) :]
    operands = shaped(broadcast_to(values, shape), count, *row), shaped(index, count)
    sums = ScatterAdd.make((size, *row), operands=operands, notation="scatter_add({}, {})")
    return named(sums, "scatter_add", values, index, size)


def _table(v: sympy.Expr, axis: int | None, function: str) -> tuple[sympy.Expr, int]:
    if axis is None:
        return shaped(v, math.prod(axes_of(v, function))), 0
    return v, as_axis(v, axis, function)


def _gathered(table: sympy.Expr, index: sympy.Expr, axis: int, shape: Shape, **facts: Any) -> Tensor:
    return Gather.make(shape, operands=(table, index), axis=axis, notation="take({}, {})", **facts)


def counted(span: sympy.Expr, step: Any) -> sympy.Expr:
    """How many steps begin within a span."""
    if not (stride := as_size(step)).is_Integer or not stride:
        raise SpecError(f"A step is an integer other than 0, not {show(step)}.", here(), "Or use take.")
    return (sympy.expand(span * sympy.sign(stride)) + abs(stride) - 1) // abs(stride)


def _indexed(tensor: Tensor, index: tuple[Any, ...]) -> Tensor:
    """Slices, then a reshape that drops and adds axes, and then one `take` for all the arrays of indices."""
    old, written = shape_of(tensor), [_entry(tensor, entry) for entry in index]
    spare = len(old) - sum(entry is not None and entry is not ... for entry in written)
    if spare < 0:
        mistake = f"{show(tensor)} has shape {show(old)}: too few axes to index so."
        raise SpecError(mistake, here(), declared(tensor))
    gap = next((position for position, entry in enumerate(written) if entry is ...), len(written))
    entries = [*written[:gap], *[slice(None)] * spare, *written[gap + 1 :]]

    part, axes, new, arrays = tensor, iter(range(len(old))), list[sympy.Expr](), {}
    for entry in entries:
        if entry is None:
            new.append(sympy.S.One)
            continue
        axis = next(axes)
        if isinstance(entry, slice):
            part = _strided(part, axis, entry)
        elif _is_array(entry):
            part, arrays[len(new)] = _within(part, axis, entry)
        else:
            start = _position(entry, old[axis])
            part = _between(part, axis, start, start + 1)
            continue
        new.append(part.shape[axis])
    if arrays:
        # NumPy puts their axes first if anything but an integer stands between two of them.
        places = [i for i, entry in enumerate(written) if isinstance(entry, sympy.Expr | np.ndarray)]
        together = places[-1] - places[0] == len(places) - 1
        part = _picked(shaped(part, *new), arrays, min(arrays) if together else 0)
        new = list(part.shape)
    notation = "{}[" + ", ".join(map(_entry_text, written)) + "]"
    return Reshape.make(tuple(new), operands=(part,), notation=notation, arguments=(tensor, *arrays.values()))


def _entry(tensor: Tensor, entry: Any) -> Any:
    """None, `...`, a slice, an array of booleans, or an expression."""
    entry = entry.item() if isinstance(entry, np.ndarray) and not entry.ndim else entry
    ends = (entry.start, entry.stop) if isinstance(entry, slice) else (entry,)
    if any(isinstance(end, sympy.Expr) and end.has(t) for end in ends):
        raise SpecError(f"{show(tensor)} has no steps.", here(), "Only an Input or a Var is indexed by t.")
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if isinstance(entry, list | np.ndarray) and {type(each) for each in entry} in ({bool}, {np.bool_}):
        return np.array(entry)
    index = as_index(entry, "an index")
    return index if _is_array(index) else as_size(entry)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) or (isinstance(entry, sympy.Expr) and bool(tensors_in(entry)))


def _position(value: Any, size: sympy.Expr) -> sympy.Expr:
    if _is_array(value):
        mistake = f"A slice cannot start or stop at {show(value)}, since its shape is fixed."
        raise SpecError(mistake, here(), "Write take(v, start + arange(n)).")
    offset = as_size(value)
    return offset + size if offset.is_negative else offset


def _between(v: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return v if (start, stop) == (0, v.shape[axis]) else sliced(v, axis, *map(as_size, (start, stop)))


def _strided(v: Tensor, axis: int, entry: slice) -> Tensor:
    size, step = v.shape[axis], as_size(1 if entry.step is None else entry.step)
    defaults = (size - 1, -sympy.S.One) if step.is_negative else (sympy.S.Zero, size)
    start, stop = (
        default if end is None else _position(end, size)
        for end, default in zip((entry.start, entry.stop), defaults, strict=True)
    )
    if step == 1:
        return _between(v, axis, start, stop)
    count = counted(stop - start, step)
    if stop == size and start.is_Integer and 0 <= start < step:
        shape = (*v.shape[:axis], count, *v.shape[axis + 1 :])
        index = shaped(start + step * Arange.of(count), *[1] * axis, count, *[1] * len(shape[axis + 1 :]))
        return _gathered(v, index, axis, shape, stride=(int(start), int(step)))
    part = _between(v, axis, *((start, stop) if step > 0 else (stop + 1, start + 1)))
    return take(part, (0 if step > 0 else part.shape[axis] - 1) + step * Arange.of(count), axis)


def _within(v: Tensor, axis: int, index: Any) -> tuple[Tensor, sympy.Expr]:
    """A list is held to the axis as a slice is, by slicing the ends of v that it reaches."""
    size = v.shape[axis]
    if isinstance(index, np.ndarray):
        if index.shape != (size,):
            mistake = f"A mask of shape {index.shape} cannot select along an axis of size {size}."
            raise SpecError(mistake, here(), "List the indices instead.")
        index = Constant.of(np.flatnonzero(index))
    if not isinstance(index, Constant):
        return v, index
    low, high = index.array.min(), index.array.max()
    if not np.isfinite([low, high]).all() or (max(int(high) + 1, -int(low)) - size).is_positive:
        mistake = f"The index {show(index)} reaches outside an axis of size {size}."
        raise SpecError(mistake, here(), declared(v) or "take gives NaN there instead.")
    ends = [(0, int(high) + 1)] * bool(high >= 0) + [(size + int(low), size)] * bool(low < 0)
    return v if size.is_Integer else concat(*(_between(v, axis, *end) for end in ends), axis=axis), index


def _picked(v: Tensor, arrays: dict[int, sympy.Expr], first: int) -> Tensor:
    """Indexed along several axes at once, with the axes of the indices from `first` on."""
    others = [axis for axis in range(len(v.shape)) if axis not in arrays]
    moved = transpose(v, *others[:first], *arrays, *others[first:])
    (flat, *more), shape = arrays.values(), list(moved.shape)
    if more:
        flat = sympy.S.Zero
        for axis, index in arrays.items():
            flat = flat * v.shape[axis] + take(Arange.of(v.shape[axis]), index)
    shape[first : first + len(arrays)] = [math.prod(v.shape[axis] for axis in arrays)]
    return take(shaped(moved, *shape), flat, first)


def _entry_text(entry: Any) -> str:
    if isinstance(entry, slice):
        ends = (entry.start, entry.stop, entry.step)[: 2 if entry.step is None else 3]
        return ":".join("" if end is None else str(end) for end in ends)
    return "..." if entry is ... else "{}" if _is_array(entry) else str(entry)


Tensor.indexed = _indexed
