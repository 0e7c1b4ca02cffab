"""The ways in which a search makes machines. Each hands them to a Judge, for as long as it is given turns."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import count, cycle, islice

import numpy as np

from srngen.learn.induction.annealing import STICKY, UNIFORM, anneal, stochastic_automaton
from srngen.learn.induction.folding import Folding
from srngen.learn.induction.judging import Judge
from srngen.learn.induction.merging import Beam, evidence_driven, rpni
from srngen.learn.induction.permutations import guesses
from srngen.learn.induction.reader import compiled_for
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.work import Work

SUSPECTED_NOISE = 0.02
FIRST_MERGES, MAX_MERGES, EAGERNESS = 100, 1e6, 4
# The kind of evidence that has done worse gets the last turn of each round.
TURNS_PER_ROUND = 4
GUESSES, FEW_MISSES = 300, 0.15
# Annealing needs about twice the states of the machine that it is to find.
ANNEALED_SIZES = (32, 64, 16, 128)


@dataclass
class _Evidence:
    """A kind of evidence for merges, with its next beam and the shortest description that it has led to."""

    name: str
    uses_walks: bool
    plausible_states: int
    widening: float
    merges: float = FIRST_MERGES
    record: float = math.inf


def merging(judge: Judge, rng: np.random.Generator) -> Work[None]:
    """Greedy passes first, then ever wider beams, most of them on the kind of evidence that has done best."""
    sample, noise = judge.sample, judge.noise
    labels = _Evidence("the labels", False, _plausible_states(sample), widening=3)
    paths = _Evidence("the accepted strings' paths", True, len(sample.tree), widening=1.2)

    def merge(evidence: _Evidence, noise: float, beam: Beam, novelty: float = 1) -> Work[float]:
        table = yield from evidence_driven(
            Folding(sample, noise, novelty if evidence.uses_walks else 0), beam
        )
        return (yield from judge.consider(table, f"merging on the evidence of {evidence.name}"))

    labels.record = yield from merge(labels, noise, Beam())
    # The labels may be worse than was stated, or better.
    yield from merge(labels, noise / 4 or SUSPECTED_NOISE, Beam())
    paths.record = yield from merge(paths, noise, Beam())
    yield from judge.consider((yield from rpni(Folding(sample))), "RPNI")

    for turn, assumed_noise in enumerate(cycle([noise, noise / 2]), start=1):
        leader, other = sorted([labels, paths], key=lambda evidence: evidence.record)
        evidence = leader if turn % TURNS_PER_ROUND else other
        beam = Beam(int(evidence.merges), EAGERNESS, evidence.plausible_states)
        length = yield from merge(evidence, assumed_noise, beam, novelty=rng.lognormal(-0.5, 0.7))
        evidence.record = min(evidence.record, length)
        evidence.merges = min(MAX_MERGES, evidence.merges * evidence.widening)


def annealing(judge: Judge, rng: np.random.Generator, backend: str) -> Work[None]:
    sample = judge.sample
    sizes = [size for size in ANNEALED_SIZES if size <= max(16, 4 * _plausible_states(sample))]
    network = cache(
        lambda size: compiled_for(stochastic_automaton(), len(sample.alphabet), {"H": size}, backend)
    )
    for run, size in enumerate(cycle(sizes)):
        # A sticky run succeeds at once or not at all, so it is short, and often repeated.
        for states, steps, prior in [(size, 500 + 250 * run, UNIFORM), *[(min(size, 32), 400, STICKY)] * 2]:
            for work, table in anneal(network(states), sample.tree, steps, prior, rng):
                yield work
                if table is not None:
                    yield from judge.consider(table, "annealing a stochastic network", from_network=True)


def guessing(judge: Judge, rng: np.random.Generator) -> Work[None]:
    record = FEW_MISSES + judge.noise
    for work, misses, table in islice(guesses(judge.sample.tree, len(judge.sample.alphabet), rng), GUESSES):
        yield work
        if misses < record:
            record = misses
            yield from judge.consider(table, "a search of permutation machines")


def _plausible_states(sample: Sample) -> int:
    """The size of a random machine that takes about half as many bits to write as the labels do."""
    bits = len(sample.labels) / 2 / max(1, len(sample.alphabet))
    return next(size for size in count(1) if size * math.log2(size + 1) >= bits)
