"""A Product as calls of the register-tiled kernels, and the packing of its weight."""

import math
from dataclasses import dataclass

from srngen.backends.cpu.buffers import Buffers, plus, times
from srngen.backends.cpu.sweeps import Loop, counting, nest
from srngen.backends.cpu.target import Target
from srngen.ir.graph import spans
from srngen.ir.nodes import Concat, Copy, Labels, Node
from srngen.schedule.access import access, joint_stride
from srngen.schedule.products import Product


@dataclass(frozen=True)
class Panel:
    """A kernel for a strip of columns so many vectors wide. A masked one never reads past its last column."""

    vectors: int
    masked: bool

    @property
    def name(self) -> str:
        return f"panel_{self.vectors}{'_masked' * self.masked}"


@dataclass(frozen=True)
class Block:
    """A part of a weight that is read where it lies: `k` by `n`, from (`k0`, `n0`) on."""

    node: Node
    k0: int
    n0: int
    k: int
    n: int
    g_stride: int
    k_stride: int
    n_stride: int


def weight_blocks(product: Product) -> list[Block]:
    """The parts of a merged weight, so that their concatenation is never made; or else the whole."""
    weight, labels = product.right, product.node.inputs[1]

    def block(part: Node, label: int | None = None, start: int = 0) -> Block | None:
        def pick(values: Labels, group: Labels) -> list[int]:
            return [values[labels.index(i)] for i in group]

        groups = (product.g, product.k, product.n)
        strides = [
            joint_stride(pick(part.shape, group), pick(access(part).strides, group)) for group in groups
        ]
        k0, n0 = (start * product.size(group[1:]) if group[:1] == (label,) else 0 for group in groups[1:])
        k, n = (math.prod(pick(part.shape, group)) for group in groups[1:])
        return None if None in strides else Block(part, k0, n0, k, n, *strides)  # type: ignore[arg-type]

    if isinstance(weight, Concat) and (label := labels[weight.axis]) in product.k[:1] + product.n[:1]:
        parts = [isinstance(x, Copy) and block(x.operands[0], label, start) for x, start, _ in spans(weight)]
        if all(parts):
            return [part for part in parts if part]
    return [each for each in [block(weight)] if each]


class ProductWriter:
    def __init__(self, product: Product, buffers: Buffers, packed: str, target: Target, lanes: int) -> None:
        self.product, self.buffers, self.packed, self.lanes = product, buffers, packed, lanes
        self.g, self.m, self.n, self.k = map(product.size, (product.g, product.m, product.n, product.k))
        vectors = -(-self.n // lanes)
        strips = -(-vectors // target.widest_panel)
        self.width = -(-vectors // strips) * lanes
        self.blocks = weight_blocks(product) if product.has_weight else []
        self.packed_size = self.g * self.k * vectors * lanes if product.has_weight else 0
        along_k = all(block.k_stride == 1 and block.k == self.k for block in self.blocks)
        # Whether a short call can take dot products with the weight's rows, and so skip packing it.
        self.can_skip_packing = product.has_weight and along_k and product.stride(0, product.k) == 1
        self.panels: set[Panel] = set()

    def packing(self) -> list[str]:
        calls = [
            f"pack({self._packed_group()}, {self.k}, {self.n}, {self.width}, {self._block_address(block)}, "
            f"{block.k_stride}, {block.n_stride}, {block.k0}, {block.k}, {block.n0}, {block.n});"
            for block in self.blocks
        ]
        lines = nest(self._over("g", self.g), calls)
        return nest([Loop("if (!in_place)", [], [])] * self.can_skip_packing, lines)

    def lines(self, rows: list[Loop], count: str, t: str) -> list[str]:
        """Over `count` rows that start at step `t`; `rows` are the loops that visit them one by one."""
        product, buffers = self.product, self.buffers
        nodes = (product.left, product.right, product.node)
        left_pitch, out_pitch = buffers.base(product.left).pitch, buffers.base(product.node).pitch
        left_m, left_k, out_m = (
            product.stride(0, product.m),
            product.stride(0, product.k),
            product.stride(2, product.m),
        )
        loops = self._over("g", self.g)

        def address(side: int, row: tuple[str, str], *offsets: str) -> str:
            head = times("g", product.stride(side, product.g)) if self.g > 1 else 0
            return plus(buffers.address(nodes[side], *row), head, *offsets)

        if product.node.accumulates:
            left, right = (
                address(side, (t, "0"), times("k", product.stride(side, product.k))) for side in range(2)
            )
            call = self._multiply(
                self.m,
                count,
                (left, left_m, left_pitch),
                (right, buffers.base(product.right).pitch),
                (address(2, (t, "0")), out_m),
            )
            return nest(loops + self._over("k", self.k), call)
        if product.has_weight and self.m < 6:
            height: str | int = count
            left_rows = (address(0, (t, "0"), times("m", left_m)), left_pitch, left_k)
            out_rows = (address(2, (t, "0"), times("m", out_m)), out_pitch)
            loops += self._over("m", self.m)
        else:
            height, loops = self.m, rows + loops
            left_rows, out_rows = (address(0, ("t", "b")), left_m, left_k), (address(2, ("t", "b")), out_m)
        unpacked = None if product.has_weight else (address(1, ("t", "b")), product.stride(1, product.k))
        body = self._multiply(height, self.k, left_rows, unpacked, out_rows)
        if self.can_skip_packing:
            dots = [
                f"dot_products({height}, {block.n}, {self.k}, {left_rows[0]}, {left_rows[1]}, "
                f"{self._block_address(block)}, {block.n_stride}, {plus(out_rows[0], block.n0)}, {out_rows[1]});"
                for block in self.blocks
            ]
            body = [*nest([Loop("if (in_place)", [], [])], dots)[:-1], *nest([Loop("} else", [], [])], body)]
        return nest(loops, body)

    def _multiply(
        self,
        height: str | int,
        depth: str | int,
        left: tuple[str, int, int],
        right: tuple[str, int] | None,
        out: tuple[str, int],
    ) -> list[str]:
        """Each operand is an address and its strides. No `right` means the packed weight."""

        def call(column: str | int, columns: int) -> str:
            panel = Panel(-(-columns // self.lanes), masked=right is not None and columns % self.lanes != 0)
            self.panels.add(panel)
            packed = (plus(self._packed_group(), times(column, self.k)), panel.vectors * self.lanes)
            weight = packed if right is None else (plus(right[0], column), right[1])
            arguments = (height, depth, columns, *left, *weight, plus(out[0], column), out[1])
            return f"{panel.name}({', '.join(map(str, arguments))}, {int(self.product.node.accumulates)});"

        whole = self.n // self.width * self.width
        lines = [call(0, self.width)] if whole == self.width else []
        if whole > self.width:
            lines = nest([counting("n0", whole, str(self.width))], [call("n0", self.width)])
        return lines + ([call(whole, self.n - whole)] if whole < self.n else [])

    def _packed_group(self) -> str:
        return plus(self.packed, times("g", self.packed_size // self.g) if self.g > 1 else 0)

    def _block_address(self, block: Block) -> str:
        return plus(self.buffers.address(block.node), times("g", block.g_stride))

    def _over(self, variable: str, count: int) -> list[Loop]:
        return [counting(variable, count)] if count > 1 else []
