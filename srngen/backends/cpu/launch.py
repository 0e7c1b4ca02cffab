"""Calling a compiled pass: its results are allocated here, and its arrays go to C in one list."""

import ctypes
import os
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from srngen.backends.base import Arrays
from srngen.backends.caps import processor_quota
from srngen.backends.cpu.function import Function
from srngen.errors import InputError
from srngen.ir.nodes import Shape
from srngen.ir.program import multiply_adds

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
        team: int | None,
    ) -> None:
        self.team = team
        self.name, self.library, self.dtype, self.threads = function.name, library, dtype, threads
        program = function.program
        self.work = multiply_adds(program.nodes) + 200
        self.tape = function.tape.coefficients()
        groups = {"params": 0, "tape": 0, "inputs": 1, "d_outputs": 2, "state": 2, "d_state": 3}
        self.given = [(groups[group], name) for group, name in function.arguments if group in groups and name]
        results = [(result, node) for result, node in program.results.items() if result.collection != "tape"]
        self.results = [
            (int(each.collection == "d_inputs"), each.name, 2 - each.variability, node.shape)
            for each, node in results
        ]
        self.states = program.states
        self.shapes = lru_cache(maxsize=64)(self._shapes)

    @cached_property
    def entry(self) -> Any:
        entry = getattr(self.library(), f"srngen_{self.name}_from_python")
        entry.argtypes = (ctypes.py_object, ctypes.c_long, ctypes.c_long, ctypes.c_int, ctypes.c_void_p)
        return entry

    def _shapes(self, steps: int, batch: int) -> list[tuple[int, str, Shape]]:
        """Of the arrays that a call makes, each with the dict that it goes in and its name there."""
        results = [(group, name, (steps, batch)[skipped:] + x) for group, name, skipped, x in self.results]
        return results + [(2, state.name, state.array_shape(batch)) for state in self.states]

    def threads_for(self, steps: int, batch: int) -> int:
        threads = steps * max(batch, _FULL_BATCH) * self.work // _WORK_PER_THREAD
        return min(threads, thread_limit(self.threads)) if threads > 1 else 1

    def run(
        self, groups: tuple[Any, ...], tape: list[np.ndarray], steps: int, batch: int
    ) -> tuple[Arrays, ...]:
        arrays = [groups[group][name] for group, name in self.given]
        made: tuple[Arrays, ...] = ({}, {}, {})
        for group, name, shape in self.shapes(steps, batch):
            made[group][name] = array = np.empty(shape, self.dtype)
            arrays.append(array)
        if self.entry(arrays + tape, steps, batch, self.threads_for(steps, batch), self.team):
            raise MemoryError("There is not enough memory for the kernel's buffers.")
        return made

    def infer(
        self, params: Arrays, inputs: Arrays, state: Arrays, steps: int, batch: int
    ) -> tuple[Arrays, Arrays]:
        outputs, _, state = self.run((params, inputs, state), [], steps, batch)
        return outputs, state

    def forward(
        self, params: Arrays, inputs: Arrays, state: Arrays, steps: int, batch: int
    ) -> tuple[Any, ...]:
        constant, per_sequence, per_step = self.tape
        tape = np.empty(constant + batch * (per_sequence + steps * per_step), self.dtype)
        outputs, _, state = self.run((params, inputs, state), [tape], steps, batch)
        return outputs, state, tape

    def backward(
        self, tape: Any, inputs: Arrays, d_outputs: Arrays, d_state: Arrays, steps: int, batch: int
    ) -> Any:
        return self.run((None, inputs, d_outputs, d_state), [tape], steps, batch)


class Scratch:
    """A bound on the one block that a compiled pass allocates, in `templates/cpu/pass.c.j2`."""

    per_row = 0

    def __init__(self, function: Function, largest_group: int, launcher: Launcher) -> None:
        self.largest_group, self.threads_for = largest_group, launcher.threads_for
        packed, own = sum(x.packed_size for x in function.weights), function.packs_in_threads
        self.shared = function.size("SHARED") + packed * (not own) + 64 // function.itemsize
        self.thread_size = function.thread_size + packed * own + function.lanes
        self.group_size, self.row_size = function.group_size, function.size("CHUNK")
        self.chunk_rows, self.extra_steps = function.chunk_rows, function.extra_steps

    def at(self, steps: int, batch: int) -> int:
        threads = min(self.threads_for(steps, batch), batch)
        sequences = min(batch + threads - 1, threads * self.largest_group)
        rows = min(steps * sequences, threads * (self.chunk_rows - 1) + sequences * (1 + self.extra_steps))
        return self.shared + threads * self.thread_size + sequences * self.group_size + rows * self.row_size
