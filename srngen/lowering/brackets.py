"""Brackets that SymPy removes from sums and products, put back where range or rounding depends on them.

SymPy writes `(c / K)**4` as `c**4 / K**4`, and `(x - 1000) / 0.001` as `1000*x - 1000000`. Which of the two
the spec had cannot be told afterwards, so each rule here picks a form that is as good as either.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache

import numpy as np
import sympy

from srngen.language.declarations import Read

# Gives a symbol for an expression, which is then computed on its own.
Bracket = Callable[[sympy.Expr], sympy.Expr]

# What a spec adds to keep a logarithm or a divisor off zero is below this.
_EPSILON = 1e-3
# Beside a constant above this, a result of about 1 loses a digit.
_LARGE = 16
# In powers of ten: a coefficient that takes much of float32's range from a power, and one beyond that range.
_EXTREME, _BEYOND_FLOAT32 = 10, 37


def regrouped(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """The same sum or product with one more pair of brackets, or None if it needs none."""
    of_sums = _erfc_tail, _epsilon_last, _common_factor, _change_first
    rules = of_sums if expr.is_Add else (_logistic, _power, _halves)
    return next((better for rule in rules if (better := rule(expr, bracket)) is not None), None)


def whole(number: sympy.Expr) -> sympy.Expr:
    """A whole Float as an Integer, which SymPy drops from products and powers when it is 1."""
    # One too small for a float is no whole number, although it converts to 0.
    is_whole = number.is_Float and float(number).is_integer() and abs(number) >= 1
    return sympy.Integer(number) if is_whole else number


def _erfc_tail(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`erfc(-u)`, from `2 - erfc(u)`, in which the tail of the normal distribution rounds to 0."""
    constant = expr.as_coeff_Add()[0]
    for term in expr.args:
        factor, rest = term.as_coeff_Mul()
        if isinstance(rest, sympy.erfc) and abs(constant + 2 * factor) < _EPSILON * abs(constant):
            return expr - term + 2 * factor - factor * bracket(sympy.erfc(-rest.args[0], evaluate=False))
    return None


