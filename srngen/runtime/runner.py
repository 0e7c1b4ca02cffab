"""One variant of a network on one backend: whole calls, from its kernels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from srngen.backends.base import Arrays, Backend
from srngen.ir.masks import OwnNames
from srngen.ir.nodes import STEP, Shape, Source
from srngen.ir.program import TAPE, Lowered
from srngen.runtime.arrays import add_into
from srngen.runtime.budget import Budget
from srngen.runtime.call import Call
from srngen.runtime.initial import Initial, inputs_read
from srngen.runtime.masks import Masking, Masks
from srngen.runtime.needs import Needs
from srngen.runtime.segments import Axes, EvenSegments, Segment, steps_run
from srngen.schedule.module import Module


@dataclass(slots=True)
class Recording:
    """What the backward pass needs, besides the call."""

    masks: Masks | None
    initial_tape: Any
    # What stands in for the call's inputs or adds to them: copies, and the flags of a call that ran whole.
    inputs: Arrays = field(default_factory=dict)
    # None if the call ran whole.
    segments: Sequence[Segment] | None = None
    # The parameters as they were, if the tapes are to be recomputed.
    params: Arrays | None = None
    # For each segment: its tape or, if that is to be recomputed, the state that it started from.
    saved: list[Any] = field(default_factory=list)


class Runner:
    """`Needs` counts every array that is made here, and has to change with it."""

    def __init__(
        self,
        backend: Backend,
        lowered: Lowered,
        module: Module,
        wanted: Collection[Source] | None,
        names: OwnNames,
        dtype: np.dtype,
        memory_limit: float | None,
    ) -> None:
        self.xp, self.dtype, self.wanted = backend.xp, dtype, wanted or ()
        step, entries = lowered.step, module.entry_points
        self.takes_absent_state = backend.takes_absent_state
        self.kernels = backend.load(module, dtype)
        self.initial = Initial(lowered, wanted, backend.xp, dtype)
        self.masking = Masking(step, names, dtype)
        needs = Needs(module, self.kernels, self.initial, self.masking, dtype.itemsize)
        self.budget = Budget(backend, entries["infer"], needs, memory_limit)
        self.outputs = {result.name: node.shape for result, node in step.results.items()}
        inputs = [
            x for x in (*step.nodes, *self.wanted) if isinstance(x, Source) and x.collection == "inputs"
        ]
        self.input_axes = {x.name: Axes(x.variability - 1, x.variability == STEP) for x in inputs}
        self.output_axes = dict.fromkeys(self.outputs, Axes(1, True))
        self.state_axes = {state.name: Axes(int(state.stacked), False) for state in step.states}
        # The inputs that going backward reads: from a tape, and from a checkpoint.
        self.reread = (
            inputs_read(entries["backward"].program) if wanted is not None else set()
        ) | self.initial.reread
        self.rereads_params = wanted is not None and any(
            x.kind == "params" for x in entries["backward"].signature.reads
        )
        self.rerun = self.reread | inputs_read(step)

    def infer(self, call: Call) -> tuple[Arrays, Arrays]:
        if call.lengths is None and call.resets is None and self.budget.allow(call, False).whole:
            if (state := call.state) is None:
                state = self.initial.state(self.initial.values(call, False, self.takes_absent_state)[0])
            return self._kernel("infer", call.into)(call.params, call.inputs, state, call.steps, call.batch)
        outputs, state, _ = self.forward(call, record=False)
        return outputs, state

    def forward(self, call: Call, record: bool = True) -> tuple[Arrays, Arrays, Recording]:
        steps, batch = call.steps, call.batch
        allowed = None if call.into and TAPE in call.into else self.budget.allow(call, record)
        recording, state, initial = self._start(call, record, not allowed or allowed.whole)
        masks = recording.masks
        if allowed and masks and (thinned := self.budget.thinned(call, allowed)) is not None:
            recording.segments, masks.steps = thinned, steps_run(thinned, batch)
        elif allowed and not allowed.whole:
            recording.segments = EvenSegments(
                steps, batch, allowed.segmentation.length, allowed.segmentation.width
            )
        elif masks:
            recording.inputs = masks.flags(Segment(0, steps, batch))
        if allowed and allowed.segmentation.recompute:
            recording.params = copied(call.params)
        if call.borrowed:
            self._keep(call, recording)

        inputs = call.inputs | recording.inputs if recording.inputs else call.inputs
        if recording.segments is None:
            outputs, state = self._run(
                call.params, inputs, state, steps, batch, recording if record else None, call.into
            )
        else:
            state = copied(state) if state is call.state else state
            outputs = self._zeros(self.outputs, steps, batch)
            for each in recording.segments:
                state = self._run_segment(each, call.params, inputs, state, outputs, recording, record)
        if masks:
            masks.settle(state, initial)
        return outputs, state, recording

    def tape_size(self, call: Call) -> int:
        """The elements of the one tape that a call can write `into`, or 0 if it cannot."""
        tape = self.kernels["forward"].tape
        fits = tape is not None and call.steps and call.batch and self.budget.fits_whole(call)
        return self.budget.needs.tape_size(call.steps, call.batch) if fits else 0

    def recording_of(self, call: Call, tape: Any) -> Recording:
        """What `forward` recorded when it wrote into this tape. All the rest is cheap to make again."""
        recording = self._start(call, True, True)[0]
        if recording.masks:
            recording.inputs = recording.masks.flags(Segment(0, call.steps, call.batch))
        recording.saved.append(tape)
        return recording

    def backward(
        self, call: Call, recording: Recording, d_outputs: Arrays, d_state: Arrays
    ) -> tuple[Arrays, ...]:
        """The gradients of the parameters, the inputs and the starting state. A missing cotangent is zero."""
        steps, batch, segments = call.steps, call.batch, recording.segments
        inputs = call.inputs | recording.inputs
        d_state = d_state.copy() if segments is None else copied(d_state)
        for state in () if self._skips_zeros(segments is None, recording.masks) else self.initial.states:
            if state.name not in d_state:
                d_state[state.name] = self.xp.zeros(state.array_shape(batch), self.dtype)
        d_state, d_initial = recording.masks.unsettle(d_state) if recording.masks else (d_state, {})
        weights = (call.params,) * self.rereads_params
        if segments is None:
            found = self._pull_back(
                (recording.saved[0], *weights), inputs, d_outputs, d_state, steps, batch, call.into
            )
            d_params, d_inputs, d_state = found
        else:
            totals = d_params, d_inputs = [self._zero_gradients(x, call) for x in ("params", "inputs")]
            for segment, saved in zip(reversed(segments), reversed(recording.saved), strict=True):
                d_state = self._pull_back_segment(
                    segment, saved, weights, inputs, d_outputs, d_state, recording, *totals
                )
        if self.initial.learned and (call.state is None or d_initial):
            by_start = d_state if call.state is None else None
            by_params, by_inputs = self.initial.gradients(
                recording.initial_tape, inputs, batch, d_initial, by_start
            )
            add_into(d_params, by_params)
            add_into(d_inputs, by_inputs)
        return d_params, d_inputs, d_state

    def _start(self, call: Call, record: bool, whole: bool) -> tuple[Recording, Arrays, Arrays]:
        """An empty Recording, the starting state, and the initial values if anything needs them."""
        masks, state, initial_tape = None, call.state, None
        initial: Arrays = {}
        if call.lengths is not None or call.resets is not None:
            masks = Masks(self.xp, call, self.masking)
        if state is None or (masks and masks.last_reset is not None):
            initial, initial_tape = self.initial.values(call, record, self._skips_zeros(whole, masks))
        return (
            Recording(masks, initial_tape),
            self.initial.state(initial) if state is None else state,
            initial,
        )

    def _kernel(self, name: str, into: Any) -> Callable[..., Any]:
        return partial(self.kernels[name].run, into=into) if into else self.kernels[name].run

    def _skips_zeros(self, whole: bool, masks: Masks | None) -> bool:
        """Whether a state of zeros can be left out, since only kernels that need none would read it."""
        return self.takes_absent_state and whole and not (masks and self.initial.deep)

    def _keep(self, call: Call, recording: Recording) -> None:
        """Copy what the caller could change before the backward pass reads it."""
        read = self.reread if recording.params is None else self.rerun
        for name, array in call.inputs.items():
            if name in read and name not in call.converted:
                recording.inputs[name] = array.copy()
        if recording.segments is not None and recording.masks and call.resets is not None:
            recording.masks.resets = call.resets.copy()

    def _run(
        self,
        params: Arrays,
        inputs: Arrays,
        state: Arrays,
        steps: int,
        batch: int,
        recording: Recording | None,
        into: Any = None,
    ) -> tuple[Arrays, Arrays]:
        if recording and recording.params is None:
            outputs, state, tape = self._kernel("forward", into)(params, inputs, state, steps, batch)
            recording.saved.append(tape)
            return outputs, state
        if recording:
            recording.saved.append(state)
        return self._kernel("infer", into)(params, inputs, state, steps, batch)

    def _run_segment(
        self,
        segment: Segment,
        params: Arrays,
        inputs: Arrays,
        state: Arrays,
        outputs: Arrays,
        recording: Recording,
        record: bool,
    ) -> Arrays:
        """Writes its part of the outputs, and returns the whole state."""
        given = self._inputs_of(segment, inputs, recording), segment.take(state, self.state_axes)
        made, ended = self._run(params, *given, segment.steps, segment.batch, recording if record else None)
        segment.put(outputs, made, self.output_axes)
        return segment.update(state, ended, self.state_axes)

    def _pull_back(
        self,
        recorded: tuple[Any, ...],
        inputs: Arrays,
        d_outputs: Arrays,
        d_state: Arrays,
        steps: int,
        batch: int,
        into: Any = None,
    ) -> tuple[Arrays, Arrays, Arrays]:
        """`recorded` is the tape, and then the params if that has no copy of them."""
        if len(d_outputs) < len(self.outputs):
            missing = {name: shape for name, shape in self.outputs.items() if name not in d_outputs}
            d_outputs = d_outputs | self._zeros(missing, steps, batch)
        return self._kernel("backward", into)(*recorded, inputs, d_outputs, d_state, steps, batch)

    def _pull_back_segment(
        self,
        segment: Segment,
        saved: Any,
        weights: tuple[Arrays, ...],
        inputs: Arrays,
        d_outputs: Arrays,
        d_state: Arrays,
        recording: Recording,
        d_params: Arrays,
        d_inputs: Arrays,
    ) -> Arrays:
        """Adds its part of the gradients, and returns the whole state's cotangent."""
        given, sizes = self._inputs_of(segment, inputs, recording), (segment.steps, segment.batch)
        if recording.params is not None:
            saved = self.kernels["forward"].run(recording.params, given, saved, *sizes)[2]
        cotangents = segment.take(d_outputs, self.output_axes), segment.take(d_state, self.state_axes)
        by_params, by_inputs, by_state = self._pull_back((saved, *weights), given, *cotangents, *sizes)
        add_into(d_params, by_params)
        segment.put(d_inputs, by_inputs, self.input_axes)
        return segment.update(d_state, by_state, self.state_axes)

    def _inputs_of(self, segment: Segment, inputs: Arrays, recording: Recording) -> Arrays:
        return segment.take(inputs, self.input_axes) | (
            recording.masks.flags(segment) if recording.masks else {}
        )

    def _zeros(self, shapes: Mapping[str, Shape], *leading: int) -> Arrays:
        return {name: self.xp.zeros(leading + shape, self.dtype) for name, shape in shapes.items()}

    def _zero_gradients(self, collection: str, call: Call) -> Arrays:
        leading = (call.steps, call.batch)
        return self._zeros(
            {
                x.name: leading[2 - x.variability :] + x.shape
                for x in self.wanted
                if x.collection == collection
            }
        )


def copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}
