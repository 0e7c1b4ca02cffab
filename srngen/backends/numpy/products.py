"""Sums of products as calls to BLAS. NumPy's einsum, and its sums along short axes, are far slower."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from srngen.ir.graph import a, b
from srngen.ir.nodes import Arrange, Map, Node, Reduce, Scatter
from srngen.ir.program import Program

# An axis is a Contract's label, or "T" or "B", whose lengths generated code knows by those names.
Axes = tuple[int | str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class ScatterOuter(Scatter):
    """Operands (left, symbol, right): a Scatter of outer products, which are never formed."""


def fuse_products(program: Program) -> Program:
    """A product that is only summed or scattered is not computed element by element."""
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Reduce | Scatter) or len(program.users[node.operands[0]]) > 1:
            return None
        product = operands[0]
        if not isinstance(product, Map) or product.expr not in (a * b, a**2):
            return None
        left, right, axes = product.operands[0], product.operands[-1], tuple(range(len(product.shape)))
        if isinstance(node, Reduce) and node.operation == "sum":
            kept = tuple(axis for axis in axes if axis not in node.axes)
            return graph.contract([(left, axes), (right, axes)], kept, node.rank)
        if isinstance(node, Scatter) and (factors := _outer_factors(left, right, operands[1])):
            return graph.make(ScatterOuter, node.shape, node.rank, (factors[0], operands[1], factors[1]))
        return None

    return program.rewrite(visit)


def _outer_factors(left: Node, right: Node, symbol: Node) -> tuple[Node, Node] | None:
    for first, second in ((left, right), (right, left)):
        if isinstance(first, Arrange) and isinstance(second, Arrange):
            x, y = first.operands[0], second.operands[0]
            leads = first.axes == (*range(len(x.shape)), *[None] * len(y.shape))
            trails = second.axes == (*[None] * len(x.shape), *range(len(y.shape)))
            if leads and trails and x.rank == y.rank == symbol.rank:
                return x, y
    return None


class Matmul(NamedTuple):
    """What to write after each operand, and after their product, for matmul to compute a contraction."""

    left: str
    right: str
    result: str
    batched: bool
    transposed: bool


def as_matmul(left: Axes, right: Axes, output: Axes, sizes: Mapping[int, int], order: Axes) -> Matmul:
    """Axes that are merged into one keep the order in which `order` first lists them."""
    axes = tuple(dict.fromkeys(order))
    batch = tuple(axis for axis in output if axis in left and axis in right)
    rows = tuple(axis for axis in axes if axis not in right)
    columns = tuple(axis for axis in axes if axis not in left)
    summed = tuple(axis for axis in axes if axis not in output)

    def length(group: Axes) -> str:
        fixed = math.prod(sizes[axis] for axis in group if isinstance(axis, int))
        named = [axis for axis in group if isinstance(axis, str)]
        return " * ".join(named if named and fixed == 1 else [*named, str(fixed)])

    def groups(first: Axes, second: Axes) -> list[Axes]:
        # A stack of matrices keeps both of their axes; a lone vector stays a vector.
        return [*zip(batch), first, second] if batch else [group for group in (first, second) if group]

    def reshaped(into: list[Axes]) -> str:
        return f".reshape({', '.join(map(length, into))})"

    def matrices(given: Axes, first: Axes, second: Axes) -> str:
        if not batch and given == second + first != first + second:
            return matrices(given, second, first) + ".T"
        merged = groups(first, second)
        return _transposed(given, batch + first + second) + reshaped(merged) * _regroups(merged)

    found = batch + rows + columns
    result = reshaped([*zip(found)]) * _regroups(groups(rows, columns)) + _transposed(found, output)
    operands = matrices(left, rows, summed), matrices(right, summed, columns)
    return Matmul(*operands, result, batched=bool(batch), transposed=found != output)


def _regroups(groups: list[Axes]) -> bool:
    return any(len(group) != 1 for group in groups)


def _transposed(given: Axes, wanted: Axes) -> str:
    if given == wanted:
        return ""
    return ".T" if given == wanted[::-1] else f".transpose{tuple(map(given.index, wanted))}"
