"""Every scalar function that srngen computes, each as one entry in a table.

The classes that SymPy lacks are in scalars.py. `verify` imports those, and nothing from here.
"""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.codegen.cfunctions import exp2, expm1, hypot, log1p, log2, log10

from srngen.scalars import (
    COMPARISONS,
    CONNECTIVES,
    INFINITY,
    GuardedProduct,
    Sigmoid,
    Softplus,
    Surrogate,
    Where,
    is_finite,
)


class Handwritten:
    """The primitives or helper macros that a definition calls, and then its own macro, which has its name."""

    def __init__(self, *macros: str) -> None:
        self.macros = macros


# The template defines it for every network, because sums and other functions call it too.
ALWAYS_DEFINED = Handwritten()


@dataclass(frozen=True, kw_only=True)
class Primitive:
    """What the compiler knows of a function that it differentiates whole. SymPy must be able to evalf it."""

    # slope(call, x, value) is the derivative of a call by its argument x. It may use the call's value.
    # It is needed only where SymPy's own derivative would cancel or overflow, or is missing.
    slope: Callable[[sympy.Expr, sympy.Expr, sympy.Expr], sympy.Expr] | None = None

    # How to compute it from other primitives, once it has been differentiated. No backend then sees it.
    formula: Callable[..., sympy.Expr] | None = None
    # Otherwise: the name of a NumPy ufunc, and of a function of math.h. Each defaults to the primitive's.
    numpy: str | Handwritten = ""
    c: str | Handwritten = ""
    cuda: str | Handwritten = ""
    # An operator, or the two fences around the argument. The default is its name, upright.
    latex: str | tuple[str, str] = ""

    # These three decide where a gradient is guarded against 0 * inf.
    # It can be infinite at an argument of ordinary size.
    unbounded: bool = False
    # That is because it grows exponentially.
    exponential: bool = False
    # It is finite and flat at an infinite argument, of one sign at least.
    saturating: bool = False

    # It takes only an instruction or two, which the CUDA planner allows for.
    cheap: bool = False


def name_of(function: type) -> str:
    """What generated code calls a primitive, after `op_` in C and CUDA."""
    return function.__name__.lower()


def _flat(call: sympy.Expr, x: sympy.Expr, value: sympy.Expr) -> sympy.Expr:
    return sympy.S.Zero


def _sinc_slope(call: sympy.Expr, x: sympy.Expr, value: sympy.Expr) -> sympy.Expr:
    """The closed form cancels near zero. Below 1, nine terms of the series are exact in float64."""
    series = sympy.S.One
    for n in range(8, 0, -1):
        series = 1 - x**2 * series / (2 * n * (2 * n + 3))
    return Where(abs(x) < 1, -x * series / 3, (Where(is_finite(x), sympy.cos(x), 0) - value) / x)


def _cosine(side: sympy.Expr, length: sympy.Expr) -> sympy.Expr:
    """A side over the hypotenuse, also where both are zero or infinite."""
    return Where(sympy.Eq(length, 0) | sympy.Eq(abs(side), INFINITY), sympy.sign(side), side / length)


def _atan2_slope(call: sympy.Expr, argument: sympy.Expr, value: sympy.Expr) -> sympy.Expr:
    y, x = call.args
    return (_cosine(x, hypot(x, y)) if argument == y else -_cosine(y, hypot(x, y))) / hypot(x, y)


def _mod_slope(call: sympy.Expr, x: sympy.Expr, value: sympy.Expr) -> sympy.Expr:
    dividend, divisor = call.args
    return sympy.S.One if x == dividend else -sympy.floor(dividend / divisor)


