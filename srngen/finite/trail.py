"""A NaN or an infinity in one sequence, followed from step to step through the state and its cotangent."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Arrays
from srngen.finite.causes import Element, Place, first_place, like, lineage
from srngen.finite.probe import Array, Probe, Values
from srngen.finite.replay import Replay
from srngen.runtime.arrays import move

# Steps are followed one by one this many times. After that, those that only carry the value on are skipped.
_ONE_BY_ONE = 16


class Lead(NamedTuple):
    """An element of one step's results."""

    step: int
    result: Array
    place: Place


class Visit(NamedTuple):
    """`elements` lead from the step's result back to an argument, or to where the value began.

    There are none if the probe finds that result finite.
    """

    lead: Lead
    probe: Probe
    values: Values
    elements: list[Element]


class Trail:
    """`probes` gives the Probe for whether a step is fresh, and whether it is live."""

    def __init__(self, replay: Replay, probes: Callable[[bool, bool], Probe], sequence: int) -> None:
        self.replay, self.probes, self.sequence, call = replay, probes, sequence, replay.call
        self.states = {state.name: state for state in replay.net.interface.states}
        self.length = call.steps if call.lengths is None else int(call.lengths[sequence])
        self.resets = np.zeros(0, int)
        if call.resets is not None:
            self.resets = np.flatnonzero(move(call.resets[: self.length, sequence], np))

    def follow(self, lead: Lead) -> tuple[Visit, list[Visit]]:
        """The step where it began, and some before it on the trail: the last, and any that made a NaN."""
        earlier: list[Visit] = []
        for count in itertools.count():
            visit = self.visit(lead)
            if not visit.elements or (following := self._across(visit, count >= _ONE_BY_ONE)) is None:
                break
            earlier = [x for x in earlier if np.isnan(x.elements[0].value) != np.isnan(x.elements[-1].value)]
            earlier, lead = [*earlier, visit], following
        return visit, earlier

    def visit(self, lead: Lead) -> Visit:
        step = lead.step
        probe = self.probes(self._is_fresh(step), step < self.length)
        values, node = probe.run(self._arguments(lead, probe)), probe.results[lead.result]
        wrong = ~np.isfinite(values.of[node])
        place = lead.place if wrong[lead.place] else first_place(wrong)
        return Visit(lead, probe, values, [] if place is None else lineage(values, node, place))

    def fed(self, step: int, name: str, place: Place) -> Lead:
        """The step that put an element into the state from which this one starts."""
        (row, *rest), last = place, max(min(step, self.length) - 1, 0)
        age = min(self.states[name].depth - 1 - row, last - self._start(last))
        return Lead(last - age, Array("state", name), (row + age, *rest))

    def rows(self, state: Arrays, name: str) -> np.ndarray:
        """This sequence's part of a state, with an axis for its depth."""
        array = (
            state[name][:, self.sequence] if self.states[name].stacked else state[name][None, self.sequence]
        )
        return move(array, np)

    def _across(self, visit: Visit, skip: bool) -> Lead | None:
        (node, place, value), step = visit.elements[-1], visit.lead.step
        collection, name = visit.probe.arguments.get(node, ("", ""))  # type: ignore[call-overload]
        if collection == "state" and step > 0:
            at, limit = self.replay.state, self._start(step) + 1
        elif collection == "d_state" and step + 1 < self.length:
            at, step, limit = self.replay.d_state, step + 1, self.length - 1
        else:
            return None

        def holder(step: int) -> Place | None:
            """A NaN anywhere in the state is suspect, but other infinities may be meant."""
            marked = like(self.rows(at(step), name), value)
            if np.isnan(value):
                return first_place(marked)
            row = first_place(np.moveaxis(marked, 0, -1)[place[1:]])
            return row and (*row, *place[1:])

        if skip and (skipped := farthest(lambda x: holder(x) is not None, step, limit)) != step:
            step, place = skipped, holder(skipped) or place
        return (
            self.fed(step, name, place)
            if collection == "state"
            else Lead(step, Array(collection, name), place)
        )

    def _start(self, step: int) -> int:
        """The last step up to this one that has no step before it."""
        return int(self.resets[self.resets <= step].max(initial=0))

    def _is_fresh(self, step: int) -> bool:
        return step in self.resets or (step == 0 and self.replay.call.state is None)

    def _arguments(self, lead: Lead, probe: Probe) -> dict[Array, np.ndarray]:
        replay, call, timed = self.replay, self.replay.call, self.replay.net.interface.timed
        step, given, (d_outputs, _) = lead.step, {}, replay.cotangents or ({}, {})
        for array in probe.arguments.values():
            collection, name = array
            if collection.startswith("d_") and not lead.result.collection.startswith("d_"):
                continue
            if collection == "params":
                given[array] = move(call.params[name], np)
            elif collection == "inputs" and name in call.inputs and call.inputs[name].size:
                given[array] = move(call.inputs[name][(step,) * (name in timed) + (self.sequence,)], np)
            elif collection == "state" and not self._is_fresh(step):
                given[array] = self.rows(replay.state(step), name)
            elif collection == "d_outputs" and step < self.length and name in d_outputs:
                given[array] = move(d_outputs[name][step, self.sequence], np)
            elif collection == "d_state" and name in (d_state := replay.d_state(step + 1)):
                given[array] = self.rows(d_state, name)
        return given


def farthest(holds: Callable[[int], bool], start: int, limit: int) -> int:
    """The end of a run of steps at which something holds, from `start` towards `limit`, by doubling."""
    direction, stride, grows = 1 if limit > start else -1, 1, True
    while stride:
        if stride <= abs(limit - start) and holds(start + direction * stride):
            start += direction * stride
        else:
            grows = False
        stride = stride * 2 if grows else stride // 2
    return start
