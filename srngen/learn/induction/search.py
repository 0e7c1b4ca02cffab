"""From labelled strings to a minimal automaton: train, extract, keep the best, and restart as needed."""

from collections.abc import Callable, Iterator, Mapping
from itertools import cycle, islice, repeat
from typing import NamedTuple

import numpy as np

from srngen.errors import InputError
from srngen.language import Recurrence, load
from srngen.language.loading import Spec
from srngen.learn.induction.acceptor import acceptor
from srngen.learn.induction.automata import Candidate
from srngen.learn.induction.extraction import best_candidate, survey
from srngen.learn.induction.reader import Reader, symbol_input
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.training import Curriculum, Regime, Trainer
from srngen.network import compile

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
    rng = np.random.default_rng(seed)
    best: Candidate | None = None
    for attempt, (recurrence, regime) in enumerate(islice(cycle(_plans(spec, rtrl)), attempts), start=1):
        net = compile(recurrence, _input_size(recurrence, sample) | dict(sizes or {}), backend, threads=1)
        earlier = best
        for steps, found in _search(Trainer(net, rng, regime, rtrl), sample, patience=PATIENCE * attempt):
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


def _plans(spec: Spec | None, rtrl: bool) -> Iterator[tuple[Recurrence, Regime]]:
    if spec is not None:
        yield from zip(repeat(load(spec)), REGIMES)
        return
    for units, openness, noise in RECIPES:
        recurrence = acceptor(min(units, MAX_RTRL_UNITS) if rtrl else units, openness)
        yield recurrence, Regime(rate=0.01, decay=0.3, noise=noise)


def _search(trainer: Trainer, sample: Sample, patience: int) -> Iterator[tuple[int, Candidate]]:
    """A machine after each round of training, until `patience` rounds have brought no clearly better one."""
    reader, curriculum = Reader(trainer.net, trainer.params, len(sample.alphabet)), Curriculum(sample.tree)
    record, record_round = None, 0
    for rounds in range(1, MAX_ROUNDS + 1):
        for batch in curriculum.batches(STEPS_PER_ROUND, trainer.rng):
            trainer.step(batch)
        reader.params = trainer.params
        answers, visited = survey(reader, sample.tree, trainer.rng)
        curriculum.review(answers)
        found = best_candidate(reader, visited, sample)
        yield rounds * STEPS_PER_ROUND, found
        if record is None or (found.rank() < record.rank() and found.misses <= 0.9 * record.misses):
            record, record_round = found, rounds
        if rounds - record_round >= patience:
            return


def _input_size(spec: Recurrence, sample: Sample) -> dict[str, int]:
    size = str(spec.inputs[symbol_input(spec)].shape[0])
    # An input of one element takes no symbols, not even the marker of an empty alphabet.
    return {size: max(len(sample.alphabet) + 1, 2)} if size in spec.dims else {}