def _extremum_slope(call: sympy.Expr, x: sympy.Expr, value: sympy.Expr) -> sympy.Expr:
    """A tie with a constant has slope 0; variables that tie share it."""
    rivals = sorted((each for each in call.args if each != x and not each.is_number), key=str)
    beats, matches = (sympy.Gt, sympy.Ge) if isinstance(call, sympy.Max) else (sympy.Lt, sympy.Le)
    clear = [beats(value, constant) for constant in call.args if constant.is_number]
    # Arguments are compared with each other, since a recomputed one may round differently from the value.
    wins = [matches(x, rival) for rival in rivals]
    ties = [sympy.Eq(x, rival) for rival in rivals]
    share = (
        Where(ties[0], sympy.S.Half, 1)
        if len(ties) == 1
        else sympy.S.One / (1 + sum(Where(tie, 1, 0) for tie in ties))
    )
    return Where(sympy.And(*wins, *clear), share, 0)


def _hypot(x: sympy.Expr, y: sympy.Expr) -> sympy.Expr:
    large, small = sympy.Max(abs(x), abs(y)), sympy.Min(abs(x), abs(y))
    return large * sympy.sqrt(1 + Where(small < large, small / large, 1) ** 2)


PRIMITIVES: dict[type, Primitive] = {
    # Only a power that is neither a square root nor a few products is a call.
    sympy.Pow: Primitive(numpy="power", c=Handwritten("floor", "scaled", "significand", "leading", "pow")),
    sympy.exp: Primitive(
        c=Handwritten("scaled", "exp"), latex=r"\exp", unbounded=True, exponential=True, saturating=True
    ),
    expm1: Primitive(c=Handwritten("expm1"), unbounded=True, exponential=True, saturating=True),
    sympy.log: Primitive(c=Handwritten("significand", "log"), latex=r"\log", unbounded=True),
    log1p: Primitive(unbounded=True),
    Sigmoid: Primitive(
        numpy=Handwritten("sigmoid"),
        c=Handwritten("sigmoid"),
        cuda=Handwritten("sigmoid"),
        latex=r"\sigma",
        saturating=True,
    ),
    Softplus: Primitive(
        numpy=Handwritten("softplus"),
        c=Handwritten("exp", "softplus"),
        cuda=Handwritten("softplus"),
        saturating=True,
    ),
    sympy.erf: Primitive(numpy=Handwritten("erf"), saturating=True),
    sympy.erfc: Primitive(numpy=Handwritten("erfc"), saturating=True),
    sympy.sin: Primitive(c=Handwritten("leading", "sine", "sin"), latex=r"\sin"),
    sympy.cos: Primitive(c=Handwritten("leading", "sine", "cos"), latex=r"\cos"),
    sympy.tan: Primitive(latex=r"\tan"),
    sympy.asin: Primitive(numpy="arcsin", latex=r"\arcsin"),
    sympy.acos: Primitive(numpy="arccos", latex=r"\arccos"),
    sympy.atan: Primitive(numpy="arctan", c=Handwritten("atan"), latex=r"\arctan", saturating=True),
    sympy.atan2: Primitive(slope=_atan2_slope, numpy="arctan2"),
    sympy.sinh: Primitive(latex=r"\sinh", unbounded=True, exponential=True),
    sympy.cosh: Primitive(latex=r"\cosh", unbounded=True, exponential=True),
    sympy.tanh: Primitive(c=Handwritten("tanh"), cuda=Handwritten("tanh"), latex=r"\tanh", saturating=True),
    sympy.asinh: Primitive(slope=lambda call, x, value: 1 / hypot(1, x), numpy="arcsinh"),
    sympy.acosh: Primitive(numpy="arccosh"),
    sympy.atanh: Primitive(numpy="arctanh", unbounded=True),
    sympy.Abs: Primitive(
        # Zero at the kink whatever it multiplies, as in sqrt(Abs(v)).
        slope=lambda call, x, value: Where(sympy.Eq(x, 0), 0, sympy.sign(x)),
        c=ALWAYS_DEFINED,
        cuda="fabs",
        latex=(r"\left| ", r" \right|"),
        cheap=True,
    ),
    sympy.sign: Primitive(slope=_flat, c=Handwritten("sign"), cuda=Handwritten("sign"), cheap=True),
    sympy.floor: Primitive(slope=_flat, c=Handwritten("floor"), latex=(r"\left\lfloor ", r" \right\rfloor")),
    sympy.Mod: Primitive(slope=_mod_slope, c=Handwritten("mod"), cuda=Handwritten("mod")),
    sympy.Max: Primitive(
        slope=_extremum_slope,
        numpy="maximum",
        c=ALWAYS_DEFINED,
        cuda=ALWAYS_DEFINED,
        latex=r"\max",
        cheap=True,
    ),
    sympy.Min: Primitive(
        slope=_extremum_slope,
        numpy="minimum",
        c=ALWAYS_DEFINED,
        cuda=ALWAYS_DEFINED,
        latex=r"\min",
        cheap=True,
    ),
    Surrogate: Primitive(formula=lambda value, like: value),
    GuardedProduct: Primitive(formula=lambda x, y: Where(sympy.Eq(x, 0) | sympy.Eq(y, 0), 0, x * y)),
    # The chain rule through these formulas would cancel or overflow.
    sympy.coth: Primitive(formula=lambda x: 1 / sympy.tanh(x), unbounded=True),
    sympy.sech: Primitive(formula=lambda x: 2 * sympy.exp(-abs(x)) * Sigmoid(2 * abs(x)), saturating=True),
    sympy.csch: Primitive(
        slope=lambda call, x, value: -value / sympy.tanh(x),
        formula=lambda x: 1 / sympy.sinh(x),
        unbounded=True,
    ),
    sympy.acot: Primitive(formula=lambda x: sympy.atan(1 / x)),
    sympy.asech: Primitive(formula=lambda x: sympy.acosh(1 / x), unbounded=True),
    sympy.acsch: Primitive(
        slope=lambda call, x, value: -1 / (abs(x) * hypot(1, x)),
        formula=lambda x: sympy.asinh(1 / x),
        unbounded=True,
    ),
    sympy.sinc: Primitive(
        slope=_sinc_slope,
        formula=lambda x: Where(sympy.Eq(x, 0), 1, Where(is_finite(x), sympy.sin(x), 1) / x),
    ),
    hypot: Primitive(slope=lambda call, x, value: _cosine(x, value), formula=_hypot),
}

