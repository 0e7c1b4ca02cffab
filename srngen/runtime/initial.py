"""The state that a sequence starts from, and the gradient that flows through it into Params and Statics."""

import math
from collections.abc import Collection
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from srngen.backends.base import Arrays
from srngen.backends.numpy import NumpyBackend
from srngen.derive.adjoint import held_as
from srngen.ir.nodes import Source, State, constant_value
from srngen.ir.program import Lowered, Program
from srngen.pipeline import make_module
from srngen.runtime.call import Call
from srngen.schedule.footprint import Footprint, Working, results_footprint
from srngen.schedule.module import Module


class InitialValues(NamedTuple):
    # Those that are plain numbers, by the name of their State.
    numbers: dict[str, float]
    # Whether a wanted gradient flows through them.
    learned: bool
    # Computes them all as a network of one step, unless all are numbers.
    module: Module | None


def initial_values(
    lowered: Lowered, wanted: Collection[Source] | None, name: str = "initial", doc: str = ""
) -> InitialValues:
    program = lowered.initial
    values = {result.name: constant_value(node) for result, node in program.results.items()}
    numbers = {state: float(value) for state, value in values.items() if value is not None}
    if len(numbers) == len(values):
        return InitialValues(numbers, False, None)
    used = [source for source in wanted or () if held_as(program, source)]
    module = make_module(program, lowered.declared, used or None, NumpyBackend.capabilities, name, doc)
    return InitialValues(numbers, bool(used), module)


class Initial:
    """Learned initial values are a Program of one step, run by array operations whatever the backend."""

    def __init__(
        self, lowered: Lowered, wanted: Collection[Source] | None, xp: ModuleType, dtype: np.dtype
    ) -> None:
        self.states, self.xp, self.dtype = lowered.step.states, xp, dtype
        self.deep = [state for state in self.states if state.stacked]
        self.numbers, self.learned, module = initial_values(lowered, wanted)
        self.kernels = None
        # The inputs that `gradients` reads again.
        self.reread: set[str] = set()
        # What the values take beside the state that is made from them, and what their gradients take.
        self._memory: list[Working] = [Footprint(0, sum(math.prod(x.shape) for x in self.deep))]
        self._gradient_memory: list[Working] = []
        if module:
            programs = {name: entry.program for name, entry in module.entry_points.items()}
            self.kernels = NumpyBackend(xp).load(module, dtype)
            self._memory.append(self.kernels["infer"].working)
            if self.learned:
                self.reread = inputs_read(programs["backward"])
                collections = ("tape", "outputs", "d_params", "d_inputs")
                self._gradient_memory += [
                    results_footprint(x, y) for x in programs.values() for y in collections
                ]
                self._gradient_memory += [self.kernels[x].working for x in ("forward", "backward")]

    def elements(self, batch: int, training: bool) -> int:
        return sum(each.at(1, batch) for each in self._memory + self._gradient_memory * training)

    def values(self, call: Call, record: bool = False, skip_zeros: bool = False) -> tuple[Arrays, Any]:
        """Each initial value, as (B, *shape), and if asked for the tape of their computation."""
        if self.kernels is None:
            states = (
                [state for state in self.states if self.numbers[state.name]] if skip_zeros else self.states
            )
            return {state.name: self._filled(state, call.batch) for state in states}, None
        run = self.kernels["forward" if record and self.learned else "infer"].run
        values, _, *tape = run(call.params, call.inputs, {}, 1, call.batch)
        return {name: self.xp.ascontiguousarray(value[0]) for name, value in values.items()}, tape and tape[0]

    def state(self, values: Arrays) -> Arrays:
        """Every lag filled with its initial value."""
        if not self.deep:
            return values
        deep = (state for state in self.deep if state.name in values)
        return values | {x.name: self.xp.repeat(values[x.name][None], x.depth, axis=0) for x in deep}

    def gradients(
        self, tape: Any, inputs: Arrays, batch: int, d_values: Arrays, d_state: Arrays | None
    ) -> tuple[Arrays, Arrays]:
        """The gradients of Params and Statics, from cotangents of initial values and of the first state."""
        assert self.kernels is not None
        cotangents = {}
        for state in self.states:
            total = self.xp.zeros((1, batch, *state.shape), self.dtype) + d_values.get(state.name, 0)
            if d_state is not None:
                total += d_state[state.name].sum(axis=0) if state.stacked else d_state[state.name]
            cotangents[state.name] = total
        return self.kernels["backward"].run(tape, inputs, cotangents, {}, 1, batch)[:2]

    def _filled(self, state: State, batch: int) -> Any:
        shape, number = (batch, *state.shape), self.numbers[state.name]
        return self.xp.full(shape, number, self.dtype) if number else self.xp.zeros(shape, self.dtype)


def inputs_read(program: Program) -> set[str]:
    return {x.name for x in program.nodes if isinstance(x, Source) and x.collection == "inputs"}
