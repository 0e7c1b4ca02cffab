"""A trial, run on a compiled network through the calls that users and the bridges make."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srngen.network import Network
from srngen.verify.trial import GRADIENT, OUTPUT, STATE, STATE_GRADIENT, TANGENT, Arrays, Trial, outcome


@dataclass(frozen=True)
class Runner:
    net: Network

    def infer(self, trial: Trial) -> Arrays:
        return outcome(*self.net(state=trial.state, batch=trial.batch, **_arguments(trial)))

    def vjp(self, trial: Trial, **options: Any) -> tuple[Arrays, Arrays, Arrays, Arrays]:
        """Outputs, final state, gradients of weights and inputs, and gradients of the starting state."""
        outputs, state, pullback = self.net.vjp(
            state=trial.state, batch=trial.batch, **_arguments(trial), **options
        )
        grads = pullback(trial.cotangents, trial.state_cotangents)
        return outputs, state, grads.params | grads.inputs, grads.state

    def backpropagate(self, trial: Trial, **options: Any) -> Arrays:
        return outcome(*self.vjp(trial, **options))

    def jvp(self, trial: Trial) -> Arrays:
        """The outputs and the final state of a trial in forward mode, with their tangents."""
        inputs, tangents = _parted(trial.inputs, trial.seeded or ())
        state, d_state = _parted(trial.state, trial.layout.depths) if trial.state else (None, None)
        outputs, final, *moves = self.net.jvp(
            **_arguments(replace(trial, inputs=inputs)),
            state=state,
            batch=trial.batch,
            d_params={name: x for name, x in tangents.items() if name in trial.params},
            d_inputs={name: x for name, x in tangents.items() if name in inputs},
            d_state=d_state,
        )
        d_outputs, d_final = ({TANGENT.format(name): x for name, x in each.items()} for each in moves)
        return outcome(outputs | d_outputs, final | d_final)

    def second_derivatives(self, trial: Trial) -> Arrays:
        """The same with their gradients, from the network that carries the tangents."""
        net, direction = self.net.with_tangents(trial.seeded or ())
        ours = {direction.of(name): TANGENT.format(name) for name in trial.layout.shapes}
        theirs = {own: name for name, own in ours.items()}

        def renamed(arrays: Arrays | None) -> Any:
            return arrays and {theirs.get(name, name): x for name, x in arrays.items()}

        backend, _ = net.backend_for()
        inputs = renamed(trial.inputs)
        params = trial.params | {name: inputs.pop(name) for name in net.interface.params if name in inputs}
        options = trial.lengths, trial.resets, trial.steps, trial.batch
        with backend.activate():
            call = net.interface.check(backend, params, inputs, renamed(trial.state), *options)
            outputs, final, tape = net.forward(backend, call, None)
            cotangents = renamed(trial.cotangents), renamed(trial.state_cotangents)
            d_params, d_inputs, d_state = net.backward(backend, call, None, tape, *cotangents)
            on_host = np.asarray if backend.xp is np else backend.xp.asnumpy
            groups = outputs, final, d_params | d_inputs, d_state
            return outcome(
                *({ours.get(name, name): on_host(x) for name, x in each.items()} for each in groups)
            )

    def online(self, trial: Trial, split: int | None = None) -> Arrays:
        """RTRL in two chunks, on a trial from `newest_only`. By default the second is the last step."""
        online, split = self.net.rtrl(batch=trial.batch), trial.steps - 1 if split is None else split
        early = online.advance(**_arguments(trial.chunk(0, split)))
        late = online.advance(**_arguments(trial.chunk(split, trial.steps)))
        newest = {name: array.sum(axis=0) for name, array in trial.cotangents.items()}
        outputs = {name: np.concatenate([early[name], late[name]]) for name in early}
        return outcome(outputs, online.state, online.gradient(newest, trial.state_cotangents))


def _arguments(trial: Trial) -> dict[str, Any]:
    return {name: getattr(trial, name) for name in ("params", "inputs", "lengths", "resets", "steps")}


def _parted(arrays: Arrays, names: Iterable[str]) -> tuple[Arrays, Arrays]:
    """All the other arrays, and the tangents of these names."""
    others = dict(arrays)
    return others, {name: others.pop(TANGENT.format(name)) for name in names}


def newest_only(trial: Trial) -> Trial:
    """What RTRL can answer: a run from the initial state, with a loss at each sequence's last valid step."""
    lengths = np.full(trial.batch, trial.steps) if trial.lengths is None else trial.lengths
    newest = np.arange(trial.steps)[:, None] == lengths - 1
    cotangents = {
        name: np.einsum("tb,tb...->tb...", newest, array) for name, array in trial.cotangents.items()
    }
    return replace(trial, state=None, cotangents=cotangents)


def online_part(trial: Trial, result: Arrays) -> Arrays:
    """A result without the gradients that RTRL does not give."""
    others = [*map(GRADIENT.format, trial.inputs), *map(STATE_GRADIENT.format, trial.layout.depths)]
    return {name: array for name, array in result.items() if name not in others}


def values_part(result: Arrays) -> Arrays:
    """A result without its gradients."""
    return {name: x for name, x in result.items() if name.startswith((OUTPUT.format(""), STATE.format("")))}
