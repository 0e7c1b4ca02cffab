"""What generated C assumes of a processor."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    # The instruction set's letter in glibc's vector math library, if it has one.
    libmvec: str = ""

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def widest_panel(self) -> int:
        """How many vectors wide a tile of a matrix product is at most."""
        return self.registers // 8

    def tile_heights(self, vectors: int) -> list[int]:
        """The rows that a tile may have. Its sums, a row of weights and one factor fill the registers."""
        tallest = min(8, (self.registers - vectors - 1) // vectors)
        return [tallest, *(height for height in (4, 2, 1) if height < tallest)]


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 64, 32, "e"),
        Target("avx2", 32, 16, "d"),
        Target("neon", 16, 32),
        Target("generic", 16, 16),
    )
}

# The functions of math.h that glibc 2.35 has for whole vectors. Any other is called lane by lane.
LIBMVEC_FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "hypot", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
