"""SymPy's scalar functions on arrays, with the contract's slopes at kinks.

A kink is a choice among smooth pieces, made from values alone. So no arithmetic ever differentiates
a step, and a piece that is not chosen is not connected to the result.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import sympy
from sympy import Abs, Piecewise, atan, exp, floor
from sympy.codegen.cfunctions import hypot, log1p

from srngen.language.tensors import Tensor
from srngen.scalars import Sigmoid, Softplus, Surrogate
from srngen.verify import multiprecision
from srngen.verify.arithmetic import Arithmetic, symbolic_slopes

Known = dict[sympy.Basic, np.ndarray]

x, y = ARGUMENTS = sympy.symbols("x y", real=True)


class Angle(sympy.Function):
    """The value of atan2, with no slope."""


class Remainder(sympy.Function):
    """The value of Mod, with no slope."""


PIECES = {
    Sigmoid: Piecewise((1 / (1 + exp(-x)), x > -50), (exp(x), True)),
    Softplus: Piecewise((log1p(exp(x)), x < 50), (x, True)),
    Abs: Piecewise((x, x > 0), (-x, x < 0), (Surrogate(x, 0), True)),
    sympy.Mod: Surrogate(Remainder(x, y), x - y * floor(x / y)),
    sympy.frac: x - floor(x),
    sympy.atan2: Surrogate(Angle(x, y), Piecewise((atan(x / y), y**2 > x**2), (-atan(y / x), True))),
    sympy.sinc: Piecewise((1 - x**2 / 6 + x**4 / 120, sympy.Eq(x, 0)), (sympy.sin(x) / x, True)),
    sympy.acot: atan(1 / x),
    hypot: sympy.sqrt(x**2 + y**2),
    sympy.im: Surrogate(0, 0),
    sympy.re: x,
    sympy.conjugate: x,
    sympy.UnevaluatedExpr: x,
}

# Functions with slope zero. Truth is 1 and falsehood 0.
STEPS: dict[type, Callable[..., Any]] = {
    floor: np.floor,
    sympy.ceiling: np.ceil,
    sympy.sign: np.sign,
    sympy.Heaviside: np.heaviside,
    Angle: np.arctan2,
    Remainder: np.mod,
    sympy.Eq: np.equal,
    sympy.Ne: np.not_equal,
    sympy.Lt: np.less,
    sympy.Le: np.less_equal,
    sympy.Gt: np.greater,
    sympy.Ge: np.greater_equal,
    sympy.Not: np.logical_not,
    sympy.And: lambda *truths: reduce(np.logical_and, truths),
    sympy.Or: lambda *truths: reduce(np.logical_or, truths),
    sympy.Xor: lambda *truths: reduce(np.logical_xor, truths),
    sympy.ITE: np.where,
}


def compute(expr: sympy.Basic, known: Known, numbers: Arithmetic) -> np.ndarray:
    """An expression whose symbols are all in `known`, to which it adds every part that it computes."""
    if expr not in known:
        operands = [compute(operand, known, numbers) for operand in operands_of(expr)]
        known[expr] = numbers.follow(expr, partial(_compute, _as_written(expr), numbers), operands)
    return known[expr]


def slope_of(
    function: type, position: int, operands: Sequence[np.ndarray], numbers: Arithmetic
) -> np.ndarray:
    """A smooth function's slope by one operand, as numbers that can be differentiated in their turn."""
    arguments, formulas = _slope_formulas(function, len(operands))
    return compute(formulas[position], dict(zip(arguments, operands, strict=True)), numbers)


@cache
def _slope_formulas(function: type, arity: int) -> tuple[Sequence[sympy.Symbol], list[sympy.Expr]]:
    arguments, slopes = symbolic_slopes(function, arity)
    if function is sympy.Pow:
        # The slope of a**1 is 1, and not a**0, whose own slope at 0 would be 0 / 0.
        linear = sympy.Eq(arguments[0], 0) & sympy.Eq(arguments[1], 1)
        slopes = [Piecewise((1, linear), (slopes[0], True)), slopes[1]]
    return arguments, [
        multiprecision.derivative(function, position)(*arguments) if slope.has(sympy.Derivative) else slope
        for position, slope in enumerate(slopes)
    ]


def operands_of(expr: sympy.Basic) -> Sequence[sympy.Basic]:
    """What it is computed from. Those of a Piecewise are its values and its conditions, in turn."""
    if isinstance(expr, Tensor):
        return expr.operands
    if isinstance(expr, Piecewise):
        return [part for pair in expr.args for part in pair.args]
    return _as_written(expr).args


def _compute(expr: sympy.Basic, numbers: Arithmetic, operands: list[np.ndarray]) -> np.ndarray:
    function = expr.func
    if not expr.args:
        return numbers.constant(_as_float(expr))
    if function is Piecewise:
        *pieces, (result, _) = zip(operands[::2], operands[1::2], strict=True)
        for piece, condition in reversed(pieces):
            result = np.where(numbers.value(condition), piece, result)
        return result
    if function is Surrogate:
        return numbers.blend(*operands)
    if function in STEPS:
        return numbers.constant(STEPS[function](*map(numbers.value, operands)))
    if function in PIECES:
        return compute(PIECES[function], dict(zip(ARGUMENTS, operands, strict=False)), numbers)
    if function in (sympy.Max, sympy.Min):
        return _extreme(expr, operands, numbers)
    return numbers.apply(function, *operands)


def _extreme(expr: sympy.Expr, operands: Sequence[np.ndarray], numbers: Arithmetic) -> np.ndarray:
    """Variables that tie share the slope equally, unless a constant ties too."""
    values = np.array(np.broadcast_arrays(*map(numbers.value, operands)))
    best = values.max(axis=0) if expr.func is sympy.Max else values.min(axis=0)
    ties = values == best
    constants = [not argument.has(Tensor) for argument in expr.args]
    shares = ties / ties.sum(axis=0) * ~ties[constants].any(axis=0)
    parts = [
        np.where(share > 0, numbers.apply(sympy.Mul, numbers.constant(share), operand), numbers.constant(0))
        for share, operand in zip(shares, operands, strict=True)
    ]
    return numbers.blend(numbers.constant(best), numbers.apply(sympy.Add, *parts))


@cache
def _as_float(atom: sympy.Basic) -> float:
    return float(bool(atom) if atom.is_Boolean else atom)


def _as_written(expr: sympy.Basic) -> sympy.Basic:
    """Undo SymPy's splitting of `exp(a + c)`, whose two factors may each overflow."""
    if expr.is_Mul and expr.args[0].is_Float and any(isinstance(factor, exp) for factor in expr.args):
        return _fold_coefficient(expr)
    return expr


@cache
def _fold_coefficient(product: sympy.Mul) -> sympy.Expr:
    coefficient, *factors = product.args
    power = next(factor for factor in factors if isinstance(factor, exp))
    factors.remove(power)
    folded = exp(power.exp + sympy.log(abs(coefficient)), evaluate=False)
    return sympy.Mul(sympy.sign(coefficient), folded, *factors, evaluate=False)
