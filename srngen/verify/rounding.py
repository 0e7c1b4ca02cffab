"""How far correct arithmetic may stray in each array: the expansion, with an error put into every operation.

Only the oracle is measured, so a faulty kernel cannot excuse itself.
"""

from collections.abc import Callable, Sequence

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.scalars import Sigmoid
from srngen.verify.arithmetic import Operation, Subscripts, sum_of_products
from srngen.verify.expansion import Expanded, Expansion, TooManyScalars, expand
from srngen.verify.linear import LinearMap
from srngen.verify.trial import Arrays, Trial, remembered

# What a check compares, from a trial's values and gradients.
View = Callable[[Trial, Arrays], Arrays]

# The error of one operation, in units in the last place.
ULPS = 2


class Shaken(Expansion):
    """Numbers of a dtype. Two signs make opposite errors, so one of them crosses a threshold nearby."""

    def __init__(self, dtype: str, seed: int, sign: int) -> None:
        super().__init__()
        self.limits, self.rng = np.finfo(dtype), np.random.default_rng(seed)
        self.error = sign * ULPS * float(self.limits.eps)

    def noise(self, size: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(size), self.error * size * self.rng.standard_normal(np.shape(size)), 0)

    def narrowed(self, value: ArrayLike) -> np.ndarray:
        value = np.asarray(value, float).astype(self.limits.dtype)
        return np.where(abs(value) < self.limits.tiny, 0, value).astype(float)

    def shake(self, value: np.ndarray) -> np.ndarray:
        return self.narrowed(value + self.noise(value))

    def constant(self, value: ArrayLike) -> np.ndarray:
        return super().constant(self.narrowed(value))

    def assign(
        self, value: ArrayLike, operands: Sequence[np.ndarray], by_each: Sequence[ArrayLike]
    ) -> np.ndarray:
        return super().assign(
            value, operands, [x if isinstance(x, float) else self.narrowed(x) for x in by_each]
        )

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        results, values = super().apply(function, *operands), [operand["value"] for operand in operands]
        size = sum(map(abs, values)) if function is sympy.Add and len(values) > 2 else results["value"]
        exact = _is_short(results["value"])
        for value in values:
            exact = exact & _is_short(value)
        return self._erring(results, np.where(exact, 0, size))

    def contract(self, einsum: Subscripts, operands: Sequence[np.ndarray]) -> np.ndarray:
        results, values = super().contract(einsum, operands), [operand["value"] for operand in operands]
        only_moves = len(values) == 1 and set(einsum.inputs[0]) == set(einsum.output)
        if only_moves or all(_is_short(value).all() for value in (results["value"], *values)):
            return results
        return self._erring(results, sum_of_products(einsum.inputs, einsum.output, list(map(abs, values))))

    def linear(self, sums: LinearMap, operand: np.ndarray) -> np.ndarray:
        results, value = super().linear(sums, operand), operand["value"]
        exact = (sums(1.0 * ~_is_short(value)) == 0) & _is_short(results["value"])
        return self._erring(results, np.where(exact, 0, sums(abs(value))))

    def _erring(self, results: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The results with noise added, rounded to the dtype so that the largest still equals their peak."""
        results["value"] = self.narrowed(results["value"] + self.noise(size))
        return results

    def follow(self, expr: sympy.Basic, operation: Operation, operands: list[np.ndarray]) -> np.ndarray:
        result = operation(operands)
        if (inexact := self.slope_error(expr, result, operands)) is None:
            return result
        position, error = inexact
        return self.assign(result["value"], [result, operands[position]], [1.0, error["value"]])

    def slope_error(
        self, expr: sympy.Basic, result: np.ndarray, operands: list[np.ndarray]
    ) -> tuple[int, np.ndarray] | None:
        """A slope such as 1 - tanh² or s (1 - s) is only as exact as the value that it is taken from.

        So is the slope of that slope.
        """
        if isinstance(expr, sympy.tanh | sympy.coth | Sigmoid):
            position, size = 0, result["value"]
        elif _is_one_plus_exp(expr):
            position, size = 1, result["value"] / operands[1]["value"]
        else:
            return None
        error = self.noise(size)
        return position, self.assign(error, [operands[position]], [error])


def _is_short(value: np.ndarray) -> np.ndarray:
    """Counts, masks and their like, on which arithmetic is exact."""
    return np.where(abs(value) <= 2**24, 256 * value % 1 == 0, False)


def _is_one_plus_exp(expr: sympy.Basic) -> bool:
    """The denominator of a logistic function that is written out."""
    if not (expr.is_Add and len(expr.args) == 2 and expr.args[0].is_number):
        return False
    return any(isinstance(factor, sympy.exp) for factor in sympy.Mul.make_args(expr.args[1]))


def largest(array: np.ndarray) -> float:
    """The norm by which arrays are judged: that of their largest finite element."""
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def distance(found: np.ndarray | None, expected: np.ndarray) -> float:
    """The largest difference. A NaN, or an array of another shape, is infinitely far."""
    if found is None or found.shape != expected.shape:
        return np.inf
    difference = np.where(found == expected, 0, np.abs(found - expected)).max(initial=0)
    return np.inf if np.isnan(difference) else float(difference)


@remembered
def rounding(trial: Trial, dtype: str, view: View, seed: int) -> dict[str, float]:
    """How far each array moves in one pair of shaken runs. None does, in a trial too large to measure."""

    def shaken(sign: int) -> Arrays:
        expanded = Expanded(trial, scalars := Shaken(dtype, seed, sign))
        return view(trial, expanded.result(expanded.adjoints(scalars.shake)))

    try:
        centre, pair = view(trial, expand(trial)), (shaken(1), shaken(-1))
    except TooManyScalars:
        return {}
    return {name: max(distance(each[name], array) for each in pair) for name, array in centre.items()}
