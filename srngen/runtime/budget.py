"""How many steps run at a time, and whether the tape is kept or recomputed."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Backend
from srngen.errors import TooLargeError
from srngen.ir.nodes import Rank, Source
from srngen.ir.program import Program, multiply_adds
from srngen.runtime.call import Call
from srngen.runtime.pieces import Piece, thinning_pieces

# A call this small is assumed to fit, which spares it asking the system what is free.
_SMALL = 64 << 20
# A step costs about as much for fewer sequences as for this many, since it has to read the weights anyway.
_FULL_BATCH = 8
_STEP_OVERHEAD = 2000
# Below this many multiply-adds a step, what each worker holds is too little to count.
_THREADED = 100_000
# A piece of a call is worth starting for this many rows, or this many multiply-adds if that is more.
_PIECE_ROWS, _PIECE_WORK = 192, 20_000_000
# Gathering or scattering an element takes as long as this many multiply-adds.
_COPY_WORK = 48


class Spans(NamedTuple):
    length: int
    recompute: bool = False


class _Needs(NamedTuple):
    """In bytes, for a whole batch: at each step, and then for the call."""

    outputs: int
    # The outputs, and the inputs' gradients.
    returned: int
    working: int
    tape: int
    state: int
    weights: int
    # Of the weights: packed, on the tape, and each worker's share of their gradient.
    copies: int

    @property
    def fixed(self) -> int:
        return self.copies * self.weights + 2 * self.state


class Budget:
    def __init__(
        self,
        backend: Backend,
        programs: dict[str, Program],
        working: dict[str, int],
        itemsize: int,
        limit: float | None,
    ) -> None:
        self.backend, self.limit, self.itemsize, self.working = backend, limit, itemsize, working
        infer = programs["infer"]
        self.work = multiply_adds(infer.nodes) + _STEP_OVERHEAD
        self.weights = sum(x.size for x in infer.nodes if x.rank == Rank.CONSTANT and isinstance(x, Source))
        self.state = sum(delay.length * delay.size for delay in infer.feeds)
        results = {result: node for program in programs.values() for result, node in program.results.items()}
        self.results = {
            group: sum(node.size for x, node in results.items() if x.group == group and x.rank == Rank.STEP)
            for group in ("outputs", "tape", "d_inputs")
        }
        inputs = [x for x in infer.nodes if x.rank == Rank.STEP and isinstance(x, Source)]
        self.copied = self.results["outputs"] + sum(x.size for x in inputs)
        tape, returned = self.results["tape"], self.results["outputs"] + self.results["d_inputs"]
        self.thin_tape = tape > 8 * returned and 16 * tape > multiply_adds(infer.nodes, per_element=0)
        self._if_small = lru_cache(maxsize=64)(self._spans_if_small)

    def spans(self, steps: int, batch: int, training: bool) -> Spans:
        if spans := self._if_small(steps, batch, training):
            return spans
        needs, free = self._needs(batch, training), self.backend.free_memory()
        if (needed := steps * needs.returned + needs.fixed) > free:
            raise TooLargeError(f"This call's results need {_size(needed)}, and {_size(free)} is free.")
        return self._divide(steps, batch, training, self.limit or (free - steps * needs.returned) * 2 // 3)

    def thinned(self, call: Call, spans: Spans, training: bool) -> list[Piece] | None:
        """Pieces that leave out the sequences that have ended, if that saves more than the copies cost.

        On a GPU it would not: sequences run side by side there, and the lengths would have to be fetched.
        """
        rows, fewest = call.steps * call.batch, max(_PIECE_ROWS, _PIECE_WORK // self.work)
        if call.lengths is None or self.backend.xp is not np or self.limit or rows < 2 * fewest:
            return None
        longest = min(
            spans.length, self.backend.span_bytes // (self._needs(call.batch, training).returned + 1) + 1
        )
        pieces = thinning_pieces(call.lengths, longest, fewest)
        cost = sum(x.steps * x.batch + fewest // 4 for x in pieces) * (self.work + _COPY_WORK * self.copied)
        return pieces if cost < 0.9 * rows * self.work else None

    def _spans_if_small(self, steps: int, batch: int, training: bool) -> Spans | None:
        needs = self._needs(batch, training)
        small = steps * (needs.returned + needs.working + needs.tape) + needs.fixed <= _SMALL
        return self._divide(steps, batch, training, self.limit or math.inf) if small else None

    def _needs(self, batch: int, training: bool) -> _Needs:
        row, results = batch * self.itemsize, self.results
        return _Needs(
            outputs=row * results["outputs"],
            returned=row * (results["outputs"] + training * results["d_inputs"]),
            working=row * max(self.working[x] for x in (("forward", "backward") if training else ("infer",))),
            tape=row * training * results["tape"],
            state=row * self.state,
            weights=self.itemsize * self.weights,
            copies=1 + training * (1 + (min(batch, self.backend.workers) if self.work > _THREADED else 1)),
        )

    def _divide(self, steps: int, batch: int, training: bool, limit: float) -> Spans:
        backend, needs = self.backend, self._needs(batch, training)
        room = limit - needs.fixed
        # A large tape that few products stand behind costs more to fault in than to compute again.
        wasteful = not self.limit and self.thin_tape and steps * needs.tape > backend.tape_bytes
        room_for_tape = 0 if wasteful else room
        affordable = backend.span_work / (self.work * max(batch / backend.workers, _FULL_BATCH))
        longest = int(min(steps, backend.span_steps, affordable))
        modest = steps * needs.working <= max(backend.span_bytes, steps * needs.outputs // 2)
        if longest == steps and modest and steps * (needs.working + needs.tape) <= room_for_tape:
            return Spans(steps)

        # Each span's results are made apart and then copied into the whole.
        per_step = needs.working + needs.returned + 1
        length = max(1, min(longest, backend.span_bytes // per_step, -(-steps // 4)))
        kept = steps * needs.tape + training * -(-steps // length) * (needs.weights + needs.state)
        if (fitting := min(length, (room_for_tape - kept) / per_step)) >= (length if training else 1):
            return Spans(int(fitting))

        def recomputing(length: int) -> int:
            return length * (per_step + needs.tape) + training * -(-steps // length) * needs.state

        balanced = math.isqrt(training * steps * needs.state // (per_step + needs.tape))
        leanest = int(max(1, min(steps, backend.span_steps, balanced)))
        length = max(leanest, min(length, backend.span_bytes // (per_step + needs.tape)))
        while length > leanest and recomputing(length) > room:
            length = max(leanest, length // 2)
        if recomputing(length) > room:
            needed = _size(recomputing(length) + needs.fixed)
            bound = "memory_limit is" if self.limit else "there is room for"
            raise TooLargeError(f"This call needs {needed} of working memory; {bound} {_size(limit)}.")
        return Spans(length, recompute=True)


def require(backend: Backend, needed: int, limit: float | None, purpose: str) -> None:
    if limit is not None and needed > limit:
        raise TooLargeError(f"{purpose} needs {_size(needed)}; memory_limit is {_size(limit)}.")
    if needed > _SMALL and needed > (free := backend.free_memory()):
        raise TooLargeError(f"{purpose} needs {_size(needed)}, and {_size(free)} is free.")


def _size(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count:,.0f} bytes"
