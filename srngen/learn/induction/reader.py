"""A network seen as a reader of strings: it has a state, takes a symbol, and gives an answer."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Array
from srngen.errors import InputError
from srngen.language import Recurrence
from srngen.network import Network, compile

THRESHOLD = 0.5


class Activations(NamedTuple):
    """A row for each string: the network's whole state, flattened, and its answer."""

    states: np.ndarray
    answers: np.ndarray


def symbol_input(spec: Recurrence) -> str:
    """The name of the Input that takes the symbols."""
    if [len(each.shape) for each in spec.inputs.values()] != [1] or spec.statics:
        raise InputError(f"To read strings, {spec.name} must have one Input, a vector, and no Static.")
    return next(iter(spec.inputs))


class Reader:
    """The answer is the first element of the first output; above THRESHOLD, it accepts.

    The input has room for one symbol more than the alphabet. That marker comes before each string, so that
    the empty one gets an answer too; or, with `end_marker`, after it, as in Giles's protocol.
    """

    def __init__(
        self, net: Network, params: Mapping[str, Array], letters: int, end_marker: bool = False
    ) -> None:
        self.net, self.params, self.marker, self.end_marker = net, params, letters, end_marker
        self.input, self.output = symbol_input(net.spec), net.spec.outputs[0].name
        if (size := net.shapes[self.input][0]) <= letters:
            raise InputError(
                f"The input {self.input} has size {size}; {letters} symbols and a marker need {letters + 1}."
            )
        _, initial = net(params, {self.input: np.zeros((0, 1), int)})
        if not initial:
            raise InputError(f"{net.spec.name} has no state, so it cannot remember a string.")
        self._shapes = {name: self._batch_first(name, value).shape[1:] for name, value in initial.items()}
        self._initial = self._flatten(initial)

    def start(self) -> Activations:
        """After the empty string."""
        marked = self._advance(self._initial, np.array([self.marker]))
        return Activations(self._initial, marked.answers) if self.end_marker else marked

    def step(self, states: np.ndarray, symbols: np.ndarray) -> Activations:
        """After one more symbol for each row of `states`."""
        states, answers = self._advance(states, symbols)
        if self.end_marker:
            answers = self._advance(states, np.full_like(symbols, self.marker)).answers
        return Activations(states, answers)

    def _advance(self, states: np.ndarray, symbols: np.ndarray) -> Activations:
        outputs, state = self.net(self.params, {self.input: symbols[None]}, state=self._unflatten(states))
        answers = outputs[self.output].reshape(len(symbols), -1)[:, 0]
        return Activations(self._flatten(state), answers)

    def _batch_first(self, name: str, value: Array) -> Array:
        """Swaps the batch axis with that of the lags, where there is one. It is its own inverse."""
        return value.swapaxes(0, value.ndim - len(self.net.shapes[name]) - 1)

    def _flatten(self, state: Mapping[str, Array]) -> np.ndarray:
        parts = [self._batch_first(name, state[name]) for name in self._shapes]
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def _unflatten(self, states: np.ndarray) -> dict[str, Array]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = np.hsplit(states, ends[:-1])
        return {
            name: self._batch_first(name, part.reshape(len(states), *shape))
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }


def compiled_for(spec: Recurrence, letters: int, sizes: Mapping[str, int], backend: str) -> Network:
    """The network, with an input for each of the `letters` and for the marker."""
    size = str(spec.inputs[symbol_input(spec)].shape[0])
    # An input of one element takes no symbols, not even the marker of an empty alphabet.
    symbols = {size: max(letters + 1, 2)} if size in spec.dims else {}
    return compile(spec, symbols | dict(sizes), backend, threads=1)
