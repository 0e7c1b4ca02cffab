"""Sums and maxima, arranged so that a fused loop takes their terms where it makes them."""

from collections import defaultdict
from collections.abc import Hashable

from srngen.ir.nodes import Arrange, Map, Node, Reduce, position_of
from srngen.ir.program import Program


def reduce_as_stored(program: Program) -> Program:
    """A reduction of a transposed value becomes one over other axes, whose smaller result is transposed."""
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not (isinstance(node, Reduce) and isinstance(view := operands[0], Arrange)) or None in view.axes:
            return None
        (stored,), labels = view.operands, tuple(axis or 0 for axis in view.axes)
        if len(stored.shape) > len(labels):
            return None
        reduced = graph.reduce(node.operation, stored, [labels[x] for x in node.axes], node.variability)
        kept = tuple(label for axis, label in enumerate(labels) if axis not in node.axes)
        return graph.align(reduced, tuple(sorted(kept)), kept, dict(enumerate(stored.shape)))

    return program.rewrite(visit)


def merge_sums(program: Program) -> Program:
    """Sums over the steps that are only added up afterwards become one sum, which takes one store a step."""
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not (isinstance(node, Map) and node.expr.is_Add and all(x.is_Symbol for x in node.expr.args)):
            return None
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for position in sorted(map(position_of, node.expr.args)):
            old, x = node.operands[position], operands[position]
            merges = (
                isinstance(x, Reduce)
                and x.accumulates
                and program.users[old] == [node]
                and old not in program.roots
            )
            alike[
                (x.operands[0].shape, x.axes, x.extent, x.variability)
                if merges and isinstance(x, Reduce)
                else position
            ].append(x)
        if len(alike) == len(node.expr.args):
            return None
        return graph.add([_merged(program, terms) if terms[1:] else terms[0] for terms in alike.values()])

    return program.rewrite(visit)


def _merged(program: Program, sums: list[Node]) -> Node:
    return program.graph.rebuild(sums[0], [program.graph.add([x.operands[0] for x in sums])])
