"""A Sweep as a loop nest, with its last axis along the vector lanes."""

import math
from dataclasses import dataclass

from srngen.backends.cpu.buffers import Buffers, plus, times
from srngen.backends.names import Names, comment
from srngen.backends.printer import CPrinter, Formulas, Text
from srngen.ir.graph import Graph
from srngen.ir.nodes import Copy, Index, Map, Node, Rank, Reduce, Scatter, Shape
from srngen.schedule.access import joint_stride, row_major
from srngen.schedule.stages import Sweep


@dataclass
class Loop:
    header: str
    # Statements just outside it.
    before: list[str]
    after: list[str]


def nest(loops: list[Loop], body: list[str]) -> list[str]:
    for loop in reversed(loops):
        body = [*loop.before, f"{loop.header} {{", *(f"    {line}" for line in body), "}", *loop.after]
    return body


def counting(variable: str, stop: str | int, step: str = "") -> Loop:
    advance = f"{variable} += {step}" if step else f"{variable}++"
    return Loop(f"for (long {variable} = 0; {variable} < {stop}; {advance})", [], [])


class SweepWriter:
    """`rows` are the loops over steps and sequences that the sweep has to make itself."""

    def __init__(
        self, sweep: Sweep, rows: list[Loop], buffers: Buffers, names: Names, printer: CPrinter, graph: Graph
    ) -> None:
        self.sweep, self.rows, self.buffers, self.names, self.printer = sweep, rows, buffers, names, printer
        self.graph = graph
        inside = set(sweep.nodes)
        reads = (x for node in sweep.nodes for x in node.operands[: 1 if isinstance(node, Scatter) else None])
        self.loaded = [x for x in dict.fromkeys(reads) if x not in inside]
        self.sizes, self.strides = _merge_axes(
            sweep.shape, {x: self._strides(x) for x in self.loaded + sweep.stored}
        )
        self.axes = [counting(f"j{axis}", size) for axis, size in enumerate(self.sizes[:-1])]
        self.axes.append(counting("i", self.sizes[-1], "LANES"))
        # Sums over all rows stay in registers if the rows are the inner loops.
        self.rows_inside = bool(rows) and all(
            isinstance(node, Reduce) and node.rank == Rank.CONSTANT and not node.axes for node in sweep.stored
        )

    def lines(self) -> list[str]:
        sweep, names = self.sweep, self.names
        kept = {
            *sweep.stored,
            *(node for node in sweep.nodes if node in self.graph.names or not node.operands),
        }
        formulas = Formulas(self.printer, sweep.nodes, kept, lambda node: Text(names(node)))
        body = [f"const vec {names(node)} = {self._load(node)};" for node in self.loaded]
        note = ""
        for node in (node for node in sweep.nodes if node not in formulas.inlined):
            if self.graph.notes[node] not in ("", note):
                body.append(f"// {comment(note := self.graph.notes[node])}")
            if isinstance(node, Reduce | Scatter):
                body.append(self._accumulate(node, formulas.value(node.operands[0]).code))
                continue
            if isinstance(node, Copy) and not any(node in other.operands for other in sweep.nodes):
                body.append(self._store(node, formulas.value(node.operands[0]).code))
                continue
            body.append(f"const vec {names(node)} = {self._formula(node, formulas)};")
            if node in sweep.stored:
                body.append(self._store(node, names(node)))
        count = [f"const int n = lanes_at(i, {self.sizes[-1]});"]
        if self.rows_inside:
            return nest(self.axes, count + nest(self.rows, body))
        return nest(self.rows + self.axes, count + body)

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

    def _element(self, node: Node, vector: bool = True) -> str:
        *outer, last = self.strides[node]
        offsets = [times(f"j{axis}", stride) for axis, stride in enumerate(outer)]
        if isinstance(node, Scatter) and node in self.sweep.nodes:
            offsets.append(self.buffers.symbol(node.operands[1], node.operands[0].size))
        return plus(self.buffers.address(node), *offsets, times("i", last) if vector else 0)

    def _load(self, node: Node) -> str:
        stride, element = self.strides[node][-1], self._element(node)
        if stride == 0:
            return f"splat(*({element}))"
        return f"load({element}, n)" if stride == 1 else f"load_strided({element}, {stride}, n)"

    def _store(self, node: Node, value: str) -> str:
        stride, element = self.strides[node][-1], self._element(node)
        return (
            f"store({element}, {value}, n);"
            if stride <= 1
            else f"store_strided({element}, {stride}, {value}, n);"
        )

    def _accumulate(self, node: Reduce | Scatter, value: str) -> str:
        partial = self.names(node, "partial")
        if self.rows_inside:
            self.rows[0].before.append(f"vec {partial} = splat(0);")
            self.rows[0].after.append(f"add_to({self._element(node)}, {partial}, n);")
            return f"{partial} += {value};"
        summed = [
            size > 1 and stride == 0 for size, stride in zip(self.sizes, self.strides[node], strict=True)
        ]
        trailing = next((count for count, each in enumerate(reversed(summed)) if not each), len(summed))
        revisited = node.accumulates or sum(summed) > trailing
        if revisited and not node.accumulates:
            self.axes[0].before.append(f"clear({self.buffers.address(node)}, {node.size});")
        if not trailing:
            return f"add_to({self._element(node)}, {value}, n);"
        assert isinstance(node, Reduce)
        neutral = "0" if node.operation == "sum" else "-REAL_INFINITY"
        loop, lanes = self.axes[-trailing], f"first_lanes({value}, n, {neutral})"
        loop.before.append(f"vec {partial} = splat({neutral});")
        loop.after.append(
            f"*({self._element(node, False)}) {'+=' if revisited else '='} lane_{node.operation}({partial});"
        )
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
