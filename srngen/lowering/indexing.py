"""Indexing, convolution and running sums as nodes.

A Gather or a Scatter trusts its index, so no backend checks one. An index that is out of range is replaced by
0 here, and what it would have given is replaced by NaN.
"""

import math
from collections.abc import Mapping

import numpy as np
import sympy

from srngen.ir.graph import Graph, a, b, part_ranges
from srngen.ir.nodes import (
    Arrange,
    Concat,
    Index,
    Map,
    Node,
    Reshape,
    Shape,
    Slice,
    Tap,
    View,
    base_of,
    resized,
    slot,
)
from srngen.scalars import Where

_NAN_UNLESS = Where(sympy.Ne(b, 0), a, sympy.nan)


class Indexing:
    def __init__(self, graph: Graph, constants: Mapping[Node, np.ndarray]) -> None:
        self.graph, self.constants = graph, constants

    def take(self, table: Node, index: Node, axis: int, shape: Shape) -> Node:
        """NumPy's `take_along_axis`. Both operands broadcast to `shape` along the other axes."""
        graph, length = self.graph, table.shape[axis]
        index, valid = self._checked(index, length, lowest=-length)
        table = graph.broadcast(table, resized(shape, axis, length))
        taken = self._gather(table, graph.broadcast(index, shape), axis)
        return taken if valid is None else graph.map(_NAN_UNLESS, taken, valid)

    def scatter_add(self, values: Node, index: Node, length: int) -> Node:
        graph = self.graph
        index, valid = self._checked(index, length, lowest=0)
        rows = graph.arrange(index, (0, *[None] * (len(values.shape) - 1)), values.shape)
        table = graph.scatter(values, rows, 0, length)
        if valid is None:
            return table
        faults = graph.reduce("sum", graph.map(1 - a, valid), [0])
        return graph.map(Where(sympy.Eq(b, 0), a, sympy.nan), table, faults)

    def patches(self, x: Node, padding: str, shape: Shape) -> Node:
        """Rows of `x`, as a matrix with a row for each position. Padding is one more row, of zeros."""
        graph, (*space, channels) = self.graph, x.shape
        grid, count = shape[:-1], math.prod(space)
        row, inside = graph.constant(0, grid), graph.constant(1, grid)
        for axis, size in enumerate(space):
            position, offset = (self._counter(grid, each) for each in (axis, len(space) + axis))
            before = 0 if padding == "valid" else (grid[len(space) + axis] - 1) // 2
            at = graph.map(a + b - before, position, offset)
            if padding == "circular":
                at = graph.map(sympy.Mod(a, size), at)
            inside = graph.map(Where((a >= 0) & (a < size), b, 0), at, inside)
            row = graph.map(a * size + b, row, at)
        table = graph.reshape(x, (count, channels))
        if padding == "same":
            table = graph.concat([table, graph.constant(0, (1, channels))], 0)
            row = graph.map(Where(sympy.Ne(b, 0), a, count), row, inside)
        index = graph.broadcast(graph.reshape(row, (row.size, 1)), (row.size, channels))
        return graph.reshape(graph.gather(table, index, 0), shape)

    def cumsum(self, x: Node, axis: int) -> Node:
        """Each round adds the value that is twice as far back as in the round before."""
        graph, size, distance = self.graph, x.shape[axis], 1
        while distance < size:
            sums = graph.add([graph.slice(x, axis, distance, size), graph.slice(x, axis, 0, size - distance)])
            x, distance = graph.concat([graph.slice(x, axis, 0, distance), sums], axis), 2 * distance
        return x

    def _counter(self, shape: Shape, axis: int) -> Node:
        axes = [0 if each == axis else None for each in range(len(shape))]
        return self.graph.arrange(self.graph.index(shape[axis]), axes, shape)

    def _checked(self, index: Node, length: int, lowest: int) -> tuple[Node, Node | None]:
        """An index from 0 to `length - 1`, and a flag that is 0 where the given one was no such thing."""
        graph, (low, high) = self.graph, self._bounds(index)
        wrapped = Where(a < 0, a + length, a) if max(low, lowest) < 0 else a
        if lowest <= low and high < length:
            return graph.map(wrapped, index), None
        whole = graph.map(sympy.floor(a), index)
        valid = graph.map(Where((a >= lowest) & (a < length) & sympy.Eq(a, b), 1, 0), index, whole)
        return graph.map(Where(sympy.Ne(b, 0), a, 0), graph.map(wrapped, index), valid), valid

    def _bounds(self, node: Node) -> tuple[float, float]:
        """Finite only for whole numbers that are known before any call."""
        node = base_of(node)
        if isinstance(node, Index):
            return 0, node.size - 1
        if (array := self.constants.get(node)) is not None and np.array_equal(array, np.floor(array)):
            return float(array.min()), float(array.max())
        if isinstance(node, Map):
            slots = list(map(slot, range(len(node.operands))))
            terms = node.expr.as_coefficients_dict()
            if all(factor.is_Integer and (term == 1 or term in slots) for term, factor in terms.items()):
                ends = [
                    sorted(int(terms[symbol]) * end for end in self._bounds(x))
                    for symbol, x in zip(slots, node.operands, strict=True)
                ]
                low, high = (int(terms[1]) + sum(end[side] for end in ends) for side in range(2))
                return low, high
        return -math.inf, math.inf

    def _gather(self, table: Node, index: Node, axis: int) -> Node:
        """It reaches through views to a window, so that only the elements that it picks are read."""
        graph = self.graph
        if isinstance(table, Arrange) and table.axes[axis] is None:
            return graph.broadcast(graph.slice(table, axis, 0, 1), index.shape)
        if isinstance(table, Arrange) and (table.size > table.operands[0].size or _is_window(table)):
            return self._through_arrange(table, index, axis)
        if not _is_window(table):
            return graph.gather(table, index, axis)
        inner = table.operands[0]
        if isinstance(table, Slice) and table.axis == axis:
            return self._gather(inner, graph.map(a + table.start, index), axis)
        if isinstance(table, Slice):
            cut, start, stop = table.axis, table.start, table.start + table.shape[table.axis]
            before, after = (resized(index.shape, cut, size) for size in (start, inner.shape[cut] - stop))
            parts = [graph.constant(0, before), index, graph.constant(0, after)]
            widened = graph.concat([part for part in parts if part.size], cut)
            return graph.slice(self._gather(inner, widened, axis), cut, start, stop)
        if isinstance(table, Reshape) and table.shape == (table.size,) and index.size < inner.shape[0]:
            return self._from_flat(inner, index)
        if isinstance(table, Concat) and table.axis == axis:
            return self._from_parts(table, index)
        if isinstance(table, Tap) and axis == 0:
            return graph.tap(inner, self._gather(table.operands[1], index, 0))
        return graph.gather(table, index, axis)

    def _through_arrange(self, table: Arrange, index: Node, axis: int) -> Node:
        """The axes along which the table only repeats join the indexed one, so it is never repeated."""
        graph, source, inner = self.graph, table.operands[0], table.axes[axis]
        assert inner is not None
        joined = [axis, *(i for i, each in enumerate(table.axes) if each is None)]
        order = [
            i
            for each in range(len(source.shape))
            for i in (joined if each == inner else [table.axes.index(each)] if each in table.axes else [])
        ]
        moved = graph.arrange(index, order, tuple(index.shape[i] for i in order))
        count = math.prod(index.shape[i] for i in joined)
        taken = self._gather(source, graph.reshape(moved, resized(source.shape, inner, count)), inner)
        return graph.arrange(
            graph.reshape(taken, moved.shape), map(order.index, range(len(order))), index.shape
        )

    def _from_flat(self, window: Node, index: Node) -> Node:
        """Whole rows of a flattened window, and then one element of each."""
        graph, count, width = self.graph, index.size, window.size // window.shape[0]
        column = graph.map(sympy.Mod(a, width), index)
        # The quotient is whole but for its rounding.
        row = graph.map(sympy.floor(a), graph.map((a - b) / width + sympy.S.Half, index, column))
        shape = resized(window.shape, 0, count)
        rows = self._gather(window, graph.arrange(row, (0, *[None] * (len(shape) - 1)), shape), 0)
        taken = graph.gather(graph.reshape(rows, (count, width)), graph.reshape(column, (count, 1)), 1)
        return graph.reshape(taken, index.shape)

    def _from_parts(self, table: Concat, index: Node) -> Node:
        graph, taken = self.graph, None
        for part, start, stop in part_ranges(table):
            within = graph.map(Where((a >= start) & (a < stop), a - start, 0), index)
            own = self._gather(part, within, table.axis)
            taken = own if taken is None else graph.map(Where(slot(2) >= start, a, b), own, taken, index)
        assert taken is not None
        return taken


def _is_window(node: Node) -> bool:
    if isinstance(node, View | Concat):
        return any(map(_is_window, node.operands))
    return isinstance(node, Tap)
