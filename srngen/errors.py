"""The mistakes that a user can make. Any other exception is a fault in srngen."""

import linecache
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    """A line of a spec."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.path).name}:{self.line}"


class SpecError(Exception):
    """A mistake in a spec: where it is, what it is, the line itself, and how to mend it."""

    def __init__(self, mistake: str, where: Location | None = None, fix: str = "") -> None:
        lines = [f"{where}: {mistake}" if where else mistake]
        if where and (text := linecache.getline(where.path, where.line).strip()):
            lines.append(f"    {text}")
        super().__init__("\n".join([*lines, fix] if fix else lines))


class InputError(ValueError, RuntimeError):
    """A mistake in a call. For a wrong shape, NumPy raises the first base and PyTorch the second."""


class TooLargeError(InputError, MemoryError):
    """A call that cannot fit in memory, refused before anything is allocated."""
