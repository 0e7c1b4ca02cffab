"""The first oracle: the equations as scalar assignments, each differentiated by SymPy.

Substituting the assignments into one another would make expressions that grow exponentially,
so their slopes are evaluated one by one and chained as numbers.
"""

import math
from collections.abc import Sequence

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.language.tensors import Einsum, Tensor, shape_of
from srngen.verify.arithmetic import Arithmetic, numeric, slopes
from srngen.verify.interpreter import interpret
from srngen.verify.layout import Layout
from srngen.verify.trial import Arrays, Inconclusive, Trial, outcome

# A scalar is a value, and the number of the assignment that made it. All constants have number 0.
SCALAR = np.dtype([("value", np.float64), ("number", np.int64)])
MOST_SCALARS = 10_000_000


class Expansion(Arithmetic):
    """Arrays of scalars, and a record of how each depends on earlier ones."""

    def __init__(self) -> None:
        self.assignments = 1
        self.links: list[tuple[np.ndarray, np.ndarray, ArrayLike]] = []

    def constant(self, value: ArrayLike) -> np.ndarray:
        scalars = np.zeros(np.shape(value), SCALAR)
        scalars["value"] = value
        return scalars

    def value(self, array: np.ndarray) -> np.ndarray:
        return array["value"]

    def watch(self, array: np.ndarray) -> np.ndarray:
        return self.blend(array, array)

    def blend(self, value: np.ndarray, like: np.ndarray) -> np.ndarray:
        return self._assign(np.broadcast_arrays(value, like)[0]["value"], [like], [1.0])

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        values = [operand["value"] for operand in operands]
        result = numeric(function, len(values))(*values)
        return self._assign(result, operands, slopes(function, len(values))(*values))

    def contract(self, einsum: Einsum, operands: Sequence[np.ndarray]) -> np.ndarray:
        pairs = list(zip(einsum.inputs, operands, strict=True))
        sizes = {
            letter: size for letters, each in pairs for letter, size in zip(letters, each.shape, strict=True)
        }
        summed = [letter for letter in sizes if letter not in einsum.output]
        order = [*summed, *einsum.output]
        index = dict(zip(order, np.indices([sizes[letter] for letter in order], sparse=True), strict=True))
        terms = self.apply(sympy.Mul, *(each[(*map(index.get, letters), ...)] for letters, each in pairs))
        return self._assign(terms["value"].sum(axis=tuple(range(len(summed)))), [terms], [1.0])

    def gradient(self, seeds: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The slope of a weighted sum of scalars, by each assignment."""
        gradient = np.zeros(self.assignments)
        for scalars, weights in seeds:
            np.add.at(gradient, scalars["number"], weights)
        for results, operands, slope in reversed(self.links):
            above = gradient[results]
            # What does not reach the sum adds nothing, even where its slope is not finite.
            np.add.at(gradient, *np.broadcast_arrays(operands, np.where(above == 0, 0, above * slope)))
        return gradient

    def _assign(
        self, value: ArrayLike, operands: Sequence[np.ndarray], by_each: Sequence[ArrayLike]
    ) -> np.ndarray:
        results = self.constant(value)
        numbers = self.assignments + np.arange(results.size).reshape(results.shape)
        results["number"] = numbers
        self.assignments += results.size
        self.links += [(numbers, x["number"], slope) for x, slope in zip(operands, by_each, strict=True)]
        return results


def _scalars_in_a_step(layout: Layout) -> int:
    def count(tensor: Tensor) -> int:
        if not isinstance(tensor, Einsum):
            return math.prod(layout.shape(tensor))
        sizes = [layout.number(size) for operand in tensor.operands for size in shape_of(operand)]
        return math.prod(dict(zip("".join(tensor.inputs), sizes, strict=True)).values())

    return sum(map(count, set().union(*layout.tensors)))


def expand(trial: Trial) -> Arrays:
    """A trial's values and all its gradients."""
    if trial.steps * trial.batch * _scalars_in_a_step(trial.layout) > MOST_SCALARS:
        raise Inconclusive(f"Over {MOST_SCALARS:,} scalars: only sizes from dims can shrink.")
    scalars = Expansion()

    def values(arrays: Arrays) -> Arrays:
        return {name: array["value"] for name, array in arrays.items()}

    trace = interpret(trial, scalars)
    gradient = scalars.gradient(trial.loss_terms(trace.outputs, trace.state))
    return outcome(
        outputs=values(trace.outputs),
        state=values(trace.state),
        gradients={name: gradient[trace.given[name]["number"]] for name in trial.differentiable},
        state_gradients={name: gradient[array["number"]] for name, array in trace.start.items()},
    )
