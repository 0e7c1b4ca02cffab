"""An index of several axes gathers along one, and the result is reshaped. That would end its fused loop."""

from srngen.ir.graph import Graph
from srngen.ir.nodes import CONSTANT, Arrange, Gather, Map, Node, Reduce, Reshape, Shape
from srngen.ir.program import Program
from srngen.schedule.costs import WIDEST


def gather_in_shape(program: Program) -> Program:
    """Takes such a Gather, and the maps that follow it, in the shape that they end in.

    A matrix with short rows, such as each unit's few inputs, is taken transposed.
    """
    graph = program.graph
    transposed: set[Node] = set()

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Map) and not transposed.isdisjoint(operands):
            if not all(x.variability == CONSTANT or isinstance(x, Arrange) for x in operands):
                return None
            return transposed_back(graph.map(node.expr, *(_transposed(graph, x) for x in operands)))
        if not isinstance(node, Reshape) or not operands[0].shape or not is_gathered(node.operands[0]):
            return None
        rest = operands[0].shape[1:]
        lead = node.shape[: len(node.shape) - len(rest)]
        fuses = all(isinstance(user, Map | Reduce) for user in program.users[node])
        if not (fuses and lead and lead + rest == node.shape):
            return None
        if node.shape[-1] >= WIDEST:
            return _split(graph, operands[0], lead, transpose=False)
        if len(lead) == 2 and not rest and lead[0] >= WIDEST and lead[1] > 1:
            return transposed_back(_split(graph, operands[0], lead, transpose=True))
        return None

    def transposed_back(node: Node) -> Node:
        transposed.add(view := _transposed(graph, node))
        return view

    def is_gathered(node: Node) -> bool:
        if node.variability == CONSTANT or len(program.users[node]) > 1 or node in program.roots:
            return False
        if type(node) is Gather:
            return node.axis == 0 and node.operands[1].variability == CONSTANT
        return isinstance(node, Map) and all(
            is_gathered(x) for x in node.operands if x.variability > CONSTANT
        )

    return program.rewrite(visit)


def _split(graph: Graph, node: Node, lead: Shape, transpose: bool) -> Node:
    """The same elements, with the axes `lead` in place of the first, and then transposed if need be."""
    if node.variability == CONSTANT:
        split = _split_constant(graph, node, lead)
        return graph.copy(_transposed(graph, split)) if transpose else split
    if isinstance(node, Map):
        return graph.like(
            graph.map(node.expr, *(_split(graph, x, lead, transpose) for x in node.operands)), node
        )
    table, index, axis = node.operands[0], _split(graph, node.operands[1], lead, transpose), len(lead) - 1
    return graph.like(
        graph.gather(graph.broadcast(table, index.shape[:axis] + table.shape), index, axis), node
    )


def _split_constant(graph: Graph, node: Node, lead: Shape) -> Node:
    """What is only repeated along the other axes stays so."""
    shape = lead + node.shape[1:]
    if not (isinstance(node, Arrange) and node.axes[0] == 0):
        return graph.reshape(node, shape)
    others = (None if axis is None else axis + len(lead) - 1 for axis in node.axes[1:])
    return graph.arrange(_split_constant(graph, node.operands[0], lead), [*range(len(lead)), *others], shape)


def _transposed(graph: Graph, node: Node) -> Node:
    return graph.arrange(node, (1, 0), node.shape[::-1])
