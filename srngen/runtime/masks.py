"""A call's lengths and resets, as the flags that a masked Program reads."""

import math
from types import ModuleType

import numpy as np

from srngen.backends.base import Array, Arrays
from srngen.ir.masks import OwnNames
from srngen.ir.nodes import Delay, Source
from srngen.ir.program import Program
from srngen.runtime.arrays import counting
from srngen.runtime.call import Call
from srngen.runtime.segments import Segment

# The bytes of the counts, indices and booleans that are made for each step or lag of a sequence.
_INDEX_BYTES = 32


class Masking:
    """The flags that one Program reads."""

    def __init__(self, step: Program, names: OwnNames, dtype: np.dtype) -> None:
        read = {x.name for x in step.nodes if isinstance(x, Source)}
        self.dtype, self.live = dtype, names.live
        self.long = [delay for delay in step.feeds if delay.length > 1]
        self.longest = max((delay.length for delay in step.feeds), default=1)
        # The steps that each flag looks back over for a reset.
        self.windows = {name: x.length for x in step.feeds if (name := names.reset(x.length)) in read}
        self.since_reset = names.since_reset
        self.flags = read & {self.live, self.since_reset, *self.windows}
        self.resets = bool(self.flags - {self.live})
        # If each sequence is itself a batch, the flags, the lengths and the resets have an axis for that.
        self.inner_batch = next(
            (x.shape for x in step.nodes if isinstance(x, Source) and x.name in self.flags), ()
        )

    def needs(self, batch: int, length: int, width: int, training: bool) -> int:
        """The bytes that a call's Masks take, in segments of this length and width."""
        if not self.flags:
            return 0
        row = len(self.flags) * self.dtype.itemsize + (_INDEX_BYTES if self.long else 8 // width + 3)
        row += _INDEX_BYTES * (self.since_reset in self.flags)
        lags = [delay.length * delay.size for delay in self.long]
        copies = 2 * max(lags, default=0) + training * sum(lags)
        inner = math.prod(self.inner_batch)
        sequence = _INDEX_BYTES * self.longest * inner + copies * self.dtype.itemsize
        return length * width * inner * row + batch * sequence


class Masks:
    """A call's flags, and two corrections to the final state of delays longer than one step.

    Past its length a sequence keeps circulating such a delay's values, which leaves them rotated. And a reset
    only hides the values from before it as they come out, so those still inside have to be replaced.
    """

    def __init__(self, xp: ModuleType, call: Call, masking: Masking) -> None:
        self.xp, self.masking, self.long, self.resets = xp, masking, masking.long, call.resets
        # The number of steps that the kernels run: one for all sequences, or an array with one for each.
        self.steps: Array = call.steps
        shape = (call.batch, *masking.inner_batch)
        self.lengths = xp.full(shape, call.steps) if call.lengths is None else call.lengths.copy()
        self.last_reset = None
        if self.long and call.resets is not None and call.steps:
            # A reset before these steps has left nothing inside any delay.
            recent = xp.maximum(self.lengths - 1 - self._counting(0, masking.longest), 0)
            found = call.resets[self._at(recent)] & (self.lengths > 0)
            self.last_reset = xp.where(found, recent, -(2**31)).max(axis=0)

    def flags(self, segment: Segment) -> Arrays:
        xp, masking, sequences, flags = self.xp, self.masking, segment.columns, {}
        first = max(segment.start + 1 - masking.longest, 0) if masking.resets else segment.start
        live, skipped = (
            self._counting(first, segment.stop) < self.lengths[sequences],
            segment.start - first,
        )
        if masking.live in masking.flags:
            flags[masking.live] = live[skipped:].astype(masking.dtype)
        if self.resets is not None and masking.resets:
            live &= self.resets[first : segment.stop, sequences]
            count = xp.cumsum(live, axis=0, dtype=np.int32) if self.long else live
            for name, length in masking.windows.items():
                recent = live
                if length > 1:
                    recent = count > 0
                    recent[length:] = count[length:] > count[:-length]
                flags[name] = recent[skipped:].astype(masking.dtype)
            if masking.since_reset in masking.flags:
                flags[masking.since_reset] = self._since_reset(live, count)[skipped:].astype(masking.dtype)
        return flags

    def _since_reset(self, resets: Array, count: Array) -> Array:
        """`count` is the running count of the resets. CuPy has no running maximum to do this with."""
        xp, longest = self.xp, self.masking.longest
        steps = self._counting(0, len(resets))
        # Row n holds the step of each sequence's nth reset, and row 0 a step long before any.
        when = xp.empty((len(resets) + 1, *resets.shape[1:]), np.int64)
        when[self._at(count * resets)] = xp.where(resets, steps, -longest)
        return xp.minimum(steps - when[self._at(count)], longest)

    def settle(self, state: Arrays, initial: Arrays) -> None:
        """Correct a final state in place. `initial` has each initial value, as (B, *shape)."""
        for delay in self.long:
            rows = self._rows(state, delay)
            rows[...] = self._rotated(rows, self.lengths - self.steps)
            if self.last_reset is not None:
                rows[...] = self.xp.where(self._stale(delay), initial[delay.state.name], rows)

    def unsettle(self, d_state: Arrays) -> tuple[Arrays, Arrays]:
        """The adjoint of `settle`: the cotangents of the uncorrected state and of the initial values."""
        d_state = d_state | {name: d_state[name].copy() for name in {x.state.name for x in self.long}}
        d_initial: Arrays = {}
        for delay in self.long:
            rows, name = self._rows(d_state, delay), delay.state.name
            if self.last_reset is not None:
                stale = self._stale(delay)
                d_initial[name] = d_initial.get(name, 0) + self.xp.where(stale, rows, 0).sum(axis=0)
                rows[...] = self.xp.where(stale, 0, rows)
            rows[...] = self._rotated(rows, self.steps - self.lengths)
        return d_state, d_initial

    def _rows(self, state: Arrays, delay: Delay) -> Array:
        return state[delay.state.name][delay.start : delay.start + delay.length]

    def _rotated(self, rows: Array, by: Array) -> Array:
        return rows[self._at((self._counting(0, len(rows)) + by) % len(rows))]

    def _counting(self, start: int, stop: int) -> Array:
        return counting(self.xp, start, stop, self.lengths.ndim)

    def _at(self, rows: Array) -> tuple[Array, ...]:
        """The index that takes these rows, each from its own sequence."""
        axes = rows.shape[1:]
        return rows, *(counting(self.xp, 0, size, len(axes) - 1 - axis) for axis, size in enumerate(axes))

    def _stale(self, delay: Delay) -> Array:
        fed_at = self.lengths - delay.length + self._counting(0, delay.length)
        return (fed_at < self.last_reset).reshape(
            *fed_at.shape, *[1] * (len(delay.shape) - len(self.masking.inner_batch))
        )
