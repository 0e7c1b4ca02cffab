"""A varying power of a weight as an exponential, so that the weight's logarithm is taken only once.

That could make 2**3 fall short of 8, which a floor or an index would show. So it is done only for a base that
is a sigmoid, a softplus or an exponential, which has been rounded already and is never negative.
"""

import sympy

from srngen.ir.graph import a, b
from srngen.ir.nodes import Map, Node, base_of, position_of, slot
from srngen.ir.program import Program
from srngen.scalars import Sigmoid, Softplus, Where


def expand_powers(program: Program) -> Program:
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Map):
            return None
        expr = node.expr
        for call in sorted(expr.atoms(sympy.Pow), key=str):
            if call.base.is_Symbol and not call.exp.is_number:
                base, exponent = operands[position_of(call.base)], graph.map(call.exp, *operands)
                if base.variability < exponent.variability and _is_rounded_and_positive(base):
                    # Either factor may be infinite, and the power is then 1 if the other is 0.
                    product = Where(sympy.Eq(a, 0) | sympy.Eq(b, 0), 0, a * b)
                    scaled = graph.map(product, graph.map(sympy.log(a), base), exponent)
                    expr = expr.xreplace({call: slot(len(operands))})
                    operands = [*operands, graph.map(sympy.exp(a), scaled)]
        return None if expr is node.expr else graph.map(expr, *operands)

    return program.rewrite(visit)


def _is_rounded_and_positive(node: Node) -> bool:
    return isinstance(base := base_of(node), Map) and isinstance(base.expr, Sigmoid | Softplus | sympy.exp)
