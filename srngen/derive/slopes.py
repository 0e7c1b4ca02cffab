"""The derivative of one scalar operation, for the adjoint and the tangent alike."""

from collections.abc import Sequence
from functools import cache, lru_cache

import sympy

from srngen.errors import SpecError
from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import Map, Node, View, constant_value, slot
from srngen.ir.program import ancestors
from srngen.primitives import entry_of
from srngen.scalars import GuardedProduct, Where


@lru_cache(maxsize=4096)
def slope(expr: sympy.Expr, argument: sympy.Symbol, value: sympy.Symbol) -> sympy.Expr:
    """The derivative by one argument, written through the operation's own `value` where that is cheaper."""
    if isinstance(expr, Where):
        condition, then, otherwise = expr.args
        return Where(condition, *(x.diff(argument) if x.has(argument) else 0 for x in (then, otherwise)))
    if own := entry_of(expr).slope:
        return sympy.Add(*(own(expr, x, value) * x.diff(argument) for x in expr.args if x.has(argument)))
    if expr.is_Pow and not expr.exp.is_number:
        # SymPy's own forms are NaN where the base is 0.
        base, exponent = expr.args
        if argument == base:
            return GuardedProduct(exponent, base ** (exponent - 1))
        return Where(sympy.Eq(value, 0), 0, value * sympy.log(base))
    if expr.is_Mul and (exponent := expr.as_powers_dict()[argument]) < 0:
        return exponent * value / argument
    derivative = expr.diff(argument)
    if derivative.has(sympy.Derivative):
        raise SpecError(
            f"SymPy has no derivative of {expr.func.__name__}.", fix="Give its entry in PRIMITIVES a slope."
        )
    if expr.is_Pow and expr.exp in (sympy.S.Half, -sympy.S.Half, -1):
        return derivative.subs(expr, value)
    return derivative.xreplace({expr: value})


def chain(
    graph: Graph,
    node: Map,
    position: int,
    factor: Node,
    guard: bool = False,
    plain: bool = False,
    smooth: bool = False,
) -> Node:
    """`factor` times the slope of a Map by one operand.

    A branch not taken gives exactly zero. So does a zero factor, where the slope may not be finite or
    `guard` asks for it, and a zero slope, where it hides an overflow, unless the product is to be `plain`.
    A `smooth` product can itself be differentiated.
    """
    count = len(node.operands)
    derivative = slope(node.expr, slot(position), slot(count))
    arguments, carried = (*node.operands, node), slot(count + 1)
    saturates = not plain and bool(hidden_overflows(node))

    def times(piece: sympy.Expr) -> Node:
        if isinstance(piece, GuardedProduct) and not smooth:
            piece = Where(sympy.Eq(piece.args[0], 0), 0, sympy.Mul(*piece.args))
        if isinstance(piece, Where):
            branches = [times(branch) for branch in piece.args[1:]]
            return graph.map(Where(piece.args[0], carried, slot(count + 2)), *arguments, *branches)
        local = _one_at_a_time(graph, piece, arguments) if smooth else graph.map(piece, *arguments)
        if node in graph.names and count == 1 and not piece.is_Atom:
            graph.name(local, f"{graph.names[node]}_slope")
        elif node in graph.descriptions and not piece.is_Atom:
            graph.describe(local, f"{graph.descriptions[node]} slope")
        unbounded = _has_pole(node.expr) or may_diverge(piece) or isinstance(node.expr, GuardedProduct)
        risky = not plain and constant_value(local) is None and (guard or unbounded)
        return graph.map(_product(risky, saturates, smooth), factor, local)

    return times(derivative)


@cache
def _product(guards_factor: bool, guards_slope: bool, smooth: bool) -> sympy.Expr:
    zeros = [sympy.Eq(a, 0)] * guards_factor + [sympy.Eq(b, 0)] * guards_slope
    return GuardedProduct(a, b) if smooth and zeros else Where(sympy.Or(*zeros), 0, a * b)


def _one_at_a_time(graph: Graph, expr: sympy.Expr, operands: Sequence[Node]) -> Node:
    """A formula as Maps of one operation each, which is what `slope` can differentiate."""
    first = int(isinstance(expr, Where))
    inner = list(dict.fromkeys(x for x in expr.args[first:] if x.args and not x.is_number))
    slots = {x: slot(len(operands) + position) for position, x in enumerate(inner)}
    outer = expr.func(*expr.args[:first], *(slots.get(x, x) for x in expr.args[first:])) if inner else expr
    return graph.map(outer, *operands, *(_one_at_a_time(graph, x, operands) for x in inner))


def hidden_overflows(node: Map) -> set[Node]:
    """What may be infinite under a function that then has a value and slope zero, as in exp(-exp(v))."""

    def operands(x: Node) -> tuple[Node, ...]:
        passes = isinstance(x, View) or (isinstance(x, Map) and not entry_of(x.expr).saturating)
        return x.operands if passes else ()

    if not entry_of(node.expr).saturating:
        return set()
    found: set[Node] = set()
    for x in ancestors(node.operands, operands):
        if (isinstance(x, Map) and entry_of(x.expr).exponential) or not found.isdisjoint(operands(x)):
            found.add(x)
    return found


def may_diverge(expr: sympy.Expr) -> bool:
    """Whether it can be infinite at operands of ordinary size."""
    return any(entry_of(call).unbounded for call in expr.atoms(sympy.Function)) or _has_pole(expr)


def _has_pole(expr: sympy.Expr) -> bool:
    return any(not (power.exp.is_Integer and power.exp > 0) for power in expr.atoms(sympy.Pow))
