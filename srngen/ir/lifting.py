"""An operation done side by side along new axes, as tangents, ensembles and vector lanes all need."""

import math
from collections.abc import Sequence

from srngen.ir.graph import Graph
from srngen.ir.nodes import (
    Arrange,
    Concat,
    Contract,
    Copy,
    Gather,
    Lookup,
    Map,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Shape,
    Slice,
    Tap,
    Variability,
    resized,
)


def widened(graph: Graph, x: Node, shape: Shape, lead: Shape, trail: Shape) -> Node:
    """A value of this shape with the new axes around it. If it lacks them, it is repeated along them."""
    if len(x.shape) > len(shape):
        return x
    return graph.arrange(
        x, [*[None] * len(lead), *range(len(shape)), *[None] * len(trail)], lead + shape + trail
    )


def lifted(
    graph: Graph,
    node: Node,
    operands: Sequence[Node],
    lead: Shape,
    trail: Shape = (),
    variability: Variability | None = None,
) -> Node:
    """Each operand has the axes `lead` and `trail` around its own shape, or is the same all along them.

    With a `variability`, a node that sums over the steps or the batch does so only down to that.
    """
    count, shape = len(lead), lead + node.shape + trail
    wide = [widened(graph, y, x.shape, lead, trail) for x, y in zip(node.operands, operands, strict=True)]
    match node:
        case Map():
            return graph.map(node.expr, *wide)
        case Contract():
            before, after = (
                tuple(range(-count, 0)),
                tuple(range(len(node.sizes), len(node.sizes) + len(trail))),
            )
            terms = [(x, before + own + after) for x, own in zip(wide, node.inputs, strict=True)]
            return graph.contract(terms, before + node.output + after, variability)
        case Reduce():
            return graph.reduce(node.operation, wide[0], [count + axis for axis in node.axes], variability)
        case Tap():
            # A history's rows come before the new axes.
            index = _moved(graph, wide[1], count, 0)
            return _moved(graph, graph.tap(operands[0], index), 0, count)
        case Lookup():
            index = _for_row(graph, wide[1], node.shape, lead, trail)
            return graph.reshape(_gathered(graph, wide[0] if trail else operands[0], index, 0, lead), shape)
        case Gather():
            return _gathered(graph, wide[0] if trail else operands[0], wide[1], node.axis, lead)
        case Scatter():
            if node.by_rows:
                index = _for_row(graph, wide[1], node.shape[1:], lead, trail)
                wide = [graph.reshape(wide[0], index.shape), index]
            return graph.scatter(wide[0], wide[1], count + node.axis, node.shape[node.axis], variability)
        case Concat():
            return graph.concat(wide, count + node.axis)
        case Slice():
            return graph.slice(wide[0], count + node.axis, node.start, node.start + node.shape[node.axis])
        case Reshape():
            return graph.reshape(wide[0], shape)
        case Arrange():
            moved = [None if axis is None else count + axis for axis in node.axes]
            last = range(len(wide[0].shape) - len(trail), len(wide[0].shape))
            return graph.arrange(wide[0], [*range(count), *moved, *last], shape)
        case Copy():
            return graph.copy(wide[0], max(node.variability, wide[0].variability))
    raise AssertionError(node)


def _for_row(graph: Graph, symbol: Node, row: Shape, lead: Shape, trail: Shape) -> Node:
    """A symbol as the index of each element of the one row that it picks."""
    return graph.broadcast(
        graph.reshape(symbol, (*lead, 1, *[1] * len(row), *trail)), (*lead, 1, *row, *trail)
    )


def _gathered(graph: Graph, table: Node, index: Node, axis: int, lead: Shape) -> Node:
    """A table that lacks the new axes is not repeated along them: they join the indexed axis instead."""
    if len(table.shape) == len(index.shape):
        return graph.gather(table, index, len(lead) + axis)
    beside = _moved(graph, graph.reshape(index, (math.prod(lead), *index.shape[len(lead) :])), 0, axis)
    joined = graph.reshape(beside, resized(table.shape, axis, math.prod(beside.shape[axis : axis + 2])))
    taken = graph.reshape(graph.gather(table, joined, axis), beside.shape)
    return graph.reshape(_moved(graph, taken, axis, 0), index.shape)


def _moved(graph: Graph, x: Node, source: int, destination: int) -> Node:
    """NumPy's `moveaxis`."""
    axes = [axis for axis in range(len(x.shape)) if axis != source]
    axes.insert(destination, source)
    return graph.arrange(x, axes, tuple(x.shape[axis] for axis in axes))
