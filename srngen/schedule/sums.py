"""Sums over the steps that are only added up afterwards become one sum, which takes one store a step."""

from collections import defaultdict
from collections.abc import Hashable

from srngen.ir.nodes import Map, Node, Reduce, position_of
from srngen.ir.program import Program


def merge_sums(program: Program) -> Program:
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
