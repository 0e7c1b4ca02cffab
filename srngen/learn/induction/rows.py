"""The rows of a file of labelled strings, whatever its format, and the Sample that they make."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from srngen.errors import InputError
from srngen.learn.induction.samples import Sample


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def error(self, mistake: str) -> InputError:
        return InputError(f"{self.file}:{self.number}: {mistake}")


class Row(NamedTuple):
    line: Line
    symbols: tuple[str, ...]
    label: bool


class Rows(NamedTuple):
    """The alphabet is None where the file does not state one. `skipped` are its titles and headings."""

    rows: list[Row]
    alphabet: Sequence[str] | None = None
    skipped: Sequence[Line] = ()

    def sample(self, noisy: bool = False) -> Sample:
        """If the labels are `noisy`, a string that has both takes the commoner, and a tie leaves it out."""
        first: dict[tuple[str, ...], Row] = {}
        votes = Counter[Sequence[str]]()
        for row in self.rows:
            votes[row.symbols] += 1 if row.label else -1
            if (earlier := first.setdefault(row.symbols, row)).label != row.label and not noisy:
                here, there = ("accepted", "rejected") if row.label else ("rejected", "accepted")
                raise row.line.error(
                    f"The labels contradict each other: the same string is {here} on line {row.line.number} "
                    f"and {there} on line {earlier.line.number}. If some labels are wrong, give their share "
                    "as the noise."
                )
        alphabet = self.alphabet or sorted({symbol for string in votes for symbol in string})
        return Sample.of({string: vote > 0 for string, vote in votes.items() if vote}, alphabet)