# Functions that are replaced by these formulas before they are differentiated. All values are real.
DEFINITIONS: dict[type, Callable[..., sympy.Expr]] = {
    sympy.Heaviside: lambda x, at_zero: (
        (sympy.sign(x) + 1) / 2
        if at_zero == sympy.S.Half
        else Where(sympy.Eq(x, 0), at_zero, sympy.Heaviside(x))
    ),
    sympy.ceiling: lambda x: -sympy.floor(-x, evaluate=False),
    sympy.frac: lambda x: x - sympy.floor(x),
    sympy.cot: lambda x: 1 / sympy.tan(x),
    sympy.sec: lambda x: 1 / sympy.cos(x),
    sympy.csc: lambda x: 1 / sympy.sin(x),
    sympy.asec: lambda x: sympy.acos(1 / x),
    sympy.acsc: lambda x: sympy.asin(1 / x),
    sympy.acoth: lambda x: sympy.atanh(1 / x),
    exp2: lambda x: 2**x,
    log2: lambda x: sympy.log(x) / sympy.log(2),
    log10: lambda x: sympy.log(x) / sympy.log(10),
    sympy.re: lambda x: x,
    sympy.im: lambda x: sympy.S.Zero,
    sympy.conjugate: lambda x: x,
    sympy.UnevaluatedExpr: lambda x: x,
}

_SYNTAX = frozenset(
    [sympy.Add, sympy.Mul, sympy.Piecewise, sympy.functions.elementary.piecewise.ExprCondPair]
).union(COMPARISONS, CONNECTIVES)
# What a spec may use. It is a view, which follows the tables.
KNOWN = ChainMap[type, Any](PRIMITIVES, DEFINITIONS, dict.fromkeys(_SYNTAX)).keys()

_DEFAULTS = Primitive()


def entry_of(expr: sympy.Basic) -> Primitive:
    """The entry of its outermost function, or the defaults if that is no primitive."""
    return PRIMITIVES.get(expr.func, _DEFAULTS)
