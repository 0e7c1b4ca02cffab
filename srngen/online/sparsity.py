"""Which sensitivities can be non-zero.

The state falls into blocks that never affect one another: the units of an element-wise recurrence, or heads.
Rows of a weight that act on different blocks can be followed in one tangent, and then have the same colour.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from srngen.derive.activity import differentiable
from srngen.derive.tangent import moved_by
from srngen.ir.graph import part_ranges
from srngen.ir.nodes import (
    CONSTANT,
    Arrange,
    Concat,
    Contract,
    Gather,
    Labels,
    Node,
    Reduce,
    Scatter,
    Shape,
    Slice,
    Source,
    State,
    Tap,
)
from srngen.ir.program import Lowered

Pairs = Iterator[tuple[np.ndarray, np.ndarray]]
# A node and the position of an operand; or a delay and what it is fed or starts from.
Link = tuple[Node, int | Node]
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
    found = _blocks([x for x in links if _other(x).variability != CONSTANT], fixed, list(delays.values()))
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


def _other(link: Link) -> Node:
    node, other = link
    return node.operands[other] if isinstance(other, int) else other


def _links(lowered: Lowered, active: set[Node]) -> list[Link]:
    """The links along which a change reaches the state."""
    starts = {result.name: node for result, node in lowered.initial.results.items()}
    pending: list[Link] = []
    for delay, feed in lowered.step.feeds.items():
        pending += [(delay, feed), (delay, starts[delay.state.name])]
    links, seen = [], set()
    while pending:
        if (other := _other(link := pending.pop())) in active:
            links.append(link)
            pending += [(other, position) for position in differentiable(other) if other not in seen]
            seen.add(other)
    return links


def _blocks(links: list[Link], fixed: Indices, delays: list[Node], *more: Node) -> dict[Node, np.ndarray]:
    """The block of each element of these nodes, or -1 where that holds none of the state."""
    numbers, count = {}, 0
    for node in dict.fromkeys([*delays, *more, *(x for link in links for x in (link[0], _other(link)))]):
        shape = _told_apart(node, links) if isinstance(node, Source) else node.shape
        numbers[node] = np.arange(count, count := count + math.prod(shape)).reshape(shape)
    pairs = [pair for link in links for pair in _pairs(link, numbers[link[0]], numbers[_other(link)], fixed)]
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
    for node, position in (link for link in links if _other(link) is weight):
        if not (isinstance(node, Contract) and isinstance(position, int)):
            return weight.shape
        kept |= {axis for axis, label in enumerate(node.inputs[position]) if label in node.output}
    return tuple(size if axis in kept else 1 for axis, size in enumerate(weight.shape))


def _pairs(link: Link, own: np.ndarray, theirs: np.ndarray, fixed: Indices) -> Pairs:
    """Elements that are joined, given the numbers of a node's elements and of its operand's."""
    node, position = link
    axes = tuple(range(theirs.ndim))
    if isinstance(node, Contract):
        assert isinstance(position, int)
        yield from _shared_labels(own, node.output, theirs, node.inputs[position])
    elif isinstance(node, Reduce):
        yield from _shared_labels(own, tuple(axis for axis in axes if axis not in node.axes), theirs, axes)
    elif isinstance(node, Arrange):
        yield from _shared_labels(own, tuple(-1 if x is None else x for x in node.axes), theirs, axes)
    elif isinstance(node, Tap):
        yield from _shared_labels(own, (-1, *axes), theirs, axes)
    elif isinstance(node, Gather | Scatter) and node.operands[1] in fixed:
        table, picked = (theirs, own) if isinstance(node, Gather) else (own, theirs)
        yield np.take_along_axis(table, fixed[node.operands[1]], node.axis), picked
    elif isinstance(node, Gather | Scatter):
        yield from _shared_labels(own, tuple(-1 if x == node.axis else x for x in axes), theirs, axes)
    elif isinstance(node, Slice):
        yield own, theirs.take(range(node.start, node.start + node.shape[node.axis]), node.axis)
    elif isinstance(node, Concat):
        assert isinstance(position, int)
        yield own.take(range(*part_ranges(node)[position][1:]), node.axis), theirs
    else:
        yield own, theirs.reshape(own.shape)


def _shared_labels(own: np.ndarray, output: Labels, theirs: np.ndarray, labels: Labels) -> Pairs:
    """All elements of both that agree in the labels that both have are joined, through the first of them."""
    first = theirs.min(tuple(axis for axis, label in enumerate(labels) if label not in output), keepdims=True)
    yield theirs, first
    order = [labels.index(label) for label in output if label in labels]
    shape = [size if label in labels else 1 for label, size in zip(output, own.shape, strict=True)]
    yield own, np.moveaxis(first, order, range(len(order))).reshape(shape)
