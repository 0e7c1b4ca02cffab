"""Which nodes have a derivative."""

from collections.abc import Iterable

from srngen.derive.slopes import slope
from srngen.ir.nodes import Gather, Lookup, Map, Node, Reduce, Scatter, slot
from srngen.ir.program import Program


def differentiable(node: Node) -> list[int]:
    """The positions of the operands by which a node's derivative may not be zero."""
    positions = list(range(len(node.operands)))
    if isinstance(node, Map):
        return [i for i in positions if slope(node.expr, slot(i), slot(len(positions))) != 0]
    if isinstance(node, Reduce) and node.operation == "max":
        return []
    return positions[:1] if isinstance(node, Lookup | Gather | Scatter) else positions


def dependents(program: Program, origins: Iterable[Node]) -> set[Node]:
    """The origins, and every node with a derivative by one of them, at this step or an earlier one."""
    active, known = set(origins), -1
    while known < (known := len(active)):
        for node in program.nodes:
            if any(node.operands[position] in active for position in differentiable(node)):
                active.add(node)
        active.update(delay for delay, feed in program.feeds.items() if feed in active)
    return active
