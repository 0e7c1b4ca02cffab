"""The memory that a pass takes, as a function of T and B."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from srngen.ir.nodes import Delay, Rank
from srngen.ir.program import Program


class Working(Protocol):
    """All that a pass allocates besides its results and its tape, in elements."""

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
    def of(size: int, rank: Rank) -> "Footprint":
        return Footprint(*(size * (rank == each) for each in Rank))

    @staticmethod
    def total(parts: Iterable["Footprint"]) -> "Footprint":
        return Footprint(*map(sum, zip(*parts, strict=True)))

    @staticmethod
    def largest(parts: Iterable["Footprint"]) -> "Footprint":
        return Footprint(*map(max, zip(*parts, strict=True)))


def results_footprint(program: Program, group: str) -> Footprint:
    results = [(result, node) for result, node in program.results.items() if result.group == group]
    histories = [x.length * x.size for _, x in results if group == "tape" and isinstance(x, Delay)]
    return Footprint.total(
        [Footprint(0, sum(histories)), *(Footprint.of(x.size, y.rank) for y, x in results)]
    )
