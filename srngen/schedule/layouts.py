"""The order in which a kernel keeps the axes of a state, whatever the order of the caller's array.

Vector lanes run along the last axis, and tiles along the first ones as far as those are independent. So any
independent axis may move to the front, or to the back. The values that share an axis move it along.
"""

import math
from dataclasses import replace
from itertools import takewhile

from srngen.ir.axes import Axes, Reach
from srngen.ir.graph import Graph
from srngen.ir.nodes import (
    STEP,
    Concat,
    Contract,
    Delay,
    Labels,
    Map,
    Node,
    Reduce,
    Tap,
    View,
)
from srngen.ir.program import Program
from srngen.schedule.costs import QUEUED_ACROSS, UNCACHED, WIDEST, operations
from srngen.schedule.tiles import MAX_TILE, around, tile_of

# The smallest state whose order is worth choosing.
_MIN_STATE = 128
# Another order has to save this share of the cost, since every call reorders the state on its way in and out.
_SAVING = 0.25


def reorder_states(program: Program) -> Program:
    states = [
        x for x in program.feeds if len(x.shape) > 1 and x.size >= _MIN_STATE and _can_reorder(program, x)
    ]
    if not states:
        return program
    everywhere = Axes(program, (x for x in program.nodes if x.variability == STEP))
    orders: dict[Node, Labels] = {}
    for nodes in around(program, states):
        delay = max((x for x in states if x in nodes), key=lambda x: x.size)
        reaches = {axis: everywhere.reach(delay, axis) for axis, size in enumerate(delay.shape) if size > 1}
        within = Axes(program, nodes)
        independent = [
            x for x in range(len(delay.shape)) if x not in reaches or within.reach(delay, x).independent
        ]
        order = _cheapest(delay, reaches, independent)
        if order != tuple(sorted(order)):
            moved = {axis: reach for axis, reach in reaches.items() if axis in independent}
            orders = _orders(order, moved) | orders
    return _reordered(program, orders) if orders else program


def _can_reorder(program: Program, delay: Delay) -> bool:
    return not any(isinstance(user, Tap) for user in program.users[delay])


def _cheapest(delay: Delay, reaches: dict[int, Reach], independent: list[int]) -> Labels:
    declared = tuple(range(len(delay.shape)))
    # With nothing to tell them apart, the axes run on as one.
    if not any(reach.sums or reach.repeats for reach in reaches.values()):
        return declared
    dependent = [axis for axis in declared if axis not in independent]

    def cost(order: Labels) -> float:
        shape = tuple(delay.shape[axis] for axis in order)
        tile = tile_of(shape, len(list(takewhile(independent.__contains__, order))))
        slowness = UNCACHED if math.prod(tile + shape[len(tile) :]) > MAX_TILE else 1
        last = next(axis for axis in reversed(order) if axis in reaches)
        return _cost(delay, reaches[last], delay.shape[last], slowness)

    # An axis that all values have comes first, so that a tile has its own share of each.
    first = sorted(
        independent, key=lambda x: len(reaches[x].sums | reaches[x].repeats) if x in reaches else -1
    )
    others = [
        (*(x for x in first if x != last), *dependent, *[last] * (last in independent))
        for last in (*dependent[-1:], *independent)
    ]
    best = min(others, key=cost)
    return best if cost(best) < (1 - _SAVING) * cost(declared) else declared


def _cost(delay: Delay, lanes: Reach, width: int, slowness: int) -> float:
    """In vector operations. Where the step repeats a value along the lanes, its adjoint sums across them."""

    def is_large(node: Node) -> bool:
        return 2 * max(x.size for x in (node, *node.operands)) > delay.size

    large = [x for x in (*lanes.positions, *lanes.sums) if is_large(x) and not isinstance(x, View)]
    crossings = (sum(map(is_large, lanes.sums)) + sum(map(is_large, lanes.repeats)) / 2) * delay.size / width
    return slowness * sum(map(operations, large)) * -(-width // WIDEST) / width + QUEUED_ACROSS * crossings


def _orders(order: Labels, moved: dict[int, Reach]) -> dict[Node, Labels]:
    """Each node's own axes go where the state's do. Others stay in the middle, or in front if of size 1."""
    places = {axis: order.index(axis) - len(order) if axis != order[-1] else 1 for axis in moved}
    keys: dict[Node, dict[int, int]] = {}
    for axis, reach in moved.items():
        for node, position in reach.positions.items():
            keys.setdefault(node, {})[position] = places[axis]
    for node, key in keys.items():
        ones = takewhile(lambda size: size == 1, node.shape)
        key |= {position: -len(order) - 1 for position, _ in enumerate(ones)}
    return {
        node: tuple(sorted(range(len(node.shape)), key=lambda position: key.get(position, 0)))
        for node, key in keys.items()
    }


def _reordered(program: Program, orders: dict[Node, Labels]) -> Program:
    """Each node is computed in its order, and shown in the old one by a view that its readers undo."""
    graph = program.graph
    orders = {node: order for node, order in orders.items() if order != tuple(sorted(order))}
    delays = {
        x: graph.like(graph.replace(replace(x, shape=_permuted(graph, x, order).shape, order=order), []), x)
        for x in program.feeds
        if (order := orders.get(x)) and _can_reorder(program, x)
    }

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Reduce) and (order := orders.get(node.operands[0])):
            summed = graph.reduce(
                node.operation, _permuted(graph, operands[0], order), map(order.index, node.axes)
            )
            kept = tuple(axis for axis in order if axis not in node.axes)
            return graph.align(
                graph.like(summed, node), kept, tuple(sorted(kept)), dict(enumerate(operands[0].shape))
            )
        if not (order := orders.get(node)):
            return None
        match node:
            case Delay() if node in delays:
                new: Node = delays[node]
            case Map():
                new = graph.map(node.expr, *(_permuted(graph, x, order) for x in operands))
            case Concat():
                new = graph.concat([_permuted(graph, x, order) for x in operands], order.index(node.axis))
            case Contract():
                terms = list(zip(operands, node.inputs, strict=True))
                new = graph.contract(terms, tuple(node.output[axis] for axis in order))
            case _:
                return None
        return _permuted(graph, graph.like(new, node), tuple(map(order.index, range(len(order)))))

    program = program.rewrite(visit)
    feeds = {
        delays.get(x, x): _permuted(graph, feed, orders[x]) if x in delays else feed
        for x, feed in program.feeds.items()
    }
    return replace(program, feeds=feeds)


def _permuted(graph: Graph, x: Node, order: Labels) -> Node:
    return graph.arrange(x, order, tuple(x.shape[axis] for axis in order))
