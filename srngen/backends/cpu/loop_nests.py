"""A FusedLoop as a loop nest, with its last axis along the vector lanes: its loops and its addresses."""

import math
from typing import NamedTuple, Self, TypeVar

from srngen.backends.affine import Affine, variable
from srngen.backends.cpu.buffers import Buffers, Place, steps, t
from srngen.backends.cpu.loops import Loop, counting, members_part
from srngen.backends.printer import CPrinter
from srngen.backends.statements import FusedLoopBody
from srngen.ir.annotations import Annotations
from srngen.ir.nodes import (
    CONSTANT,
    STEP,
    Copy,
    Deposit,
    Gather,
    Node,
    Reduce,
    Scatter,
    Shape,
    Tap,
    resized,
    row_major,
)
from srngen.schedule.access import access, joint_stride
from srngen.schedule.stages import FusedLoop
from srngen.schedule.tiles import Nest

# A matrix's row of at most this many vectors is written out, so that its last one has a fixed length.
UNROLLED = 4
_STEPS_AHEAD = 4

K = TypeVar("K")


class Table(NamedTuple):
    """A value that is indexed along one of its axes or, with no axis, along the steps of its history."""

    value: Node
    axis: int | None


def table_of(node: Node) -> Table | None:
    """What a node reads, or adds to, by an index for each element."""
    match node:
        case Tap():
            return Table(node.operands[0], None)
        case Gather():
            return Table(node.operands[0], node.axis)
        case Deposit():
            return Table(node, None)
        case Scatter() if not node.by_rows:
            return Table(node, node.axis)
    return None


def tile_offset(nest: Nest, strides: Shape) -> Affine:
    """Where the current tile starts in a value with these strides."""
    axes = zip(nest.counts, nest.tile, strides, strict=False)
    return sum(
        (
            variable(f"tile{i}") * (extent * stride)
            for i, (count, extent, stride) in enumerate(axes)
            if count > 1
        ),
        Affine(),
    )


def spread_strides(node: Reduce, strides: Shape) -> Shape:
    """A sum's strides along the axes of its terms."""
    kept = iter(strides)
    return tuple(0 if axis in node.axes else next(kept) for axis in range(len(node.operands[0].shape)))


