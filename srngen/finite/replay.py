"""A call run in segments by its own kernels, so that the state and its cotangent can be had at any step."""

from collections.abc import Callable, Iterator
from typing import Any

from srngen.backends.base import Arrays, Backend
from srngen.compiled import Compiled
from srngen.runtime.call import Call

# In bytes: the results of one segment, and the checkpoints. Then the most steps in a segment.
_RESULTS, _CHECKPOINTS, _STEPS = 4 << 20, 16 << 20, 4096


class Checkpoints:
    """A value at each position from 0 on. It is kept at multiples of `spacing`, which is a power of two.

    Any other position starts from the one that lacks its lowest bit. So a value does not depend on the order
    of the questions, neighbours share most of their work, and few values are held besides.
    """

    def __init__(self, first: Any, advance: Callable[[Any, int, int], Any], spacing: int) -> None:
        self.advance, self.spacing = advance, spacing
        self.kept, self.recent = {0: first}, dict[int, Any]()

    def offer(self, position: int, value: Any) -> None:
        if position % self.spacing == 0:
            self.kept[position] = value

    def at(self, position: int) -> Any:
        if position in self.kept:
            return self.kept[position]
        if position not in self.recent:
            parent = position & (position - 1)
            value = self.advance(self.at(parent), parent, position)
            self.recent = {x: y for x, y in self.recent.items() if x & parent == x} | {position: value}
        return self.recent[position]


class Replay:
    """`state` and `d_state` answer for the steps that `forward` and `backward` have been through."""

    def __init__(
        self,
        net: Compiled,
        backend: Backend,
        call: Call,
        cotangents: tuple[Arrays, Arrays] | None,
        wrt: frozenset[str] | None,
    ) -> None:
        self.net, self.backend, self.call, self.cotangents, self.wrt = net, backend, call, cotangents, wrt
        self.runner = net.runner(backend, call, wrt, training=cotangents is not None)
        needs, self.steps = self.runner.budget.needs, max(call.steps, 1)
        per_step = needs.returned(1, call.batch, cotangents is not None)
        self.length = _power_of_two(min(_STEPS, _RESULTS // (per_step + 1)))
        states = self.steps * call.batch * needs.state * needs.itemsize
        spacing = max(self.length, 2 * _power_of_two(states // _CHECKPOINTS))
        # The cotangents' positions count back from here, so that their segments are those of the state.
        self._end = -(-self.steps // spacing) * spacing
        self._states = Checkpoints(call.state, self._advance, spacing)
        self._d_states = Checkpoints(cotangents and cotangents[1], self._retreat, spacing)

    def forward(self) -> Iterator[tuple[int, Arrays, Arrays]]:
        """Each segment's first step, its outputs and the state after it."""
        state = self.call.state
        for start in range(0, self.steps, self.length):
            outputs, state = self._infer(state, start, start + self.length)
            self._states.offer(start + self.length, state)
            yield start, outputs, state

    def backward(self) -> Iterator[tuple[int, int, tuple[Arrays, ...]]]:
        """From the last segment on: where it starts and stops, and its three kinds of gradient."""
        d_state = self._d_states.at(0)
        for start in reversed(range(0, self.steps, self.length)):
            gradients = self._pull_back(d_state, start, start + self.length)
            self._d_states.offer(self._end - start, d_state := gradients[2])
            yield start, min(start + self.length, self.steps), gradients

    def state(self, step: int) -> Any:
        """Before a step. It is None if the call starts afresh there."""
        return self._states.at(step)

    def d_state(self, step: int) -> Arrays:
        """The cotangent of the state before a step. What is zero may be left out."""
        return self._d_states.at(self._end - step)

    def gradients(self, start: int, stop: int) -> tuple[Arrays, ...]:
        """What some steps of one segment add to the gradients."""
        return self._pull_back(self.d_state(stop), start, stop)

    def _infer(self, state: Arrays | None, start: int, stop: int) -> tuple[Arrays, Arrays]:
        return self.runner.infer(self.net.interface.during(self.call, start, stop, state))

    def _pull_back(self, d_state: Arrays, start: int, stop: int) -> tuple[Arrays, ...]:
        assert self.cotangents is not None
        segment = self.net.interface.during(self.call, start, stop, self.state(start))
        d_outputs = {name: array[start:stop] for name, array in self.cotangents[0].items()}
        return self.net.backward(self.backend, segment, self.wrt, None, d_outputs, d_state)

    def _advance(self, state: Arrays | None, start: int, stop: int) -> Arrays | None:
        for first in range(start, stop, self.length):
            state = self._infer(state, first, min(first + self.length, stop))[1]
        return state

    def _retreat(self, d_state: Arrays, since: int, until: int) -> Arrays:
        start, stop = self._end - until, self._end - since
        for first in reversed(range(start, min(stop, self.steps), self.length)):
            d_state = self._pull_back(d_state, first, min(first + self.length, stop))[2]
        return d_state


def _power_of_two(bound: int) -> int:
    """The largest within a bound, or 1."""
    return 1 << max(bound.bit_length() - 1, 0)
