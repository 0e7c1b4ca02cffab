"""An operation done side by side along new leading axes, which is what both a tangent and vmap need."""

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
    resized,
)


def lifted(graph: Graph, node: Node, operands: Sequence[Node], lead: Shape) -> Node:
    """Each operand has the axes `lead` in front of its own shape, or else is the same all along them."""
    count, shape = len(lead), lead + node.shape
    wide = [graph.broadcast(new, lead + old.shape) for old, new in zip(node.operands, operands, strict=True)]
    match node:
        case Map():
            return graph.map(node.expr, *wide)
        case Contract():
            labels = tuple(range(-count, 0))
            terms = [(x, labels + own) for x, own in zip(wide, node.inputs, strict=True)]
            return graph.contract(terms, labels + node.output)
        case Reduce():
            return graph.reduce(node.operation, wide[0], [count + axis for axis in node.axes])
        case Tap():
            # A history's rows come before the new axes.
            index = _moved(graph, wide[1], count, 0)
            return _moved(graph, graph.tap(operands[0], index), 0, count)
        case Lookup():
            rows = graph.reshape(wide[1], (*lead, *[1] * len(node.operands[0].shape)))
            index = graph.broadcast(rows, (*lead, 1, *node.shape))
            return graph.reshape(_gathered(graph, operands[0], index, 0, lead), shape)
        case Gather():
            return _gathered(graph, operands[0], wide[1], node.axis, lead)
        case Scatter():
            return graph.scatter(wide[0], wide[1], count + node.axis, node.shape[node.axis])
        case Concat():
            return graph.concat(wide, count + node.axis)
        case Slice():
            return graph.slice(wide[0], count + node.axis, node.start, node.start + node.shape[node.axis])
        case Reshape():
            return graph.reshape(wide[0], shape)
        case Arrange():
            moved = [None if axis is None else count + axis for axis in node.axes]
            return graph.arrange(wide[0], [*range(count), *moved], shape)
        case Copy():
            return graph.copy(wide[0])
    raise AssertionError(node)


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
