"""A Product as calls of the register-tiled kernels, and the packing of its weight."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from srngen.backends.affine import Affine, affine, variables
from srngen.backends.cpu.buffers import (
    B,
    Buffers,
    HostBuffer,
    Index,
    Place,
    T,
    b,
    b0,
    nb,
    steps,
    t,
    t0,
    whole_vectors,
)
from srngen.backends.cpu.loops import Loop, branches, counting, nested
from srngen.backends.cpu.target import Target
from srngen.ir.graph import part_ranges
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Concat, Copy, Labels, Node, Variability, base_of
from srngen.schedule.access import Access, joint_stride
from srngen.schedule.products import Product

# A matrix of this many elements is beyond the first cache, and each of its strips is worth a call.
_WIDE = 12_000
# With this many rows of its own, one sequence's product fills a tile.
_TALL = 6
# One call of so many multiply-adds is taken in blocks, however narrow it is.
_LONG = 1_000_000
# A call of so many rows reads any weight in place. A `_LARGE` one takes longer to pack, the further it is
# from fitting in cache, so each `_PER_ROW` of its elements allow one row more, up to a limit.
_SHORT, _LARGE, _PER_ROW, _MAX_SHORT = 8, 1 << 16, 1 << 13, 256
# Reading it in place at each step counts as this many rows more.
_REREAD = 2
# How many terms of each sum are taken at a time: from a weight that streams from memory, from other rows, and
# in dot products.
_STREAMED, _CACHED, _DOTTED = 32, 128, 512

# The counters of the loops over a Product's axes, and the first column of a strip.
g, m, k, n0 = variables("g m k n0")


@dataclass(frozen=True)
class Panel:
    """A kernel for a strip of columns so many vectors wide. A masked one never reads past its last column."""

    vectors: int
    masked: bool

    @property
    def name(self) -> str:
        return f"panel_{self.vectors}{'_masked' * self.masked}"


@dataclass(frozen=True)
class WeightBlock:
    """A part of a weight that is read where it lies: `k` by `n`, from (`k0`, `n0`) on."""

    node: Node
    k0: int
    n0: int
    k: int
    n: int
    g_stride: int
    k_stride: int
    n_stride: int


def weight_blocks(product: Product, access: Callable[[Node], Access]) -> list[WeightBlock]:
    """The parts of a merged weight, so that their concatenation is never made; or else the whole."""
    weight, labels = product.right, product.node.inputs[1]

    def block(part: Node, label: int | None = None, start: int = 0) -> WeightBlock | None:
        def pick(values: Labels, group: Labels) -> list[int]:
            return [values[labels.index(i)] for i in group]

        groups = (product.g, product.k, product.n)
        strides = [
            joint_stride(pick(part.shape, group), pick(access(part).strides, group)) for group in groups
        ]
        k0, n0 = (start * product.size(group[1:]) if group[:1] == (label,) else 0 for group in groups[1:])
        k, n = (math.prod(pick(part.shape, group)) for group in groups[1:])
        return None if None in strides else WeightBlock(part, k0, n0, k, n, *strides)  # type: ignore[arg-type]

    if isinstance(weight, Concat) and (label := labels[weight.axis]) in product.k[:1] + product.n[:1]:
        parts = [
            isinstance(x, Copy) and block(x.operands[0], label, start) for x, start, _ in part_ranges(weight)
        ]
        if all(parts):
            return [part for part in parts if part]
    return [each for each in [block(weight)] if each]


class Matrix(NamedTuple):
    """The address of a matrix, and the distances between its rows and between its columns."""

    address: Affine
    row: Index
    column: Index = 1


class ProductWriter:
    def __init__(self, product: Product, buffers: Buffers, target: Target) -> None:
        self.product, self.buffers, self.lanes, self.target = product, buffers, buffers.lanes, target
        self.g, self.m, self.n, self.k = map(product.size, (product.g, product.m, product.n, product.k))
        self._in_loop = buffers.plan.section_of[product.node].loop
        self.width = self._width(self.n)
        self.is_wide = (
            self.n > self.width and self.n * (self.m if product.node.accumulates else self.k) >= _WIDE
        )
        self.blocks = weight_blocks(product, buffers.assignment.access) if product.reuses_right else []
        # Products that read one weight in the same way share its packed copy.
        layout = (*self.blocks, self.g, self.k, self.n, self.is_short)
        self.packed = HostBuffer(
            buffers.names.get(layout, f"{buffers.names.hint(product.right)} packed") if self.blocks else "",
            *self._packed_rows(),
            self.g * self.k * whole_vectors(self.n, self.lanes) if self.blocks else 0,
        )

    @cached_property
    def is_shared(self) -> bool:
        """Whether it is a job for the team."""
        return self.is_wide or self.m * self.k * self.n >= _LONG

    @cached_property
    def shares_packing(self) -> bool:
        return self.k * self.n >= _LARGE

    @cached_property
    def per_sequence(self) -> bool:
        """Whether each sequence has a weight, or a sum of products, of its own."""
        own = self.product.node if self.product.node.accumulates else self.product.right
        return own.variability == SEQUENCE < self.product.left.variability

    @cached_property
    def is_short(self) -> str:
        """The condition under which a call reads the weight where it lies, and does not pack it."""
        return self._shortness() if self.blocks else ""

    def _packed_rows(self) -> tuple[Place, Variability]:
        """Where the packed weight lies, and what it has a row for."""
        return Place.GROUP if self.per_sequence else Place.SHARED, self.product.right.variability

    def packing(self, skipped: Collection[WeightBlock] = ()) -> list[str]:
        calls = []
        for block in (x for x in self.blocks if x not in skipped):
            source = self._block_address(block), block.k_stride, block.n_stride
            fields = self._packed_group(), self.k, self.n, self.width, *source
            arguments = _listed(*fields, block.k0, block.k, block.n0, block.n)
            if self.shares_packing:
                calls.append(f"share_out(share->team, pack_part, &(Packing){{{arguments}}});")
            else:
                calls.append(f"pack({arguments});")
        unless_short = [Loop(f"if (!({self.is_short}))")] * bool(self.is_short)
        return nested(unless_short + [counting("b", "nb")] * self.per_sequence + _over(g, self.g), calls)

    def lines(self, rows: list[Loop], whole_chunk: bool, in_loop: bool) -> list[str]:
        """For the rows that the loops `rows` visit: a group's at a step or through a chunk, or just one."""
        product, stride, heads = self.product, self.product.stride, _over(g, self.g)
        # One call can take a run of evenly spaced rows: those of the whole group, or those of one sequence.
        single = self.per_sequence or not rows
        loops = rows[-1:] * self.per_sequence + heads
        sequence, apart = (b, nb) if single else (Affine(), affine(1))
        count = (steps if whole_chunk else affine(1)) * (1 if single else nb)
        sides = (0, 2) if self.blocks else (0, 1, 2)
        first = {side: self._address(side, t * in_loop, sequence) for side in sides}
        pitches = {side: apart * self.buffers.of(self._side(side)).size for side in sides}
        if product.node.accumulates:
            out = Matrix(first[2], stride(2, product.m))
            if self.k >= _STREAMED:
                a = Matrix(self._address(0, t, b), stride(0, product.m), stride(0, product.k))
                w = Matrix(self._address(1, t, b), stride(1, product.k))
                begun = self._begun(*[t] * whole_chunk, *[b] * (not single))
                return nested(rows + heads, self._multiply(self.m, self.k, a, w, out, begun))
            left, right = (first[side] + k * stride(side, product.k) for side in (0, 1))
            terms = Matrix(left, stride(0, product.m), pitches[0]), Matrix(right, pitches[1])
            begun = self._begun(*[k] * (self.k > 1))
            return nested(loops + _over(k, self.k), self._multiply(self.m, count, *terms, out, begun))

        height: Index
        if self.blocks and self.m < _TALL and count != 1:
            height, loops = count, loops + _over(m, self.m)
            a, out = (Matrix(first[side] + m * stride(side, product.m), pitches[side]) for side in (0, 2))
        else:
            height, loops = self.m, rows + heads
            a, out = (Matrix(self._address(side, t, b), stride(side, product.m)) for side in (0, 2))
        a = a._replace(column=stride(0, product.k))
        right_side = None if self.blocks else Matrix(self._address(1, t, b), stride(1, product.k))
        body = self._multiply(height, self.k, a, right_side, out, backwards="t & 1" if in_loop else "0")
        if self.is_short:
            body = branches(self.is_short, [self._in_place(height, a, x, out) for x in self.blocks], body)
        return nested(loops, body)

    def _width(self, columns: int) -> int:
        """That of the fewest equal strips."""
        vectors = -(-columns // self.lanes)
        return -(-vectors // -(-vectors // self.target.widest_panel)) * self.lanes

    def _shortness(self) -> str:
        dots, is_large = all(map(self._takes_dots, self.blocks)), self.k * self.n >= _LARGE
        if not (dots or (is_large and all(x.n_stride == 1 for x in self.blocks))):
            return ""
        # A dot product ends in a sum across lanes, which a short one does not outweigh.
        most = min(_MAX_SHORT, self.k * self.n // _PER_ROW, self.k // 4 if dots else _MAX_SHORT)
        rows: Index = 1 if self.per_sequence else B
        if most > _SHORT and self._in_loop:
            rows += _REREAD
        most = max(_SHORT, most) // self.m
        return f"{T * rows} <= {most}" if most else ""

    def _takes_dots(self, block: WeightBlock) -> bool:
        return block.k_stride == 1 == self.product.stride(0, self.product.k)

    def _begun(self, *counters: Affine) -> str:
        """The condition under which a sum has had terms before these."""
        node, reverse = self.product.node, self.buffers.plan.program.reverse
        chunks = [f"{t0 + steps} < T" if reverse else str(t0)] * (node.extent == STEP)
        groups = [f"{b0} > share->first"] * (node.variability == CONSTANT)
        return " || ".join([*groups, *chunks, *map(str, counters)])

    def _in_place(self, height: Index, a: Matrix, block: WeightBlock, out: Matrix) -> str:
        a, w = a._replace(address=a.address + block.k0 * a.column), self._block_address(block)
        rest = out.address + block.n0, out.row, int(block.k0 > 0)
        sizes = height, block.k, block.n, self._width(block.n)
        if not self._takes_dots(block):
            kernels = self._kernels(block.n, in_place=True)
            return _shared(*kernels, *sizes, _STREAMED, 0, *a, w, block.k_stride, 1, *rest, 0)
        if not self.is_wide:
            return f"dot_products({_listed(*sizes[:3], *a, w, block.n_stride, *rest)});"
        kernels = ["dot_products_rows"] * 2
        return _shared(*kernels, *sizes, _DOTTED, 0, *a, w, "ALONG_MEMORY", block.n_stride, *rest, 0)

    def _period(self) -> int:
        """The size of each of the values that the result stacks, unless the leader takes them on alone."""
        node = self.product.node
        if not node.accumulates:
            return 0 if self._in_loop or len(self.blocks) < 2 else math.gcd(*(x.n for x in self.blocks))
        stacks = [x for x in map(base_of, node.operands) if isinstance(x, Concat) and x.axis == 0]
        return math.gcd(*(part.size for x in stacks for part in x.operands))

    def _panel(self, columns: int, in_place: bool) -> Panel:
        return Panel(-(-columns // self.lanes), in_place and columns % self.lanes > 0)

    def _kernels(self, columns: int, in_place: bool) -> list[str]:
        """For a whole strip, and for the last."""
        width = self._width(columns)
        return [f"{self._panel(x, in_place).name}_rows" for x in (width, columns % width or width)]

    def _multiply(
        self,
        height: Index,
        depth: Index,
        a: Matrix,
        w: Matrix | None,
        out: Matrix,
        add: str = "0",
        backwards: str = "0",
    ) -> list[str]:
        """The calls that multiply `a` by `w` into `out`. If `w` is None, they read the packed weight."""
        if self.is_shared:
            right = (w.address, w.row, 1) if w else (self._packed_group(), "PACKED", self.k)
            sizes = height, depth, self.n, self.width, _CACHED if w else depth, self._period()
            operands = (*a, *right, out.address, out.row)
            return [_shared(*self._kernels(self.n, bool(w)), *sizes, *operands, add, backwards)]

        def call(column: Index, columns: int) -> str:
            panel = self._panel(columns, bool(w))
            if w:
                strip = w.address + column, w.row
            else:
                strip = self._packed_group() + column * self.k, panel.vectors * self.lanes
            arguments = _listed(height, depth, columns, *a, *strip, out.address + column, out.row, add)
            return f"{panel.name}({arguments});"

        whole = self.n // self.width * self.width
        lines = [call(0, self.width)] if whole == self.width else []
        if whole > self.width:
            lines = nested([counting("n0", whole, self.width)], [call(n0, self.width)])
        return lines + ([call(whole, self.n - whole)] if whole < self.n else [])

    def _side(self, side: int) -> Node:
        return (self.product.left, self.product.right, self.product.node)[side]

    def _address(self, side: int, step: Index, sequence: Index) -> Affine:
        head = g * self.product.stride(side, self.product.g)
        return self.buffers.address(self._side(side), step, sequence) + head

    def _packed_group(self) -> Affine:
        self.buffers.use(self.packed)
        return self.packed.row() + (g * (self.packed.size // self.g) if self.g > 1 else 0)

    def _block_address(self, block: WeightBlock) -> Affine:
        return self.buffers.address(block.node) + g * block.g_stride


def _over(counter: Affine, count: int) -> list[Loop]:
    return [counting(str(counter), count)] if count > 1 else []


def _listed(*values: object) -> str:
    return ", ".join(map(str, values))


def _shared(*fields: object) -> str:
    return f"multiply(share->team, &(Product){{{_listed(*fields)}}});"
