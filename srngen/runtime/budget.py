"""The memory budget: how many steps and sequences run at a time, and whether the tape is kept.

A call runs whole if it can. Otherwise it is cut into segments, and the choices are tried from the fastest to
the leanest: segments of fewer steps that keep their tapes; then segments that keep only the state that they
start from, and are run again on the way back; and then the same with fewer sequences too. `Needs` gives the
peak memory of each choice, and the first that fits is taken. That choice is cached for `memory_limit`. The
machine's free memory changes, so it is asked for at each call that is not tiny, and may force a leaner one.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from srngen.backends.base import Backend
from srngen.errors import TooLargeError
from srngen.ir.program import multiply_adds
from srngen.runtime.call import Call
from srngen.runtime.memory import TINY, free_for, size_text
from srngen.runtime.needs import Needs, Request, Segmentation
from srngen.runtime.segments import Segment, thinning_segments
from srngen.schedule.module import EntryPoint

# A step costs about as much for fewer sequences as for this many, since it has to read the weights anyway.
_FULL_BATCH = 8
_STEP_OVERHEAD = 2000
# A segment of a call is worth starting for this many rows, or this many multiply-adds if that is more.
_SEGMENT_ROWS, _SEGMENT_WORK = 192, 20_000_000
# Gathering or scattering an element takes as long as this many multiply-adds.
_COPY_WORK = 48
# The share of the free memory that a call takes, unless it cannot run in less.
_SHARE = 2 / 3
# The share of `memory_limit` that it takes. The rest is for holes that freed arrays leave in the heap.
_SHARE_OF_LIMIT = 7 / 8
# The address space of a thread's stack, which counts against RLIMIT_AS though it is hardly touched.
_STACK = 8 << 20


class Allowance(NamedTuple):
    request: Request
    segmentation: Segmentation
    # Whether the call is one segment, with its tape kept.
    whole: bool
    # The working memory that it may take, and what it does take.
    room: float
    peak: int
    # Its results, and its copies of the inputs.
    extra: int


class Budget:
    def __init__(self, backend: Backend, infer: EntryPoint, needs: Needs, limit: float | None) -> None:
        self.backend, self.needs, self.limit = backend, needs, limit
        nodes, lanes = infer.program.nodes, infer.batch_lanes
        self.work = (multiply_adds(nodes) + _STEP_OVERHEAD) // lanes
        tape, returned = needs.tape.per_row, needs.outputs + needs.d_inputs.per_row
        self.thin_tape = tape > 8 * returned and 16 * tape > multiply_adds(nodes, per_element=0) // lanes
        self._within_limit = lru_cache(maxsize=256)(self._allow_within_limit)

    def allow(self, call: Call, training: bool) -> Allowance:
        allowed = self._within_limit(
            call.steps, call.batch, training, call.state is None, call.borrowed, call.reserved
        )
        needed = allowed.peak + allowed.extra
        if needed <= TINY or (free := free_for(self.backend, needed)) == math.inf:
            return allowed
        if allowed.extra > free:
            raise TooLargeError(
                f"This call's results need {size_text(allowed.extra)}, and {size_text(free)} is free."
            )
        left, stacks = free - allowed.extra, (self.backend.workers - 1) * _STACK
        rooms = [min(x, allowed.room) for x in (left * _SHARE - stacks, left * _SHARE, left)]
        if allowed.peak <= rooms[0]:
            return allowed._replace(room=rooms[0])
        found = self._search(allowed.request, rooms, allowed.extra)
        if found.peak > rooms[-1]:
            raise _refusal(found.peak, "there is room for", rooms[-1])
        return found

    def fits_whole(self, call: Call) -> bool:
        """Whether there is room to train on a call as one segment, fast or not."""
        allowed = self.allow(call, True)
        peak = self.needs.peak(allowed.request, Segmentation(call.steps, call.batch))
        return peak <= min(allowed.room, _SHARE * free_for(self.backend, peak))

    def thinned(self, call: Call, allowed: Allowance) -> list[Segment] | None:
        """Segments that leave out the sequences that have ended, if that saves more than the copies cost.

        On a GPU it would not: sequences run side by side there, and the lengths would have to be fetched.
        """
        steps, batch, fewest = call.steps, call.batch, max(_SEGMENT_ROWS, _SEGMENT_WORK // self.work)
        if (
            call.lengths is None
            or call.lengths.ndim > 1
            or self.backend.xp is not np
            or steps * batch < 2 * fewest
        ):
            return None
        segmentation, needs = allowed.segmentation, self.needs
        returned = needs.returned(1, batch, allowed.request.training)
        longest = min(segmentation.length, self.backend.segment_bytes // (returned + 1) + 1)

        def fits(count: int) -> bool:
            return needs.peak(allowed.request, segmentation._replace(length=longest), count) <= allowed.room

        if segmentation.width < batch or not fits(steps // longest):
            return None
        segments = thinning_segments(call.lengths, longest, fewest)
        work = self.work + _COPY_WORK * (needs.outputs + needs.inputs.per_row)
        cost = sum(x.steps * x.batch + fewest // 4 for x in segments) * work
        return segments if cost < 0.9 * steps * batch * self.work and fits(len(segments)) else None

    def _allow_within_limit(self, *fields: Any) -> Allowance:
        steps, batch, training, _, borrowed, reserved = request = Request(*fields)
        limit, kept = self.limit or math.inf, borrowed * self.needs.kept_inputs(steps, batch)
        extra = self.needs.returned(steps, batch, training) + kept
        # Like any copy of an argument, that of the inputs may come on top of the limit, but only if it must.
        rooms = [share * limit - reserved - copy for copy in (kept, 0) for share in (_SHARE_OF_LIMIT, 1)]
        found = self._search(request, rooms, extra)
        if found.peak > found.room:
            raise _refusal(found.peak + reserved, "memory_limit is", limit)
        return found

    def _search(self, request: Request, rooms: list[float], extra: int) -> Allowance:
        """The fastest segmentation that fits the first room that any fits; failing that, the leanest."""
        steps, batch, training, *_ = request
        tried: list[Allowance] = []
        for room in dict.fromkeys(rooms):
            for segmentation in self._choices(max(steps, 1), max(batch, 1), training):
                peak = self.needs.peak(request, segmentation)
                tried.append(
                    Allowance(request, segmentation, segmentation == (steps, batch, False), room, peak, extra)
                )
                if peak <= room:
                    return tried[-1]
        return min(tried, key=lambda each: each.peak)

    def _choices(self, steps: int, batch: int, training: bool) -> Iterator[Segmentation]:
        """The ways to cut a call into segments, from the fastest to the one that takes least memory."""
        backend, needs = self.backend, self.needs
        working, row = needs.per_step(batch, training), batch * needs.itemsize
        tape = training * row * needs.tape.per_row
        # A large tape that few products stand behind costs more to fault in than to compute again.
        wasteful = not self.limit and self.thin_tape and steps * tape > backend.tape_bytes
        max_steps = int(min(steps, backend.segment_steps))
        fewest = _FULL_BATCH * min(self.work, needs.weights + _STEP_OVERHEAD)
        step_work = max(self.work * max(batch / backend.workers, 1), fewest)
        longest = int(min(max_steps, backend.segment_work / step_work))
        modest = steps * working <= max(backend.segment_bytes, steps * row * needs.outputs // 2)
        # Each segment's results are made apart and then copied into the whole.
        per_step = working + needs.returned(1, batch, training) + 1
        length = max(1, min(longest, backend.segment_bytes // per_step, -(-steps // 4)))
        if not wasteful:
            if longest == steps and modest:
                yield Segmentation(steps, batch)
            yield Segmentation(length, batch)

        for width in _shrinking(batch, 1 / 2):
            # At this length the checkpoints take as much as one segment does.
            checkpoints = training * steps * row * needs.state * batch // width
            balanced = min(max_steps, math.isqrt(checkpoints // (per_step + tape)))
            first = max(1, balanced, min(length, backend.segment_bytes // (per_step + tape)))
            for each in _shrinking(first, 3 / 4):
                yield Segmentation(each, width, recompute=training)


def _shrinking(count: int, ratio: float) -> Iterator[int]:
    yield count
    while count > 1:
        yield (count := min(count - 1, math.ceil(count * ratio)))


def _refusal(needed: int, bound: str, room: float) -> TooLargeError:
    return TooLargeError(f"This call needs {size_text(needed)} of working memory; {bound} {size_text(room)}.")
