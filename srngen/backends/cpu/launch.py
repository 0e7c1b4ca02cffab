"""Calling a compiled entry point: its results are allocated here, and its arrays go to C in one list."""

import ctypes
import os
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from srngen.backends.caps import processor_quota
from srngen.backends.cpu.function import Function
from srngen.errors import InputError
from srngen.ir.nodes import Shape
from srngen.ir.program import TAPE, multiply_adds

# Starting a thread costs about as long as this many multiply-adds take.
_WORK_PER_THREAD = 6_000_000
# A step takes about as long for fewer sequences as for this many, since it has to read the weights anyway.
_FULL_BATCH = 4


def thread_limit(asked: int | None) -> int:
    """The processors that this process may use, or fewer if the caller or else the environment says so."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    available = int(min(available, processor_quota()))
    if asked:
        return min(asked, available)
    for variable in ("SRNGEN_NUM_THREADS", "OMP_NUM_THREADS"):
        if setting := os.environ.get(variable, "").split(",")[0].strip():
            if not setting.isdecimal() or int(setting) < 1:
                raise InputError(f"{variable} must be a positive integer, not {setting!r}.")
            return min(int(setting), available)
    return available


class Launcher:
    def __init__(
        self,
        function: Function,
        library: Callable[[], Any],
        dtype: np.dtype,
        threads: int | None,
        openmp: int | None,
    ) -> None:
        self.library, self.dtype, self.threads, self.openmp = library, dtype, threads, openmp
        self.name, signature = function.entry.name, function.entry.signature
        self.work, self.batch_lanes = multiply_adds(function.program.nodes) + 200, function.entry.batch_lanes
        self.tape, self.writes, used = function.tape.footprint, signature.writes, function.arguments
        # For each array that it reads, the number of its collection and its name there. The tape has none.
        self.reads = [
            (number, name)
            for number, each in enumerate(signature.reads)
            for name in ([None] if each.kind == TAPE else [x.name for x in each.arguments])
            if name is None or (each.name, name) in used
        ]
        self.shapes = lru_cache(maxsize=64)(self._shapes)

    @cached_property
    def entry(self) -> Any:
        entry = getattr(self.library(), f"{self.name}_from_python")
        entry.argtypes = (ctypes.py_object, ctypes.c_long, ctypes.c_long, ctypes.c_int, ctypes.c_void_p)
        return entry

    def _shapes(self, steps: int, batch: int) -> dict[str, dict[str, Shape] | int]:
        """For each collection that a call makes, the shapes of its arrays; for the tape, its size."""
        return {
            each.name: self.tape.at(steps, -(-batch // self.batch_lanes))
            if each.kind == TAPE
            else {x.name: x.dimensions(steps, batch) for x in each.arguments}
            for each in self.writes
        }

    def threads_for(self, steps: int, batch: int) -> int:
        threads = steps * max(batch // self.batch_lanes, _FULL_BATCH) * self.work // _WORK_PER_THREAD
        return min(threads, thread_limit(self.threads)) if threads > 1 else 1

    def run(self, *given: Any, into: Mapping[str, Any] | None = None) -> tuple[Any, ...]:
        steps, batch, dtype = given[-2], given[-1], self.dtype
        arrays = [given[number] if name is None else given[number][name] for number, name in self.reads]
        made: list[Any] = []
        for written, shapes in self.shapes(steps, batch).items():
            ready = into.get(written) if into else None
            if isinstance(shapes, int):
                made.append(tape := np.empty(shapes, dtype) if ready is None else ready)
                arrays.append(tape)
            else:
                made.append(collection := {})
                for name, shape in shapes.items():
                    collection[name] = array = (
                        ready[name] if ready and name in ready else np.empty(shape, dtype)
                    )
                    arrays.append(array)
        if self.entry(arrays, steps, batch, self.threads_for(steps, batch), self.openmp):
            raise MemoryError("There is not enough memory for the kernel's buffers.")
        return tuple(made)


class Scratch:
    """A bound on the one block that a compiled entry point allocates."""

    per_row = 0

    def __init__(self, function: Function, max_group: int, launcher: Launcher) -> None:
        self.max_group, self.chunk_rows, self.threads_for = (
            max_group,
            function.blocking.chunk_rows,
            launcher.threads_for,
        )
        self.min_steps, self.batch_lanes = function.blocking.min_steps, function.entry.batch_lanes
        self.shared = function.shared.footprint.constant + 64 // function.itemsize
        self.own, self.tiles, self.lanes = function.own.footprint, function.tiles.footprint, function.lanes

    def at(self, steps: int, batch: int) -> int:
        threads, batch = self.threads_for(steps, batch), -(-batch // self.batch_lanes)
        members, threads = threads, min(threads, batch)
        sequences = min(batch + threads - 1, threads * self.max_group)
        rows = min(steps * sequences, threads * (self.chunk_rows - 1) + sequences * self.min_steps)
        constant, per_sequence, per_row = self.own
        own = threads * (constant + self.lanes) + sequences * per_sequence + rows * per_row
        group = min(batch, self.max_group)
        tiles = self.tiles.at(min(steps * group, self.chunk_rows - 1 + group * self.min_steps), 1)
        return self.shared + own + members * (tiles + self.lanes)
