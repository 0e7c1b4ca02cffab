"""The first of a call's results that is not finite, and the step of one sequence at which to start on it."""

from functools import cache, partial

import numpy as np

from srngen.backends.base import Arrays
from srngen.finite.causes import Place, first_place, like
from srngen.finite.probe import Array, Probe
from srngen.finite.replay import Replay
from srngen.finite.report import overflowed_sum, report
from srngen.finite.trail import Lead, Trail, farthest
from srngen.runtime.arrays import add_into, move, move_all


@np.errstate(all="ignore")
def find_non_finite(replay: Replay) -> str | None:
    """A message, unless the outputs, the final state and any gradients are all finite."""
    search = _Search(replay)
    return search.forward() or (search.backward() if replay.cotangents else None)


class _Search:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.interface = replay, replay.net.interface
        self.trail = partial(Trail, replay, cache(partial(Probe, replay, gradient=False)))

    def forward(self) -> str | None:
        for start, outputs, state in self.replay.forward():  # noqa: B007
            if found := _faults(outputs):
                name = min(found, key=lambda name: found[name][:2])
                step, sequence, *place = found[name]
                return report(self.trail(sequence), Lead(start + step, Array("outputs", name), tuple(place)))
        return self._in_final(state) if _faults(state) else None

    def backward(self) -> str | None:
        replay, totals = self.replay, dict[str, np.ndarray]()
        self.trail = partial(Trail, replay, cache(partial(Probe, replay, gradient=True)))
        for start, stop, (d_params, d_inputs, d_state) in replay.backward():  # noqa: B007
            if _faults(d_params | d_inputs):
                return self._in_gradients(start, stop)
            sums = {name: x for name, x in (d_params | d_inputs).items() if name not in self.interface.timed}
            add_into(totals, move_all(sums, np))
            for name in _faults(totals):
                return overflowed_sum(replay.net.spec, name, start)
        for name, marked in self._by_sequence(d_state).items():
            if (place := first_place(~np.isfinite(marked))) is not None:
                return report(self.trail(place[0]), Lead(0, Array("d_state", name), place[1:]))
        return None

    def _in_final(self, state: Arrays) -> str:
        """Of the elements at fault, it follows the one that has been so for longest."""
        final, steps = self._by_sequence(state), self.replay.call.steps

        def fault(state: Arrays) -> tuple[str, Place] | None:
            for name, array in self._by_sequence(state).items():
                if (place := first_place(like(array, final[name]) & ~np.isfinite(array))) is not None:
                    return name, place
            return None

        since = farthest(lambda step: bool(fault(self.replay.state(step))), steps, min(steps, 1))
        found = fault(state if since == steps else self.replay.state(since))
        assert found is not None
        name, (sequence, *place) = found
        trail = self.trail(sequence)
        return report(trail, trail.fed(trail.length, name, tuple(place)))

    def _in_gradients(self, start: int, stop: int) -> str:
        """The backward pass meets the last step first."""
        replay = self.replay

        def faults(step: int) -> dict[str, Place]:
            d_params, d_inputs, _ = replay.gradients(step, stop)
            return _faults(d_inputs | d_params)

        step = farthest(lambda step: bool(faults(step)), start, stop - 1)
        name, place = next(iter(faults(step).items()))
        if name in self.interface.inputs:
            sequence, *rest = place[name in self.interface.timed :]
            return report(self.trail(sequence), Lead(step, Array("d_inputs", name), tuple(rest)))
        lead = Lead(step, Array("d_params", name), place)
        for trail in map(self.trail, range(replay.call.batch)):
            if trail.visit(lead).elements:
                return report(trail, lead)
        return overflowed_sum(replay.net.spec, name, step)

    def _by_sequence(self, state: Arrays) -> Arrays:
        """As (B, depth, *shape), on the host."""
        return {
            x.name: move(state[x.name], np).swapaxes(0, 1) if x.stacked else move(state[x.name], np)[:, None]
            for x in self.interface.states
        }


def _faults(arrays: Arrays) -> dict[str, Place]:
    """The first place in each array that is not finite, for those that have one."""
    places = {name: first_place(~np.isfinite(move(array, np))) for name, array in arrays.items()}
    return {name: place for name, place in places.items() if place is not None}