class LoopNest(FusedLoopBody):
    """Writing the statements adds to its `axes`, so it writes them only once."""

    value_type = "vec"

    def __init__(
        self,
        fused: FusedLoop,
        buffers: Buffers,
        printer: CPrinter,
        annotations: Annotations,
        nest: Nest | None = None,
    ) -> None:
        super().__init__(fused, buffers.names, printer, annotations)
        self.buffers, lanes = buffers, buffers.lanes
        self.symbols: dict[Node, Affine] = {}
        self._counts_lanes = False
        # What the loop reads or writes along its own axes, and what it indexes.
        self.streams = self.loaded + [x for x in fused.stored if isinstance(x, Gather) or not table_of(x)]
        touched: list[Node | Table] = [*self.streams, *filter(None, map(table_of, fused.nodes))]
        self.nest = nest or Nest([])
        shape = self.nest.tile + fused.shape[len(self.nest.tile) :]
        self.sizes, self.strides = _merge_axes(shape, {x: self._strides(x) for x in touched})
        self.axes = [counting(f"j{axis}", size) for axis, size in enumerate(self.sizes[:-1])]
        self.axes.append(self._along_lanes(unrolled=bool(self.axes) and self.sizes[-1] <= UNROLLED * lanes))

    def _along_lanes(self, unrolled: bool) -> Loop:
        loop = counting("i", self.sizes[-1], "LANES")
        return Loop(f"UNROLL {loop.header}") if unrolled and self.sizes[-1] > self.buffers.lanes else loop

    @property
    def is_divisible(self) -> bool:
        """Whether each part of the first axis has results of its own, which none has to clear for all."""

        def is_apart(node: Node) -> bool:
            summed = self._summed(node)
            return not summed[0] and (node.accumulates or sum(summed) == count_trailing(summed))

        scatters = any(isinstance(x, Scatter | Deposit) for x in self.fused.stored)
        return not scatters and self._transposed_axis() is None and all(map(is_apart, self.fused.stored))

    def divided(self) -> Self:
        """The loop over one member's part. Sums across lanes are queued for a whole vector of indices."""
        if len(self.axes) == 1:
            self.axes[0] = members_part("i", self.sizes[0], "LANES", "LANES")
        else:
            queues = any(isinstance(x, Reduce) and self.strides[x][0] == 1 for x in self.fused.stored)
            self.axes[0] = members_part("j0", self.sizes[0], "LANES" if queues else 1)
        return self

    def _count(self, node: Node) -> str:
        """How many lanes of a value there are to read, write or add up over the batch."""
        over_batch = self.buffers.batch_lanes > 1 and node.variability == CONSTANT < node.extent
        if self.buffers.of(node).batch_lanes == 1 and not (over_batch and node in self.fused.nodes):
            return "n"
        assert self.sizes[-1] == self.buffers.batch_lanes, "the lanes have to be the loop's last axis"
        self._counts_lanes = True
        return "occupied"

    def _transposed_axis(self) -> int | None:
        """If the loop only transposes, the axis along which its source lies."""
        if len(self.fused.nodes) == 1 and isinstance(copy := self.fused.nodes[0], Copy):
            *outer, last = self.strides[copy.operands[0]]
            if last > 1 and 1 in outer and self.strides[copy][-1] == 1:
                return outer.index(1)
        return None

    def _strides(self, node: Node | Table) -> Shape:
        """Along each axis of the loop: 0 along those that a result sums over, and along an indexed one."""
        if isinstance(node, Table):
            strides = self.buffers.strides(node.value)
            return (0, *strides) if node.axis is None else resized(strides, node.axis, 0)
        if node not in self.fused.nodes or not isinstance(node, Reduce | Scatter):
            return self.buffers.strides(node)
        if isinstance(node, Scatter):
            return row_major(self.fused.shape)
        return spread_strides(node, self.buffers.strides(node))

    def _element(self, key: Node | Table, skipped: int | None = None, step: Affine = t) -> Affine:
        """Its address in the loops, but for that over one `skipped` axis."""
        indices = [*(variable(f"j{axis}") for axis in range(len(self.sizes) - 1)), variable("i")]
        if skipped is not None:
            indices[skipped] = Affine()
        node = key.value if isinstance(key, Table) else key
        found = access(node)
        symbol, stride = found.symbol, found.symbol_stride
        if isinstance(node, Scatter) and node.by_rows and node in self.fused.nodes:
            symbol, stride = node.operands[1], node.operands[0].size
        address = self.buffers.start(node, step) + self._tile_offset(key)
        if symbol:
            name = variable(self.names.get((symbol, self.fused.nodes[0]), "symbol"))
            address += self.symbols.setdefault(symbol, name) * stride
        return sum((index * each for index, each in zip(indices, self.strides[key], strict=True)), address)

    def _tile_offset(self, key: Node | Table) -> Affine:
        if isinstance(key, Table) or self.buffers.of(key).place == Place.TILE:
            return Affine()
        return tile_offset(self.nest, self._strides(key))

    def _prefetches(self, ahead: Affine) -> list[str]:
        """The caller's arrays and the tape are not in cache, and the hardware misses their jumps."""
        nodes = [x for x in self._far() if self.strides[x][-1] == 1 and 0 not in self.strides[x]]
        return [f"prefetch({self._element(node, step=ahead)});" for node in nodes]

    def _tile_prefetches(self, ahead: Affine) -> list[str]:
        """A tile has a short piece of each step's vectors, which the hardware does not see coming.

        The caller's are fetched a chunk ahead. Those of the chunk may be in another core's cache.
        """
        lines, far = [], self._far()
        for node in (x for x in self.streams if self.nest.tile and 0 in self.strides[x]):
            if node in far or self.buffers.of(node).place == Place.CHUNK:
                span = 1 + sum((size - 1) * x for size, x in zip(self.sizes, self.strides[node], strict=True))
                step = t + (ahead - t) * (steps if node in far else _STEPS_AHEAD)
                start = self.buffers.start(node, step) + self._tile_offset(node)
                lines.append(
                    f"prefetch_{'to_write' if node in self.fused.stored else 'to_read'}({start}, {span});"
                )
        return list(dict.fromkeys(lines))

    def _far(self) -> list[Node]:
        buffers = {x: self.buffers.of(x) for x in self.streams}
        return [
            x for x, y in buffers.items() if y.variability == STEP and y.place in (Place.CALLER, Place.TAPE)
        ]

    def _summed(self, node: Node) -> list[bool]:
        return [size > 1 and not stride for size, stride in zip(self.sizes, self.strides[node], strict=True)]


def count_trailing(flags: list[bool]) -> int:
    """How many at the end are true."""
    return next((count for count, each in enumerate(reversed(flags)) if not each), len(flags))


def _merge_axes(shape: Shape, strides: dict[K, Shape]) -> tuple[list[int], dict[K, list[int]]]:
    """Drop axes of size 1, and join neighbours over which every value is evenly spaced."""
    runs: list[list[int]] = []

    def joint(axes: list[int], node: K) -> int | None:
        return joint_stride([shape[axis] for axis in axes], [strides[node][axis] for axis in axes])

    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        if runs and all(joint([*runs[-1], axis], node) is not None for node in strides):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    sizes = [math.prod(shape[axis] for axis in run) for run in runs or [[]]]
    return sizes, {node: [joint(run, node) or 0 for run in runs or [[]]] for node in strides}
