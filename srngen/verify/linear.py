"""Sums of an array's own elements. Each is a linear map that knows its transpose, which carries adjoints."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RunningSum:
    axis: int
    backwards: bool = False

    def __call__(self, array: np.ndarray) -> np.ndarray:
        if self.backwards:
            return np.flip(np.flip(array, self.axis).cumsum(self.axis), self.axis)
        return array.cumsum(self.axis)

    @property
    def transposed(self) -> "LinearMap":
        return RunningSum(self.axis, not self.backwards)


@dataclass(frozen=True)
class SumInto:
    """Row i of `size` is the sum of the rows whose index is i."""

    index: np.ndarray
    size: int

    def __call__(self, array: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.size, *array.shape[1:]), array.dtype)
        np.add.at(sums, self.index, array)
        return sums

    @property
    def transposed(self) -> "LinearMap":
        return Rows(self.index, self.size)


@dataclass(frozen=True)
class Rows:
    """Some of `size` rows, by their index."""

    index: np.ndarray
    size: int

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return array[self.index]

    @property
    def transposed(self) -> "LinearMap":
        return SumInto(self.index, self.size)


LinearMap = RunningSum | SumInto | Rows
