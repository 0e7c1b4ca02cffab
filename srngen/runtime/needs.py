"""Every allocation that a Runner makes for a call, added up."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Kernel
from srngen.ir.program import TAPE
from srngen.runtime.initial import Initial
from srngen.runtime.masks import Masking
from srngen.schedule.footprint import Footprint, results_footprint
from srngen.schedule.module import Module

# The bytes of a Python object that holds an array, with its place in a dict.
_OBJECT = 200


class Request(NamedTuple):
    """All that a call's memory depends on."""

    steps: int
    batch: int
    training: bool
    # Whether it makes its own starting state.
    fresh: bool
    # See Call.
    borrowed: bool
    reserved: int


class Segmentation(NamedTuple):
    """A call in segments of `length` steps of `width` sequences."""

    length: int
    width: int
    recompute: bool = False


class Needs:
    """The memory that a call takes. The attributes count elements, and the methods return bytes."""

    def __init__(
        self, module: Module, kernels: Mapping[str, Kernel], initial: Initial, masking: Masking, itemsize: int
    ) -> None:
        self.working = {name: kernel.working for name, kernel in kernels.items()}
        self.initial, self.masking, self.itemsize = initial, masking, itemsize
        entries, padded = module.entry_points, kernels.get("forward", kernels["infer"]).tape
        signatures = [entry.signature for entry in entries.values()]
        arrays = {x.name: x.arguments for each in signatures for x in each.reads + each.writes}

        def footprint(collection: str) -> Footprint:
            given = (x for x in arrays.get(collection, ()) if x.name not in masking.flags)
            return Footprint.total([Footprint(), *(Footprint.of(x.size, x.variability) for x in given)])

        self.weights, self.inputs = footprint("params").constant, footprint("inputs")
        self.state, self.outputs = footprint("state").per_sequence, footprint("outputs").per_row
        self.d_params, self.d_inputs = footprint("d_params").constant, footprint("d_inputs")
        infer, forward = entries["infer"].program, entries.get("forward", entries["infer"]).program
        self.tape, self.batch_lanes = padded or results_footprint(forward, TAPE), entries["infer"].batch_lanes
        self.on_host = initial.xp is np
        self.state_arrays = len(infer.states)
        self.tape_arrays = 0 if padded else len(forward.results)

    def returned(self, steps: int, batch: int, training: bool) -> int:
        """The outputs, and the inputs' gradients."""
        return self.itemsize * (steps * batch * self.outputs + training * self.d_inputs.at(steps, batch))

    def kept_inputs(self, steps: int, batch: int) -> int:
        return self.itemsize * self.inputs.at(steps, batch) + steps * batch * self.masking.resets

    def recording(self, steps: int, batch: int) -> int:
        """What a call keeps for its backward pass, whether that is a tape or a checkpoint."""
        return self.itemsize * max(self.tape_size(steps, batch), self.weights + batch * self.state)

    def per_step(self, batch: int, training: bool) -> int:
        """The working memory that a segment takes for each step, the tape aside."""
        names = ("forward", "backward") if training else ("infer",)
        return batch * self.itemsize * (max(self.working[x].per_row for x in names) + len(self.masking.flags))

    def peak(self, request: Request, segmentation: Segmentation, thinned: int = 0) -> int:
        """The most that is held at once, besides what is `returned`. `thinned` counts uneven segments."""
        (steps, batch, training, fresh, *_), (length, width, recompute) = request, segmentation
        count = thinned or -(-steps // length) * -(-batch // width)
        apart, gathered = bool(count != 1 or recompute or thinned), bool(width < batch or thinned)
        outputs, state = length * width * self.outputs, width * self.state
        # The whole state, and a segment's before and after it runs.
        held = batch * self.state * ((fresh or apart or training) + bool(thinned)) + state * (1 + apart)
        held += gathered * self.inputs.at(length, width)
        held += self.initial.elements(batch, training)
        launch = self.working["forward" if training and not recompute else "infer"].at(length, width)
        launch += apart * outputs
        objects = thinned * (_OBJECT + 8 * batch)
        if training:
            # The final state and the weights' gradients are held too, and each segment's cotangents.
            held += batch * self.state + self.d_params
            backward = self.working["backward"].at(length, width) + outputs
            launch = max(launch, backward + apart * (self.d_params + self.d_inputs.at(length, width)))
            if recompute:
                launch = max(launch, self.working["forward"].at(length, width) + outputs)
                held += self.weights + count * state + self.tape_size(length, width)
            else:
                runs = -(-batch // width)
                taped = batch + runs * (self.batch_lanes - 1)
                held += count * self.tape_size(0, width) + steps * taped * self.tape.per_row
            objects += count * _OBJECT * (1 + (self.state_arrays if recompute else self.tape_arrays))
        masks = self.masking.needs(batch, length, width, training)
        return self.itemsize * (held + launch) + masks + objects * self.on_host

    def tape_size(self, steps: int, batch: int) -> int:
        """In elements. A tape has room for whole vectors of sequences."""
        return self.tape.at(steps, -(-batch // self.batch_lanes) * self.batch_lanes)
