"""Keeping the best of the machines that the methods of a search find."""

import math
from typing import NamedTuple

import numpy as np

from srngen.learn.induction.automata import DFA, Candidate
from srngen.learn.induction.consensus import MAX_RIVALS, most_typical
from srngen.learn.induction.description import Description, labels_length
from srngen.learn.induction.exceptions import with_exceptions
from srngen.learn.induction.folding import Folding
from srngen.learn.induction.merging import Beam, evidence_driven
from srngen.learn.induction.polishing import polish
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.work import Work

# A machine that leaves less than this share of the labels' length has found a rule in them.
TELLING = 0.8
# One that leaves less than this share may come to find one if it is polished.
PROMISING = 1.2
# Leads, in nats: one that prolongs the search, one worth telling the user of, and one that is no accident.
PROGRESS, NOTABLE, DECISIVE = 3, 5, 50


class Induced(Candidate):
    """A Candidate that knows the `method` that made it.

    `simpler` is a machine that misses more strings than were allowed, but describes the sample far better.
    `patched` says that this one is that machine, with its misses as exceptions.
    `found_rule` is false if no machine described the labels better than a list of them does.
    `timed_out` says that the clock ended the search.
    """

    method = ""
    simpler: Candidate | None = None
    patched = False
    found_rule = True
    timed_out = False


class _Entry(NamedTuple):
    dfa: DFA
    description: Description
    method: str


class Judge:
    """`simplest` has the shortest description, and `fitting` the shortest of those within the noise.

    `finders` are the methods that have found the simplest, and `is_proved` says that no smaller one agrees.
    """

    def __init__(self, sample: Sample, noise: float) -> None:
        self.sample, self.noise = sample, noise
        count = len(sample.labels)
        # Labels that are each wrong by chance can be wrong more often than the rate.
        self.allowed = math.floor(noise * count + 3 * math.sqrt(noise * (1 - noise) * count))
        self.labels_length = labels_length(sample.tree)
        self.improvements = self.considered = 0
        self.is_proved, self.finders = False, set[str]()
        self._guide_lengths: dict[str, float] = {}
        self._agreeing: list[_Entry] = []
        constant = np.zeros((1, len(sample.alphabet)), int)
        self.simplest = self.fitting = self._entry(Description(constant, sample.tree), "the commoner label")

    def consider(self, table: np.ndarray, method: str, from_network: bool = False) -> Work[float]:
        """Enter a machine and its polished forms, and mend one that is nearly right.

        Returns the length of the last polished form.
        """
        found = self._enter(Description(table, self.sample.tree), method)
        yield 2e-3 + 1e-7 * len(self.sample.tree) + 2e-6 * table.size
        if found.misses <= self.allowed and self._share_left(found) < PROMISING:
            found = self._enter((yield from polish(found, self.allowed)), method)
        if from_network or self._share_left(found) < PROMISING:
            found = self._enter((yield from polish(found, len(self.sample.labels))), method)
        worth_repair = found.misses > self.allowed and self._share_left(found) < TELLING
        guide = "a network" if from_network else "a simpler machine"
        if worth_repair and found.length < self._guide_lengths.get(guide, math.inf):
            self._guide_lengths[guide] = found.length
            table = yield from evidence_driven(
                Folding(self.sample, self.noise), Beam(), found.states.tolist()
            )
            yield from self.consider(table, f"merging guided by {guide}")
        self.considered += 1
        return found.length

    @property
    def fits(self) -> bool:
        return self.fitting.description.misses <= self.allowed

    def break_ties(self, rng: np.random.Generator) -> Work[None]:
        """At the end of a search, make `fitting` the most typical of the machines that are as short."""
        if self.fitting.description.misses or self.is_proved or self._is_by_heart() or not self._agreeing:
            return
        index, chosen = yield from most_typical([e.description for e in self._agreeing], self.sample, rng)
        self.fitting = self._entry(chosen, self._agreeing[index].method)

    def best(self) -> Induced:
        """The fitting machine, as it stands."""
        fitting, simplest = self.fitting.description, self.simplest.description
        best = Induced(self.fitting.dfa, fitting.misses)
        best.method = self.fitting.method
        if fitting.length - simplest.length > NOTABLE and self._share_left(simplest) < TELLING:
            best.simpler = Candidate(self.simplest.dfa, simplest.misses)
        return best

    def final(self) -> Induced:
        """The best machine; or, if that has learnt the sample by heart, the simplest with exceptions.

        That is much larger, but where the simplest has found a rule, it is right more often on other strings.
        """
        best, simplest = self.best(), Candidate(self.simplest.dfa, self.simplest.description.misses)
        has_rule = len(simplest.dfa) > 1
        if self._is_by_heart():
            patched = Induced(with_exceptions(simplest.dfa, self.sample), 0)
            if has_rule or not self.fits or len(patched.dfa) < len(best.dfa):
                best, patched.method, patched.patched = patched, self.simplest.method, True
                best.simpler = simplest if has_rule else None
        best.found_rule = has_rule or not simplest.misses or self._is_forced()
        return best

    def _is_by_heart(self) -> bool:
        """Whether the fitting machine is longer than a list of the labels, and than the simplest by far."""
        fitting, simplest = self.fitting.description.length, self.simplest.description.length
        return fitting > max(self.labels_length, simplest + DECISIVE) and not self._is_forced()

    def _is_forced(self) -> bool:
        return not self.fitting.description.misses and self.fitting.dfa.is_forced_by(self.sample)

    def _entry(self, description: Description, method: str) -> _Entry:
        dfa = description.dfa(self.sample.alphabet)
        return _Entry(dfa, Description(np.array(dfa.transitions, int), self.sample.tree), method)

    def _enter(self, description: Description, method: str) -> Description:
        entry = self._entry(description, method)
        found, fitting = entry.description, self.fitting.description
        if found.length < self.simplest.description.length - 1e-6:
            self.is_proved = False
            self.improvements += found.length < self.simplest.description.length - PROGRESS
            self.simplest, self.finders = entry, set()
        if self._rank(found) < self._rank(fitting):
            self.improvements += found.misses < fitting.misses or self._share_left(found) < TELLING
            self.fitting = entry
        if not found.misses and all(entry.dfa != each.dfa for each in self._agreeing):
            self._agreeing.append(entry)
            self._agreeing.sort(key=lambda each: self._rank(each.description))
            del self._agreeing[MAX_RIVALS:]
        if entry.dfa == self.simplest.dfa and method not in self.finders:
            self.is_proved = not self.noise and not found.misses and entry.dfa.is_forced_by(self.sample)
            self.finders.add(method)
        return found

    def _rank(self, machine: Description) -> tuple[int, float]:
        return max(0, machine.misses - self.allowed), round(machine.length, 5)

    def _share_left(self, machine: Description) -> float:
        return machine.length / max(1, self.labels_length)
