"""An index of several axes gathers along one, and the result is reshaped. That would end its fused loop."""

from srngen.ir.graph import Graph
from srngen.ir.nodes import CONSTANT, Arrange, Gather, Map, Node, Reduce, Reshape, Shape
from srngen.ir.program import Program

# A shorter last axis would leave vector lanes empty, which the flat loop fills.
_MIN_WIDTH = 16


def gather_in_shape(program: Program) -> Program:
    """Takes such a Gather, and the maps between it and the reshape, in the shape that they end in."""

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Reshape) or node.variability == CONSTANT or not operands[0].shape:
            return None
        rest = operands[0].shape[1:]
        lead = node.shape[: len(node.shape) - len(rest)]
        fuses = all(isinstance(user, Map | Reduce) for user in program.users[node])
        if not (fuses and lead and lead + rest == node.shape and node.shape[-1] >= _MIN_WIDTH):
            return None
        return _split(program.graph, operands[0], lead) if is_gathered(node.operands[0]) else None

    def is_gathered(node: Node) -> bool:
        varying = [x for x in node.operands if x.variability != CONSTANT]
        if len(program.users[node]) > 1 or node in program.roots:
            return False
        if type(node) is Gather:
            return node.axis == 0 and node.operands[1].variability == CONSTANT
        return isinstance(node, Map) and all(map(is_gathered, varying))

    return program.rewrite(visit)


def _split(graph: Graph, node: Node, lead: Shape) -> Node:
    """The same elements, with the axes `lead` in place of the first."""
    shape, added = lead + node.shape[1:], len(lead) - 1
    if isinstance(node, Arrange) and node.axes[0] in (0, None):
        source, whole = node.operands[0], node.axes[0] == 0
        first = range(len(lead)) if whole else [None] * len(lead)
        others = (None if axis is None else axis + added * whole for axis in node.axes[1:])
        return graph.arrange(_split(graph, source, lead) if whole else source, [*first, *others], shape)
    if node.variability == CONSTANT:
        return graph.reshape(node, shape)
    if isinstance(node, Map):
        return graph.like(graph.map(node.expr, *(_split(graph, x, lead) for x in node.operands)), node)
    table, index = node.operands
    repeated = graph.broadcast(table, lead[:-1] + table.shape)
    return graph.like(graph.gather(repeated, _split(graph, index, lead), added), node)
