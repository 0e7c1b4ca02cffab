"""How some scalars of an expansion depend on earlier ones.

What does not move, or does not reach the loss, adds nothing, even where its slope is not finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from srngen.verify.arithmetic import Subscripts, sum_of_products
from srngen.verify.linear import LinearMap


def times(carried: np.ndarray, slope: ArrayLike) -> np.ndarray:
    return np.where(carried == 0, 0, carried * slope)


@dataclass(frozen=True, slots=True)
class ScalarLink:
    """Each result has a slope by one operand. Both are given as the numbers of their assignments."""

    results: np.ndarray
    operands: np.ndarray
    slope: ArrayLike

    def pull(self, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some operands, and what the results' adjoints add to theirs."""
        return self.operands, times(above, self.slope)

    def push(self, tangents: np.ndarray) -> np.ndarray:
        """What the operands' tangents add to the results'."""
        return times(tangents[self.operands], self.slope)


@dataclass(frozen=True, slots=True)
class ProductLink:
    """The slope of a sum of products by one factor is the product of the others."""

    results: np.ndarray
    operands: np.ndarray
    einsum: Subscripts
    position: int
    factors: Sequence[np.ndarray]

    @property
    def transposed(self) -> Subscripts:
        """The product of the results' adjoints and the other factors."""
        inputs, output = self.einsum
        others = (output, *inputs[: self.position], *inputs[self.position + 1 :])
        shared = (letter for letter in dict.fromkeys(inputs[self.position]) if letter in "".join(others))
        return Subscripts(others, "".join(shared))

    def pull(self, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, shared = self.einsum.inputs[self.position], self.transposed.output
        # An index that no other array has is only summed over, and one that is repeated takes a diagonal.
        alone = "".join(letter for letter in dict.fromkeys(own) if letter not in shared)
        numbers = np.einsum(f"{own}->{alone}{shared}", self.operands)
        return numbers, self._with_the_others(above, self.einsum.output, shared)

    def push(self, tangents: np.ndarray) -> np.ndarray:
        letters = self.einsum.inputs[self.position]
        return self._with_the_others(np.asarray(tangents[self.operands]), letters, self.einsum.output)

    def _with_the_others(self, carried: np.ndarray, letters: str, output: str) -> np.ndarray:
        inputs, factors = list(self.einsum.inputs), list(self.factors)
        del inputs[self.position], factors[self.position]

        def summed(first: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
            return sum_of_products([letters, *inputs], output, [np.asarray(first), *others])

        if np.isfinite(result := summed(carried, factors)).all():
            return result
        finite = [np.isfinite(factor) for factor in factors]
        moves = 1.0 * (carried != 0)
        spoilt = summed(moves, [np.ones(x.shape) for x in finite]) > summed(moves, [1.0 * x for x in finite])
        clean = [np.where(each, factor, 0) for each, factor in zip(finite, factors, strict=True)]
        return np.where(spoilt, np.nan, summed(carried, clean))


@dataclass(frozen=True, slots=True)
class SumLink:
    """Each result is a sum of some operands."""

    results: np.ndarray
    operands: np.ndarray
    sums: LinearMap

    def pull(self, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.operands, self.sums.transposed(above)

    def push(self, tangents: np.ndarray) -> np.ndarray:
        return self.sums(tangents[self.operands])


Link = ScalarLink | ProductLink | SumLink
