"""Once calculus is done, each function that the backends lack is written in those that they have."""

from collections.abc import Sequence

import sympy

from srngen.ir.graph import Graph
from srngen.ir.nodes import Map, Node, slot
from srngen.ir.program import Program
from srngen.primitives import PRIMITIVES, entry_of


def expand_composites(program: Program) -> Program:
    composites = [function for function, entry in PRIMITIVES.items() if entry.formula]

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Map) and node.expr.has(*composites):
            return _expanded(program.graph, node.expr, operands)
        return None

    return program.rewrite(visit)


def _expanded(graph: Graph, expr: sympy.Expr, operands: Sequence[Node]) -> Node:
    """Each call inside a formula becomes a Map of its own, so that one which recurs is computed once."""
    if (formula := entry_of(expr).formula) and not expr.is_number:
        return _expanded(graph, formula(*expr.args), operands)
    calls = list(dict.fromkeys(call for argument in expr.args for call in _outermost_calls(argument)))
    slots = {call: slot(len(operands) + position) for position, call in enumerate(calls)}
    return graph.map(expr.xreplace(slots), *operands, *(_expanded(graph, call, operands) for call in calls))


def _outermost_calls(expr: sympy.Basic) -> list[sympy.Expr]:
    if isinstance(expr, sympy.Function | sympy.Max | sympy.Min):
        return [expr]
    return [call for argument in expr.args for call in _outermost_calls(argument)]
