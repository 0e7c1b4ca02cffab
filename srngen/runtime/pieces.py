"""A call as pieces: some steps of all sequences, of a run of them, or of those that have not yet ended."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from srngen.backends.base import Arrays


class Axes(NamedTuple):
    """Where an array has its batch, and whether the axis before that is time."""

    batch: int
    timed: bool


class Piece(NamedTuple):
    start: int
    stop: int
    batch: int
    # None stands for all.
    sequences: np.ndarray | slice | None = None

    @property
    def steps(self) -> int:
        return self.stop - self.start

    @property
    def columns(self) -> np.ndarray | slice:
        return slice(None) if self.sequences is None else self.sequences

    def take(self, arrays: Arrays, axes: Mapping[str, Axes]) -> Arrays:
        """This piece of each array that has `axes`, contiguous. Of only some sequences, it is a copy."""
        during = {
            name: x[self.start : self.stop] if axes[name].timed else x
            for name, x in arrays.items()
            if name in axes
        }
        if self.sequences is None:
            return during
        if isinstance(self.sequences, slice):
            return {name: arrays[name][self.place(axes[name])].copy() for name in during}
        return {name: array.take(self.sequences, axes[name].batch) for name, array in during.items()}

    def place(self, axes: Axes) -> tuple[slice | np.ndarray, ...]:
        """The index of this piece in a whole array."""
        before = slice(self.start, self.stop) if axes.timed else slice(None)
        return *[before] * axes.batch, self.columns

    def put(self, whole: Arrays, part: Arrays, axes: Mapping[str, Axes]) -> None:
        """Write what has steps, and add what is summed over them."""
        for name, array in part.items():
            if axes[name].timed:
                whole[name][self.place(axes[name])] = array
            else:
                whole[name][self.place(axes[name])] += array

    def update(self, state: Arrays, part: Arrays, axes: Mapping[str, Axes]) -> Arrays:
        """The whole state, given this piece's new one."""
        if self.sequences is None:
            return part
        for name, array in part.items():
            state[name][self.place(axes[name])] = array
        return state


class EvenPieces(Sequence[Piece]):
    """Each is made when it is asked for, since there may be millions."""

    def __init__(self, steps: int, batch: int, length: int, width: int) -> None:
        self.starts, self.firsts = range(0, steps, length), range(0, batch, width)

    def __len__(self) -> int:
        return len(self.starts) * len(self.firsts)

    def __getitem__(self, index: Any) -> Any:
        starts, firsts = self.starts, self.firsts
        span, run = divmod(range(len(self))[index], len(firsts))
        start, first = starts[span], firsts[run]
        stop, last = min(start + starts.step, starts.stop), min(first + firsts.step, firsts.stop)
        return Piece(start, stop, last - first, slice(first, last) if len(firsts) > 1 else None)


def thinning_pieces(lengths: np.ndarray, longest: int, fewest_rows: int) -> list[Piece]:
    """A new piece starts when a quarter of the sequences in one have ended."""
    pieces, start, ends = [], 0, np.sort(lengths)[::-1].tolist()
    while (live := np.flatnonzero(lengths > start)).size:
        stop = max(ends[len(live) * 3 // 4], start + fewest_rows // len(live))
        stop = min(stop, start + longest, ends[0])
        pieces.append(Piece(start, stop, len(live), None if len(live) == len(lengths) else live))
        start = stop
    return pieces


def steps_run(pieces: Iterable[Piece], batch: int) -> np.ndarray:
    """By each sequence, its padding included."""
    steps = np.zeros(batch, np.int64)
    for piece in pieces:
        steps[piece.place(Axes(0, False))] = piece.stop
    return steps
