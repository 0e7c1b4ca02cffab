"""One call of a network, and the form in which results are compared."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from srngen.verify.layout import Layout

Arrays = dict[str, np.ndarray]
Measure = TypeVar("Measure")

OUTPUT, STATE = "output {}", "final state of {}"
GRADIENT, STATE_GRADIENT = "gradient of {}", "state gradient of {}"
TANGENT = "{}'s tangent"


class Inconclusive(Exception):
    """A check cannot run, for the reason given."""


@dataclass(frozen=True)
class Trial:
    """The arguments of a call and of its pullback. The cotangents define a loss, which is linear."""

    layout: Layout
    steps: int
    batch: int
    params: Arrays
    inputs: Arrays
    cotangents: Arrays
    state: Arrays | None = None
    state_cotangents: Arrays | None = None
    lengths: np.ndarray | None = None
    resets: np.ndarray | None = None
    # In forward mode, the Params and inputs whose tangents are among the inputs. The state and both kinds of
    # cotangent then hold a second array for each name too.
    seeded: tuple[str, ...] | None = None

    @cached_property
    def fingerprint(self) -> bytes:
        groups = (self.params, self.inputs, self.cotangents, self.state, self.state_cotangents)
        digest = hashlib.sha256(repr((self.steps, self.batch, [list(x or ()) for x in groups])).encode())
        for array in (*(x for group in groups for x in (group or {}).values()), self.lengths, self.resets):
            digest.update(b"none" if array is None else array.tobytes())
        return digest.digest()

    @property
    def symbolic(self) -> list[str]:
        """The Inputs and Statics that are given as symbols."""
        return [name for name, array in self.inputs.items() if array.dtype.kind == "i"]

    @property
    def dense(self) -> Arrays:
        """The inputs, with symbols as one-hot vectors."""
        alphabets = {name: np.arange(*self.layout.shapes[name]) for name in self.symbolic}
        return self.inputs | {
            name: 1.0 * (self.inputs[name][..., None] == each) for name, each in alphabets.items()
        }

    @property
    def differentiable(self) -> list[str]:
        trainable = [name for name, param in self.layout.spec.params.items() if param.trainable]
        return trainable + [name for name in self.inputs if name not in self.symbolic]

    def loss_terms(self, outputs: Arrays, state: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each result that the loss reads, with its weights."""
        terms = [(outputs[name], weights) for name, weights in self.cotangents.items()]
        return terms + [(state[name], weights) for name, weights in (self.state_cotangents or {}).items()]

    def with_data(self, change: Callable[[np.ndarray], np.ndarray]) -> "Trial":
        """This trial, with a change to every real array that the forward pass reads."""

        def changed(arrays: Arrays) -> Arrays:
            return {name: np.asarray(change(a)) if a.dtype.kind == "f" else a for name, a in arrays.items()}

        state = self.state and changed(self.state)
        return replace(self, params=changed(self.params), inputs=changed(self.inputs), state=state)

    def chunk(self, start: int, stop: int) -> "Trial":
        """Some of the steps, with no state and no cotangent for it."""
        timed = {name: self.inputs[name][start:stop] for name in self.layout.spec.inputs}
        return replace(
            self,
            steps=stop - start,
            inputs=self.inputs | timed,
            cotangents={name: array[start:stop] for name, array in self.cotangents.items()},
            state=None,
            state_cotangents=None,
            lengths=None if self.lengths is None else self.lengths.clip(start, stop) - start,
            resets=None if self.resets is None else self.resets[start:stop],
        )


def remembered(measure: Callable[..., Measure]) -> Callable[..., Measure]:
    """Each check draws the same trials again, and what is measured of one is far smaller than it is."""

    @wraps(measure)
    def recall(trial: Trial, *arguments: Any) -> Measure:
        key, measured = (measure, trial.fingerprint, *arguments), trial.layout.measured
        if key not in measured:
            with np.errstate(all="ignore"):
                measured[key] = measure(trial, *arguments)
        return measured[key]

    return recall


def outcome(
    outputs: Mapping[str, np.ndarray] | None = None,
    state: Mapping[str, np.ndarray] | None = None,
    gradients: Mapping[str, np.ndarray] | None = None,
    state_gradients: Mapping[str, np.ndarray] | None = None,
) -> Arrays:
    """Results in one dict, under the names that a report gives them."""
    groups = {OUTPUT: outputs, STATE: state, GRADIENT: gradients, STATE_GRADIENT: state_gradients}
    return {
        label.format(name): np.asarray(array, np.float64)
        for label, arrays in groups.items()
        for name, array in (arrays or {}).items()
    }
