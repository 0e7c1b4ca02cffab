"""Minimum description length: the one measure by which machines of every method are compared.

A machine is here a table of transitions that starts in state 0. Each state gives the verdict of most of the
strings that end in it. Lengths are in nats.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srngen.learn.induction.automata import DFA
from srngen.learn.induction.prefixes import NO_NODE, PrefixTree

CONCENTRATIONS = np.array([0.5, 2, 8, 32, 1e6])[:, None]


class _Code(NamedTuple):
    """A code for transitions in which a target is cheap if it is common in the transition's group."""

    groups: np.ndarray
    # Whether a loop is one target, the same for every state.
    loops: bool


class Description:
    """Only the states and transitions that the sample uses are paid for."""

    def __init__(self, table: np.ndarray, tree: PrefixTree) -> None:
        self.table, self.tree, self.states = table, tree, tree.states(table)
        self.edges = self.states[tree.parent[1:]] * table.shape[1] + tree.symbol[1:]
        self.used = np.bincount(self.edges, minlength=table.size).reshape(table.shape) > 0
        self.visited = np.bincount(self.states, minlength=len(table)) > 0
        self.accepting = np.bincount(self.states, tree.votes, len(table)) > 0
        self.missed = tree.labelled & (self.accepting[self.states] != tree.accepted)
        self.misses = int(self.missed.sum())

    @cached_property
    def length(self) -> float:
        """Either the strings are given and the machine tells their labels, or the labels are given and it
        helps to spell the accepted strings."""
        return self.machine + self.exceptions + min(0, labels_length(self.tree) - self.economy)

    @property
    def machine(self) -> float:
        """Any numbering of the states after the first would do, which saves the choice of one."""
        count = int(self.visited.sum())
        return self._best_code[0] + count * math.log(2) + 2 * math.log(count) - math.lgamma(count)

    @property
    def exceptions(self) -> float:
        return subset_length(self.misses, int(self.tree.labelled_below[0]))

    def usual_targets(self) -> np.ndarray:
        """For each transition, the target that the best code expects."""
        code, size = self._best_code[1], len(self.table)
        counts = np.zeros((code.groups.max(initial=0) + 1, size + 1))
        np.add.at(counts, (code.groups[self.used], self._targets(code)), 1)
        usual = (counts + counts.sum(axis=0) / (counts.sum() + 1)).argmax(axis=1)[code.groups]
        return np.where(usual == size, np.arange(size)[:, None], usual)

    def dfa(self, alphabet: tuple[str, ...]) -> DFA:
        """The minimal machine. A symbol that no string holds leaves the state as it is."""
        known = (self.table != NO_NODE) & (self.visited | self._dead)[self.table]
        table = np.where(known, self.table, self.usual_targets())
        table = np.where(self.used.any(axis=0), table, np.arange(len(table))[:, None])
        return DFA(alphabet, 0, np.flatnonzero(self.accepting).tolist(), table.tolist()).minimised()

    @cached_property
    def _best_code(self) -> tuple[float, _Code]:
        return min(((self._code_length(code), code) for code in self._codes()), key=lambda each: each[0])

    def _codes(self) -> Iterator[_Code]:
        states, symbols = np.divmod(np.arange(self.table.size).reshape(self.table.shape), self.table.shape[1])
        yield from (_Code(0 * states, True), _Code(states, False), _Code(symbols, True))

    def _targets(self, code: _Code) -> np.ndarray:
        targets = self.table[self.used]
        return np.where(code.loops & (targets == self.used.nonzero()[0]), len(self.table), targets)

    def _code_length(self, code: _Code) -> float:
        """Each group's targets are drawn from a Pólya urn, of the concentration that suits them best."""
        groups = code.groups[self.used]
        _, counts = np.unique(groups * (len(self.table) + 1) + self._targets(code), return_counts=True)
        each = CONCENTRATIONS / (self.visited.sum() + code.loops)
        return float((_log_rising(CONCENTRATIONS, np.bincount(groups)) - _log_rising(each, counts)).min())

    @cached_property
    def _dead(self) -> np.ndarray:
        """Rejecting states with no way out."""
        stays = self.table == np.arange(len(self.table))[:, None]
        return ~self.accepting & stays[:, self.used.any(axis=0)].all(axis=1)

    @cached_property
    def economy(self) -> float:
        """What is saved in spelling the accepted strings, since they never take a symbol into a dead state.

        This is what makes a tight machine better than a loose one where the rejected strings are few.
        """
        tree, passing = self.tree, self.accepting[self.states] & self.tree.accepted
        if not self._dead.any() or not passing.any():
            return 0
        walkers = tree.subtree_sums(passing.astype(int)) if self.misses else tree.accepted_below
        taken = np.bincount(self.edges, walkers[1:], self.table.size).reshape(self.table.shape)
        frequencies = np.bincount(tree.symbol[1:], tree.labelled_below[1:], self.table.shape[1])
        live = (self.table == NO_NODE) | ~self._dead[self.table]
        visits, live = taken.sum(axis=1)[taken.any(axis=1)], live[taken.any(axis=1)]
        # Which symbols are dead must be said too, since most are in no string and so were not paid for.
        masks = sum(subset_length(count, live.shape[1]) for count in live.sum(axis=1))
        return -float(visits @ np.log(live @ frequencies / frequencies.sum())) - masks


def labels_length(tree: PrefixTree) -> float:
    """To give the labels with no machine."""
    return subset_length(int(tree.accepted_below[0]), int(tree.labelled_below[0]))


def subset_length(chosen: int, count: int) -> float:
    """To say how many of `count` things are chosen, and which."""
    ways = math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
    return ways + 2 * math.log1p(min(chosen, count - chosen))


def _log_rising(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each start, the sum over the counts of log(start * (start + 1) * ... * (start + count - 1))."""
    exceeding = np.bincount(counts)[::-1].cumsum()[::-1][1:]
    return np.log(starts + np.arange(len(exceeding))) @ exceeding
