"""A learner: the state and its sensitivities to the weights, carried forward in time."""

import copy
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends.base import Arrays, Backend, Given
from srngen.errors import InputError
from srngen.language.sizes import is_count
from srngen.online.reserve import COPIES, Reserves
from srngen.online.shared import Shared
from srngen.online.tangents import Tangents
from srngen.runtime.arrays import add_into, module_of, move, move_all, on_gpu
from srngen.runtime.call import Call
from srngen.runtime.memory import TINY, require
from srngen.runtime.runner import Recording, Runner, copied

# What a pickle holds of a step. It holds no tape, whose layout is that of one machine's kernels.
_PICKLED = ("params", "inputs", "symbols", "state", "lengths", "resets")


@dataclass
class _Step:
    """A recorded step, and the sequences for which it is the newest. None stands for all."""

    runner: Runner
    # No one else has its arrays.
    call: Call
    recording: Recording
    sequences: np.ndarray | None


class Online:
    """Made by `Network.rtrl`.

    Only the state has sensitivities. A gradient goes back through the newest step by the adjoint, and from
    there by the sensitivities of the state before it, so that a read-out costs nothing to follow.
    """

    _state: Arrays | None
    _started: bool
    _reserves: Reserves
    _newest: list[_Step]
    # The sensitivities on either side of each sequence's newest step.
    _before: Arrays
    _after: Arrays

    def __init__(self, shared: Shared, batch: int) -> None:
        if not is_count(batch):
            raise InputError(f"batch must be a positive integer, not {batch!r}.")
        self._shared, self.net, self.batch = shared, shared.net, int(batch)
        # The size of the sensitivities.
        self.nbytes = sum(each.size for each in shared.sensitivities) * self.batch * self.net.dtype.itemsize
        self._params_kind: ModuleType = np
        self._tangents: Tangents | None = None
        self._restart()
        self._require(self.net.backend_for()[0], COPIES * self.nbytes)

    @property
    def state(self) -> Arrays | None:
        """None until the first step. It may be replaced, as teacher forcing does; None starts afresh."""
        return self._state

    @state.setter
    def state(self, state: Arrays | None) -> None:
        if state is None:
            self._restart()
        self._state = state

    def advance(
        self,
        params: Given,
        inputs: Given | None = None,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
    ) -> Arrays:
        """The outputs of some more steps."""
        net, tangents = self.net, self._tangents
        backend, kind = net.backend_for(inputs, self._state, params)
        with backend.activate():
            call = net.interface.check(
                backend, params, inputs, self._state, lengths, resets, steps, self.batch
            )
            if tangents is None or backend is not tangents.backend:
                if self._started:
                    raise InputError("These arrays are on another device than those of the earlier steps.")
                tangents = self._start_on(backend)
            outputs, state = self._advance(tangents, call)
            self._state, self._started = move_all(state, kind), True
            self._params_kind = module_of(next(iter(params.values()), None))
            return move_all(outputs, kind)

    def gradient(self, d_outputs: Given | None = None, d_state: Given | None = None) -> Arrays:
        """By each trainable parameter, given the cotangents of the newest outputs and of the state."""
        if (tangents := self._tangents) is None or not self._started:
            raise InputError("There is no step to differentiate yet: call advance first.")
        interface, backend, xp = self.net.interface, tangents.backend, tangents.backend.xp
        with backend.activate():
            shapes = interface.output_shapes(self.batch)
            d_outputs = interface.cotangents(backend, "The outputs' cotangent", d_outputs, shapes)
            shapes = interface.state_shapes(self.batch)
            d_state = interface.cotangents(backend, "The state's cotangent", d_state, shapes)
            d_state |= {x: xp.zeros(shapes[x], interface.dtype) for x in shapes if x not in d_state}
            totals: Arrays = {}
            depths = interface.depths
            for step in self._newest:
                seen = {name: x[None] for name, x in _select(step.sequences, d_outputs, {}, {}).items()}
                held = _select(step.sequences, d_state, {}, depths)
                d_params, _, d_before = step.runner.backward(step.call, step.recording, seen, held)
                add_into(totals, d_params)
                d_state = _select(step.sequences, d_before, d_state, depths)
            if not self._newest:
                totals = {
                    name: xp.zeros(interface.params[name], interface.dtype) for name in interface.trainable
                }
            add_into(totals, tangents.gradients(self._before, d_state))
            return move_all(totals, self._params_kind)

    def __getstate__(self) -> dict[str, Any]:
        """In NumPy arrays and Python's own types."""
        state = self._state
        saved = {"net": self.net, "batch": self.batch, "state": _moved(state, np)}
        saved["state_on_gpu"] = isinstance(state, Mapping) and any(map(on_gpu, state.values()))
        if self._tangents is not None and self._started:
            saved["device"] = self.net.device_of(self._tangents.backend)
            saved["params_on_gpu"] = self._params_kind is not np
            saved["before"], saved["after"] = _moved(self._before, np), _moved(self._after, np)
            saved["steps"] = [
                ({name: _moved(getattr(step.call, name), np) for name in _PICKLED}, step.sequences)
                for step in self._newest
            ]
        return saved

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self._restore(Shared(saved["net"]), saved)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Online":
        """The copy shares the network, which never changes, and so its kernels."""
        twin = Online.__new__(Online)
        twin._restore(self._shared, copy.deepcopy(self.__getstate__() | {"net": None}, memo))
        return twin

    def _restore(self, shared: Shared, saved: dict[str, Any]) -> None:
        Online.__init__(self, shared, saved["batch"])
        backend, _ = self.net.backend_for(device=saved.get("device"))
        with backend.activate():
            self._state = _moved(saved["state"], _kind(saved["state_on_gpu"]))
            if "steps" not in saved:
                return
            self._start_on(backend)
            self._started, self._params_kind = True, _kind(saved["params_on_gpu"])
            self._before, self._after = (_moved(saved[name], backend.xp) for name in ("before", "after"))
            for fields, sequences in saved["steps"]:
                call = Call(**_moved(fields, backend.xp), steps=1, batch=self.batch)
                runner = self.net.runner(backend, call, self._shared.weights)
                self._newest.append(_Step(runner, call, runner.forward(call)[2], sequences))

    def _restart(self) -> None:
        self._state, self._started, self._newest, self._before, self._after = None, False, [], {}, {}

    def _start_on(self, backend: Backend) -> Tangents:
        self._require(backend, COPIES * self.nbytes)
        self._tangents, self._reserves = self._shared.tangents(backend, self.batch)
        return self._tangents

    def _require(self, backend: Backend, needed: int, held: int = 0) -> None:
        require(backend, needed, self.net.memory_limit, f"RTRL at a batch of {self.batch}", held)

    def _advance(self, tangents: Tangents, call: Call) -> tuple[Arrays, Arrays]:
        """All but each sequence's last step, and then that step with a tape."""
        backend, xp = tangents.backend, tangents.backend.xp
        runner = self.net.runner(backend, call, self._shared.weights)
        masks = (call.lengths is not None) + (call.resets is not None)
        length, peak, call.reserved = self._reserves.find(
            runner.budget.needs, call.steps, masks, len(self._newest)
        )
        if peak > TINY or call.reserved:
            self._require(backend, peak, held=self._started * 2 * self.nbytes)

        ends = None if call.lengths is None else xp.maximum(call.lengths - 1, 0)
        outputs: Arrays = {}
        state, before = call.state, self._after
        if call.steps != 1 or state is None or not self._started:
            require(backend, runner.budget.needs.returned(call.steps, self.batch, False), None, "The result")
            outputs = {
                x: xp.zeros((call.steps, self.batch, *y), runner.dtype) for x, y in runner.outputs.items()
            }
            early, shortened = max(call.steps - 1, 0), replace(call, lengths=ends)
            for start in range(0, max(early, 1), length):
                part = self.net.interface.during(shortened, start, min(start + length, early), state)
                state = _infer_into(outputs, start, runner, part)
                before = tangents.carry(part, before)
        assert state is not None
        if not call.steps:
            self._before, self._after = self._before or before, before
            return outputs, state

        at = -1 if ends is None else (ends, xp.arange(self.batch))
        last = self._last_step(tangents, call, at, state)
        newest, state, recording = runner.forward(last)
        after = tangents.carry(last, before)

        stepped = None if last.lengths is None else move(last.lengths, np) > 0
        earlier = self._before or before
        if last.resets is not None:
            # No gradient crosses a reset, but zero times a sensitivity that has overflowed would.
            before = _select(~move(last.resets[0], np), before, {}, tangents.depths)
        self._before, self._after = _select(stepped, before, earlier, tangents.depths), after
        self._remember(_Step(runner, last, recording, stepped))
        if call.steps == 1:
            return newest, state
        for name, array in newest.items():
            outputs[name][at] = array[0]
        return outputs, state

    def _last_step(self, tangents: Tangents, call: Call, at: Any, state: Arrays) -> Call:
        inputs = {
            name: (x[at][None] if call.steps > 1 and name in tangents.timed else x).copy()
            for name, x in call.inputs.items()
        }
        last = Call(copied(call.params), inputs, call.symbols, copied(state), 1, self.batch)
        last.lengths = None if call.lengths is None else call.lengths.clip(0, 1)
        last.resets = None if call.resets is None else call.resets[at][None].copy()
        last.reserved = call.reserved
        return last

    def _remember(self, newest: _Step) -> None:
        """An older step stays for as long as some sequence has made none since."""
        older = []
        if newest.sequences is not None:
            for step in self._newest:
                waiting = ~newest.sequences if step.sequences is None else step.sequences & ~newest.sequences
                older.append(replace(step, sequences=waiting))
        self._newest = [step for step in (*older, newest) if step.sequences is None or step.sequences.any()]


def _infer_into(outputs: Arrays, start: int, runner: Runner, part: Call) -> Arrays:
    made, state = runner.infer(part)
    for name, array in made.items():
        outputs[name][start : start + part.steps] = array
    return state


def _kind(gpu: bool) -> ModuleType:
    return importlib.import_module("cupy") if gpu else np


def _moved(value: Any, xp: ModuleType) -> Any:
    """Each array in some nested dicts, as this kind."""
    if isinstance(value, Mapping):
        return {name: _moved(each, xp) for name, each in value.items()}
    return move(value, xp) if isinstance(value, np.ndarray) or on_gpu(value) else value


def _select(
    sequences: np.ndarray | None, chosen: Arrays, others: Arrays, depths: Mapping[str, int]
) -> Arrays:
    """The chosen arrays for these sequences, and the other ones, or zero, for the rest."""
    if sequences is None or sequences.all():
        return chosen
    selected = {}
    for name, array in chosen.items():
        xp, shape = module_of(array), (depths.get(name, 1), len(sequences), -1)
        rest = others[name].reshape(shape) if others else 0
        selected[name] = xp.where(move(sequences, xp)[:, None], array.reshape(shape), rest).reshape(
            array.shape
        )
    return selected
