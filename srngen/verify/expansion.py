"""The first oracle: the equations as scalar assignments, each differentiated by SymPy.

Substituting the assignments into one another would make expressions that grow exponentially,
so their slopes are evaluated one by one and chained as numbers.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from srngen.verify.arithmetic import Arithmetic, Subscripts, numeric, slopes
from srngen.verify.interpreter import interpret
from srngen.verify.linear import LinearMap
from srngen.verify.links import Link, ProductLink, ScalarLink, SumLink
from srngen.verify.trial import Arrays, Inconclusive, Trial, outcome, remembered

# A scalar is a value, and the number of the assignment that made it. All constants have number 0.
SCALAR = np.dtype([("value", np.float64), ("number", np.int64)])
MAX_SCALARS = 40_000_000
# A gradient whose terms cancel has no norm to speak of. It counts as this share of the terms' own.
CANCELLED = 1e-3
# A gradient below this would underflow in a complex step.
SMALLEST_NORM = 1e-100

Shake = Callable[[np.ndarray], np.ndarray]


class TooManyScalars(Inconclusive):
    def __init__(self) -> None:
        super().__init__(f"Over {MAX_SCALARS:,} scalars: only sizes from dims can shrink.")


class Expansion(Arithmetic):
    """Arrays of scalars, and a record of how each depends on earlier ones."""

    def __init__(self) -> None:
        self.assignments = 1
        self.links: list[Link] = []

    def constant(self, value: ArrayLike) -> np.ndarray:
        scalars = np.zeros(np.shape(value), SCALAR)
        scalars["value"] = value
        return scalars

    def value(self, array: np.ndarray) -> np.ndarray:
        return array["value"]

    def watch(self, array: np.ndarray) -> np.ndarray:
        return self.assign(array["value"], [array], [1.0])

    def blend(self, value: np.ndarray, like: np.ndarray) -> np.ndarray:
        return self.assign(np.broadcast_arrays(value["value"], like["value"])[0], [like], [1.0])

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        values = [operand["value"] for operand in operands]
        result = numeric(function, len(values))(*values)
        return self.assign(result, operands, slopes(function, len(values))(*values))

    def contract(self, einsum: Subscripts, operands: Sequence[np.ndarray]) -> np.ndarray:
        values = [operand["value"] for operand in operands]
        results = self.assign(super().contract(einsum, values), [], [])
        self.links += [
            ProductLink(results["number"], operand["number"], einsum, position, values)
            for position, operand in enumerate(operands)
            if operand["number"].any()
        ]
        return results

    def linear(self, sums: LinearMap, operand: np.ndarray) -> np.ndarray:
        results = self.assign(sums(operand["value"]), [], [])
        self.links.append(SumLink(results["number"], operand["number"], sums))
        return results

    def assign(
        self, value: ArrayLike, operands: Sequence[np.ndarray], by_each: Sequence[ArrayLike]
    ) -> np.ndarray:
        """New scalars, with their slopes by some earlier ones."""
        if self.assignments + np.size(value) > MAX_SCALARS:
            raise TooManyScalars
        results = self.constant(value)
        numbers = np.arange(self.assignments, self.assignments + results.size).reshape(results.shape)
        results["number"] = numbers
        self.assignments += results.size
        pairs = zip(operands, by_each, strict=True)
        self.links += [ScalarLink(numbers, x["number"], slope) for x, slope in pairs if x["number"].any()]
        return results


class Expanded:
    """A trial that has been run in an Expansion."""

    def __init__(self, trial: Trial, scalars: Expansion) -> None:
        self.trial, self.scalars, self.trace = trial, scalars, interpret(trial, scalars)
        given = {name: self.trace.given[name]["number"] for name in trial.differentiable}
        start = {name: array["number"] for name, array in self.trace.start.items()}
        # The scalars of each array that has a gradient, under that gradient's name.
        self.sources = {
            name: numbers.astype(np.int64)
            for name, numbers in outcome(gradients=given, state_gradients=start).items()
        }

    def adjoints(self, shake: Shake = lambda above: above) -> np.ndarray:
        """The slope of the loss by each assignment."""
        adjoints = np.zeros(self.scalars.assignments)
        for scalars, weights in self.trial.loss_terms(self.trace.outputs, self.trace.state):
            np.add.at(adjoints, scalars["number"], weights)
        for link in reversed(self.scalars.links):
            numbers, terms = np.broadcast_arrays(*link.pull(shake(adjoints[link.results])))
            np.add.at(adjoints, numbers.ravel(), terms.ravel())
        return adjoints

    def tangents(self, moves: Arrays) -> np.ndarray:
        """The slope of each assignment, along a move of the sources."""
        tangents = np.zeros(self.scalars.assignments)
        for name, move in moves.items():
            tangents[self.sources[name]] = move
        for link in self.scalars.links:
            tangents[link.results] += link.push(tangents)
        return tangents

    def result(self, adjoints: np.ndarray) -> Arrays:
        outputs, state = (
            {n: x["value"] for n, x in each.items()} for each in (self.trace.outputs, self.trace.state)
        )
        return outcome(outputs, state) | {name: adjoints[numbers] for name, numbers in self.sources.items()}

    def norms(self, adjoints: np.ndarray) -> dict[str, float]:
        """Of each gradient. One that is zero takes the smallest of the others; a NaN counts as infinite."""
        rng, jitter = np.random.default_rng(0), 1e-8
        shaken = self.adjoints(lambda above: above * (1 + jitter * rng.standard_normal(above.shape)))
        norms = {}
        for name, numbers in self.sources.items():
            terms = np.linalg.norm(shaken[numbers] - adjoints[numbers]) / jitter
            norm = np.maximum(np.linalg.norm(adjoints[numbers]), CANCELLED * terms)
            norms[name] = float(norm) if np.isfinite(norm) else np.inf
        smallest = min((norm for norm in norms.values() if SMALLEST_NORM < norm < np.inf), default=1.0)
        return {name: max(norm, smallest) for name, norm in norms.items()}


def expand(trial: Trial) -> Arrays:
    """A trial's values and all its gradients."""
    expanded = Expanded(trial, Expansion())
    return expanded.result(expanded.adjoints())


@remembered
def gradient_norms(trial: Trial) -> dict[str, float]:
    """As far as the trial can be expanded."""
    try:
        expanded = Expanded(trial, Expansion())
    except TooManyScalars:
        return {}
    return expanded.norms(expanded.adjoints())
