"""Keeping the best of the machines that the methods of a search find, and knowing when it is good enough."""

import math
from typing import NamedTuple

import numpy as np

from srngen.learn.induction.automata import DFA, Candidate
from srngen.learn.induction.description import Description, labels_length
from srngen.learn.induction.exceptions import with_exceptions
from srngen.learn.induction.folding import Folding
from srngen.learn.induction.merging import Beam, evidence_driven
from srngen.learn.induction.polishing import polish
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.work import Work

# A machine that leaves less than this share of the labels' length has found a rule in them.
TELLING = 0.8
# A lead of this many nats is no accident.
DECISIVE = 50


class Induced(Candidate):
    """A Candidate that knows the `method` that made it.

    `simpler` is a machine that misses more strings than were allowed, but describes the sample far better.
    `patched` says that this one is that machine, with its misses as exceptions.
    """

    method = ""
    simpler: Candidate | None = None
    patched = False


class _Entry(NamedTuple):
    dfa: DFA
    description: Description
    method: str


class Judge:
    """`simplest` has the shortest description, and `fitting` the shortest of those within the noise."""

    def __init__(self, sample: Sample, noise: float) -> None:
        self.sample, self.noise = sample, noise
        count = len(sample.labels)
        # Labels that are each wrong by chance can be wrong more often than the rate.
        self.allowed = math.floor(noise * count + 3 * math.sqrt(noise * (1 - noise) * count))
        self._labels_length = labels_length(sample.tree)
        self.improvements = self._considered = 0
        self._proved, self._finders = False, set[str]()
        self._guide_lengths = {False: math.inf, True: math.inf}
        constant = np.zeros((1, len(sample.alphabet)), int)
        self.simplest = self.fitting = self._entry(Description(constant, sample.tree), "the commoner label")

    def consider(self, table: np.ndarray, method: str, from_network: bool = False) -> Work[float]:
        """Enter a machine and its polished forms, and mend one that is nearly right.

        Returns the length of the last polished form.
        """
        found = self._enter(Description(table, self.sample.tree), method)
        yield 2e-3 + 1e-7 * len(self.sample.tree) + 2e-6 * table.size
        if found.misses <= self.allowed and self._share_left(found) < 1.2:
            found = self._enter((yield from polish(found, self.allowed)), method)
        if from_network or self._share_left(found) < 1.2:
            found = self._enter((yield from polish(found, len(self.sample.labels))), method)
        worth_repair = found.misses > self.allowed and self._share_left(found) < TELLING
        if worth_repair and found.length < self._guide_lengths[from_network]:
            self._guide_lengths[from_network] = found.length
            table = yield from evidence_driven(
                Folding(self.sample, self.noise), Beam(), found.states.tolist()
            )
            guide = "a network" if from_network else "a simpler machine"
            yield from self.consider(table, f"merging guided by {guide}")
        self._considered += 1
        return found.length

    @property
    def fits(self) -> bool:
        return self.fitting.description.misses <= self.allowed

    def doubt(self) -> float:
        """The share of the sample that it takes to write the best machines: 1 where nothing is found.

        It is 0 for a machine that is proved minimal, once a second has had the chance to show wrong labels.
        """
        if self._proved and self._considered > 1:
            return 0
        best = self.simplest.description
        simplest, fitting = self._cost(best), self._cost(self.fitting.description)
        # Misses that the noise does not account for can be the sign of a state that is yet to be found.
        if best.misses > math.ceil(self.noise * len(self.sample.labels)):
            return max(fitting, TELLING if fitting > 1.3 * simplest else 0.4)
        is_confirmed = len(self._finders) > 1 and fitting < TELLING
        return max(fitting / 2 if is_confirmed else fitting, 0.2 if best.misses else 0.1)

    @property
    def needs_exceptions(self) -> bool:
        """Whether the fitting machine has found no rule, and the simplest has. The simplest with exceptions
        is then much larger, but right far more often on other strings."""
        fitting, simplest = self.fitting.description.length, self.simplest.description.length
        is_forced = not self.fitting.description.misses and self.fitting.dfa.is_forced_by(self.sample)
        return fitting > max(self._labels_length, simplest + DECISIVE) and not is_forced

    def best(self, final: bool) -> Induced:
        """Exceptions are slow to add, so only the `final` choice has them."""
        fitting, simplest = self.fitting.description, self.simplest.description
        lead, patched = fitting.length - simplest.length, final and self.needs_exceptions
        if patched:
            best = Induced(with_exceptions(self.simplest.dfa, self.sample), 0)
        else:
            best = Induced(self.fitting.dfa, fitting.misses)
        best.method, best.patched = (self.simplest if patched else self.fitting).method, patched
        if patched or (lead > DECISIVE / 10 and self._share_left(simplest) < TELLING):
            best.simpler = Candidate(self.simplest.dfa, simplest.misses)
        return best

    def _entry(self, description: Description, method: str) -> _Entry:
        dfa = description.dfa(self.sample.alphabet)
        return _Entry(dfa, Description(np.array(dfa.transitions, int), self.sample.tree), method)

    def _enter(self, description: Description, method: str) -> Description:
        entry = self._entry(description, method)
        found, fitting = entry.description, self.fitting.description
        if found.length < self.simplest.description.length - 1e-6:
            self._proved = False
            self.improvements += found.length < self.simplest.description.length - 3
            self.simplest, self._finders = entry, set()
        if self._rank(found) < self._rank(fitting):
            self.improvements += found.misses < fitting.misses or self._share_left(found) < TELLING
            self.fitting = entry
        if entry.dfa == self.simplest.dfa and method not in self._finders:
            self._proved = not self.noise and not found.misses and entry.dfa.is_forced_by(self.sample)
            self._finders.add(method)
        return found

    def _rank(self, machine: Description) -> tuple[int, float]:
        return max(0, machine.misses - self.allowed), round(machine.length, 5)

    def _cost(self, machine: Description) -> float:
        excused = machine.exceptions if machine.misses <= self.allowed else 0
        explained = max(1, self._labels_length - excused, machine.economy / 3)
        return min(1, (machine.machine + machine.exceptions - excused) / explained)

    def _share_left(self, machine: Description) -> float:
        return machine.length / max(1, self._labels_length)
