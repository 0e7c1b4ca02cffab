"""Which sensitivities can be non-zero.

The state falls into blocks that never affect one another: the units of an element-wise recurrence, or heads.
Rows of a weight that act on different blocks can be followed in one tangent, and then have the same colour.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from srngen.derive.activity import differentiable
from srngen.derive.tangent import moved_by
from srngen.ir.axes import Loop, Walk, loops_of
from srngen.ir.nodes import CONSTANT, Contract, Delay, Labels, Node, Shape, Source, State
from srngen.ir.program import Lowered

Pairs = Iterator[tuple[np.ndarray, np.ndarray]]
# A node and an operand; or a delay and what it is fed or starts from.
Link = tuple[Node, Node]
# The values of the indices that are known. Any other may pick every element along its axis.
Indices = Mapping[Node, np.ndarray]


@dataclass(frozen=True)
class Pattern:
    weight: Source
    # The axes of the weight that are told apart by colour and block; a tangent has the others in full.
    rows: Labels
    # Of each row. Both are -1 for one that does not reach the state.
    colours: np.ndarray
    blocks: np.ndarray
    # The block of each element of each state that the weight reaches.
    states: dict[State, np.ndarray]


def pattern_of(lowered: Lowered, weight: Source, fixed: Indices) -> Pattern | None:
    """None if the state does not depend on this weight."""
    active = moved_by(lowered, [weight])
    delays = {delay.state: delay for delay in lowered.step.feeds if delay in active}
    if not delays:
        return None
    links = _links(lowered, active)
    # The weights can only join blocks, so where there is one anyway their many elements need no look.
    found = _blocks([x for x in links if x[1].variability != CONSTANT], fixed, list(delays.values()))
    of_weight = np.zeros((1,) * len(weight.shape), int)
    if any(found[delay].any() for delay in delays.values()):
        found = _blocks(links, fixed, list(delays.values()), weight)
        of_weight = found[weight]

    axes = range(len(weight.shape))
    varying = [i for i in axes if ((of_weight != of_weight.max(i, keepdims=True)) & (of_weight >= 0)).any()]
    others = [axis for axis in axes if axis not in varying]
    # Colours run side by side, as sequences do. The last axis stays a column, since products sum over it.
    rows = tuple(sorted(varying + others[:1] * (len(others) > 1 or not varying)))
    blocks = of_weight.max(tuple(axis for axis in axes if axis not in rows))
    blocks = np.broadcast_to(blocks, [weight.shape[axis] for axis in rows])
    colours = np.where(blocks < 0, -1, ranks(blocks))
    return Pattern(weight, rows, colours, blocks, {state: found[x] for state, x in delays.items()})


def ranks(blocks: np.ndarray) -> np.ndarray:
    """For each element, how many before it are in its block."""
    order = np.argsort(blocks, axis=None, kind="stable")
    ordered = blocks.ravel()[order]
    counts = np.empty(blocks.size, int)
    counts[order] = np.arange(blocks.size) - np.searchsorted(ordered, ordered)
    return counts.reshape(blocks.shape)


def _links(lowered: Lowered, active: set[Node]) -> list[Link]:
    """The links along which a change reaches the state."""
    starts = {result.name: node for result, node in lowered.initial.results.items()}
    pending: list[Link] = []
    for delay, feed in lowered.step.feeds.items():
        pending += [(delay, feed), (delay, starts[delay.state.name])]
    links, seen = [], set()
    while pending:
        if (other := (link := pending.pop())[1]) in active:
            links.append(link)
            pending += [(other, other.operands[i]) for i in differentiable(other) if other not in seen]
            seen.add(other)
    return links


def _blocks(links: list[Link], fixed: Indices, delays: list[Node], *more: Node) -> dict[Node, np.ndarray]:
    """The block of each element of these nodes, or -1 where that holds none of the state."""
    numbers, count = {}, 0
    for node in dict.fromkeys([*delays, *more, *(x for link in links for x in link)]):
        shape = _told_apart(node, links) if isinstance(node, Source) else node.shape
        numbers[node] = np.arange(count, count := count + math.prod(shape)).reshape(shape)
    pairs = [pair for link in links for pair in _pairs(*link, numbers, fixed)]
    edges = [np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in pairs]
    ends = np.concatenate([np.zeros((2, 0), int), *edges], axis=1)
    edges_matrix = coo_array((np.ones(ends.shape[1], bool), ends), (count, count))
    found, component = connected_components(edges_matrix, directed=False)
    held = np.unique(np.concatenate([component[numbers[delay].ravel()] for delay in delays]))
    block = np.full(found, -1)
    block[held] = np.arange(len(held))
    return {node: np.asarray(block[component[numbers[node]]]) for node in (*delays, *more)}


def _told_apart(weight: Source, links: list[Link]) -> Shape:
    """Its shape, but one element stands for a whole axis that every use sums over."""
    kept: set[int] = set()
    for node in (node for node, other in links if other is weight):
        if not isinstance(node, Contract):
            return weight.shape
        uses = (labels for x, labels in zip(node.operands, node.inputs, strict=True) if x is weight)
        kept |= {axis for labels in uses for axis, label in enumerate(labels) if label in node.output}
    return tuple(size if axis in kept else 1 for axis, size in enumerate(weight.shape))


def _pairs(node: Node, other: Node, numbers: Mapping[Node, np.ndarray], fixed: Indices) -> Pairs:
    """Elements that are joined: all that agree along the axes which both have, through the first of them."""
    if isinstance(node, Delay):
        yield numbers[node], numbers[other].reshape(node.shape)
        return
    told = replace(other, shape=numbers[other].shape)
    index = fixed.get(node.operands[-1])
    for loop in loops_of(replace(node, operands=tuple(told if x is other else x for x in node.operands))):
        own = _visited(loop, loop.writes[0], numbers[node], index)
        for theirs in (_visited(loop, x, numbers[other], index) for x in loop.reads if x.value is told):
            first = theirs.min(tuple(i for i, size in enumerate(own.shape) if size == 1), keepdims=True)
            yield from [(theirs, first)] * (first.size < theirs.size) + [(own, first)]


def _visited(loop: Loop, walk: Walk, numbers: np.ndarray, index: np.ndarray | None) -> np.ndarray:
    """The numbers along the loop's axes, and along a last one all that an unknown index may pick."""
    runs = [*zip(loop.sizes, walk.strides, strict=True), walk.picked or (1, 0)]
    shape = [size if stride else 1 for size, stride in runs]
    visited = as_strided(numbers.ravel()[walk.offset :], shape, [x * numbers.itemsize for _, x in runs])
    return np.take_along_axis(visited, index[..., None], -1) if walk.picked and index is not None else visited
