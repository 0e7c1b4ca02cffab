"""Within one step: the elements from which a NaN or an infinity came."""

from typing import Any, NamedTuple

import numpy as np

from srngen.finite.probe import Values
from srngen.ir.graph import part_ranges
from srngen.ir.nodes import (
    Arrange,
    Concat,
    Contract,
    Gather,
    Lookup,
    Map,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Slice,
    position_of,
)
from srngen.scalars import Surrogate, Where

Place = tuple[int, ...]


class Element(NamedTuple):
    node: Node
    place: Place
    value: float


def lineage(values: Values, node: Node, place: Place) -> list[Element]:
    """An element that is not finite, the one that made it so, and so on to one that no other did."""
    found = [Element(node, place, float(values.of[node][place]))]
    while cause := _cause(values, found[-1]):
        found.append(cause)
    return found


def first_place(marked: np.ndarray) -> Place | None:
    return tuple(map(int, np.unravel_index(marked.argmax(), marked.shape))) if marked.any() else None


def like(array: np.ndarray, value: Any) -> np.ndarray:
    return (array == value) | (np.isnan(array) & np.isnan(value))


def _cause(values: Values, element: Element) -> Element | None:
    """An operand with the very same value comes first: the infinities beside a NaN may be harmless."""
    read = _read(values, element.node, element.place)
    for same in True, False:
        for operand, selection in read:
            array, marked = values.of[operand], np.zeros(operand.shape, bool)
            marked[selection] = (
                like(array[selection], element.value) if same else ~np.isfinite(array[selection])
            )
            if (place := first_place(marked)) is not None:
                return Element(operand, place, float(array[place]))
    return None


def _read(values: Values, node: Node, place: Place) -> list[tuple[Node, tuple[Any, ...]]]:
    """The operands that an element is computed from, each with a NumPy index of the elements."""
    if not node.operands:
        return []
    x, every = node.operands[0], slice(None)

    def along(axis: int, index: Any) -> tuple[Any, ...]:
        return *place[:axis], index, *place[axis + 1 :]

    match node:
        case Map():
            expr = node.expr
            if isinstance(expr, Where):
                expr = expr.args[1 if values.chosen[node][place] else 2]
            elif isinstance(expr, Surrogate):
                expr = expr.args[0]
            return [(node.operands[i], place) for i in sorted(map(position_of, expr.free_symbols))]
        case Contract():
            fixed = dict(zip(node.output, place, strict=True))
            terms = zip(node.operands, node.inputs, strict=True)
            return [(each, tuple(fixed.get(label, every) for label in labels)) for each, labels in terms]
        case Reduce():
            kept = iter(place)
            return [(x, tuple(every if axis in node.axes else next(kept) for axis in range(len(x.shape))))]
        case Concat():
            at = place[node.axis]
            return [
                (part, along(node.axis, at - low))
                for part, low, high in part_ranges(node)
                if low <= at < high
            ]
        case Gather():
            return [(x, along(node.axis, int(values.of[node.operands[1]][place])))]
        case Scatter() if node.by_rows:
            return [(x, place[1:])]
        case Scatter():
            targets = values.of[node.operands[1]][along(node.axis, every)]
            return [(x, along(node.axis, targets == place[node.axis]))]
        case Lookup():
            return [(x, (int(values.of[node.operands[1]]), *place))]
        case Slice():
            return [(x, along(node.axis, place[node.axis] + node.start))]
        case Reshape():
            return [(x, np.unravel_index(np.ravel_multi_index(place, node.shape), x.shape))]
        case Arrange():
            moved = dict(zip(node.axes, place, strict=True))
            return [(x, tuple(moved.get(axis, 0) for axis in range(len(x.shape))))]
    return [(x, place)]
