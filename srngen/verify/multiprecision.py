"""A function that NumPy and SciPy lack, from SymPy's `evalf` alone, one element at a time.

Its slopes are central differences, taken with so many digits that they are exact in float64.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial

import numpy as np
import sympy

_DIGITS = 60
# Relative to the argument.
_STEP = sympy.Float("1e-20", _DIGITS)


def values(function: type, *operands: np.ndarray) -> np.ndarray:
    """An imaginary part is taken to be infinitesimal, as the complex step's is."""
    points = [np.real(operand) for operand in operands]
    result = np.vectorize(partial(_value, function), [float])(*points)
    if not any(map(np.iscomplexobj, operands)):
        return result
    moves = zip(map(np.imag, operands), slopes(function, *points), strict=True)
    return result + 1j * sum(np.where(move == 0, 0, move * slope) for move, slope in moves)


def slopes(function: type, *operands: np.ndarray) -> list[np.ndarray]:
    return [np.vectorize(partial(_slope, function, n), [float])(*operands) for n in range(len(operands))]


@cache
def derivative(function: type, position: int) -> type:
    """Its slope by one argument, as another such function."""

    class Slope(sympy.Function):
        def _eval_evalf(self, precision: int) -> sympy.Expr | None:
            if not self.is_number:
                return None
            # It is differenced in its turn, so it needs all the digits after its own have cancelled.
            point = [sympy.Float(x, 2 * _DIGITS) for x in self.args]
            before, x, after = point[:position], point[position], point[position + 1 :]
            step = _STEP**2 * abs(1 if x.is_zero else x)
            above, below = (
                _evaluate(function, [*before, y, *after], 2 * _DIGITS) for y in (x + step, x - step)
            )
            return (above - below) / (2 * step)

    return Slope


@lru_cache(maxsize=1 << 16)
def _value(function: type, *point: float) -> float:
    return _real(_evaluate(function, point))


@lru_cache(maxsize=1 << 16)
def _slope(function: type, position: int, *point: float) -> float:
    """NaN at a pole or a jump, where the difference depends on its step."""
    x = sympy.Float(point[position], _DIGITS)

    def difference(step: sympy.Expr) -> float:
        before, after = point[:position], point[position + 1 :]
        above, below = (_evaluate(function, [*before, moved, *after]) for moved in (x + step, x - step))
        return _real((above - below) / (2 * step))

    narrow, wide = (difference(times * _STEP * abs(x if point[position] else 1)) for times in (1, 2))
    return narrow if math.isclose(narrow, wide, abs_tol=1e-15) else math.nan


def _evaluate(function: type, point: Sequence[float | sympy.Expr], digits: int = _DIGITS) -> sympy.Expr:
    if any(map(math.isnan, point)):
        return sympy.nan
    return function(*(sympy.Float(x, digits) for x in point), evaluate=False).evalf(digits)


def _real(number: sympy.Expr) -> float:
    return float(number) if number.is_Number else math.nan
