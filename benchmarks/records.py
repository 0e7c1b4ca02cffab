"""Finished rows, kept as one line of JSON each so that a run can stop at any point."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.rows import Row

OURS = "srngen"


@dataclass
class Result:
    """One contestant's part in a row. It is timed only if it ran and agreed with srngen."""

    peer: str
    variant: str
    tf32: bool
    error: float | None = None
    seconds: float | None = None
    peak_bytes: int | None = None
    failure: str | None = None
    shortcut: str = ""  # the other algorithm by which it skips work


@dataclass
class Record:
    cell: str
    row: str
    mode: str
    machine: str
    product_rate: float
    operations: int
    results: list[Result]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.cell, self.row, self.mode

    @property
    def steps(self) -> int:
        return Row.parse(self.row).T

    @property
    def ours(self) -> Result:
        return self.results[0]

    def best(self, peer: str | None = None, tf32: bool = False) -> Result | None:
        """The fastest variant of one peer, or of all of them."""
        timed = [r for r in self.results[1:] if r.seconds and r.tf32 == tf32 and peer in (None, r.peer)]
        return min(timed, key=lambda result: result.seconds or 0, default=None)

    @property
    def ratio(self) -> float | None:
        """How many times faster srngen is than the best peer at equal precision."""
        best = self.best()
        return best.seconds / self.ours.seconds if best and best.seconds and self.ours.seconds else None

    @property
    def shortcut(self) -> str:
        best = self.best()
        return best.shortcut if best else ""

    @property
    def sound(self) -> bool:
        """Whether srngen ran, and agrees with every float32 peer that ran."""
        disagreeing = [r for r in self.results if r.failure and r.error is not None and not r.tf32]
        return not self.ours.failure and not disagreeing


def append(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(asdict(record)), file=file)


def load(path: Path) -> list[Record]:
    """The newest record of each row."""
    records = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        fields = json.loads(line)
        record = Record(**fields | {"results": [Result(**result) for result in fields["results"]]})
        records[record.key] = record
    return list(records.values())
