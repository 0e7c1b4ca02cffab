"""The scalar functions that srngen adds to SymPy's. Pickles name these classes, so they stay here."""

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


class GuardedProduct(sympy.Function):
    """A product that is zero if either factor is, even if the other is not finite.

    A selection could give that value, but its slope at a zero factor would be zero, and not the other factor.
    """

    @classmethod
    def eval(cls, x: sympy.Expr, y: sympy.Expr) -> sympy.Expr | None:
        return x * y if any(each.is_number and each.is_finite for each in (x, y)) else None

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self.args[2 - argindex]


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


def is_simple_power(expr: sympy.Basic) -> bool:
    """Whether it is written without pow: as a square root or a few products, or one over those."""
    return bool(expr.is_Pow and expr.exp.is_Number) and abs(float(expr.exp)) in (0.5, *range(1, 17))


COMPARISONS = (sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)
CONNECTIVES = (sympy.And, sympy.Or, sympy.Not, sympy.Xor, sympy.ITE)
