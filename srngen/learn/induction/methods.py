"""The ways in which a search makes machines. Each hands them to a Judge, for as long as it is given turns."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count, cycle, islice, repeat
from typing import NamedTuple

import numpy as np

from srngen.language import Recurrence, load
from srngen.language.loading import Spec
from srngen.learn.induction.acceptor import acceptor
from srngen.learn.induction.annealing import STICKY, UNIFORM, anneal, stochastic_automaton
from srngen.learn.induction.extraction import best_candidate, survey
from srngen.learn.induction.folding import Folding
from srngen.learn.induction.judging import Judge
from srngen.learn.induction.merging import Beam, evidence_driven, rpni
from srngen.learn.induction.permutations import guesses
from srngen.learn.induction.polishing import starting_at
from srngen.learn.induction.reader import Reader, symbol_input
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.training import Curriculum, Regime, Trainer
from srngen.learn.induction.work import Work
from srngen.network import Network, compile

STEPS_PER_ROUND = 100
PATIENCE = 10
MAX_ROUNDS = 100
# The work of RTRL grows as the fourth power of the units.
MAX_RTRL_UNITS = 14

# The units, the gates' openness and the noise of successive networks. A sparse sample needs a small network
# under much noise, which cannot learn it by heart, and a machine of many states needs the opposite.
# Half-closed gates suit long strings in which most symbols change nothing.
RECIPES = ((32, 2, 0.05), (14, 0, 0.1), (32, 4, 0.025), (14, 3, 0.1), (32, 0, 0.05), (64, 4, 0.03))
# For a user's spec. Logistic units need larger weights than tanh units, so they bear less decay.
REGIMES = (Regime(rate=0.05, decay=0.01, noise=0.05), Regime(rate=0.01, decay=0.3, noise=0.05))

SUSPECTED_NOISE = 0.02
MAX_MERGES = 1e6
GUESSES, FEW_MISSES = 300, 0.15
# Annealing needs about twice the states of the machine that it is to find.
ANNEALED_SIZES = (32, 64, 16, 128)


def merging(judge: Judge, rng: np.random.Generator) -> Work[None]:
    """Greedy passes first, then ever wider beams, most of them on the kind of evidence that has done best."""
    sample, noise = judge.sample, judge.noise

    def merge(walks: bool, noise: float, beam: Beam, novelty: float = 1) -> Work[float]:
        table = yield from evidence_driven(Folding(sample, noise, novelty if walks else 0), beam)
        evidence = "the accepted strings' paths" if walks else "the labels"
        return (yield from judge.consider(table, f"merging on the evidence of {evidence}"))

    records = {False: (yield from merge(False, noise, Beam()))}
    # The labels may be worse than was stated, or better.
    yield from merge(False, noise / 4 or SUSPECTED_NOISE, Beam())
    records[True] = yield from merge(True, noise, Beam())
    yield from judge.consider((yield from rpni(Folding(sample))), "RPNI")

    widths, plausible = (
        {False: 100.0, True: 100.0},
        {False: _plausible_states(sample), True: len(sample.tree)},
    )
    for turn in count(1):
        walks = min(records, key=records.__getitem__) ^ (turn % 4 == 0)
        beam, novelty = Beam(int(widths[walks]), 4, plausible[walks]), rng.lognormal(-0.5, 0.7)
        length = yield from merge(walks, noise / (2 - turn % 2), beam, novelty)
        records[walks] = min(records[walks], length)
        widths[walks] = min(MAX_MERGES, widths[walks] * (1.2 if walks else 3))


def annealing(judge: Judge, rng: np.random.Generator, backend: str) -> Work[None]:
    sample = judge.sample
    sizes = [size for size in ANNEALED_SIZES if size <= max(16, 4 * _plausible_states(sample))]
    network = cache(lambda size: _compiled(stochastic_automaton(), sample, {"H": size}, backend))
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


class Training(NamedTuple):
    """The options of `induce` that concern the networks that are trained by gradient descent."""

    spec: Spec | None
    sizes: Mapping[str, int]
    rtrl: bool
    attempts: int
    backend: str


class Extraction:
    """Trains one network after another, and extracts a machine after each round of training."""

    def __init__(self, judge: Judge, rng: np.random.Generator, options: Training) -> None:
        self.judge, self.rng, self.options = judge, rng, options
        self.attempt, self.steps = 1, 0

    def __iter__(self) -> Work[None]:
        options = self.options
        for attempt, (spec, regime) in enumerate(islice(cycle(self._plans()), options.attempts), start=1):
            self.attempt = attempt
            net = _compiled(spec, self.judge.sample, options.sizes, options.backend)
            yield from self._train(Trainer(net, self.rng, regime, options.rtrl))

    def _plans(self) -> Iterator[tuple[Recurrence, Regime]]:
        if self.options.spec is not None:
            yield from zip(repeat(load(self.options.spec)), REGIMES)
            return
        for units, openness, noise in RECIPES:
            recurrence = acceptor(min(units, MAX_RTRL_UNITS) if self.options.rtrl else units, openness)
            yield recurrence, Regime(rate=0.01, decay=0.3, noise=noise)

    def _train(self, trainer: Trainer) -> Work[None]:
        """Until some rounds have brought no clearly better machine."""
        sample = self.judge.sample
        reader = Reader(trainer.net, trainer.params, len(sample.alphabet))
        curriculum, weights = Curriculum(sample.tree), sum(each.size for each in trainer.params.values())
        record, record_round = None, 0
        for rounds in range(1, MAX_ROUNDS + 1):
            for batch in curriculum.batches(STEPS_PER_ROUND, self.rng):
                trainer.step(batch)
                yield 5e-4 + 3e-7 * batch.symbols.size + 2e-8 * weights
            self.steps, reader.params = rounds * STEPS_PER_ROUND, trainer.params
            answers, visited = survey(reader, sample.tree, self.rng)
            curriculum.review(answers)
            found = best_candidate(reader, visited, sample)
            yield 0.04 + 1e-6 * len(sample.tree) + 2e-3 * len(sample.alphabet)
            if record is None or (found.rank() < record.rank() and found.misses <= 0.9 * record.misses):
                record, record_round = found, rounds
                table = starting_at(found.dfa.start, np.array(found.dfa.transitions, int))
                yield from self.judge.consider(table, "extraction from a network", from_network=True)
            if rounds - record_round >= PATIENCE * self.attempt:
                return


def _plausible_states(sample: Sample) -> int:
    """The size of a random machine that takes about half as many bits to write as the labels do."""
    bits = len(sample.labels) / 2 / max(1, len(sample.alphabet))
    return next(size for size in count(1) if size * math.log2(size + 1) >= bits)


def _compiled(spec: Recurrence, sample: Sample, sizes: Mapping[str, int], backend: str) -> Network:
    size = str(spec.inputs[symbol_input(spec)].shape[0])
    # An input of one element takes no symbols, not even the marker of an empty alphabet.
    symbols = {size: max(len(sample.alphabet) + 1, 2)} if size in spec.dims else {}
    return compile(spec, symbols | dict(sizes), backend, threads=1)
