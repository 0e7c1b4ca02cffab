"""The cpu backend's writers, told what a stream can count on: one row, packed weights and padded buffers."""

from dataclasses import replace

import numpy as np

from srngen.backends.cpu.buffers import Place
from srngen.backends.cpu.fused_loops import FusedLoopWriter
from srngen.backends.cpu.loops import Loop
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.stream.buffers import MODEL, STACK, StreamBuffers
from srngen.backends.cpu.target import Target
from srngen.ir.nodes import CONSTANT, Node
from srngen.schedule.products import Product

# A loop over this many vectors of the widest kind is written out.
_UNROLLED = 4


class StreamProduct(ProductWriter):
    buffers: StreamBuffers

    def __init__(self, product: Product, buffers: StreamBuffers, target: Target) -> None:
        super().__init__(product, buffers, target)
        self.packed = replace(self.packed, place=STACK if self.per_sequence else MODEL, variability=CONSTANT)
        self.is_short = ""
        self.is_shared = self.shares_packing = self.per_sequence = False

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


class StreamLoop(FusedLoopWriter):
    """Where there is padding, it loads and stores whole vectors: a masked store is slow to reach a load."""

    buffers: StreamBuffers

    def load(self, node: Node) -> str:
        buffer, found = self.buffers.of(node), self.buffers.assignment.access(node)
        is_filled = buffer.place == STACK and buffer in self.buffers.filled
        if (is_filled or buffer.place != STACK) and self._is_aligned(node):
            return f"load({self._element(node)}, padded(n))"
        if is_filled and self.strides[node] == [1] and self._is_short:
            return f"load_across({self.buffers.use(buffer)}, i + {found.offset}, n)"
        return super().load(node)

    def store(self, node: Node, value: str) -> list[str]:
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
