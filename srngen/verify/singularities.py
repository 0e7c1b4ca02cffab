"""Whether a trial meets a pole, a branch point or an overflow, where two right methods may differ."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from srngen.verify.arithmetic import Subscripts, numeric, slopes
from srngen.verify.differences import ComplexStep, as_complex
from srngen.verify.interpreter import interpret
from srngen.verify.linear import LinearMap
from srngen.verify.trial import Trial, remembered


class Marks(ComplexStep):
    """An imaginary part is only a mark: 0 on a constant, 1 on a variable, and NaN after a singular point."""

    def watch(self, array: np.ndarray) -> np.ndarray:
        return as_complex(array.real, np.maximum(array.imag, 1))

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        values = [operand.real for operand in operands]
        result = numeric(function, len(values))(*values)
        marks = [
            np.where(np.isfinite(slope) | (x.imag == 0), x.imag, np.nan)
            for x, slope in zip(operands, slopes(function, len(values))(*values), strict=True)
        ]
        # An infinity that the spec itself wrote, as the start of a running maximum, is an ordinary value.
        arises = np.isnan(result) | np.isinf(result) & reduce(np.logical_and, map(np.isfinite, values))
        return as_complex(result, np.where(arises, np.nan, reduce(np.maximum, marks)))

    def contract(self, einsum: Subscripts, operands: Sequence[np.ndarray]) -> np.ndarray:
        value = super().contract(einsum, [operand.real for operand in operands])
        mark = np.max([operand.imag.max() for operand in operands])
        return as_complex(value, np.where(np.isfinite(value), mark, np.nan))

    def linear(self, sums: LinearMap, operand: np.ndarray) -> np.ndarray:
        return as_complex(sums(operand.real), np.minimum(sums(operand.imag), 1))


@remembered
def is_singular(trial: Trial) -> bool:
    """A branch that is not selected does not count, since it must add exactly zero."""
    trace = interpret(trial, Marks())
    return any(np.isnan(array).any() for array in (*trace.outputs.values(), *trace.state.values()))
