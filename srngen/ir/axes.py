"""Which axes of which values are the same axis, and along which of them some work is independent.

Every operation is a loop that walks through each of its values with strides. To divide one axis of the loop
into units is then to divide those values too, each along an `Axis` of its own. From there the division
spreads to the other loops that use them. An axis is independent if it reaches all the loops, and no unit then
reads what another has written. Heads are such an axis, and so are the channels of a diagonal model.

The loops may be those of nodes, or those that a backend has fused from them and that walk through buffers.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from srngen.ir.graph import part_ranges
from srngen.ir.nodes import (
    Arrange,
    Concat,
    Contract,
    Delay,
    Deposit,
    Gather,
    Labels,
    Lookup,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Shape,
    Slice,
    Tap,
    resized,
    row_major,
)
from srngen.ir.program import Program

# The number of some evenly spaced elements, and their stride.
Run = tuple[int, int]


class Axis(NamedTuple):
    """Element e of a value belongs to unit `e // stride % units`. A reshape leaves that as it is."""

    stride: int
    units: int


class Walk(NamedTuple):
    """A loop's element is `offset + sum(index * strides)` of a value, and anywhere along a `picked` axis."""

    value: Hashable
    size: int
    strides: Shape
    offset: int = 0
    picked: Run | None = None


class Division(NamedTuple):
    """Index i along one axis of a loop belongs to unit `i // inner % units`."""

    axis: int
    units: int
    inner: int = 1


@dataclass(frozen=True, eq=False)
class Loop:
    """It sums over the axes along which a walk that it writes stands still."""

    sizes: Shape
    reads: list[Walk]
    writes: list[Walk]

    @cached_property
    def walks(self) -> list[Walk]:
        return [*self.reads, *self.writes]

    def axis_of(self, walk: Walk, division: Division) -> Axis | None:
        """The Axis along which each unit of the loop touches only that unit's elements, if there is one."""
        axis, units, inner = division
        if not any(walk.strides) or not (step := walk.strides[axis]):
            return None
        runs = list(zip(self.sizes, walk.strides, strict=True))
        runs[axis : axis + 1] = [(units * inner, step), *filter(None, [walk.picked])]
        stride = step * inner
        whole = walk.size % (stride * units) == 0
        return Axis(stride, units) if whole and is_digit((units, stride), runs, walk.offset) else None

    def division_for(self, walk: Walk, wanted: Axis, axes: Iterable[int]) -> Division | None:
        """The Division of one of these axes under which a walk has this Axis, if there is one."""
        for axis in axes if any(walk.strides) else ():
            inner, rest = divmod(wanted.stride, walk.strides[axis]) if walk.strides[axis] else (0, 1)
            if not rest and self.sizes[axis] % (inner * wanted.units) == 0:
                division = Division(axis, wanted.units, inner)
                if self.axis_of(walk, division) == wanted:
                    return division
        return None


def is_digit(run: Run, runs: Sequence[Run], offset: int) -> bool:
    """Whether `place // stride % size` is the index along one of the runs that add up to a place."""
    size, stride = run
    if not stride:
        return False
    reach = offset % (size * stride) + sum(
        (count - 1) * other for count, other in runs if other % (size * stride)
    )
    return reach < size * stride


def spread(
    loops: Sequence[Loop],
    divided: Mapping[Loop, Division],
    axes: Callable[[Loop], Iterable[int]] = lambda loop: range(len(loop.sizes)),
) -> dict[Loop, Division]:
    """Divide alike, along one of its `axes`, every loop that hands values to or from a divided one."""
    written = {walk.value for loop in loops for walk in loop.writes}
    users = defaultdict(list)
    for loop in loops:
        for walk in loop.walks:
            users[walk.value].append((loop, walk))
    divided, waiting = dict(divided), list(divided)
    tried = set()
    while waiting:
        leader = waiting.pop()
        for own in leader.walks:
            if own.value in written and (axis := leader.axis_of(own, divided[leader])):
                for loop, walk in () if (own.value, axis) in tried else users[own.value]:
                    if loop not in divided and (division := loop.division_for(walk, axis, axes(loop))):
                        divided[loop] = division
                        waiting.append(loop)
                tried.add((own.value, axis))
    return divided


