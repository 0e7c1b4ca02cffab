"""The memory that an RTRL learner takes for a call, beside what its Runners do."""

import math
from functools import lru_cache
from typing import NamedTuple

from srngen.online.tangents import Tangents
from srngen.runtime.needs import Needs

# The sensitivities before and after the newest step are kept, and a call makes both anew.
COPIES = 4
# A long call goes in parts, whose inputs and outputs take at most this share of `memory_limit`.
_PART = 1 / 16


class Reserve(NamedTuple):
    # The steps of one part.
    length: int
    # In bytes: the most that the learner holds at once, and what each Runner has to leave to it.
    peak: int
    beside_runners: int


class Reserves:
    def __init__(self, tangents: Tangents, limit: float | None) -> None:
        self.tangents, self.limit = tangents, limit
        self.find = lru_cache(maxsize=256)(self._find)

    def _find(self, needs: Needs, steps: int, masks: int, recorded: int) -> Reserve:
        """For a call with so many of lengths and resets, by a learner that has some steps `recorded`."""
        tangents, batch, size = self.tangents, self.tangents.batch, self.tangents.nbytes
        step_bytes = tangents.step_bytes + needs.returned(1, batch, False)
        room = min(tangents.backend.segment_bytes // 2, (self.limit or math.inf) * _PART)
        length = int(max(1, min(steps - 1, room // (step_bytes + 1))))
        # A step has its own parameters, inputs and state, and `gradient` makes as much twice over.
        arguments = needs.itemsize * (needs.weights + batch * needs.state) + needs.kept_inputs(1, batch)
        besides = (recorded + 1) * (needs.recording(1, batch) + arguments) + 2 * arguments
        besides += tangents.fixed_bytes + length * step_bytes
        # Each mask picks some sequences' sensitivities, into one more copy.
        peak = besides + max((COPIES + masks) * size, 2 * size + tangents.gradient_bytes)
        return Reserve(length, peak, besides + (COPIES - 1) * size if self.limit else 0)
