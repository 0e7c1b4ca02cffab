"""The cpu backend's writers, told what a stream can count on: one row, packed weights and padded buffers."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from srngen.backends.affine import variable
from srngen.backends.cpu.buffers import HostBuffer, Place
from srngen.backends.cpu.fused_loops import FusedLoopWriter
from srngen.backends.cpu.loop_nests import table_of
from srngen.backends.cpu.loops import Loop
from srngen.backends.cpu.products import ProductWriter, WeightBlock
from srngen.backends.cpu.stream.buffers import MODEL, STACK, StreamBuffers
from srngen.backends.printer import CPrinter
from srngen.ir.annotations import Annotations
from srngen.ir.nodes import CONSTANT, Node, Variability, row_major
from srngen.schedule.stages import FusedLoop

# A loop over this many vectors of the widest kind is written out.
_UNROLLED = 4


class StreamProduct(ProductWriter):
    buffers: StreamBuffers
    # There is no team and one sequence, and a weight is always packed.
    is_shared = shares_packing = per_sequence = False
    is_short = ""

    def _packed_rows(self) -> tuple[Place, Variability]:
        return MODEL if self.product.right.variability == CONSTANT else STACK, CONSTANT

    def covers(self, block: WeightBlock, buffer: HostBuffer) -> bool:
        """Whether the block has each element of the buffer's value once."""
        axes = (block.g_stride, self.g), (block.k_stride, block.k), (block.n_stride, block.n)
        ordered = sorted((axis for axis in axes if axis[1] > 1), reverse=True)
        is_dense = tuple(stride for stride, _ in ordered) == row_major(tuple(size for _, size in ordered))
        return is_dense and buffer.assigned is not None and self.g * block.k * block.n == buffer.assigned.size

    def packed_store(self, block: WeightBlock, first: str, stride: int, value: str) -> str:
        """Stores a vector of a value that the block `covers`."""
        g, k, n = (max(x, 1) for x in (block.g_stride, block.k_stride, block.n_stride))
        layout = self.buffers.use(self.packed), self.k, self.n, self.width, g, self.g, k, n
        arguments = *layout, block.k0, block.k, block.n0, block.n, first, stride, value
        return f"store_packed({', '.join(map(str, arguments))}, n);"

    def statements(self) -> list[str]:
        if self.blocks and self.g == self.m == 1:
            self.buffers.filled.add(self.buffers.of(self.product.node))
        return self.lines([], whole_chunk=False, in_loop=False)

    def packed_values(self, weight: np.ndarray) -> np.ndarray:
        """What `packing` makes of the weight's value, with zeros for the padding."""
        product = self.product
        order = [product.node.inputs[1].index(label) for label in product.g + product.k + product.n]
        matrices = weight.transpose(order).reshape(self.g, self.k, self.n)
        padded = np.pad(matrices, [(0, 0), (0, 0), (0, -self.n % self.lanes)])
        strips = np.split(padded, range(self.width, self.n, self.width), axis=2)
        return np.concatenate([strip.reshape(self.g, -1) for strip in strips], axis=1)


# For each buffer whose value is computed straight into packed weights, the blocks that it fills.
Destinations = Mapping[HostBuffer, Sequence[tuple[StreamProduct, WeightBlock]]]


class StreamLoop(FusedLoopWriter):
    """Where there is padding, it loads and stores whole vectors: a masked store is slow to reach a load."""

    buffers: StreamBuffers

    def __init__(
        self,
        fused: FusedLoop,
        buffers: StreamBuffers,
        printer: CPrinter,
        annotations: Annotations,
        destinations: Destinations,
    ) -> None:
        super().__init__(fused, buffers, printer, annotations)
        self.destinations = destinations
        # An index along an axis of size 1 can only be 0, so it is loaded only if something else reads it.
        self._zeros = [
            x for x in self.loaded if all(_is_sole_place(x, y) for y in fused.nodes if x in y.operands)
        ]

    def loads(self, nodes: Iterable[Node]) -> list[str]:
        return super().loads(x for x in nodes if x not in self._zeros)

    def _indexed(self, node: Node, index: str, whole: str, by_lane: str, *value: str) -> str:
        index = "splat(0)" if node.operands[1] in self._zeros else index
        return super()._indexed(node, index, whole, by_lane, *value)

    def load(self, node: Node) -> str:
        buffer, found = self.buffers.of(node), self.buffers.assignment.access(node)
        is_filled = buffer.place == STACK and buffer in self.buffers.filled
        if (is_filled or buffer.place != STACK) and self._is_aligned(node):
            return f"load({self._element(node)}, padded(n))"
        if is_filled and self.strides[node] == [1] and self._is_short:
            return f"load_across({self.buffers.use(buffer)}, i + {found.offset}, n)"
        return super().load(node)

    def store(self, node: Node, value: str) -> list[str]:
        if blocks := self.destinations.get(buffer := self.buffers.of(node)):
            # Only the place within the buffer is wanted, so this does not count as a use of it.
            aside = self.buffers.scope(lambda: {"first": [str(self._element(node) - variable(buffer.name))]})
            first, stride = aside.code["first"][0], self.strides[node][-1]
            return [writer.packed_store(block, first, stride, value) for writer, block in blocks]
        if self._is_aligned(node) and self.buffers.assignment.access(node).base is node:
            self.buffers.filled.add(self.buffers.of(node))
            return [f"store({self._element(node)}, {value}, padded(n));"]
        return super().store(node, value)

    def _is_aligned(self, node: Node) -> bool:
        """Whether the loop goes through it in the whole vectors of a padded buffer."""
        buffer, found = self.buffers.of(node), self.buffers.assignment.access(node)
        if self.strides[node] != [1] or found.symbol or buffer.place == Place.CALLER:
            return False
        if node.variability == CONSTANT:
            return buffer.place == MODEL and any(x.variability > CONSTANT for x in self.fused.nodes)
        return found.offset % self.buffers.lanes == buffer.size % self.buffers.lanes == 0

    @property
    def _is_short(self) -> bool:
        return 1 < self.sizes[-1] <= _UNROLLED * self.buffers.lanes

    def _along_lanes(self, unrolled: bool) -> Loop:
        loop = super()._along_lanes(unrolled=False)
        return Loop(f"UNROLL_VECTORS {loop.header}") if unrolled or self._is_short else loop


def _is_sole_place(index: Node, reader: Node) -> bool:
    """Whether the reader takes it only as an index along an axis of size 1."""
    table = table_of(reader)
    if table is None or table.axis is None or reader.operands[0] is index:
        return False
    return table.value.shape[table.axis] == 1
