"""One variant of a network on one backend: whole calls, from its kernels."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from srngen.backends.base import Arrays, Backend
from srngen.ir.lowering import Lowered
from srngen.ir.nodes import Rank, Source
from srngen.runtime.arrays import add_into
from srngen.runtime.budget import Budget
from srngen.runtime.call import Call
from srngen.runtime.initial import Initial
from srngen.runtime.masks import Masks
from srngen.runtime.pieces import Axes, Piece, even_pieces, steps_run
from srngen.schedule.passes import Passes


@dataclass(slots=True)
class Recording:
    """What the backward pass needs, besides the call's inputs."""

    masks: Masks | None
    initial_tape: Any
    # None if the call ran whole.
    pieces: list[Piece] | None = None
    # The parameters as they were, if the tapes are to be recomputed.
    params: Arrays | None = None
    # For each piece: its tape or, if that is to be recomputed, the state that it started from.
    saved: list[Any] = field(default_factory=list)


class Runner:
    def __init__(
        self,
        backend: Backend,
        lowered: Lowered,
        passes: Passes,
        wanted: Collection[Source] | None,
        dtype: np.dtype,
        memory_limit: float | None,
    ) -> None:
        self.xp, self.dtype, self.wanted = backend.xp, dtype, wanted or ()
        self.kernels = backend.load(passes, dtype)
        self.initial = Initial(lowered, wanted, backend.xp, dtype)
        self.budget = Budget(backend, passes.programs, self.kernels.working, dtype.itemsize, memory_limit)
        self.delays = list(lowered.step.feeds)
        self.outputs = {result.name: node.shape for result, node in lowered.step.results.items()}
        inputs = [
            x for x in (*lowered.step.nodes, *self.wanted) if isinstance(x, Source) and x.group == "inputs"
        ]
        self.input_axes = {x.name: Axes(x.rank - 1, x.rank == Rank.STEP) for x in inputs}
        self.output_axes = dict.fromkeys(self.outputs, Axes(1, True))
        self.state_axes = {state.name: Axes(int(state.stacked), False) for state in lowered.step.states}

    def infer(self, call: Call) -> tuple[Arrays, Arrays]:
        steps, batch = call.steps, call.batch
        plain = call.lengths is None and call.resets is None and steps and batch
        if plain and self.budget.spans(steps, batch, False).length == steps:
            state = self.initial.state(self.initial.values(call)[0]) if call.state is None else call.state
            return self.kernels.infer(call.params, call.inputs, state, steps, batch)
        outputs, state, _ = self.forward(call, record=False)
        return outputs, state

    def forward(self, call: Call, record: bool = True) -> tuple[Arrays, Arrays, Recording]:
        steps, batch = call.steps, call.batch
        spans = self.budget.spans(steps, batch, record)
        masks, inputs, state, initial, initial_tape = None, call.inputs, call.state, dict[str, Any](), None
        if call.lengths is not None or call.resets is not None:
            masks = Masks(self.xp, call, self.delays, self.dtype)
            inputs = inputs | masks.flags
        if state is None or (masks and masks.last_reset is not None):
            initial, initial_tape = self.initial.values(call, record)
        if state is None:
            state = self.initial.state(initial)

        recording = Recording(masks, initial_tape)
        if masks and (thinned := self.budget.thinned(call, spans, record)) is not None:
            recording.pieces, masks.steps = thinned, steps_run(thinned, batch)
        elif spans.length < steps or spans.recompute or not (steps and batch):
            recording.pieces = even_pieces(steps, batch, spans.length)
        if record and spans.recompute:
            recording.params = _copied(call.params)

        if recording.pieces is None:
            outputs, state = self._run(
                call.params, inputs, state, steps, batch, recording if record else None
            )
        else:
            outputs, state = self._run_pieces(call, inputs, _copied(state), recording, record)
        if masks:
            masks.settle(state, initial)
        return outputs, state, recording

    def backward(
        self, call: Call, recording: Recording, d_outputs: Arrays, d_state: Arrays
    ) -> tuple[Arrays, ...]:
        """The gradients of the parameters, the inputs and the starting state."""
        masks, inputs, d_initial = recording.masks, call.inputs, dict[str, Any]()
        if masks:
            inputs = inputs | masks.flags
            d_state, d_initial = masks.unsettle(d_state)
        if recording.pieces is None:
            found = self.kernels.backward(
                recording.saved[0], inputs, d_outputs, d_state, call.steps, call.batch
            )
        else:
            found = self._pull_back_pieces(call, inputs, d_outputs, _copied(d_state), recording)
        d_params, d_inputs, d_state = found
        if self.initial.learned and (call.state is None or d_initial):
            by_start = d_state if call.state is None else None
            by_params, by_inputs = self.initial.gradients(call, recording.initial_tape, d_initial, by_start)
            add_into(d_params, by_params)
            add_into(d_inputs, by_inputs)
        return d_params, d_inputs, d_state

    def _run(
        self,
        params: Arrays,
        inputs: Arrays,
        state: Arrays,
        steps: int,
        batch: int,
        recording: Recording | None,
    ) -> tuple[Arrays, Arrays]:
        if recording and recording.params is None:
            outputs, state, tape = self.kernels.forward(params, inputs, state, steps, batch)
            recording.saved.append(tape)
            return outputs, state
        if recording:
            recording.saved.append(state)
        return self.kernels.infer(params, inputs, state, steps, batch)

    def _run_pieces(
        self, call: Call, inputs: Arrays, state: Arrays, recording: Recording, record: bool
    ) -> tuple[Arrays, Arrays]:
        outputs = {
            x: self.xp.zeros((call.steps, call.batch, *shape), self.dtype)
            for x, shape in self.outputs.items()
        }
        for piece in recording.pieces or ():
            given = piece.take(inputs, self.input_axes), piece.take(state, self.state_axes)
            made, ended = self._run(
                call.params, *given, piece.steps, piece.batch, recording if record else None
            )
            piece.put(outputs, made, self.output_axes)
            state = piece.update(state, ended, self.state_axes)
        return outputs, state

    def _pull_back_pieces(
        self, call: Call, inputs: Arrays, d_outputs: Arrays, d_state: Arrays, recording: Recording
    ) -> tuple[Arrays, Arrays, Arrays]:
        d_params, d_inputs = self._zero_gradients("params", call), self._zero_gradients("inputs", call)
        for piece, saved in reversed(list(zip(recording.pieces or (), recording.saved, strict=True))):
            given, sizes = piece.take(inputs, self.input_axes), (piece.steps, piece.batch)
            if recording.params is not None:
                saved = self.kernels.forward(recording.params, given, saved, *sizes)[2]
            cotangents = piece.take(d_outputs, self.output_axes), piece.take(d_state, self.state_axes)
            by_params, by_inputs, by_state = self.kernels.backward(saved, given, *cotangents, *sizes)
            add_into(d_params, by_params)
            piece.put(d_inputs, by_inputs, self.input_axes)
            d_state = piece.update(d_state, by_state, self.state_axes)
        return d_params, d_inputs, d_state

    def _zero_gradients(self, group: str, call: Call) -> Arrays:
        leading = (call.steps, call.batch)
        sources = [source for source in self.wanted if source.group == group]
        return {x.name: self.xp.zeros(leading[2 - x.rank :] + x.shape, self.dtype) for x in sources}


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}