def loops_of(node: Node, feed: Node | None = None) -> list[Loop]:
    """A Concat has a loop for each part. A Delay's copies its `feed`, and that of a Source reads nothing."""
    shape, operands = node.shape, (feed,) if feed else node.operands
    match node:
        case Contract():
            labels = tuple(node.sizes)
            reads = [_labelled(x, own, labels) for x, own in zip(operands, node.inputs, strict=True)]
            return [Loop(tuple(node.sizes.values()), reads, [_labelled(node, node.output, labels)])]
        case Reduce():
            labels = tuple(range(len(operands[0].shape)))
            kept = tuple(label for label in labels if label not in node.axes)
            return [Loop(operands[0].shape, [_whole(operands[0])], [_labelled(node, kept, labels)])]
        case Concat():
            return [
                Loop(part.shape, [_whole(part)], [_shifted(node, node.axis, start)])
                for part, start, _ in part_ranges(node)
            ]
        case Scatter() if node.by_rows:
            return [Loop(shape[1:], [_whole(operands[0]), _scalar(operands[1], shape[1:])], [_row(node)])]
        case Scatter():
            return [Loop(operands[0].shape, list(map(_whole, operands)), [_indexed(node, node.axis)])]
        case Deposit():
            added = Loop(operands[0].shape, list(map(_whole, operands[:2])), [_window(node)])
            return [added, Loop(shape, [_whole(operands[2])], [_whole(node)])]
        case Reshape():
            return [Loop((node.size,), [Walk(operands[0], node.size, (1,))], [Walk(node, node.size, (1,))])]
        case Slice():
            reads = [_shifted(operands[0], node.axis, node.start)]
        case Arrange():
            reads = [_labelled(operands[0], tuple(range(len(operands[0].shape))), node.axes)]
        case Lookup():
            reads = [_row(operands[0]), _scalar(operands[1], shape)]
        case Gather():
            table = _window(operands[0]) if isinstance(node, Tap) else _indexed(operands[0], node.axis)
            reads = [table, _whole(operands[1])]
        case _:
            reads = list(map(_whole, operands))
    return [Loop(shape, reads, [_whole(node)])]


def _whole(x: Node) -> Walk:
    return Walk(x, x.size, row_major(x.shape))


def _scalar(x: Node, shape: Shape) -> Walk:
    return Walk(x, x.size, (0,) * len(shape))


def _labelled(x: Node, own: Labels, labels: Sequence[int | None]) -> Walk:
    strides: dict[int | None, int] = dict(zip(own, row_major(x.shape), strict=True))
    return Walk(x, x.size, tuple(strides.get(label, 0) for label in labels))


def _shifted(x: Node, axis: int, start: int) -> Walk:
    return _whole(x)._replace(offset=start * row_major(x.shape)[axis])


def _indexed(table: Node, axis: int) -> Walk:
    strides = row_major(table.shape)
    return Walk(table, table.size, resized(strides, axis, 0), picked=(table.shape[axis], strides[axis]))


def _row(table: Node) -> Walk:
    walk = _indexed(table, 0)
    return walk._replace(strides=walk.strides[1:])


def _window(history: Node) -> Walk:
    """An index picks among the steps, which are no axis of a value."""
    return Walk(history, history.size, (0, *row_major(history.shape)))


class Reach(NamedTuple):
    """How far one axis goes among some nodes."""

    # Where it is a whole axis of a node, the position of that.
    positions: dict[Node, int]
    # The nodes that sum over it.
    sums: set[Node]
    # Those that read an operand which lacks it, and so is the same for all units.
    repeats: set[Node]
    # Whether each unit can go through all the steps without the others. Sums are whole once all have.
    independent: bool


class Axes:
    """The axes of some nodes of a Program. Whatever else those read counts as given."""

    def __init__(self, program: Program, nodes: Iterable[Node]) -> None:
        self._loops = {x: loops_of(x, program.feeds.get(x) if isinstance(x, Delay) else None) for x in nodes}
        self._node_of = {loop: node for node, loops in self._loops.items() for loop in loops}

    def reach(self, delay: Delay, position: int) -> Reach:
        seed = {self._loops[delay][0]: Division(position, delay.shape[position])}
        divided = spread(list(self._node_of), seed)
        found: dict[Hashable, set[Axis | None]] = defaultdict(set)
        for loop in self._node_of:
            for walk in loop.walks:
                found[walk.value].add(loop.axis_of(walk, divided[loop]) if loop in divided else None)
        read = {walk.value for loop in self._node_of for walk in loop.reads}
        agreed = all(len(found[x]) == 1 and None not in found[x] for x in self._loops if x in read)
        positions, sums, repeats = {}, set(), set()
        for loop, division in divided.items():
            node, axis = self._node_of[loop], loop.axis_of(loop.writes[0], division)
            own = list(map(Axis, row_major(node.shape), node.shape))
            if axis in own:
                positions[node] = own.index(axis)
            elif not loop.writes[0].strides[division.axis]:
                sums.add(node)
            if not all(walk.strides[division.axis] for walk in loop.reads):
                repeats.add(node)
        return Reach(positions, sums, repeats, agreed and len(divided) == len(self._node_of))
