"""What a user may ask of a backend, checked without importing any."""

from dataclasses import dataclass

from srngen.errors import InputError

# Of the cuda backend's loops, from the fastest to the most general.
STRATEGIES = ("resident", "grid", "stepwise")


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    strategy: str | None = None


def checked_strategy(strategy: str | None) -> str | None:
    if strategy not in (None, *STRATEGIES):
        raise InputError(f"Unknown strategy {strategy!r}; choose from {', '.join(STRATEGIES)}.")
    return strategy