def _epsilon_last(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`(a - b) + 1e-8` and `(1 - p) + 1e-8`. Added any earlier, the small number rounds away."""
    constant, rest = expr.as_coeff_Add()
    if not constant.is_finite or abs(constant) > 2**24:
        return None
    nearest = round(float(constant))
    small = (
        sympy.Float(float(Decimal(str(float(constant))) - nearest))
        if constant.is_Float
        else constant - nearest
    )
    first = rest + nearest
    signs = {term.as_coeff_Mul()[0].is_negative for term in sympy.Add.make_args(first)}
    return bracket(first) + small if 0 < abs(small) < _EPSILON and len(signs) > 1 else None


def _common_factor(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`k * (a - b)`, which is exact where a and b are close, from `k*a - k*b`."""
    constant, rest = expr.as_coeff_Add()
    by_factor: dict[sympy.Expr, list[sympy.Expr]] = defaultdict(list)
    for term in sympy.Add.make_args(rest):
        by_factor[abs(term.as_coeff_Mul()[0])].append(term)
    for factor, terms in by_factor.items():
        # A power of two rounds nothing, and a factor beside a power or an exponential came out of it.
        rounds = factor.is_finite and math.frexp(factor)[0] != 0.5
        if not rounds or (_decades(factor) > _EXTREME and any(map(_may_hold_a_factor, terms))):
            continue
        signed = [sympy.sign(k) * x for k, x in (term.as_coeff_Mul() for term in terms)]
        differs = len({term.as_coeff_Mul()[0].is_negative for term in terms}) > 1
        if not differs and (offset := _offset(constant, factor)):
            return rest - sympy.Add(*terms) + factor * bracket(sympy.Add(*signed, offset))
        if differs or (len(terms) > 1 and (_is_fraction(factor) or _decades(factor) > _EXTREME)):
            return expr - sympy.Add(*terms) + factor * bracket(sympy.Add(*signed))
    return None


def _offset(constant: sympy.Expr, factor: sympy.Expr) -> sympy.Expr | None:
    """The c of `factor * (x + c)`, where its rounding matters and it looks like a written number."""
    offset = constant / factor
    if not constant.is_finite or not 1 <= abs(offset) < 10**_BEYOND_FLOAT32:
        return None
    if _is_fraction(factor) and offset.is_Integer:
        return offset
    if abs(constant) <= _LARGE:
        return None
    if offset.is_Float:
        return _literal(offset)
    return offset if _decades(constant) > _EXTREME or float(np.float32(offset)) == float(offset) else None


def _change_first(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`(x[t] - x[t - 1]) + b`: the values of one signal may be far larger than their difference."""
    taken = {x.declaration.name: -x for x in (-term for term in expr.args) if isinstance(x, Read)}
    for term in expr.args if len(expr.args) > 2 else ():
        if isinstance(term, Read) and term.declaration.name in taken:
            change = term + taken[term.declaration.name]
            return expr - change + bracket(change)
    return None


def _logistic(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`0.5 / (2 * exp(-u) + 1)` from `0.5 * exp(u) / (2 + exp(u))`, which is NaN once exp(u) overflows."""
    factors = sympy.Mul.make_args(expr)
    for x in (x for x in factors if x.is_Pow and x.exp == -1):
        constant, rest = x.base.as_coeff_Add()
        scale, power = rest.as_coeff_Mul()
        if isinstance(power, sympy.exp) and power in factors and constant > 0 and 1e-9 < scale < 1e9:
            others = [factor for factor in factors if factor not in (x, power)]
            return sympy.Mul(*others, bracket(1 / (constant / power + scale)))
    return None


def _power(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`(c / K)**4` from `c**4 / K**4`, or from `1e40 * c**4`: each factor alone may be out of range."""
    coefficient, rest = expr.as_coeff_Mul()
    factors = sympy.Mul.make_args(rest)
    powers = {x: (x.base, whole(x.exp)) for x in factors if x.is_Pow and x.exp.is_Number and abs(x.exp) > 1}
    if not powers:
        return None
    min_power = min(abs(exponent) for _, exponent in powers.values())
    exponentials = [x for x in factors if isinstance(x, sympy.exp)]
    for x in exponentials:
        if abs(times := x.exp.as_content_primitive()[0]) == min_power:
            powers[x] = sympy.exp(x.exp / times), times
    if min_power.is_Integer:
        powers = {x: (base, n) for x, (base, n) in powers.items() if n.is_Integer}
    else:
        powers = {x: (base, n) for x, (base, n) in powers.items() if abs(n) == min_power}
        # Two negative bases would make a real product of what has no real value.
        if sum(not base.is_nonnegative for base, _ in powers.values()) > 1:
            return None
    # SymPy takes a number out of an exponential too; its logarithm is then what was written.
    extreme = _decades(coefficient) > _EXTREME and not (
        exponentials and _literal(sympy.log(abs(coefficient)))
    )
    if len(powers) + extreme < 2:
        return None
    inside, outside = [], [x for x in factors if x not in powers]
    for base, exponent in powers.values():
        inside.append(base ** (times := int(exponent / min_power)))
        outside.append(base ** whole(exponent - times * min_power) if min_power.is_Integer else 1)
    if extreme:
        inside.append(sympy.N(abs(coefficient) ** (1 / sympy.N(min_power, 30)), 17))
        coefficient = sympy.sign(coefficient)
    return sympy.Mul(coefficient, bracket(sympy.Mul(*inside)) ** min_power, *outside)


def _halves(expr: sympy.Expr, bracket: Bracket) -> sympy.Expr | None:
    """`1e30 * (1e30 * a) * b` from `1e60 * a * b`, whose coefficient is infinite in float32."""
    coefficient, rest = expr.as_coeff_Mul()
    first, *others = factors = sympy.Mul.make_args(rest)
    if not _BEYOND_FLOAT32 < _decades(coefficient) < 2 * _BEYOND_FLOAT32:
        return None
    if coefficient.is_Float and any(isinstance(x, sympy.exp) for x in factors):
        return None
    half = sympy.Float(2.0 ** (math.frexp(coefficient)[1] // 2))
    return sympy.Mul(coefficient / half, bracket(half * bracket(first)), *others)


def _may_hold_a_factor(term: sympy.Expr) -> bool:
    return any(abs(x.exp) != 1 for x in sympy.Mul.make_args(term) if x.is_Pow or isinstance(x, sympy.exp))


def _is_fraction(number: sympy.Expr) -> bool:
    return bool(number.is_Rational and not number.is_Integer)


@lru_cache(maxsize=4096)
def _decades(number: sympy.Expr) -> float:
    """How many powers of ten a number is from 1."""
    return abs(float(sympy.log(sympy.Float(abs(number)), 10))) if number.is_finite and number else 0


def _literal(number: sympy.Expr) -> sympy.Expr | None:
    """The decimal of a few digits that this is, but for the rounding of SymPy's arithmetic."""
    short = float(f"{float(number):.10g}")
    return sympy.Float(short) if math.isclose(short, number, rel_tol=1e-15) else None
