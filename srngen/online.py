"""Real-time recurrent learning: the state and its sensitivities to the weights, carried forward in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from srngen.backends.base import Arrays, Backend, Given
from srngen.errors import InputError
from srngen.language.sizes import is_count
from srngen.runtime.arrays import add_into, module_of, move, move_all
from srngen.runtime.budget import require
from srngen.runtime.call import Call
from srngen.runtime.runner import Recording, Runner
from srngen.runtime.tangents import Tangents

if TYPE_CHECKING:
    from srngen.network import Network

# The sensitivities before and after the newest step are kept, and a call makes both anew.
_COPIES = 4


@dataclass
class _Step:
    """A recorded step, and the sequences for which it is the newest. None stands for all."""

    runner: Runner
    call: Call
    recording: Recording
    sequences: np.ndarray | None


class Online:
    """Made by `Network.rtrl`.

    Only the state has sensitivities. A gradient goes back through the newest step by the adjoint, and from
    there by the sensitivities of the state before it, so that a read-out costs nothing to follow.
    """

    def __init__(self, net: "Network", batch: int) -> None:
        if not is_count(batch):
            raise InputError(f"batch must be a positive integer, not {batch!r}.")
        self.net, self.batch = net, int(batch)
        # None until the first step. It may be replaced, as teacher forcing does.
        self.state: Arrays | None = None
        # The size of the sensitivities.
        self.nbytes = sum(each.size for each in net.sensitivities) * self.batch * net.dtype.itemsize
        self._weights = frozenset(net.spec.params)
        self._tangents: Tangents | None = None
        self._newest: list[_Step] = []
        self._before: Arrays = {}
        self._after: Arrays = {}
        self._params_kind: ModuleType = np
        self._require_memory(net.backend_for()[0])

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
        backend, kind = net.backend_for(inputs, self.state, params)
        with backend.activate():
            call = net.signature.check(
                backend.xp, params, inputs, self.state, lengths, resets, steps, self.batch
            )
            if tangents is None:
                self._require_memory(backend)
                tangents = Tangents(backend, net.signature, net.sensitivities, net.runner, self.batch)
            elif backend is not tangents.backend:
                raise InputError("These arrays are on another device than those of the earlier steps.")
            outputs, state = self._advance(tangents, call)
            self._tangents, self.state = tangents, move_all(state, kind)
            self._params_kind = module_of(next(iter(params.values()), None))
            return move_all(outputs, kind)

    def gradient(self, d_outputs: Given | None = None, d_state: Given | None = None) -> Arrays:
        """By each trainable parameter, given the cotangents of the newest outputs and of the state."""
        if self._tangents is None:
            raise InputError("There is no step to differentiate yet: call advance first.")
        signature, xp = self.net.signature, self._tangents.backend.xp
        with self._tangents.backend.activate():
            shapes = {name: (self.batch, *shape) for name, shape in signature.outputs.items()}
            d_outputs = signature.cotangents(xp, "The outputs' cotangent", d_outputs, shapes)
            d_state = signature.cotangents(
                xp, "The state's cotangent", d_state, signature.state_shapes(self.batch)
            )
            trainable = [name for name, param in self.net.spec.params.items() if param.trainable]
            totals = {name: xp.zeros(signature.params[name], signature.dtype) for name in trainable}
            depths = {state.name: state.depth for state in signature.states}
            for step in self._newest:
                seen = {name: x[None] for name, x in _select(step.sequences, d_outputs, {}, {}).items()}
                held = _select(step.sequences, d_state, {}, depths)
                d_params, _, d_before = step.runner.backward(step.call, step.recording, seen, held)
                add_into(totals, d_params)
                d_state = _select(step.sequences, d_before, d_state, depths)
            add_into(totals, self._tangents.gradients(self._before, d_state))
            return move_all(totals, self._params_kind)

    def _require_memory(self, backend: Backend) -> None:
        require(backend, _COPIES * self.nbytes, self.net.memory_limit, f"RTRL at a batch of {self.batch}")

    def _advance(self, tangents: Tangents, call: Call) -> tuple[Arrays, Arrays]:
        """All but each sequence's last step, and then that step with a tape."""
        backend, xp = tangents.backend, tangents.backend.xp
        ends = None if call.lengths is None else xp.maximum(call.lengths - 1, 0)
        outputs, state, before = dict[str, Any](), call.state, self._after
        if call.steps != 1 or state is None or self._tangents is None:
            early = replace(tangents.during(call, 0, max(call.steps - 1, 0)), lengths=ends)
            outputs, state = self.net.runner(backend, early, self._weights).infer(early)
            before = tangents.carry(early, before)
        if not call.steps:
            self._before, self._after = self._before or before, before
            return outputs, state

        at = (-1 if ends is None else ends, xp.arange(self.batch))
        inputs = {
            name: x[at][None] if name in tangents.timed else x.copy() for name, x in call.inputs.items()
        }
        last = Call(call.params, inputs, call.symbols, state, 1, self.batch)
        last.lengths = None if call.lengths is None else xp.minimum(call.lengths, 1)
        last.resets = None if call.resets is None else call.resets[at][None]
        runner = self.net.runner(backend, last, self._weights)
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
            outputs[name] = xp.concatenate([outputs[name], xp.zeros_like(array)])
            outputs[name][at] = array[0]
        return outputs, state

    def _remember(self, newest: _Step) -> None:
        """An older step stays for as long as some sequence has made none since."""
        older = []
        if newest.sequences is not None:
            for step in self._newest:
                waiting = ~newest.sequences if step.sequences is None else step.sequences & ~newest.sequences
                older.append(replace(step, sequences=waiting))
        self._newest = [step for step in (*older, newest) if step.sequences is None or step.sequences.any()]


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
