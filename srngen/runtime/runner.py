"""One variant of a network on one backend: whole calls, from its kernels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from srngen.backends.base import Arrays, Backend
from srngen.ir.lowering import Lowered
from srngen.ir.nodes import Rank, Source
from srngen.runtime.arrays import add_into
from srngen.runtime.budget import Budget, Spans
from srngen.runtime.call import Call
from srngen.runtime.initial import Initial
from srngen.runtime.masks import Masks
from srngen.schedule.passes import Passes


@dataclass(slots=True)
class Recording:
    """What the backward pass needs, besides the call's inputs."""

    spans: Spans
    masks: Masks | None
    initial_tape: Any
    # For each span: its tape or, if the tapes are to be recomputed, the state that it started from.
    saved: list[Any] = field(default_factory=list)
    # The parameters as they were, if the tapes are to be recomputed.
    params: Arrays = field(default_factory=dict)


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
        budget = Budget(backend, passes.programs, self.kernels.working, dtype.itemsize, memory_limit)
        self.spans = budget.spans
        self.delays = list(lowered.step.feeds)
        self.outputs = {result.name: node.shape for result, node in lowered.step.results.items()}
        sources = [node for node in (*lowered.step.nodes, *self.wanted) if isinstance(node, Source)]
        self.timed = {source.name for source in sources if source.rank == Rank.STEP}

    def infer(self, call: Call) -> tuple[Arrays, Arrays]:
        steps, batch = call.steps, call.batch
        plain = call.lengths is None and call.resets is None and steps and batch
        if plain and self.spans(steps, batch, False).length == steps:
            state = self.initial.state(self.initial.values(call)[0]) if call.state is None else call.state
            return self.kernels.infer(call.params, call.inputs, state, steps, batch)
        outputs, state, _ = self.forward(call, record=False)
        return outputs, state

    def forward(self, call: Call, record: bool = True) -> tuple[Arrays, Arrays, Recording]:
        steps, batch, kernels = call.steps, call.batch, self.kernels
        spans = self.spans(steps, batch, record)
        masks, inputs, state, initial, initial_tape = None, call.inputs, call.state, dict[str, Any](), None
        if call.lengths is not None or call.resets is not None:
            masks = Masks(self.xp, call, self.delays, self.dtype)
            inputs = inputs | masks.flags
        if state is None or (masks and masks.last_reset is not None):
            initial, initial_tape = self.initial.values(call, record)
        if state is None:
            state = self.initial.state(initial)
        recording = Recording(spans, masks, initial_tape)
        if record and spans.recompute:
            recording.params, state = _copied(call.params), _copied(state)

        def run(inputs: Arrays, state: Arrays, steps: int) -> tuple[Arrays, Arrays]:
            if record and not spans.recompute:
                outputs, state, tape = kernels.forward(call.params, inputs, state, steps, batch)
                recording.saved.append(tape)
                return outputs, state
            if record:
                recording.saved.append(state)
            return kernels.infer(call.params, inputs, state, steps, batch)

        if spans.length == steps and steps and batch:
            outputs, state = run(inputs, state, steps)
        else:
            outputs = {
                name: self.xp.empty((steps, batch, *shape), self.dtype)
                for name, shape in self.outputs.items()
            }
            state = _copied(state)
            for span in _each_span(call, spans):
                part, state = run(self._during(span, inputs), state, span.stop - span.start)
                for name, array in part.items():
                    outputs[name][span] = array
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

        def run(
            saved: Any, inputs: Arrays, d_outputs: Arrays, d_state: Arrays, steps: int
        ) -> tuple[Arrays, ...]:
            if recording.spans.recompute:
                saved = self.kernels.forward(recording.params, inputs, saved, steps, call.batch)[2]
            return self.kernels.backward(saved, inputs, d_outputs, d_state, steps, call.batch)

        if recording.spans.length == call.steps and recording.saved:
            d_params, d_inputs, d_state = run(recording.saved[0], inputs, d_outputs, d_state, call.steps)
        else:
            d_params, d_inputs = self._zero_gradients("params", call), self._zero_gradients("inputs", call)
            d_state = _copied(d_state)
            for span, saved in reversed(
                list(zip(_each_span(call, recording.spans), recording.saved, strict=True))
            ):
                d_part = {name: array[span] for name, array in d_outputs.items()}
                by_params, by_inputs, d_state = run(
                    saved, self._during(span, inputs), d_part, d_state, span.stop - span.start
                )
                add_into(d_params, by_params)
                add_into(self._during(span, d_inputs), by_inputs)
        if self.initial.learned and (call.state is None or d_initial):
            by_start = d_state if call.state is None else None
            by_params, by_inputs = self.initial.gradients(call, recording.initial_tape, d_initial, by_start)
            add_into(d_params, by_params)
            add_into(d_inputs, by_inputs)
        return d_params, d_inputs, d_state

    def _during(self, span: slice, arrays: Arrays) -> Arrays:
        return {name: array[span] if name in self.timed else array for name, array in arrays.items()}

    def _zero_gradients(self, group: str, call: Call) -> Arrays:
        leading = (call.steps, call.batch)
        sources = [source for source in self.wanted if source.group == group]
        return {x.name: self.xp.zeros(leading[2 - x.rank :] + x.shape, self.dtype) for x in sources}


def _each_span(call: Call, spans: Spans) -> Iterator[slice]:
    for start in range(0, call.steps if call.batch else 0, spans.length or 1):
        yield slice(start, min(start + spans.length, call.steps))


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}
