"""A FusedLoop over a whole chunk, with the chunk's rows along the vector lanes.

Each value that varies is first turned into a scratch buffer, where an element's rows are neighbours, and each
result is turned back. So it suits a loop that does much work on few such values.
"""

import math
from functools import cached_property

from srngen.backends.affine import Affine, variable, variables
from srngen.backends.cpu.buffers import Buffers, HostBuffer, Place, nb, steps, t, whole_vectors
from srngen.backends.cpu.fused_loops import FusedLoopWriter
from srngen.backends.cpu.loop_nests import Table, table_of
from srngen.backends.cpu.loops import counting, nested
from srngen.backends.printer import CPrinter
from srngen.ir.annotations import Annotations
from srngen.ir.nodes import CONSTANT, STEP, Deposit, Node, Reduce
from srngen.schedule.access import access, joint_stride
from srngen.schedule.costs import loop_cost, operations
from srngen.schedule.stages import FusedLoop

# The rows that a chunk should have for such a loop, and the fewest for which it runs.
TURNED_ROWS, MIN_TURNED_ROWS = 128, 8
# The size of the last axis, which is not known. It is too long to unroll, or to keep a sum of in registers.
_MANY_ROWS = 1 << 20
# In vector operations: turning one element, and starting on the rows of one.
_TURN, _START = 0.5, 4
# The share of the cost that turning has to save.
_SAVING = 0.4

rows, pitch = variables("rows pitch")


class TurnedLoopWriter(FusedLoopWriter):
    def __init__(
        self, fused: FusedLoop, buffers: Buffers, printer: CPrinter, annotations: Annotations
    ) -> None:
        super().__init__(fused, buffers, printer, annotations)
        self.varying = [x for x in self.strides if _value(x).variability != CONSTANT]
        self.strides = {x: [*strides, int(x in self.varying)] for x, strides in self.strides.items()}
        self.axes[-1:] = [counting(f"j{len(self.sizes) - 1}", self.sizes[-1]), counting("i", rows, "LANES")]
        self.sizes = [*self.sizes, _MANY_ROWS]

    @property
    def pays(self) -> bool:
        nodes, lanes = self.fused.nodes, self.buffers.lanes
        if self.buffers.batch_lanes > 1 or not all(map(self._can_turn, nodes)):
            return False
        if any(access(_value(x)).symbol for x in self.strides):
            return False
        turned = sum(map(operations, nodes)) / lanes + _TURN * sum(map(self._span, self.varying))
        turned += (_START + len(self.loaded)) * math.prod(self.fused.shape) / TURNED_ROWS
        return turned + len(self.varying) < (1 - _SAVING) * sum(loop_cost(x, lanes) for x in nodes)

    def turned_lines(self) -> list[str]:
        def moves(function: str, keys: list[Node | Table]) -> list[str]:
            return list(dict.fromkeys(f"{function}({', '.join(map(str, self._ends(x)))});" for x in keys))

        results = [x for x in self.varying if _value(x) in self.fused.stored]
        given = [x for x in self.varying if x not in results or isinstance(_value(x), Deposit)]
        body = self._body(["const int n = LANES;"])
        body[:0] = ["const int occupied = min_of(rows - i, LANES);"] * self._counts_lanes
        sizes = f"const long rows = steps * nb, pitch = turned_pitch({rows + self._extra * nb});"
        return [sizes, *moves("turn_in", given), *nested(self.axes, body), *moves("turn_out", results)]

    def _can_turn(self, node: Node) -> bool:
        table = table_of(node)
        if table and (node.operands[1].variability != CONSTANT or table.value.variability != STEP):
            return False
        if node not in self.fused.stored or (isinstance(node, Reduce) and node.variability == CONSTANT):
            return True
        is_dense = node.size == 1 or joint_stride(node.shape, self.buffers.strides(node)) == 1
        return is_dense and node.variability == STEP

    @cached_property
    def _extra(self) -> int:
        """The most steps that any of its histories has beyond the chunk's."""
        return max(map(self._window, self.varying), default=0)

    def _window(self, key: Node | Table) -> int:
        return self.buffers.of(key.value).extra if isinstance(key, Table) and key.axis is None else 0

    def _span(self, key: Node | Table) -> int:
        value = _value(key)
        return 1 + sum(
            (size - 1) * x for size, x in zip(value.shape, self.buffers.strides(value), strict=True)
        )

    def _scratch(self, key: Node | Table) -> Affine:
        """Taps of one history share theirs, and so do its Deposits."""
        start, span = self.buffers.start(_value(key), 0, 0), self._span(key)
        name = self.names.get(
            (self.fused.nodes[0], start, span, self._window(key)), f"{self.names.hint(_value(key))} turned"
        )
        return self.buffers.use(
            HostBuffer(name, Place.TURNED, STEP, whole_vectors(span, self.buffers.lanes), self._extra)
        )

    def _ends(self, key: Node | Table) -> list[Affine | int]:
        buffer, first = self.buffers.of(_value(key)), self.buffers.start(_value(key), 0, 0)
        return [
            self._scratch(key),
            pitch,
            first,
            buffer.step_stride,
            buffer.size,
            steps + self._window(key),
            nb,
            self._span(key),
        ]

    def _element(self, key: Node | Table, skipped: int | None = None, step: Affine = t) -> Affine:
        if key not in self.varying:
            return super()._element(key, skipped, step)
        place = sum((variable(f"j{axis}") * x for axis, x in enumerate(self.strides[key][:-1])), Affine())
        return self._scratch(key) + place * pitch + variable("i")

    def _indexed_stride(self, table: Table) -> Affine:
        return nb if table.axis is None else super()._indexed_stride(table) * pitch

    def _count(self, node: Node) -> str:
        """The scratch buffers have room for whole vectors, but a sum has to leave out the padding."""
        if node in self.fused.nodes and (node.accumulates or isinstance(node, Deposit)):
            self._counts_lanes = True
            return "occupied"
        return "n"

    def _fill_first(self, node: Node, value: str) -> None:
        if node.variability != CONSTANT:
            self.axes[0].before.append(
                f"fill({self._scratch(table_of(node) or node)}, {value}, {node.size * pitch});"
            )


def _value(key: Node | Table) -> Node:
    return key.value if isinstance(key, Table) else key
