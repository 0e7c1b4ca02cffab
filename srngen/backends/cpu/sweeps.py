"""A Sweep as a loop nest, with its last axis along the vector lanes."""

import math

from srngen.backends.cpu.buffers import Buffers, Place
from srngen.backends.cpu.code import Loop, counting, nest, plus, times
from srngen.backends.names import Names, comment
from srngen.backends.printer import CPrinter, Formulas, Text
from srngen.ir.graph import Graph
from srngen.ir.nodes import Copy, Index, Map, Node, Rank, Reduce, Scatter, Shape
from srngen.schedule.access import joint_stride, row_major
from srngen.schedule.stages import Sweep

# A row of a matrix that has at most this many vectors is written out, so that its last one has a fixed length.
_UNROLLED = 4


class SweepWriter:
    def __init__(
        self, sweep: Sweep, buffers: Buffers, names: Names, printer: CPrinter, graph: Graph, lanes: int
    ) -> None:
        self.sweep, self.buffers, self.names, self.printer, self.graph = sweep, buffers, names, printer, graph
        inside = set(sweep.nodes)
        reads = (x for node in sweep.nodes for x in node.operands[: 1 if isinstance(node, Scatter) else None])
        self.loaded = [x for x in dict.fromkeys(reads) if x not in inside]
        self.sizes, self.strides = _merge_axes(
            sweep.shape, {x: self._strides(x) for x in self.loaded + sweep.stored}
        )
        self.axes = [counting(f"j{axis}", size) for axis, size in enumerate(self.sizes[:-1])]
        last = counting("i", self.sizes[-1], "LANES")
        if self.axes and lanes < self.sizes[-1] <= _UNROLLED * lanes:
            last.header = f"UNROLL {last.header}"
        self.axes.append(last)

    def lines(self, rows: list[Loop], ahead: str) -> list[str]:
        """`rows` are the sweep's loops over steps and sequences, and `ahead` is a step that comes soon."""
        sweep, names = self.sweep, self.names
        kept = {*sweep.stored, *(x for x in sweep.nodes if x in self.graph.names or not x.operands)}
        formulas = Formulas(self.printer, sweep.nodes, kept, lambda node: Text(names(node)))
        body = [f"const int n = lanes_at(i, {self.sizes[-1]});", *self._prefetches(ahead)]
        body += [f"const vec {names(node)} = {self._load(node)};" for node in self.loaded]
        note = ""
        for node in (node for node in sweep.nodes if node not in formulas.inlined):
            if self.graph.notes[node] not in ("", note):
                body.append(f"// {comment(note := self.graph.notes[node])}")
            if isinstance(node, Reduce | Scatter):
                body.append(self._accumulate(node, formulas.value(node.operands[0]).code))
            elif isinstance(node, Copy) and not any(node in other.operands for other in sweep.nodes):
                body.append(self._store(node, formulas.value(node.operands[0]).code))
            else:
                body.append(f"const vec {names(node)} = {self._formula(node, formulas)};")
                body += [self._store(node, names(node))] if node in sweep.stored else []
        return nest(rows + self.axes, body)

    def _formula(self, node: Node, formulas: Formulas) -> str:
        if isinstance(node, Index):
            return "counting_from(i)"
        if isinstance(node, Map):
            return self.printer.widened(formulas.formula(node), node.expr).code
        return formulas.value(node.operands[0]).code

    def _strides(self, node: Node) -> Shape:
        """Along each axis of the sweep: 0 along those that a result sums over."""
        if node not in self.sweep.nodes or not isinstance(node, Reduce | Scatter):
            return self.buffers.strides(node)
        if isinstance(node, Scatter):
            return row_major(self.sweep.shape)
        kept = iter(self.buffers.strides(node))
        return tuple(0 if axis in node.axes else next(kept) for axis in range(len(self.sweep.shape)))

    def _element(self, node: Node, vector: bool = True, t: str = "t") -> str:
        *outer, last = self.strides[node]
        offsets = [times(f"j{axis}", stride) for axis, stride in enumerate(outer)]
        if isinstance(node, Scatter) and node in self.sweep.nodes:
            offsets.append(self.buffers.symbol(node.operands[1], node.operands[0].size))
        return plus(self.buffers.address(node, t), *offsets, times("i", last) if vector else 0)

    def _prefetches(self, ahead: str) -> list[str]:
        """The caller's arrays and the tape are not in cache, and the hardware misses their jumps."""

        def streams(node: Node) -> bool:
            buffer = self.buffers.base(node)
            whole = self.strides[node][-1] == 1 and 0 not in self.strides[node]
            return whole and buffer.rank == Rank.STEP and buffer.place in (Place.CALLER, Place.TAPE)

        nodes = filter(streams, self.loaded + self.sweep.stored)
        return [f"prefetch({self._element(node, t=ahead)});" for node in nodes]

    def _load(self, node: Node) -> str:
        stride, element = self.strides[node][-1], self._element(node)
        if stride == 0:
            return f"splat(*({element}))"
        return f"load({element}, n)" if stride == 1 else f"load_strided({element}, {stride}, n)"

    def _store(self, node: Node, value: str) -> str:
        stride, element = self.strides[node][-1], self._element(node)
        if stride > 1:
            return f"store_strided({element}, {stride}, {value}, n);"
        return f"store({element}, {value}, n);"

    def _accumulate(self, node: Reduce | Scatter, value: str) -> str:
        strides = self.strides[node]
        summed = [size > 1 and stride == 0 for size, stride in zip(self.sizes, strides, strict=True)]
        trailing = next((count for count, each in enumerate(reversed(summed)) if not each), len(summed))
        revisited = node.accumulates or sum(summed) > trailing
        if revisited and not node.accumulates:
            self.axes[0].before.append(f"clear({self.buffers.address(node)}, {node.size});")
        if not trailing:
            return f"add_to({self._element(node)}, {value}, n);"

        assert isinstance(node, Reduce)
        partial, element = self.names(node, "partial"), self._element(node, vector=False)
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


def _merge_axes(shape: Shape, strides: dict[Node, Shape]) -> tuple[list[int], dict[Node, list[int]]]:
    """Drop axes of size 1, and join neighbours over which every value is evenly spaced."""
    runs: list[list[int]] = []

    def joint(axes: list[int], node: Node) -> int | None:
        return joint_stride([shape[axis] for axis in axes], [strides[node][axis] for axis in axes])

    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        if runs and all(joint([*runs[-1], axis], node) is not None for node in strides):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    sizes = [math.prod(shape[axis] for axis in run) for run in runs or [[]]]
    return sizes, {node: [joint(run, node) or 0 for run in runs or [[]]] for node in strides}
