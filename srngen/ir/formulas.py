"""SymPy's scalar formulas as Maps of one operation each, so that each is differentiated and placed alone."""

from collections.abc import Callable, Sequence
from itertools import groupby

import sympy
from sympy.codegen.cfunctions import log1p

from srngen.ir.graph import Graph, a
from srngen.ir.nodes import Map, Node, constant_value, slot
from srngen.scalars import COMPARISONS, DEFINITIONS, Sigmoid, Softplus, Where


class Formulas:
    """`lower` gives the node of a sub-expression; `recurrent` tells whether a node depends on the state."""

    def __init__(
        self,
        graph: Graph,
        lower: Callable[[sympy.Expr], Node],
        recurrent: Callable[[Node], bool],
    ) -> None:
        self.graph, self.lower, self.recurrent = graph, lower, recurrent
        self._bound: dict[sympy.Expr, Node] = {}

    def formula(self, expr: sympy.Expr) -> Node:
        if expr in self._bound:
            return self._bound[expr]
        if expr.is_Atom:
            return self.graph.constant(expr)
        if expr.is_Add:
            return self._sum(expr.args)
        if expr.is_Mul or _times_divided(expr):
            return self._product(expr)
        if isinstance(expr, sympy.Piecewise):
            rest = self.lower(expr.args[-1].expr)
            for value, condition in reversed(expr.args[:-1]):
                rest = self._select(condition, self.lower(value), rest)
            return rest
        if isinstance(expr, Where):
            return self._select(expr.args[0], *map(self.lower, expr.args[1:]))
        if isinstance(expr, sympy.log | log1p) and (node := self._stable_log(expr)):
            return node
        if expr.func in DEFINITIONS:
            return self.lower(DEFINITIONS[expr.func](*map(self._opaque, expr.args)))
        return self.graph.map(expr.func(*map(slot, range(len(expr.args)))), *map(self.lower, expr.args))

    def _opaque(self, expr: sympy.Expr) -> sympy.Expr:
        """A stand-in that SymPy cannot simplify a definition with."""
        if expr.is_number:
            return expr
        self._bound[symbol := sympy.Dummy(real=True)] = self.lower(expr)
        return symbol

    def combine(self, operation: type, parts: Sequence[tuple[Node, sympy.Expr]]) -> Node:
        """Add or multiply `form(node)`s, slowest-changing first, so that partial results can be hoisted."""

        def pace(part: tuple[Node, sympy.Expr]) -> tuple[bool, int]:
            return self.recurrent(part[0]), part[0].rank

        groups = [list(group) for _, group in groupby(sorted(parts, key=pace), key=pace)]
        while len(groups) > 1:
            first = groups.pop(0)
            groups[0] += first if len(first) == 1 else [(self._apply(operation, first), a)]
        return self._apply(operation, groups[0])

    def _apply(self, operation: type, parts: Sequence[tuple[Node, sympy.Expr]]) -> Node:
        expr = operation(*(form.xreplace({a: slot(position)}) for position, (_, form) in enumerate(parts)))
        return self.graph.map(expr, *(node for node, _ in parts))

    def _sum(self, terms: Sequence[sympy.Expr]) -> Node:
        signed = [(-term, -a) if term.as_coeff_Mul()[0].is_negative else (term, a) for term in terms]
        return self.combine(sympy.Add, [(self.lower(term), form) for term, form in signed])

    def _product(self, expr: sympy.Expr) -> Node:
        graph = self.graph
        coefficient, rest = expr.as_coeff_Mul()
        factors = list(sympy.Mul.make_args(rest))
        powers = [factor for factor in factors if isinstance(factor, sympy.exp)]
        above, below = [], []
        if powers and coefficient.is_Float:
            above.append(graph.map(sympy.exp(a), self._exponent(abs(coefficient), powers)))
            coefficient, factors = sympy.sign(coefficient), [f for f in factors if f not in powers]
        for factor in factors:
            if not (times := _times_divided(factor)):
                above.append(self.lower(factor))
            elif scaled := self._one_plus_exp(factor.base):
                coefficient /= scaled[0] ** times
                above += [graph.map(Sigmoid(a), self._negative(scaled[1]))] * times
            elif size := constant_value(base := self.lower(factor.base)):
                above.append(graph.constant(size**-times))
            else:
                below.append(graph.map(a**times, base))
        # exp(u) / (1 + exp(u)) is the logistic function too.
        for node in list(above):
            if _applies(node, sympy.exp(a)):
                mirrored = graph.map(Sigmoid(a), self._negative(node.operands[0]))
                if mirrored in above:
                    above.remove(mirrored)
                    above[above.index(node)] = graph.map(Sigmoid(a), node.operands[0])
        numerator = self.combine(sympy.Mul, [(node, a) for node in [graph.constant(coefficient), *above]])
        return self._apply(sympy.Mul, [(numerator, a), *((node, 1 / a) for node in below)])

    def _exponent(self, coefficient: sympy.Expr, powers: Sequence[sympy.Expr]) -> Node:
        """Undo SymPy's split of exp(u + c) into exp(c) * exp(u), whose factors overflow."""
        terms = [term for power in powers for term in sympy.Add.make_args(power.args[0])]
        return self._sum([*terms, sympy.log(coefficient)])

    def _one_plus_exp(self, expr: sympy.Expr) -> tuple[sympy.Expr, Node] | None:
        """The number c and the node of u, if this is c * (1 + exp(u))."""
        constant, rest = expr.as_coeff_Add()
        coefficient, rest = rest.as_coeff_Mul()
        powers = sympy.Mul.make_args(rest)
        # A more extreme c could itself overflow float32 once it is taken out.
        if 1e-9 < constant < 1e9 and coefficient > 0 and all(isinstance(p, sympy.exp) for p in powers):
            return _exact(constant), self._exponent(_exact(coefficient / constant), powers)
        return None

    def _stable_log(self, expr: sympy.Expr) -> Node | None:
        """log(1 + exp(u)) and log(sigmoid(u)), through softplus."""
        graph, argument = self.graph, expr.args[0] + int(isinstance(expr, log1p))
        if scaled := self._one_plus_exp(argument):
            return graph.map(a + sympy.log(scaled[0]), graph.map(Softplus(a), scaled[1]))
        if isinstance(expr, sympy.log) and _applies(node := self.lower(argument), Sigmoid(a)):
            return self._negative(graph.map(Softplus(a), self._negative(node.operands[0])))
        return None

    def _negative(self, node: Node) -> Node:
        return node.operands[0] if _applies(node, -a) else self.graph.map(-a, node)

    def _select(self, condition: sympy.Basic, then: Node, otherwise: Node) -> Node:
        operands = [then, otherwise]

        def compared(side: sympy.Expr) -> sympy.Expr:
            operands.append(self.lower(side))
            return slot(len(operands) - 1)

        def rewritten(part: sympy.Basic) -> sympy.Basic:
            if isinstance(part, COMPARISONS):
                return part.func(*map(compared, part.args))
            if isinstance(part, sympy.Expr):
                return sympy.Ne(compared(part), 0)
            if isinstance(part, sympy.Xor | sympy.ITE):
                return rewritten(part.to_nnf(simplify=False))
            return part.func(*map(rewritten, part.args))

        expr = Where(rewritten(condition), slot(0), slot(1))
        return self.graph.map(expr, *operands)


def _applies(node: Node, expr: sympy.Expr) -> bool:
    return isinstance(node, Map) and node.expr == expr


def _exact(number: sympy.Expr) -> sympy.Expr:
    """A whole Float as an Integer, which SymPy drops from products and powers when it is 1."""
    return sympy.Integer(number) if number.is_Float and float(number).is_integer() else number


def _times_divided(factor: sympy.Expr) -> int:
    """n, if this is a whole power x**-n, and otherwise 0."""
    exponent = _exact(factor.exp) if factor.is_Pow else sympy.S.Zero
    return max(-int(exponent), 0) if exponent.is_Integer else 0
