"""How many steps run at a time, and whether the tape is kept or recomputed."""

import math
from typing import NamedTuple

from srngen.backends.base import Backend
from srngen.errors import TooLargeError
from srngen.ir.nodes import Rank, Source, View
from srngen.ir.program import Program, multiply_adds

# A call this small is assumed to fit, which spares it asking the system what is free.
_SMALL = 64 << 20
# A step costs about as much for fewer sequences as for this many, since it has to read the weights anyway.
_FULL_BATCH = 8
_STEP_OVERHEAD = 2000


class Spans(NamedTuple):
    length: int
    recompute: bool = False


class Budget:
    def __init__(
        self,
        backend: Backend,
        programs: dict[str, Program],
        working: dict[str, int],
        itemsize: int,
        limit: int | None,
    ) -> None:
        self.backend, self.limit = backend, limit
        infer = programs["infer"]
        self.work = multiply_adds(infer.nodes) + _STEP_OVERHEAD
        # All in bytes: for a call, for a sequence, or for one step of a sequence.
        constants = [x for x in infer.nodes if x.rank == Rank.CONSTANT and not isinstance(x, View)]
        self.weights = itemsize * sum(x.size for x in constants if isinstance(x, Source))
        self.state = itemsize * sum(delay.length * delay.size for delay in infer.feeds)
        self.working = {name: itemsize * size for name, size in working.items()}
        self.results = {
            (name, group): itemsize
            * sum(
                node.size
                for result, node in program.results.items()
                if result.group == group and result.rank == Rank.STEP
            )
            for name, program in programs.items()
            for group in ("outputs", "tape", "d_inputs")
        }

    def spans(self, steps: int, batch: int, training: bool) -> Spans:
        outputs = batch * self.results["infer", "outputs"]
        tape = batch * self.results["forward", "tape"] if training else 0
        passes = ("forward", "backward") if training else ("infer",)
        working = batch * max(self.working[name] for name in passes)
        returned = outputs + (batch * self.results["backward", "d_inputs"] if training else 0)
        state, weights = batch * self.state, self.weights * (3 if training else 1)
        fixed = weights + 2 * state

        limit = self.limit
        if steps * (returned + working + tape) + fixed > _SMALL:
            free = self.backend.free_memory()
            if (needed := steps * returned + fixed) > free:
                raise TooLargeError(f"This call's results need {_size(needed)}, and {_size(free)} is free.")
            limit = limit or (free - steps * returned) * 2 // 3
        room = (limit or math.inf) - fixed

        longest = int(min(steps, self.backend.span_work / (self.work * max(batch, _FULL_BATCH))))
        comfortable = max(self.backend.span_bytes, steps * outputs // 2)
        if longest == steps and steps * working <= comfortable and steps * (working + tape) <= room:
            return Spans(steps)

        # Each span's results are made apart and then copied into the whole.
        per_step = working + returned + 1
        length = max(1, min(longest, self.backend.span_bytes // per_step, -(-steps // 4)))
        kept = steps * tape + training * -(-steps // length) * (self.weights + state)
        if (fitting := (room - kept) // per_step) >= (length if training else 1):
            return Spans(int(min(length, fitting)))

        def recomputing(length: int) -> int:
            return length * (per_step + tape) + training * -(-steps // length) * state

        leanest = max(1, min(steps, math.isqrt(training * steps * state // (per_step + tape))))
        length = max(leanest, min(length, self.backend.span_bytes // (per_step + tape)))
        while length > leanest and recomputing(length) > room:
            length = max(leanest, length // 2)
        if recomputing(length) > room:
            needed = _size(recomputing(length) + fixed)
            raise TooLargeError(
                f"This call needs {needed} of working memory; memory_limit is {_size(limit or 0)}."
            )
        return Spans(length, recompute=True)


def require(backend: Backend, needed: int, limit: float | None, purpose: str) -> None:
    if limit is not None and needed > limit:
        raise TooLargeError(f"{purpose} needs {_size(needed)}; memory_limit is {_size(limit)}.")
    if needed > _SMALL and needed > (free := backend.free_memory()):
        raise TooLargeError(f"{purpose} needs {_size(needed)}, and {_size(free)} is free.")


def _size(count: float) -> str:
    return (
        f"{count / 1e9:,.1f} GB"
        if count >= 1e9
        else f"{count / 1e6:.1f} MB"
        if count >= 1e6
        else f"{count:,} bytes"
    )
