"""A trial, run on a compiled network through its public calls."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srngen.network import Network
from srngen.verify.trial import GRADIENT, OUTPUT, STATE, STATE_GRADIENT, Arrays, Trial, outcome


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
