"""Choosing among machines that describe a sample equally well.

A transition that few strings take can often lead to any of several states, and merging takes the first.
The best guess at other strings is the vote of all such machines, so the one nearest to that vote is chosen.
"""

from collections.abc import Iterator

import numpy as np

from srngen.learn.induction.description import Description
from srngen.learn.induction.polishing import MAX_CELLS, added_misses
from srngen.learn.induction.prefixes import PrefixTree
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.work import Work

# How many nats longer than the best a machine may be, to have a vote and to be chosen.
VOTING_MARGIN, CHOOSING_MARGIN = 8, 2
MAX_RIVALS, SWEEPS, WORK_PER_RIVAL = 6, 6, 0.1
MAX_PROBES, MAX_PROBE_SYMBOLS = 2000, 50_000


def most_typical(
    rivals: list[Description], sample: Sample, rng: np.random.Generator
) -> Work[tuple[int, Description]]:
    """The chosen machine, after the index of the rival that it is a variant of.

    The `rivals` agree with the sample, and the shortest is first. The choice has no more states than that.
    """
    best = rivals[0]
    if len(sample.tree) * len(best.table) > MAX_CELLS:
        return 0, best
    probes = _probes(sample, rng)
    votes, choices = [], []
    for index, rival in enumerate(each for each in rivals if each.length <= best.length + VOTING_MARGIN):
        verdicts, spent = [], 0.0
        for work, machine in _variants(rival, rng):
            if machine is not None:
                verdicts.append(machine.accepting[probes.states(machine.table)[probes.labelled]])
                if machine.length <= best.length + CHOOSING_MARGIN and len(machine.table) <= len(best.table):
                    choices.append((verdicts[-1], index, machine.table))
            yield work
            if (spent := spent + work) > WORK_PER_RIVAL:
                break
        votes.append(np.mean(verdicts, axis=0))
    vote = np.mean(votes, axis=0)
    _, index, table = min(choices, key=lambda choice: abs(choice[0] - vote).sum())
    return index, Description(table, sample.tree)


def _variants(machine: Description, rng: np.random.Generator) -> Iterator[tuple[float, Description | None]]:
    """A Metropolis chain that redirects one transition at a time: each step's work, and any new machine."""
    tree = machine.tree
    yield 0, machine
    for _ in range(SWEEPS):
        harmless = (added_misses(machine) <= 0) & machine.used.reshape(-1, 1)
        yield 1e-3 + 1e-8 * len(tree) * len(machine.table), None
        if not len(free := np.flatnonzero(harmless.sum(axis=1) > 1)):
            return
        for edge in rng.permutation(free):
            table = machine.table.copy()
            table.flat[edge] = rng.choice(np.flatnonzero(harmless[edge]))
            if table.flat[edge] != machine.table.flat[edge]:
                trial = Description(table, tree)
                is_taken = not trial.misses and trial.length < machine.length + rng.exponential()
                machine = trial if is_taken else machine
                yield 3e-4 + 2e-8 * len(tree) + 1e-5 * len(tree.levels), trial if is_taken else None


def _probes(sample: Sample, rng: np.random.Generator) -> PrefixTree:
    """Strings like the sample's: each is one of them, with its start replaced by the start of another."""
    words = list(sample.labels)
    count = min(MAX_PROBES, 1 + MAX_PROBE_SYMBOLS // len(sample.tree.levels))
    probes = {}
    for head, tail in rng.integers(len(words), size=(count, 2)):
        cut = rng.integers(min(len(words[head]), len(words[tail])) + 1)
        probes[words[head][:cut] + words[tail][cut:]] = True
    return PrefixTree(probes, len(sample.alphabet))
