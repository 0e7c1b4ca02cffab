"""Forward mode: dual numbers, whose two parts are numbers of another arithmetic.

That arithmetic sees a tangent as ordinary operations. If it differentiates them, it finds second derivatives.
"""

from collections.abc import Sequence

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.verify.arithmetic import Arithmetic, Operation, Subscripts
from srngen.verify.elementwise import slope_of
from srngen.verify.linear import LinearMap


class Dual(Arithmetic):
    """Each element is a primal and its tangent. A constant does not move, unlike a tangent that is only 0."""

    def __init__(self, outer: Arithmetic) -> None:
        self.outer, self.zero = outer, outer.constant(0)
        self.dtype = np.dtype([("primal", self.zero.dtype), ("tangent", self.zero.dtype), ("moves", bool)])

    def pair(self, primal: np.ndarray, tangent: np.ndarray | None = None) -> np.ndarray:
        result = np.zeros(primal.shape, self.dtype)
        result["primal"] = primal
        if tangent is not None:
            result["tangent"], result["moves"] = tangent, True
        return result

    def constant(self, value: ArrayLike) -> np.ndarray:
        return self.pair(self.outer.constant(value))

    def value(self, array: np.ndarray) -> np.ndarray:
        return self.outer.value(array["primal"])

    def watch(self, array: np.ndarray) -> np.ndarray:
        return self.pair(self.outer.watch(array["primal"]), self.outer.watch(array["tangent"]))

    def blend(self, value: np.ndarray, like: np.ndarray) -> np.ndarray:
        result = self.pair(self.outer.blend(value["primal"], like["primal"]), like["tangent"])
        result["moves"] = like["moves"]
        return result

    def follow(self, expr: sympy.Basic, operation: Operation, operands: list[np.ndarray]) -> np.ndarray:
        outer, result, primals = self.outer, operation(operands), [x["primal"] for x in operands]
        if (inexact := outer.slope_error(expr, result["primal"], primals)) is None:
            return result
        position, error = inexact
        strayed = outer.apply(sympy.Mul, error, operands[position]["tangent"])
        return self._sum(
            outer.follow(expr, lambda _: result["primal"], primals), [result["tangent"], strayed]
        )

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        outer, primals, terms = self.outer, [x["primal"] for x in operands], []
        for position in _moving(operands):
            term = operands[position]["tangent"]
            if function is not sympy.Add:
                slope = slope_of(function, position, primals, outer)
                # A tangent of 0 may still have a gradient, so only a slope that is not finite is dropped.
                at_rest = (outer.value(term) == 0) & ~np.isfinite(outer.value(slope))
                term = outer.apply(sympy.Mul, term, np.where(at_rest, self.zero, slope))
            terms.append(term)
        return self._sum(outer.apply(function, *primals), terms)

    def contract(self, einsum: Subscripts, operands: Sequence[np.ndarray]) -> np.ndarray:
        primals = [x["primal"] for x in operands]
        terms = [
            self.outer.contract(einsum, [*primals[:n], operands[n]["tangent"], *primals[n + 1 :]])
            for n in _moving(operands)
        ]
        return self._sum(self.outer.contract(einsum, primals), terms)

    def linear(self, sums: LinearMap, operand: np.ndarray) -> np.ndarray:
        terms = [self.outer.linear(sums, operand["tangent"]) for _ in _moving([operand])]
        return self._sum(self.outer.linear(sums, operand["primal"]), terms)

    def _sum(self, primal: np.ndarray, terms: list[np.ndarray]) -> np.ndarray:
        return (
            self.pair(primal, self.outer.apply(sympy.Add, *terms)) if terms[1:] else self.pair(primal, *terms)
        )


def _moving(operands: Sequence[np.ndarray]) -> list[int]:
    return [position for position, operand in enumerate(operands) if operand["moves"].any()]
