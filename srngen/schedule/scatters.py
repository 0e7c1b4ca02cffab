"""For a backend on which a Scatter is dear, because its threads have to agree on the sums that they share."""

import sympy

from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import Node, Scatter, slot
from srngen.ir.program import Program
from srngen.scalars import Where

# A Scatter is made dense if it then has at most so many terms, or so many for each element that it touches.
_FEW_TERMS, _TERMS_PER_ELEMENT = 4096, 8


def simplify_scatters(program: Program) -> Program:
    """Values that share an index are summed first, and a small Scatter becomes a map and a plain sum."""
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Scatter) or node.by_rows:
            return None
        values, index = operands
        values = graph.reduce("sum", values, (), max(node.variability, index.variability))
        # A table that sums over the steps or the batch is written only once for all of them.
        touched = values.size + node.size * (index.variability <= node.variability)
        if values.size * node.shape[node.axis] <= max(_FEW_TERMS, _TERMS_PER_ELEMENT * touched):
            return _dense(graph, node, values, index)
        return graph.scatter(values, index, node.axis, node.shape[node.axis], node.variability)

    return program.rewrite(visit)


def _dense(graph: Graph, node: Scatter, values: Node, index: Node) -> Node:
    """Each entry selects its own values from among all of them."""
    axis, axes = node.axis, tuple(range(len(node.shape)))
    entry = len(axes)
    sizes = dict(enumerate((*values.shape, node.shape[axis])))
    labels = (*axes[:axis], entry, *axes[axis:])
    terms = graph.map(
        Where(sympy.Eq(a, b), slot(2), 0),
        graph.align(index, axes, labels, sizes),
        graph.align(graph.index(sizes[entry]), (entry,), labels, sizes),
        graph.align(values, axes, labels, sizes),
    )
    return graph.reduce("sum", terms, [axis + 1], node.variability)
