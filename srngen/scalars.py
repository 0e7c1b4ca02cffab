"""The scalar functions that srngen adds to SymPy's, and the list of all that it can compute."""

from collections.abc import Callable

import sympy
from sympy.codegen import cfunctions


class Sigmoid(sympy.Function):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self * (1 - self)

    def _eval_evalf(self, precision: int) -> sympy.Expr | None:
        return (1 / (1 + sympy.exp(-self.args[0])))._evalf(precision) if self.is_number else None


class Softplus(sympy.Function):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return Sigmoid(self.args[0])

    def _eval_evalf(self, precision: int) -> sympy.Expr | None:
        return cfunctions.log1p(sympy.exp(self.args[0]))._evalf(precision) if self.is_number else None


class Surrogate(sympy.Function):
    """The value of the first argument, with the derivative of the second."""

    @classmethod
    def eval(cls, value: sympy.Expr, like: sympy.Expr) -> sympy.Expr | None:
        return value if value.is_number and like.is_number else None

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.Integer(argindex - 1)


class Where(sympy.Function):
    """Where(condition, then, otherwise). Unlike Piecewise, SymPy never rewrites its condition."""

    @classmethod
    def eval(cls, condition: sympy.Basic, then: sympy.Expr, otherwise: sympy.Expr) -> sympy.Expr | None:
        if condition is sympy.true or then == otherwise:
            return then
        return otherwise if condition is sympy.false else None


# SymPy would decide a comparison of a real symbol with oo. This number is infinite as a float.
INFINITY = sympy.Float("1e400")


def is_finite(x: sympy.Expr) -> sympy.Basic:
    return abs(x) < INFINITY


# Functions that C's math library has under the same name.
LIBM = (
    *(sympy.exp, cfunctions.expm1, sympy.log, cfunctions.log1p, sympy.erf, sympy.erfc, sympy.floor),
    *(sympy.sin, sympy.cos, sympy.tan, sympy.asin, sympy.acos, sympy.atan, sympy.atan2),
    *(sympy.sinh, sympy.cosh, sympy.tanh, sympy.asinh, sympy.acosh, sympy.atanh),
)


def _hypot(x: sympy.Expr, y: sympy.Expr) -> sympy.Expr:
    large, small = sympy.Max(abs(x), abs(y)), sympy.Min(abs(x), abs(y))
    return large * sympy.sqrt(1 + Where(small < large, small / large, 1) ** 2)


# Functions that are differentiated whole, and only then computed from others. The chain rule through these
# formulas would cancel or overflow.
COMPOSITES: dict[type, Callable[..., sympy.Expr]] = {
    Surrogate: lambda value, like: value,
    sympy.coth: lambda x: 1 / sympy.tanh(x),
    sympy.sech: lambda x: 2 * sympy.exp(-abs(x)) * Sigmoid(2 * abs(x)),
    sympy.csch: lambda x: 1 / sympy.sinh(x),
    sympy.acot: lambda x: sympy.atan(1 / x),
    sympy.asech: lambda x: sympy.acosh(1 / x),
    sympy.acsch: lambda x: sympy.asinh(1 / x),
    sympy.sinc: lambda x: Where(sympy.Eq(x, 0), 1, Where(is_finite(x), sympy.sin(x), 1) / x),
    cfunctions.hypot: _hypot,
}
PRIMITIVES = (*LIBM, *COMPOSITES, Sigmoid, Softplus, sympy.Abs, sympy.sign, sympy.Max, sympy.Min, sympy.Mod)

# Functions that are defined through the primitives. All values are real.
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
    cfunctions.exp2: lambda x: 2**x,
    cfunctions.log2: lambda x: sympy.log(x) / sympy.log(2),
    cfunctions.log10: lambda x: sympy.log(x) / sympy.log(10),
    sympy.re: lambda x: x,
    sympy.im: lambda x: sympy.S.Zero,
    sympy.conjugate: lambda x: x,
    sympy.UnevaluatedExpr: lambda x: x,
}

COMPARISONS = (sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)
CONNECTIVES = (sympy.And, sympy.Or, sympy.Not, sympy.Xor, sympy.ITE)
KNOWN = frozenset(
    [sympy.Add, sympy.Mul, sympy.Pow, sympy.Piecewise, sympy.functions.elementary.piecewise.ExprCondPair]
).union(PRIMITIVES, DEFINITIONS, COMPARISONS, CONNECTIVES)
