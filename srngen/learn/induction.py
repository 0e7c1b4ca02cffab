"""From labelled strings to a minimal automaton: train, extract, keep the best, and restart as needed."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from srngen.errors import InputError
from srngen.language import Recurrence, load
from srngen.language.loading import Spec
from srngen.learn.acceptor import acceptor
from srngen.learn.extraction import Candidate, best_candidate, survey
from srngen.learn.reader import Reader, symbol_input
from srngen.learn.strings import Sample
from srngen.learn.training import Curriculum, Trainer
from srngen.network import compile

STEPS_PER_ROUND = 100
PATIENCE = 10
MOST_ROUNDS = 100
# Successive networks take these in turn: sparse samples need more noise, and large machines less.
NOISE_LEVELS = (0.05, 0.025, 0.08)


class Report(NamedTuple):
    """Where a search stands: which network is in training, after how many steps, and the best machine yet."""

    attempt: int
    steps: int
    best: Candidate


def induce(
    sample: Sample,
    spec: Spec | None = None,
    sizes: Mapping[str, int] | None = None,
    *,
    rtrl: bool = False,
    attempts: int = 6,
    seed: int = 0,
    backend: str = "auto",
    progress: Callable[[Report], object] = lambda report: None,
) -> Candidate:
    """The smallest machine found that agrees with the sample or, failing that, the one that misses least.

    The search ends as soon as the sample proves an agreeing machine minimal, or when a second network
    finds one of the same size, or after `attempts` networks.
    """
    if attempts < 1:
        raise InputError(f"At least one attempt is needed, not {attempts}.")
    recurrence = load(acceptor if spec is None else spec)
    net = compile(recurrence, _sizes(recurrence, sample, sizes or {}), backend, threads=1)
    rng = np.random.default_rng(seed)
    best: Candidate | None = None
    for attempt in range(1, attempts + 1):
        earlier = best
        trainer = Trainer(net, rng, NOISE_LEVELS[(attempt - 1) % len(NOISE_LEVELS)], rtrl)
        for steps, found in _search(trainer, sample, patience=PATIENCE * attempt):
            improved = best is None or found.rank() < best.rank()
            if best is None or improved:
                best = found
            progress(Report(attempt, steps, best))
            if improved and not found.misses and found.dfa.is_forced_by(sample):
                return found
            if earlier and not found.misses and found.rank() == earlier.rank() == best.rank():
                return best
    assert best is not None
    return best


def _search(trainer: Trainer, sample: Sample, patience: int) -> Iterator[tuple[int, Candidate]]:
    """A machine after each round of training, until `patience` rounds have brought no better one."""
    curriculum = Curriculum(sample.tree)
    ranks = []
    for rounds in range(1, MOST_ROUNDS + 1):
        for batch in curriculum.batches(STEPS_PER_ROUND, trainer.rng):
            trainer.step(batch)
        reader = Reader(trainer.net, trainer.params, len(sample.alphabet))
        answers, visited = survey(reader, sample.tree, trainer.rng)
        curriculum.review(answers)
        found = best_candidate(reader, visited, sample)
        yield rounds * STEPS_PER_ROUND, found
        ranks.append(found.rank())
        if min(ranks) in ranks[:-patience]:
            return


def _sizes(spec: Recurrence, sample: Sample, sizes: Mapping[str, int]) -> dict[str, int]:
    """The user's sizes, and that of the input, which the alphabet decides."""
    size = str(spec.inputs[symbol_input(spec)].shape[0])
    return {size: len(sample.alphabet) + 1, **sizes} if size in spec.dims else dict(sizes)
