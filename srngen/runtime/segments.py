"""A call as segments: some steps of all sequences, of a run of them, or of those that have not yet ended."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from srngen.backends.base import Arrays


class Axes(NamedTuple):
    """Where an array has its batch, and whether the axis before that is time."""

    batch: int
    timed: bool


class Segment(NamedTuple):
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
        """This segment of each array that has `axes`, contiguous. Of only some sequences, it is a copy."""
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
        """The index of this segment in a whole array."""
        before = slice(self.start, self.stop) if axes.timed else slice(None)
        return *[before] * axes.batch, self.columns

    def put(self, whole: Arrays, own: Arrays, axes: Mapping[str, Axes]) -> None:
        """Write what has steps, and add what is summed over them."""
        for name, array in own.items():
            if axes[name].timed:
                whole[name][self.place(axes[name])] = array
            else:
                whole[name][self.place(axes[name])] += array

    def update(self, state: Arrays, own: Arrays, axes: Mapping[str, Axes]) -> Arrays:
        """The whole state, given this segment's new one."""
        if self.sequences is None:
            return own
        for name, array in own.items():
            state[name][self.place(axes[name])] = array
        return state


class EvenSegments(Sequence[Segment]):
    """Each is made when it is asked for, since there may be millions."""

    def __init__(self, steps: int, batch: int, length: int, width: int) -> None:
        self.starts, self.firsts = range(0, steps, length), range(0, batch, width)

    def __len__(self) -> int:
        return len(self.starts) * len(self.firsts)

    def __getitem__(self, index: Any) -> Any:
        starts, firsts = self.starts, self.firsts
        segment, run = divmod(range(len(self))[index], len(firsts))
        start, first = starts[segment], firsts[run]
        stop, last = min(start + starts.step, starts.stop), min(first + firsts.step, firsts.stop)
        return Segment(start, stop, last - first, slice(first, last) if len(firsts) > 1 else None)


def thinning_segments(lengths: np.ndarray, longest: int, fewest_rows: int) -> list[Segment]:
    """A new segment starts when a quarter of the sequences in one have ended."""
    segments, start, ends = [], 0, np.sort(lengths)[::-1].tolist()
    while (live := np.flatnonzero(lengths > start)).size:
        stop = max(ends[len(live) * 3 // 4], start + fewest_rows // len(live))
        stop = min(stop, start + longest, ends[0])
        segments.append(Segment(start, stop, len(live), None if len(live) == len(lengths) else live))
        start = stop
    return segments


def steps_run(segments: Iterable[Segment], batch: int) -> np.ndarray:
    """How many steps these segments run of each sequence, its padding included."""
    steps = np.zeros(batch, np.int64)
    for segment in segments:
        steps[segment.place(Axes(0, False))] = segment.stop
    return steps
