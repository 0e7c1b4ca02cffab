"""Rewrites for a backend that calls a library of array operations, one for each node."""

from dataclasses import dataclass

from srngen.ir.graph import a, b
from srngen.ir.nodes import CONSTANT, SEQUENCE, Arrange, Map, Node, Reduce, Scatter
from srngen.ir.program import Program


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
            return graph.contract([(left, axes), (right, axes)], kept, node.variability)
        if (
            isinstance(node, Scatter)
            and node.by_rows
            and (factors := _outer_factors(left, right, operands[1]))
        ):
            return graph.make(
                ScatterOuter, node.shape, node.variability, (factors[0], operands[1], factors[1])
            )
        return None

    return program.rewrite(visit)


def _outer_factors(left: Node, right: Node, symbol: Node) -> tuple[Node, Node] | None:
    for first, second in ((left, right), (right, left)):
        if isinstance(first, Arrange) and isinstance(second, Arrange):
            x, y = first.operands[0], second.operands[0]
            leads = first.axes == (*range(len(x.shape)), *[None] * len(y.shape))
            trails = second.axes == (*[None] * len(x.shape), *range(len(y.shape)))
            if leads and trails and x.variability == y.variability == symbol.variability:
                return x, y
    return None


def repeat_biases(program: Program) -> Program:
    """Vectors that a loop reads get a row for each sequence: broadcasting doubles a small ufunc's time."""
    graph = program.graph
    repeated: dict[Node, Node] = {}

    def rows(x: Node) -> Node:
        if x.variability == CONSTANT and x not in repeated:
            repeated[x] = graph.copy(x, SEQUENCE)
        return repeated.get(x, x)

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Map) and node in program.cycles and len(node.shape) == 1:
            return graph.replace(node, list(map(rows, operands)))
        return None

    return program.rewrite(visit)
