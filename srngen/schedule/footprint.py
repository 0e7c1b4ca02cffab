"""The memory that an entry point takes, as a function of T and B."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from srngen.ir.nodes import Delay, Variability
from srngen.ir.program import Program


class Working(Protocol):
    """All that an entry point allocates besides its results and its tape, in elements."""

    @property
    def per_row(self) -> int:
        """What one more step of one sequence adds to a long call."""

    def at(self, steps: int, batch: int) -> int:
        """A bound, which holds for fewer steps or sequences too."""


class Footprint(NamedTuple):
    """`constant + per_sequence * B + per_row * T * B` elements."""

    constant: int = 0
    per_sequence: int = 0
    per_row: int = 0

    def at(self, steps: int, batch: int) -> int:
        return self.constant + batch * (self.per_sequence + steps * self.per_row)

    @staticmethod
    def of(size: int, variability: Variability) -> "Footprint":
        return Footprint(*(size * (variability == each) for each in Variability))

    @staticmethod
    def total(parts: Iterable["Footprint"]) -> "Footprint":
        return Footprint(*map(sum, zip(*parts, strict=True)))

    @staticmethod
    def largest(parts: Iterable["Footprint"]) -> "Footprint":
        return Footprint(*map(max, zip(*parts, strict=True)))


def results_footprint(program: Program, collection: str) -> Footprint:
    results = [(result, node) for result, node in program.results.items() if result.collection == collection]
    histories = [x.length * x.size for _, x in results if collection == "tape" and isinstance(x, Delay)]
    return Footprint.total(
        [Footprint(0, sum(histories)), *(Footprint.of(x.size, y.variability) for y, x in results)]
    )
