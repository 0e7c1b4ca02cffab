"""The method of extraction: one network after another is trained, and machines are read out of it."""

from collections.abc import Iterator, Mapping
from itertools import cycle, islice, repeat
from typing import NamedTuple

import numpy as np

from srngen.language import Recurrence, load
from srngen.language.loading import Spec
from srngen.learn.induction.acceptor import acceptor
from srngen.learn.induction.extraction import best_candidate, survey
from srngen.learn.induction.judging import Judge
from srngen.learn.induction.polishing import starting_at
from srngen.learn.induction.reader import Reader, compiled_for
from srngen.learn.induction.training import Curriculum, Regime, Trainer
from srngen.learn.induction.work import Work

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
            net = compiled_for(spec, len(self.judge.sample.alphabet), options.sizes, options.backend)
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
