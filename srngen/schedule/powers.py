"""A power as an exponential of a logarithm. Both have vector code, and a weight's is taken only once.

That would make 2**3 fall short of 8, which a floor or an index shows. So a number's powers are left as they
are, and so are those that do not change with the step, which cost little.
"""

import sympy

from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import STEP, Map, Node, base_of, slot
from srngen.ir.program import Program
from srngen.scalars import Sigmoid, Softplus, Where, is_simple_power

_NOT_NEGATIVE = (Sigmoid, Softplus, sympy.exp, sympy.Abs)


def expand_powers(program: Program) -> Program:
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Map) or node.variability != STEP:
            return None
        calls = [x for x in sympy.postorder_traversal(node.expr) if x.is_Pow and not x.base.is_number]
        expr, known = node.expr, dict[sympy.Expr, sympy.Expr]()
        for call in (x for x in dict.fromkeys(calls) if not is_simple_power(x)):
            base, exponent = (graph.map(x.xreplace(known), *operands) for x in call.args)
            known[call], operands = slot(len(operands)), [*operands, _power(graph, base, exponent)]
        return graph.map(expr.xreplace(known), *operands) if known else None

    return program.rewrite(visit)


def _power(graph: Graph, base: Node, exponent: Node) -> Node:
    signed = not _is_never_negative(base)
    logarithm = graph.map(sympy.log(a), graph.map(abs(a), base) if signed else base)
    # Either factor may be infinite, and the power is then 1 if the other is 0.
    product = graph.map(Where(sympy.Eq(a, 0) | sympy.Eq(b, 0), 0, a * b), logarithm, exponent)
    size = graph.map(sympy.exp(a), product)
    if not signed:
        return size
    whole, half = (graph.map(sympy.floor(a), graph.map(a / divisor, exponent)) for divisor in (1, 2))
    sign = graph.map(
        Where(sympy.Eq(a, 2 * b), 1, Where(sympy.Eq(a, slot(2)), -1, sympy.nan)), exponent, half, whole
    )
    return graph.map(Where(slot(2) < 0, a * b, a), size, sign, base)


def _is_never_negative(node: Node) -> bool:
    return isinstance(base := base_of(node), Map) and isinstance(base.expr, _NOT_NEGATIVE)
