"""The derivative of one scalar operation, for the adjoint and the tangent alike."""

from collections.abc import Callable
from functools import lru_cache

import sympy
from sympy.codegen.cfunctions import expm1, hypot, log1p

from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import Map, Node, View, constant_value, slot
from srngen.ir.program import ancestors
from srngen.scalars import Sigmoid, Softplus, Where, is_finite

_UNBOUNDED = (
    *(sympy.log, log1p, sympy.exp, expm1, sympy.sinh, sympy.cosh, sympy.coth, sympy.csch),
    *(sympy.atanh, sympy.asech, sympy.acsch),
)
_EXPONENTIALS = (sympy.exp, expm1, sympy.sinh, sympy.cosh)
# These are finite and flat at an infinite argument, of one sign at least.
_SATURATING = (sympy.exp, expm1, sympy.tanh, sympy.sech, sympy.atan, sympy.erf, sympy.erfc, Sigmoid, Softplus)


def _sinc_slope(x: sympy.Expr, value: sympy.Expr) -> sympy.Expr:
    """The closed form cancels near zero. Below 1, nine terms of the series are exact in float64."""
    series = sympy.S.One
    for n in range(8, 0, -1):
        series = 1 - x**2 * series / (2 * n * (2 * n + 3))
    return Where(abs(x) < 1, -x * series / 3, (Where(is_finite(x), sympy.cos(x), 0) - value) / x)


def _cosine(side: sympy.Expr, length: sympy.Expr) -> sympy.Expr:
    """A side over the hypotenuse, also where both are zero or infinite."""
    return Where(sympy.Eq(abs(side), length), sympy.sign(side), side / length)


# Given the argument and the value, where SymPy's own form would cancel or overflow.
_SLOPES: dict[type, Callable[[sympy.Expr, sympy.Expr], sympy.Expr]] = {
    sympy.sinc: _sinc_slope,
    sympy.csch: lambda x, value: -value / sympy.tanh(x),
    sympy.asinh: lambda x, value: 1 / hypot(1, x),
    sympy.acsch: lambda x, value: -1 / (abs(x) * hypot(1, x)),
    # Zero at the kink whatever it multiplies, as in sqrt(Abs(v)).
    sympy.Abs: lambda x, value: Where(sympy.Eq(x, 0), 0, sympy.sign(x)),
    hypot: _cosine,
}


@lru_cache(maxsize=4096)
def slope(expr: sympy.Expr, argument: sympy.Symbol, value: sympy.Symbol) -> sympy.Expr:
    """The derivative by one argument, written through the operation's own `value` where that is cheaper."""
    if isinstance(expr, Where):
        condition, then, otherwise = expr.args
        return Where(condition, then.diff(argument), otherwise.diff(argument))
    if isinstance(expr, sympy.Max | sympy.Min):
        return _extremum_slope(expr, argument, value)
    if isinstance(expr, sympy.sign | sympy.floor):
        return sympy.S.Zero
    if expr.func in _SLOPES and argument in expr.args:
        return _SLOPES[expr.func](argument, value)
    if isinstance(expr, sympy.atan2):
        y, x = expr.args
        return (_cosine(x, hypot(x, y)) if argument == y else -_cosine(y, hypot(x, y))) / hypot(x, y)
    if isinstance(expr, sympy.Mod):
        dividend, divisor = expr.args
        return dividend.diff(argument) - sympy.floor(dividend / divisor) * divisor.diff(argument)
    if expr.is_Pow and not expr.exp.is_number:
        # SymPy's own forms are NaN where the base is 0.
        base, exponent = expr.args
        if argument == base:
            return Where(sympy.Eq(exponent, 0), 0, exponent * base ** (exponent - 1))
        return Where(sympy.Eq(value, 0), 0, value * sympy.log(base))
    if expr.is_Mul and (exponent := expr.as_powers_dict()[argument]) < 0:
        return exponent * value / argument
    derivative = expr.diff(argument)
    if expr.is_Pow and expr.exp in (sympy.S.Half, -sympy.S.Half, -1):
        return derivative.subs(expr, value)
    return derivative.xreplace({expr: value})


def _extremum_slope(expr: sympy.Expr, argument: sympy.Symbol, value: sympy.Symbol) -> sympy.Expr:
    """A tie with a constant has slope 0; variables that tie share it."""
    rivals = sorted(expr.free_symbols - {argument}, key=str)
    beats, matches = (sympy.Gt, sympy.Ge) if isinstance(expr, sympy.Max) else (sympy.Lt, sympy.Le)
    clear = [beats(value, constant) for constant in expr.args if constant.is_number]
    # Arguments are compared with each other, since a recomputed one may round differently from the value.
    wins = [matches(argument, rival) for rival in rivals]
    ties = [sympy.Eq(argument, rival) for rival in rivals]
    share = (
        Where(ties[0], sympy.S.Half, 1)
        if len(ties) == 1
        else sympy.S.One / (1 + sum(Where(tie, 1, 0) for tie in ties))
    )
    return Where(sympy.And(*wins, *clear), share, 0)


def chain(
    graph: Graph, node: Map, position: int, factor: Node, guard: bool = False, plain: bool = False
) -> Node:
    """`factor` times the slope of a Map by one operand.

    A branch not taken gives exactly zero. So does a zero factor, where the slope may not be finite or
    `guard` asks for it, and a zero slope, where it hides an overflow, unless the product is to be `plain`.
    """
    count = len(node.operands)
    derivative = slope(node.expr, slot(position), slot(count))
    arguments, carried = (*node.operands, node), slot(count + 1)
    saturates = not plain and bool(hidden_overflows(node))

    def times(piece: sympy.Expr) -> Node:
        if isinstance(piece, Where):
            branches = [times(branch) for branch in piece.args[1:]]
            return graph.map(Where(piece.args[0], carried, slot(count + 2)), *arguments, *branches)
        local = graph.map(piece, *arguments)
        if node in graph.names and count == 1 and not piece.is_Atom:
            graph.name(local, f"{graph.names[node]}_slope")
        unbounded = _has_pole(node.expr) or may_diverge(piece)
        risky = not plain and constant_value(local) is None and (guard or unbounded)
        zeros = [sympy.Eq(a, 0)] * risky + [sympy.Eq(b, 0)] * saturates
        return graph.map(Where(sympy.Or(*zeros), 0, a * b), factor, local)

    return times(derivative)


def hidden_overflows(node: Map) -> set[Node]:
    """What may be infinite under a function that then has a value and slope zero, as in exp(-exp(v))."""

    def operands(x: Node) -> tuple[Node, ...]:
        passes = isinstance(x, View) or (isinstance(x, Map) and not isinstance(x.expr, _SATURATING))
        return x.operands if passes else ()

    if not isinstance(node.expr, _SATURATING):
        return set()
    found: set[Node] = set()
    for x in ancestors(node.operands, operands):
        if (isinstance(x, Map) and isinstance(x.expr, _EXPONENTIALS)) or not found.isdisjoint(operands(x)):
            found.add(x)
    return found


def may_diverge(expr: sympy.Expr) -> bool:
    """Whether it can be infinite at operands of ordinary size."""
    return expr.has(*_UNBOUNDED) or _has_pole(expr)


def _has_pole(expr: sympy.Expr) -> bool:
    return any(not (power.exp.is_Integer and power.exp > 0) for power in expr.atoms(sympy.Pow))
