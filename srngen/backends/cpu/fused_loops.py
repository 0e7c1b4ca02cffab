"""A FusedLoop as a loop nest, with its last axis along the vector lanes."""

import math
from typing import Any, NamedTuple, TypeVar

from srngen.backends.affine import Affine, affine, variable
from srngen.backends.cpu.buffers import Buffers, Place, nb, steps, t
from srngen.backends.cpu.loops import Loop, counting, members_part, nested
from srngen.backends.printer import CPrinter
from srngen.backends.statements import FusedLoopBody, indented
from srngen.ir.annotations import Annotations
from srngen.ir.nodes import (
    CONSTANT,
    STEP,
    Copy,
    Delay,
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
from srngen.schedule.stages import FusedLoop, Sum
from srngen.schedule.tiles import Nest

# A matrix's row of at most this many vectors is written out, so that its last one has a fixed length.
_UNROLLED = 4
# A sum of rows of at most this many vectors is kept in registers.
_IN_REGISTERS = 8

# The most nodes of a step that is short enough to be held up by its own stores.
_SHORT_STEP = 100
_STEPS_AHEAD = 4

_NEUTRAL = {"sum": "0", "max": "-REAL_INFINITY"}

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


class FusedLoopWriter(FusedLoopBody):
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
        self._registers: dict[Any, str] = {}
        # What the loop reads or writes along its own axes, and what it indexes.
        self.streams = self.loaded + [x for x in fused.stored if isinstance(x, Gather) or not table_of(x)]
        touched: list[Node | Table] = [*self.streams, *filter(None, map(table_of, fused.nodes))]
        self.nest = nest or Nest([])
        shape = self.nest.tile + fused.shape[len(self.nest.tile) :]
        self.sizes, self.strides = _merge_axes(shape, {x: self._strides(x) for x in touched})
        self.axes = [counting(f"j{axis}", size) for axis, size in enumerate(self.sizes[:-1])]
        self.axes.append(self._along_lanes(unrolled=bool(self.axes) and self.sizes[-1] <= _UNROLLED * lanes))

    def _along_lanes(self, unrolled: bool) -> Loop:
        loop = counting("i", self.sizes[-1], "LANES")
        return Loop(f"UNROLL {loop.header}") if unrolled and self.sizes[-1] > self.buffers.lanes else loop

    @property
    def is_divisible(self) -> bool:
        """Whether each part of the first axis has results of its own, which none has to clear for all."""

        def is_apart(node: Node) -> bool:
            summed = self._summed(node)
            return not summed[0] and (node.accumulates or sum(summed) == _trailing(summed))

        scatters = any(isinstance(x, Scatter | Deposit) for x in self.fused.stored)
        return not scatters and self._turned_axis() is None and all(map(is_apart, self.fused.stored))

    def divided(self) -> "FusedLoopWriter":
        """The loop over one member's part. Sums across lanes are queued for a whole vector of indices."""
        if len(self.axes) == 1:
            self.axes[0] = members_part("i", self.sizes[0], "LANES", "LANES")
        else:
            queues = any(isinstance(x, Reduce) and self.strides[x][0] == 1 for x in self.fused.stored)
            self.axes[0] = members_part("j0", self.sizes[0], "LANES" if queues else 1)
        return self

    def lines(self, rows: list[Loop], ahead: Affine) -> list[str]:
        """`rows` are the outer loops, over steps and sequences, and `ahead` is a step that comes soon."""
        count = f"const int n = lanes_at(i, {self.sizes[-1]});"
        if (axis := self._turned_axis()) is not None:
            (source,), (copy,) = self.loaded, self.fused.stored
            del self.axes[axis]
            ends = [
                f"{self._element(x, skipped=axis)}, {self.strides[x][i]}"
                for x, i in ((copy, axis), (source, -1))
            ]
            body = [count, f"copy_turned({', '.join(ends)}, {self.sizes[axis]}, {self._count(source)}, n);"]
        else:
            body = self._body([count, *self._prefetches(ahead)])
        lines = [f"const long {name} = {self.buffers.symbol(x)};" for x, name in self.symbols.items()]
        if self._counts_lanes:
            lines.append("const int occupied = min_of(LANES, batch - (b0 + b) * LANES);")
        lines += self._tile_prefetches(ahead) + nested(self.axes, body)
        # What is loaded ahead of the loops needs a scope of its own.
        return nested(rows, lines) if rows or not self.axes[0].before else ["{", *indented(lines), "}"]

    @property
    def carried(self) -> dict[Delay, Node]:
        """The delays, with their feeds, that are few enough to stay in registers from step to step."""
        feeds = self.buffers.plan.program.feeds
        if (
            len(self.sizes) > 1
            or self.sizes[0] > _UNROLLED * self.buffers.lanes
            or len(self.fused.nodes) > _SHORT_STEP
        ):
            return {}
        delays = (x for x in self.loaded if isinstance(x, Delay) and x.length == 1)
        return {x: feeds[x] for x in delays if feeds[x] in self.fused.nodes and not isinstance(feeds[x], Sum)}

    def steps_in_registers(self, loop: Loop, first: Affine, ahead: Affine) -> list[str]:
        """One sequence's loop, if this is all that a step does. A store would delay the next step's load."""
        self.axes[0] = lanes = self._along_lanes(unrolled=True)
        lines, vectors = ["const long b = 0;"], -(-self.sizes[0] // self.buffers.lanes)
        for delay in self.carried:
            name = self.names(delay, "register")
            value = self._loaded(delay, first, f"lanes_at(i, {self.sizes[0]})")
            lines += [f"vec {name}[{vectors}];", f"{lanes.header} {name}[i / LANES] = {value};"]
            self._registers[delay] = f"{name}[i / LANES]"
        return lines + self.lines([loop], ahead)

    def _body(self, opening: list[str]) -> list[str]:
        """The compiler cannot tell that no store changes what all the lanes read, so that is loaded first."""
        hoisted = [x for x in self.loaded if not self.strides[x][-1] and self.sizes[-1] > self.buffers.lanes]
        self.axes[-1].before += self.loads(hoisted)
        return [*opening, *self.statements(hoisted)]

    def looked_up_rows(self, symbol: Node, count: Affine) -> list[str]:
        """The loop over a table, in only the rows that `count` symbols pick."""
        self.axes[1].before.append(f"const long j0 = (long){self.buffers.use(self.buffers.of(symbol))}[r];")
        self.axes[0] = counting("r", count)
        return nested(self.axes, [f"const int n = lanes_at(i, {self.sizes[-1]});", *self.statements()])

    def position(self) -> str:
        return "counting_from(i)"

    def _count(self, node: Node) -> str:
        """How many lanes of a value there are to read, write or add up over the batch."""
        over_batch = self.buffers.batch_lanes > 1 and node.variability == CONSTANT < node.extent
        if self.buffers.of(node).batch_lanes == 1 and not (over_batch and node in self.fused.nodes):
            return "n"
        self._counts_lanes = True
        return "occupied"

    def _turned_axis(self) -> int | None:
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

    def load(self, node: Node) -> str:
        return self._registers.get(node) or self._loaded(
            node, t, self._count(node) if self.strides[node][-1] else ""
        )

    def _loaded(self, node: Node, step: Affine, n: str) -> str:
        stride, element = self.strides[node][-1], self._element(node, step=step)
        if stride == 0:
            return f"splat(*({element}))"
        return f"load({element}, {n})" if stride == 1 else f"load_strided({element}, {stride}, {n})"

    def store(self, node: Node, value: str) -> list[str]:
        stride, element = self.strides[node][-1], self._element(node)
        if stride > 1:
            return [f"store_strided({element}, {stride}, {value}, {self._count(node)});"]
        kept = [
            f"{x} = {value};"
            for delay, x in self._registers.items()
            if self.buffers.plan.program.feeds[delay] is node
        ]
        return [f"store({element}, {value}, {self._count(node)});", *kept]

    def gather(self, node: Gather, index: str) -> str:
        return self._indexed(node, index, "load", "gather")

    def _indexed(self, node: Node, index: str, whole: str, by_lane: str, *value: str) -> str:
        """A call that takes a `whole` vector if all lanes have one index, and otherwise goes lane by lane."""
        table, places = table_of(node), node.operands[1]
        assert table is not None
        start, along, n = self._element(table), self.strides[table][-1], self._count(table.value)
        stride = self._indexed_stride(table)
        if along == 1 and places in self.loaded and self.strides[places][-1] == 0:
            row = start + variable(f"(long)lane_0({index})") * stride
            return f"{whole}({', '.join([str(row), *value])}, {n})"
        return f"{by_lane}({', '.join(map(str, [start, index, stride, along, *value]))}, {n})"

    def _indexed_stride(self, table: Table) -> Affine:
        if table.axis is None:
            return nb * self.buffers.of(table.value).size
        return affine(self.buffers.strides(table.value)[table.axis])

    def accumulate(self, node: Sum, value: str, index: str | None) -> str:
        if index is not None:
            if isinstance(node, Scatter) and not node.accumulates:
                self._fill_first(node, "0")
            return f"{self._indexed(node, index, 'add_to', 'scatter', value)};"
        strides, summed = self.strides[node], self._summed(node)
        trailing = _trailing(summed)
        if (
            not trailing
            and self.sizes[-1] <= _IN_REGISTERS * self.buffers.lanes
            and _trailing(summed[:-1]) == sum(summed) > 0
        ):
            assert isinstance(node, Reduce)
            return self._accumulate_vector(node, value, self.axes[-1 - sum(summed)])
        revisited = self._adds(node) or sum(summed) > trailing
        operation = node.operation if isinstance(node, Reduce) else "sum"
        if revisited and not self._adds(node):
            self._fill_first(node, _NEUTRAL[operation])
        if not trailing:
            return f"{'add_to' if operation == 'sum' else 'raise_to'}({self._element(node)}, {value}, n);"

        assert isinstance(node, Reduce)
        partial, element = self.names(node, "partial"), self._element(node, skipped=-1)
        loop, neutral = self.axes[-trailing], _NEUTRAL[node.operation]
        loop.before.append(f"vec {partial} = splat({neutral});")
        outer = len(summed) - trailing - 1
        if node.operation == "sum" and outer >= 0 and strides[outer] == 1 and self.sizes[outer] > 2:
            pending = self.names(node, "partials")
            self.axes[outer].before.append(f"vec {pending}[LANES];")
            arguments = f"{element}, {pending}, {partial}, j{outer}, {self.sizes[outer]}, {int(revisited)}"
            loop.after.append(f"queue_sum({arguments});")
        elif revisited and operation == "max":
            loop.after.append(f"raise_to({element}, splat(lane_max({partial})), 1);")
        else:
            loop.after.append(f"*({element}) {'+=' if revisited else '='} lane_{operation}({partial});")
        return _combined(node, partial, f"first_lanes({value}, {self._count(node)}, {neutral})")

    def _accumulate_vector(self, node: Reduce, value: str, loop: Loop) -> str:
        """Where the summed loops come just outside a few vectors of lanes, the sum stays in registers."""
        name, size = self.names(node, "partial"), self.sizes[-1]
        self.axes[-1].header = (lanes := self._along_lanes(unrolled=True)).header
        partial, write = f"{name}[i / LANES]", "add_to" if self._adds(node) else "store"
        loop.before.append(f"vec {name}[({size} + LANES - 1) / LANES];")
        loop.before.append(f"{lanes.header} {partial} = splat({_NEUTRAL[node.operation]});")
        loop.after.append(f"{lanes.header} {write}({self._element(node)}, {partial}, lanes_at(i, {size}));")
        return _combined(node, partial, value)

    def _summed(self, node: Node) -> list[bool]:
        return [size > 1 and not stride for size, stride in zip(self.sizes, self.strides[node], strict=True)]

    def _adds(self, node: Node) -> bool:
        """Whether it already holds the terms of other rows or other tiles."""
        return node.accumulates or self.nest.sums_tiles(node)

    def _fill_first(self, node: Node, value: str) -> None:
        size = node.size // math.prod(self.nest.counts)
        self.axes[0].before.append(
            f"fill({self.buffers.address(node) + self._tile_offset(node)}, {value}, {size});"
        )


def _trailing(flags: list[bool]) -> int:
    """How many at the end are true."""
    return next((count for count, each in enumerate(reversed(flags)) if not each), len(flags))


def _combined(node: Reduce, partial: str, value: str) -> str:
    return f"{partial} += {value};" if node.operation == "sum" else f"{partial} = op_max({partial}, {value});"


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
