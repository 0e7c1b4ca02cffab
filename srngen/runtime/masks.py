"""A call's lengths and resets, as the flags that a masked Program reads."""

from collections.abc import Iterable
from types import ModuleType

import numpy as np

from srngen.backends.base import Array, Arrays
from srngen.ir.masks import LIVE, reset_flag
from srngen.ir.nodes import Delay
from srngen.runtime.call import Call


class Masks:
    """The flags, and two corrections to the final state of delays longer than one step.

    Past its length a sequence keeps circulating such a delay's values, which leaves them rotated. And a reset
    only hides the values from before it as they come out, so those still inside have to be replaced.
    """

    def __init__(self, xp: ModuleType, call: Call, delays: Iterable[Delay], dtype: np.dtype) -> None:
        self.xp, self.flags = xp, {}
        # How many the kernels run: of all sequences, or of each.
        self.steps: Array = call.steps
        self.long = [delay for delay in delays if delay.length > 1]
        self.lengths = xp.full(call.batch, call.steps) if call.lengths is None else call.lengths.copy()
        self.last_reset = None
        steps = xp.arange(call.steps)[:, None]
        live = steps < self.lengths
        if call.lengths is not None:
            self.flags[LIVE] = live.astype(dtype)
        if call.resets is not None:
            resets = call.resets & live
            count = xp.cumsum(resets, axis=0, dtype=np.int32) if self.long else resets
            for length in {delay.length for delay in delays}:
                recent = resets
                if length > 1:
                    recent = count > 0
                    recent[length:] = count[length:] > count[:-length]
                self.flags[reset_flag(length)] = recent.astype(dtype)
            if self.long and call.steps:
                self.last_reset = xp.where(resets, steps, -(2**31)).max(axis=0)

    def settle(self, state: Arrays, initial: Arrays) -> None:
        """Correct a final state in place. `initial` has each initial value, as (B, *shape)."""
        for delay in self.long:
            rows = self._rows(state, delay)
            rows[...] = self._rotated(rows, self.lengths - self.steps)
            if self.last_reset is not None:
                rows[...] = self.xp.where(self._stale(delay), initial[delay.state.name], rows)

    def unsettle(self, d_state: Arrays) -> tuple[Arrays, Arrays]:
        """The adjoint of `settle`: the cotangents of the uncorrected state and of the initial values."""
        d_state = d_state | {delay.state.name: d_state[delay.state.name].copy() for delay in self.long}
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
        return rows[(self.xp.arange(len(rows))[:, None] + by) % len(rows), self.xp.arange(len(by))]

    def _stale(self, delay: Delay) -> Array:
        fed_at = self.lengths - delay.length + self.xp.arange(delay.length)[:, None]
        return (fed_at < self.last_reset).reshape(*fed_at.shape, *[1] * len(delay.shape))
