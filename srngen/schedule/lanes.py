"""Vector lanes along the batch, for a cell whose values are too small to fill a vector by themselves.

Each of the kernel's sequences then stands for as many of the caller's as a vector has lanes, and every value
that is not a constant gains a last axis for them. The caller's arrays keep their layout, so the kernel reads
and writes them with a stride. The last vector of a batch may be only partly occupied. Its other lanes compute
on zeros, and a sum over the batch is therefore kept lane by lane, so that it can leave those out at the end.
"""

import math
from dataclasses import replace

from srngen.ir.graph import Graph, a, b
from srngen.ir.lifting import lifted, widened
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Contract,
    Delay,
    Deposit,
    Node,
    Source,
    Tap,
    View,
    base_of,
)
from srngen.ir.program import TAPE, Program
from srngen.schedule.costs import STRIDED, UNCACHED, loop_cost, operations

# A product with a weight of fewer elements is written out as a map and a sum.
_SMALL_WEIGHT = 32
# The elements of one step of one sequence that stay in cache for all lanes, and the most that there may be.
_CACHED, _MAX_ELEMENTS = 8192, 1 << 18
# Folding has to save this share of the estimated cost, and is not tried for fewer sequences.
_SAVING, _MIN_BATCH = 0.25, 2


def fold_batch(program: Program, lanes: int) -> Program:
    graph, trail = program.graph, (lanes,)
    new: dict[Node, Node] = {}

    def folded(node: Node) -> Node:
        operands = [new[x] for x in node.operands]
        if node.extent == CONSTANT:
            return graph.rebuild(node, operands) if operands else node
        if _is_callers(node):
            rows = graph.like(graph.replace(replace(node, shape=trail + node.shape), []), node)
            return graph.arrange(rows, (*range(1, len(rows.shape)), 0), node.shape + trail)
        if isinstance(node, Source | Delay):
            return graph.replace(replace(node, shape=node.shape + trail), [])
        if isinstance(node, Deposit):
            wide = tuple(
                widened(graph, y, x.shape, (), trail) for x, y in zip(node.operands, operands, strict=True)
            )
            return graph.make(Deposit, node.shape + trail, STEP, wide, new[node.delay])
        variability = max(node.variability, SEQUENCE)
        if isinstance(node, Contract) and _is_small(node):
            each = _written_out(graph, node, operands, trail)
        else:
            if isinstance(node, Contract):
                # A product reads its operands as they lie, which in the caller's arrays is not lanes last.
                operands = [graph.copy(x) if _is_callers(base_of(x)) else x for x in operands]
            each = lifted(graph, node, operands, (), trail, variability)
        return (
            graph.reduce("sum", each, [len(node.shape)], CONSTANT) if node.variability == CONSTANT else each
        )

    def whole(node: Node) -> Node:
        return widened(graph, new[node], node.shape, (), trail)

    for node in program.nodes:
        new[node] = graph.like(folded(node), node)
    results = {
        x: new[node] if x.variability == CONSTANT else whole(node) for x, node in program.results.items()
    }
    feeds = {x: whole(feed) for delay, feed in program.feeds.items() if isinstance(x := new[delay], Delay)}
    return Program(graph, results, feeds)


def _is_callers(node: Node) -> bool:
    return isinstance(node, Source) and node.collection != TAPE and node.variability != CONSTANT


def _is_small(node: Contract) -> bool:
    """Only a weight can be shared by the lanes of a matrix product."""
    return all(x.variability != CONSTANT or x.size < _SMALL_WEIGHT for x in node.operands)


def _written_out(graph: Graph, node: Contract, operands: list[Node], trail: tuple[int]) -> Node:
    """The summed axes go just before the lanes, so that each sum can stay in a register."""
    lane = len(node.sizes)
    sizes = node.sizes | {lane: trail[0]}
    labels = (*node.output, *(label for label in node.sizes if label not in node.output), lane)
    factors = [
        graph.align(x, own + (lane,) * (len(x.shape) > len(own)), labels, sizes)
        for x, own in zip(operands, node.inputs, strict=True)
    ]
    summed = range(len(node.output), len(labels) - 1)
    return graph.reduce("sum", graph.map(a * b, *factors), summed, max(node.variability, SEQUENCE))


def min_folded_batch(step: Program, lanes: int) -> float:
    """The number of sequences from which folding pays, even if the last vector has only one of them."""
    nodes = [x for x in step.nodes if x.variability == STEP and not isinstance(x, View)]
    # A gradient by a weight is summed lane by lane, so the weights count too.
    weights = sum(x.size for x in step.nodes if isinstance(x, Source) and x.variability < STEP)
    if (elements := sum(x.size for x in nodes) + weights) > _MAX_ELEMENTS:
        return math.inf
    arrays = [*(x for x in nodes if isinstance(x, Source)), *step.results.values()]
    # Taps that no loop needs, and the work on them, can have their lanes along time instead.
    taps = {x.size for x in nodes if isinstance(x, Tap) and x not in step.cycles}
    along_time = {x for x in nodes if x not in step.cycles and taps & {y.size for y in (x, *x.operands)}}
    plain = sum(operations(x) / lanes if x in along_time else loop_cost(x, lanes) for x in nodes)
    plain += sum(-(-x.size // lanes) for x in arrays)
    folded = sum(operations(x) for x in nodes) / lanes + sum(STRIDED * x.size for x in arrays if x.size > 1)
    # That sum takes a load and a store for each term, where a matrix product would take neither.
    folded += weights / lanes / 2
    folded *= UNCACHED if elements > _CACHED else 1
    spare = (1 - _SAVING) * plain - folded
    return max(_MIN_BATCH, math.ceil((lanes - 1) * folded / spare)) if spare > 0 else math.inf
