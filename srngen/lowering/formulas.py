"""SymPy's scalar formulas as Maps of one operation each, so that each is differentiated and placed alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby, product

import sympy
from sympy.codegen.cfunctions import log1p

from srngen.ir.graph import Graph, a
from srngen.ir.nodes import STEP, Concat, Contract, Copy, Gather, Map, Node, base_of, constant_value, slot
from srngen.lowering.brackets import regrouped, whole
from srngen.lowering.exponentials import Exponentials, applies, extreme_of, is_complement_of_sigmoid, negative
from srngen.primitives import DEFINITIONS
from srngen.scalars import COMPARISONS, INFINITY, Sigmoid, Softplus, Surrogate, Where

# A longer sum or product is taken in runs, since differentiating one Map is quadratic in its operands.
_MAX_OPERANDS = 16


class Formulas:
    """`lower` gives the node of a sub-expression; `recurrent` tells whether a node depends on the state."""

    def __init__(
        self, graph: Graph, lower: Callable[[sympy.Expr], Node], recurrent: Callable[[Node], bool]
    ) -> None:
        self.graph, self.lower, self.recurrent = graph, lower, recurrent
        self._bound: dict[sympy.Expr, Node] = {}
        # The sums so far, under their last term.
        self._sums: dict[sympy.Expr, list[sympy.Expr]] = defaultdict(list)
        self._exponentials = Exponentials(graph)
        # A copy is kept for the adjoint, which may compute anything else again and round it differently.
        self._pinned = cache(lambda node: graph.copy(graph.map(Surrogate(a, 0), node)))

    def formula(self, expr: sympy.Expr) -> Node:
        if expr in self._bound:
            return self._bound[expr]
        if expr.is_Atom:
            return self.graph.constant(expr)
        if expr.is_Add or expr.is_Mul or _times_divided(expr):
            return self._arithmetic(expr)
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

    def _arithmetic(self, written: sympy.Expr) -> Node:
        expr = self._reusing_a_sum(written) if written.is_Add else written
        while not expr.is_number and (better := regrouped(expr, self._opaque)) is not None:
            expr = better
        node = self._sum(expr.args) if expr.is_Add else self._product(expr)
        # A sum with a small constant is not reused, since that must be added last.
        if written.is_Add and whole(written.as_coeff_Add()[0]).is_Integer:
            self._sums[written.args[-1]].append(written)
        return node

    def _reusing_a_sum(self, expr: sympy.Expr) -> sympy.Expr:
        """With the longest earlier sum among its terms kept whole: `a + b - Max(a + b, c)` can be 0."""
        # Those inside its own terms count as earlier.
        for term in expr.args:
            for factor in sympy.Mul.make_args(term):
                if factor.is_Function or isinstance(factor, sympy.Max | sympy.Min):
                    self.lower(factor)
        terms = set(expr.args)
        inside = [x for term in expr.args for x in self._sums[term] if terms > set(x.args)]
        inside += [-x for term in expr.args for x in self._sums[-term] if terms > set((-x).args)]
        if not inside:
            return expr
        longest = max(inside, key=lambda x: len(x.args))
        sign = 1 if longest in self._sums[longest.args[-1]] else -1
        return expr - longest + sign * self._opaque(sign * longest)

    def _opaque(self, expr: sympy.Expr) -> sympy.Expr:
        """A stand-in that SymPy cannot simplify with."""
        if expr.is_number:
            return expr
        self._bound[symbol := sympy.Dummy("part", real=True)] = self.lower(expr)
        return symbol

    def combine(self, operation: type, parts: Sequence[tuple[Node, sympy.Expr]]) -> Node:
        """Add or multiply `form(node)`s, slowest-changing first, so that partial results can be hoisted."""

        def pace(part: tuple[Node, sympy.Expr]) -> tuple[bool, int]:
            return self._pace(part[0])

        groups = [list(group) for _, group in groupby(sorted(parts, key=pace), key=pace)]
        while len(groups) > 1:
            first = groups.pop(0)
            groups[0] += first if len(first) == 1 else [(self._apply(operation, first), a)]
        return self._apply(operation, groups[0])

    def _pace(self, node: Node) -> tuple[bool, int]:
        return self.recurrent(node), node.variability

    def _apply(self, operation: type, parts: Sequence[tuple[Node, sympy.Expr]]) -> Node:
        if len(parts) > _MAX_OPERANDS:
            runs = (parts[start : start + _MAX_OPERANDS] for start in range(0, len(parts), _MAX_OPERANDS))
            return self._apply(operation, [(self._apply(operation, run), a) for run in runs])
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
        elif (merged := self._ratio_of_exponentials(powers)) is not None:
            above, factors = [merged], [f for f in factors if f not in powers]
        # (exp(u) - 1) / (exp(u) + 1) is left as a quotient, whose sides are then scaled alike.
        grows = any(isinstance(x.as_coeff_Mul()[1], sympy.exp) for f in factors if f.is_Add for x in f.args)
        for factor in factors:
            if not (times := _times_divided(factor)):
                above.append(self.lower(factor))
            elif not (grows and times == 1) and (scaled := self._one_plus_exp(factor.base)):
                coefficient /= scaled[0] ** times
                above += [graph.map(Sigmoid(a), negative(graph, scaled[1]))] * times
            elif size := constant_value(base := self.lower(factor.base)):
                above.append(graph.constant(size**-times))
            else:
                below.append(graph.map(a**times, base))
        # exp(u) / (1 + exp(u)) is the logistic function too.
        for node in list(above):
            if applies(node, sympy.exp(a)):
                mirrored = graph.map(Sigmoid(a), negative(graph, node.operands[0]))
                if mirrored in above:
                    above.remove(mirrored)
                    above[above.index(node)] = graph.map(Sigmoid(a), node.operands[0])
        for i, j in product(range(len(above)), range(len(below))):
            above[i], below[j] = self._exponentials.quotient(above[i], below[j]) or (above[i], below[j])
        return self._quotient(coefficient, above, below)

    def _quotient(self, coefficient: sympy.Expr, above: list[Node], below: list[Node]) -> Node:
        """`a / b * c / d`, whose `a * c` and `b * d` may both be out of range, as with concentrations."""
        fixed = [x for x in above if x.variability < STEP and constant_value(x) is None]
        if (
            fixed
            and any(x.variability == STEP for x in above)
            and (divisors := [x for x in below if x.variability < STEP])
        ):
            # A quotient of weights is taken once, and not at every step.
            above = [self._quotient(sympy.S.One, fixed, divisors), *(x for x in above if x not in fixed)]
            below = [x for x in below if x not in divisors]
        above, below = (sorted(nodes, key=self._pace) if below[1:] else nodes for nodes in (above, below))
        varying = [i for i, node in enumerate(above) if constant_value(node) is None]
        for i in varying[: min(len(varying), len(below)) - 1] if below else ():
            above[i] = self._apply(sympy.Mul, [(above[i], a), _divisor(below.pop(0))])
        numerator = self.combine(sympy.Mul, [(x, a) for x in [self.graph.constant(coefficient), *above]])
        return self._apply(sympy.Mul, [(numerator, a), *map(_divisor, below)])

    def _ratio_of_exponentials(self, powers: Sequence[sympy.Expr]) -> Node | None:
        """`exp(u - v)` for `exp(u) / exp(v)`, which SymPy writes as `exp(u) * exp(-v)`: 0 * oo, at -100."""
        if len({power.args[0].could_extract_minus_sign() for power in powers}) < 2:
            return None
        if len({(x.shape, self._pace(x)) for x in (self.lower(power.args[0]) for power in powers)}) > 1:
            return None
        return self.graph.map(sympy.exp(a), self._exponent(sympy.S.One, powers))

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
            return whole(constant), self._exponent(whole(coefficient / constant), powers)
        return None

    def _stable_log(self, expr: sympy.Expr) -> Node | None:
        """A logarithm, without the exponentials under it."""
        graph, argument = self.graph, expr.args[0] + int(isinstance(expr, log1p))
        if scaled := self._one_plus_exp(argument):
            return graph.map(a + sympy.log(scaled[0]), graph.map(Softplus(a), scaled[1]))
        node = self.lower(argument)
        return (
            self._exponentials.log(node) if expr.func is sympy.log or is_complement_of_sigmoid(node) else None
        )

    def _select(self, condition: sympy.Basic, then: Node, otherwise: Node) -> Node:
        operands = [then, otherwise]

        def compared(*sides: sympy.Expr) -> list[sympy.Expr]:
            nodes = [self.lower(side) for side in sides]
            for node in nodes:
                if (value := constant_value(node)) in (sympy.oo, -sympy.oo):
                    node = self.graph.constant(INFINITY * sympy.sign(value), node.shape)
                operands.append(self._pinned(node) if any(_ties(node, other) for other in nodes) else node)
            return list(map(slot, range(len(operands) - len(nodes), len(operands))))

        def flag(part: sympy.Basic) -> sympy.Basic:
            operands.append(self._select(part, self.graph.constant(1), self.graph.constant(0)))
            return sympy.Ne(slot(len(operands) - 1), 0)

        def rewritten(part: sympy.Basic) -> sympy.Basic:
            if isinstance(part, COMPARISONS):
                return part.func(*compared(*part.args))
            if isinstance(part, sympy.Expr):
                return sympy.Ne(*compared(part), 0)
            if isinstance(part, sympy.Xor | sympy.ITE):
                # These need negations, and the opposite of a < b is not a >= b at a NaN.
                return part.func(*map(flag, part.args)).to_nnf(simplify=False)
            return part.func(*map(rewritten, part.args))

        expr = Where(rewritten(condition), slot(0), slot(1))
        return self.graph.map(expr, *operands)


def _divisor(node: Node) -> tuple[Node, sympy.Expr]:
    """A whole power is raised where it divides, since its own cotangent would overflow or vanish."""
    if isinstance(node, Map) and node.expr.is_Pow and node.expr.base == a and _times_divided(1 / node.expr):
        return node.operands[0], 1 / node.expr
    return node, 1 / a


def _ties(node: Node, other: Node) -> bool:
    """Whether a value computed at each step is compared with its own extreme, which it must then equal."""
    base = base_of(node)
    while applies(base, -a):
        base = base_of(base.operands[0])
    computed = isinstance(base, Map | Contract | Concat | Gather | Copy) and base.variability == STEP
    return computed and extreme_of(other) is base


def _times_divided(factor: sympy.Expr) -> int:
    """n, if this is a whole power x**-n, and otherwise 0."""
    exponent = whole(factor.exp) if factor.is_Pow else sympy.S.Zero
    return max(-int(exponent), 0) if exponent.is_Integer else 0
