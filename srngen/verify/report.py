"""What was checked, and how it came out."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from srngen.errors import Location

if TYPE_CHECKING:
    from rich.console import Group


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "could not run"


COLOURS = {Status.PASSED: "green", Status.FAILED: "bold red", Status.NOT_RUN: "yellow"}


@dataclass(frozen=True)
class Row:
    """One check. `error` is its largest relative error; `reason` says what failed, or what could not run."""

    check: str
    status: Status
    error: float | None = None
    tolerance: float | None = None
    reason: str = ""

    def __str__(self) -> str:
        figures = "" if self.error is None else f", error {self.error:.1e} against {self.tolerance:.0e}"
        return f"{self.check}: {self.status}{figures}" + (f". {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Unchecked:
    """A branch, a slope or a lag in which a fault would have passed."""

    where: Location
    what: str

    def __str__(self) -> str:
        return f"{self.where}: unchecked: {self.what}"


@dataclass(frozen=True)
class Coverage:
    """How many of the spec's slopes, branches and lags every check of gradients in float64 reached."""

    reached: int
    total: int
    unchecked: tuple[Unchecked, ...]

    def __str__(self) -> str:
        share = "all" if self.reached == self.total else f"{self.reached} of"
        return f"The draws reached {share} {self.total} slopes, branches and lags."


@dataclass(frozen=True)
class Report:
    """The checks of one spec: of its gradients against the equations, and of each backend against those."""

    name: str
    sizes: Mapping[str, int]
    derivation: tuple[Row, ...]
    backends: tuple[Row, ...]
    coverage: Coverage
    # What is amiss with the cell itself, and the backends that were passed over.
    warnings: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.derivation + self.backends

    @property
    def ok(self) -> bool:
        """Nothing failed, and the gradients were in fact checked, as the first two rows do."""
        checked = any(row.status is Status.PASSED for row in self.derivation[:2])
        return checked and all(row.status is not Status.FAILED for row in self.rows)

    @property
    def complete(self) -> bool:
        """Every row passed with no note, the draws reached everything, and there is no warning."""
        whole = all(row.status is Status.PASSED and not row.reason for row in self.rows)
        return whole and not self.coverage.unchecked and not self.warnings

    @property
    def title(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        verdict = "verified" if self.complete else "verified, but see below" if self.ok else "NOT verified"
        return f"{self.name}{f' ({sizes})' if sizes else ''}: {verdict}"

    @property
    def remarks(self) -> list[str]:
        absent = [
            f"The {name} backend does not run on this machine, and was not checked." for name in self.absent
        ]
        return [str(self.coverage), *map(str, self.coverage.unchecked), *self.warnings, *absent]

    def __str__(self) -> str:
        return "\n  ".join([self.title, *map(str, self.rows), *self.remarks])

    def __rich__(self) -> "Group":
        """A table, with each distinct reason once beneath it."""
        from rich import box
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        reasons = dict.fromkeys(row.reason for row in self.rows if row.reason)
        marks = {reason: f"({number})" for number, reason in enumerate(reasons, 1)}
        table = Table("check", "result", "error", "tolerance", "note", box=box.SIMPLE_HEAD, show_edge=False)
        for row in self.rows:
            figures = ("", "") if row.error is None else (f"{row.error:.1e}", f"{row.tolerance:.0e}")
            table.add_row(row.check, Text(row.status, COLOURS[row.status]), *figures, marks.get(row.reason))
        notes = [Text(f"{mark} {reason}") for reason, mark in marks.items()]
        return Group(Text(self.title, "bold"), table, *notes, *map(Text, self.remarks), Text())
