"""A FusedLoop as a loop nest, with its last axis along the vector lanes."""

import math
from typing import NamedTuple, TypeVar

from srngen.backends.affine import Affine, affine, variable
from srngen.backends.cpu.buffers import Buffers, Place, nb, t
from srngen.backends.cpu.loops import Loop, counting, nest
from srngen.backends.printer import CPrinter
from srngen.backends.statements import FusedLoopBody
from srngen.ir.annotations import Annotations
from srngen.ir.nodes import STEP, Copy, Deposit, Gather, Node, Reduce, Scatter, Shape, Tap, resized
from srngen.schedule.access import access, joint_stride, row_major
from srngen.schedule.stages import FusedLoop, Sum

# A matrix's row of at most this many vectors is written out, so that its last one has a fixed length.
_UNROLLED = 4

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


class FusedLoopWriter(FusedLoopBody):
    value_type = "vec"

    def __init__(
        self, fused: FusedLoop, buffers: Buffers, printer: CPrinter, annotations: Annotations
    ) -> None:
        super().__init__(fused, buffers.names, printer, annotations)
        self.buffers, lanes = buffers, buffers.lanes
        self.symbols: dict[Node, Affine] = {}
        # What the loop reads or writes along its own axes, and what it indexes.
        self.streams = self.loaded + [x for x in fused.stored if isinstance(x, Gather) or not table_of(x)]
        touched: list[Node | Table] = [*self.streams, *filter(None, map(table_of, fused.nodes))]
        self.sizes, self.strides = _merge_axes(fused.shape, {x: self._strides(x) for x in touched})
        self.axes = [counting(f"j{axis}", size) for axis, size in enumerate(self.sizes[:-1])]
        last = counting("i", self.sizes[-1], "LANES")
        if self.axes and lanes < self.sizes[-1] <= _UNROLLED * lanes:
            last.header = f"UNROLL {last.header}"
        self.axes.append(last)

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
            body = [count, f"copy_turned({', '.join(ends)}, {self.sizes[axis]}, n, n);"]
        else:
            body = [count, *self._prefetches(ahead), *self.statements()]
        lines = [f"const long {name} = {self.buffers.symbol(x)};" for x, name in self.symbols.items()]
        lines += nest(self.axes, body)
        return nest(rows, lines)

    def looked_up_rows(self, symbol: Node, count: Affine) -> list[str]:
        """The loop over a table, in only the rows that `count` symbols pick."""
        self.axes[1].before.append(f"const long j0 = (long){self.buffers.use(self.buffers.of(symbol))}[r];")
        self.axes[0] = counting("r", count)
        return nest(self.axes, [f"const int n = lanes_at(i, {self.sizes[-1]});", *self.statements()])

    def position(self) -> str:
        return "counting_from(i)"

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
        kept = iter(self.buffers.strides(node))
        return tuple(0 if axis in node.axes else next(kept) for axis in range(len(self.fused.shape)))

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
        address = self.buffers.start(node, step)
        if symbol:
            name = variable(self.names.get((symbol, self.fused.nodes[0]), "symbol"))
            address += self.symbols.setdefault(symbol, name) * stride
        return sum((index * each for index, each in zip(indices, self.strides[key], strict=True)), address)

    def _prefetches(self, ahead: Affine) -> list[str]:
        """The caller's arrays and the tape are not in cache, and the hardware misses their jumps."""

        def is_far(node: Node) -> bool:
            buffer = self.buffers.of(node)
            whole = self.strides[node][-1] == 1 and 0 not in self.strides[node]
            return whole and buffer.variability == STEP and buffer.place in (Place.CALLER, Place.TAPE)

        nodes = filter(is_far, self.streams)
        return [f"prefetch({self._element(node, step=ahead)});" for node in nodes]

    def load(self, node: Node) -> str:
        stride, element = self.strides[node][-1], self._element(node)
        if stride == 0:
            return f"splat(*({element}))"
        return f"load({element}, n)" if stride == 1 else f"load_strided({element}, {stride}, n)"

    def store(self, node: Node, value: str) -> list[str]:
        stride, element = self.strides[node][-1], self._element(node)
        if stride > 1:
            return [f"store_strided({element}, {stride}, {value}, n);"]
        return [f"store({element}, {value}, n);"]

    def gather(self, node: Gather, index: str) -> str:
        return self._indexed(node, index, "load", "gather")

    def _indexed(self, node: Node, index: str, whole: str, by_lane: str, *value: str) -> str:
        """A call that takes a `whole` vector if all lanes have one index, and otherwise goes lane by lane."""
        table, places = table_of(node), node.operands[1]
        assert table is not None
        start, along = self._element(table), self.strides[table][-1]
        if table.axis is None:
            stride = nb * self.buffers.of(table.value).size
        else:
            stride = affine(self.buffers.strides(table.value)[table.axis])
        if along == 1 and places in self.loaded and self.strides[places][-1] == 0:
            return f"{whole}({', '.join([str(start + variable(f'(long){index}[0]') * stride), *value])}, n)"
        return f"{by_lane}({', '.join(map(str, [start, index, stride, along, *value]))}, n)"

    def accumulate(self, node: Sum, value: str, index: str | None) -> str:
        if index is not None:
            if isinstance(node, Scatter) and not node.accumulates:
                self._clear_first(node)
            return f"{self._indexed(node, index, 'add_to', 'scatter', value)};"
        strides = self.strides[node]
        summed = [size > 1 and stride == 0 for size, stride in zip(self.sizes, strides, strict=True)]
        trailing = next((count for count, each in enumerate(reversed(summed)) if not each), len(summed))
        revisited = node.accumulates or sum(summed) > trailing
        if revisited and not node.accumulates:
            self._clear_first(node)
        if not trailing:
            return f"add_to({self._element(node)}, {value}, n);"

        assert isinstance(node, Reduce)
        partial, element = self.names(node, "partial"), self._element(node, skipped=-1)
        loop, neutral = self.axes[-trailing], "0" if node.operation == "sum" else "-REAL_INFINITY"
        loop.before.append(f"vec {partial} = splat({neutral});")
        outer = len(summed) - trailing - 1
        if node.operation == "sum" and outer >= 0 and strides[outer] == 1 and self.sizes[outer] > 2:
            pending = self.names(node, "partials")
            self.axes[outer].before.append(f"vec {pending}[LANES];")
            arguments = f"{element}, {pending}, {partial}, j{outer}, {self.sizes[outer]}, {int(revisited)}"
            loop.after.append(f"queue_sum({arguments});")
        else:
            loop.after.append(f"*({element}) {'+=' if revisited else '='} lane_{node.operation}({partial});")
        lanes = f"first_lanes({value}, n, {neutral})"
        return (
            f"{partial} += {lanes};"
            if node.operation == "sum"
            else f"{partial} = op_max({partial}, {lanes});"
        )

    def _clear_first(self, node: Node) -> None:
        self.axes[0].before.append(f"clear({self.buffers.address(node)}, {node.size});")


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
