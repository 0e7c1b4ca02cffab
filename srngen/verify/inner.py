"""`grad` inside a step: a reverse mode whose own numbers are those of another arithmetic.

That arithmetic sees the gradient as ordinary operations, and so differentiates it by its own means.
It may be a Recording itself, which is how gradients nest.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.verify.arithmetic import Arithmetic, Subscripts
from srngen.verify.elementwise import slope_of
from srngen.verify.linear import LinearMap, SumInto
from srngen.verify.links import ProductLink

# From the adjoints of some results: the numbers of their operands, and what those adjoints add to theirs.
Pull = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Recording(Arithmetic):
    """Each element is a number of `outer`, and the place at which it was recorded. Constants have place 0."""

    def __init__(self, outer: Arithmetic) -> None:
        self.outer, self.zero = outer, outer.constant(0)
        self.dtype = np.dtype([("outer", self.zero.dtype), ("place", np.int64)])
        self.places = 1
        self.record: list[tuple[np.ndarray, list[Pull]]] = []

    def held(self, array: np.ndarray) -> np.ndarray:
        """Numbers of the outer arithmetic, held fixed."""
        result = np.zeros(array.shape, self.dtype)
        result["outer"] = array
        return result

    def constant(self, value: ArrayLike) -> np.ndarray:
        return self.held(self.outer.constant(value))

    def value(self, array: np.ndarray) -> np.ndarray:
        return self.outer.value(array["outer"])

    def variable(self, array: np.ndarray) -> np.ndarray:
        """Numbers of the outer arithmetic, to differentiate by."""
        result = self.held(array)
        result["place"] = self.places + np.arange(array.size).reshape(array.shape)
        self.places += array.size
        return result

    def blend(self, value: np.ndarray, like: np.ndarray) -> np.ndarray:
        result = self.held(self.outer.blend(value["outer"], like["outer"]))
        result["place"] = like["place"]
        return result

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        outer, values = self.outer, [operand["outer"] for operand in operands]

        def pull(position: int, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slope = slope_of(function, position, values, outer)
            # An adjoint of 0 may still move, so only a slope that is not finite is dropped.
            unheard = (outer.value(above) == 0) & ~np.isfinite(outer.value(slope))
            terms = outer.apply(sympy.Mul, above, np.where(unheard, self.zero, slope))
            return operands[position]["place"], terms

        return self._recorded(outer.apply(function, *values), operands, pull)

    def contract(self, einsum: Subscripts, operands: Sequence[np.ndarray]) -> np.ndarray:
        outer, values = self.outer, [operand["outer"] for operand in operands]

        def pull(position: int, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            plain = list(map(outer.value, values))
            link = ProductLink(above, operands[position]["place"], einsum, position, plain)
            places, expected = link.pull(outer.value(above))
            others = [np.where(np.isfinite(x), v, self.zero) for x, v in zip(plain, values, strict=True)]
            del others[position]
            terms = outer.contract(link.transposed, [above, *others])
            return places, np.where(np.isfinite(expected), terms, outer.constant(np.nan))

        return self._recorded(outer.contract(einsum, values), operands, pull)

    def linear(self, sums: LinearMap, operand: np.ndarray) -> np.ndarray:
        def pull(_: int, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return operand["place"], self.outer.linear(sums.transposed, above)

        return self._recorded(self.outer.linear(sums, operand["outer"]), [operand], pull)

    def _recorded(self, result: np.ndarray, operands: Sequence[np.ndarray], pull: Callable) -> np.ndarray:
        pulls: list[Pull] = [partial(pull, n) for n, x in enumerate(operands) if x["place"].any()]
        if not pulls:
            return self.held(result)
        result = self.variable(result)
        self.record.append((result["place"], pulls))
        return result

    def gradient(self, scalar: np.ndarray, variable: np.ndarray) -> np.ndarray:
        """In the outer arithmetic's numbers."""
        outer = self.outer
        adjoints = outer.constant(np.arange(self.places) == scalar["place"])
        heard = outer.value(adjoints) != 0
        for results, pulls in reversed(self.record):
            for pull in pulls if heard[results].any() else ():
                places, terms = np.broadcast_arrays(*pull(adjoints[results, ...]))
                moving = places != 0
                distinct, index = np.unique(places[moving], return_inverse=True)
                sums = outer.linear(SumInto(index, len(distinct)), terms[moving])
                adjoints[distinct] = outer.apply(sympy.Add, adjoints[distinct], sums)
                heard[distinct] = True
        return adjoints[variable["place"], ...]
