"""A map that is read only in slices is computed in slices, so that it fuses with what reads them."""

from functools import cache

from srngen.ir.descriptions import describe
from srngen.ir.nodes import STEP, Map, Node, Slice
from srngen.ir.program import Program


def push_slices(program: Program) -> Program:
    graph = program.graph
    sliced: set[Node] = set()
    for node in reversed(program.nodes):
        in_slices = all(isinstance(user, Slice) or user in sliced for user in program.users[node])
        if isinstance(node, Map) and node.variability == STEP and node not in program.roots and in_slices:
            sliced.add(node)
    new: dict[Node, Node] = {}
    # Once the maps are gone, nothing could be described by them.
    words = describe(program) if sliced else {}

    @cache
    def part(node: Node, axis: int, start: int, stop: int) -> Node:
        if node not in sliced:
            return graph.slice(graph.describe(new[node], words.get(node)), axis, start, stop)
        operands = [part(operand, axis, start, stop) for operand in node.operands]
        piece = graph.rebuild(node, operands)
        if node in graph.names:
            graph.wholes[piece] = node
        return graph.serves(piece, graph.equations.get(node))

    def visit(node: Node, operands: list[Node]) -> Node:
        if isinstance(node, Slice):
            new[node] = part(node.operands[0], node.axis, node.start, node.start + node.shape[node.axis])
        else:
            new[node] = graph.rebuild(node, operands)
        return new[node]

    return program.rewrite(visit)
