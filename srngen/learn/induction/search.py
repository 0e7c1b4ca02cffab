"""From labelled strings to an automaton: several methods take turns until the best machine is settled."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from srngen.backends.choice import NAMES
from srngen.errors import InputError
from srngen.language.loading import Spec
from srngen.learn.induction.attempts import Extraction, Training
from srngen.learn.induction.judging import Induced, Judge
from srngen.learn.induction.methods import annealing, guessing, merging
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.stopping import Stopping
from srngen.learn.induction.work import Work

SECONDS = 30.0
# The work that the first method does alone. Merging settles most samples before a network would be compiled.
HEAD_START, CHOSEN_HEAD_START = 1.0, 3.0
GUESSING_LEAD = 0.5
# Compiling cannot be stopped half way, so it is not begun with less time left than this.
COMPILING_SECONDS = 1.5


class Report(NamedTuple):
    """Where a search stands: which network is in training, after how many steps, and the best machine yet."""

    attempt: int
    steps: int
    best: Induced


class Search:
    """Iterating runs it. `result` gives the best machine at any time, even after an interruption."""

    def __init__(
        self,
        sample: Sample,
        training: Training,
        noise: float,
        seconds: float | None,
        seed: int,
        started: float,
    ) -> None:
        """The seconds count from `started`, a reading of `time.monotonic`."""
        seconds = SECONDS if seconds is None else seconds
        if training.attempts < 1:
            raise InputError(f"At least one attempt is needed, not {training.attempts}.")
        if training.backend not in NAMES:
            raise InputError(f"Unknown backend {training.backend!r}; choose from {', '.join(NAMES)}.")
        if not 0 <= noise < 0.5:
            raise InputError(f"The noise is a share of the labels, from 0 to below 0.5, and not {noise}.")
        if not 0 < seconds < math.inf:
            raise InputError(f"The time must be a positive number of seconds, not {seconds}.")
        # A slow start takes at most half of the time. What follows it counts in full.
        self._deadline = max(started + seconds, time.monotonic() + seconds / 2)
        self._timed_out = False
        self._judge = judge = Judge(sample, noise)
        self._stopping = Stopping(judge, max(seconds, SECONDS))
        *rngs, self._ties_rng = np.random.default_rng(seed).spawn(5)
        self._extraction = Extraction(judge, rngs[0], training)
        self._merging, extraction = merging(judge, rngs[1]), iter(self._extraction)
        self._chosen = training.spec is not None or bool(training.sizes) or training.rtrl
        first, second = (extraction, self._merging) if self._chosen else (self._merging, extraction)
        late = CHOSEN_HEAD_START if self._chosen else HEAD_START
        self._work = {first: 0.0, annealing(judge, rngs[2], training.backend): late, second: late}
        self._work[guessing(judge, rngs[3])] = late - GUESSING_LEAD

    def __iter__(self) -> Iterator[Report]:
        """A report at the start, after each extraction, and whenever the best machine changes."""
        judge, extraction, shown = self._judge, self._extraction, None
        for _ in chain([0.0], self._turns(), judge.break_ties(self._ties_rng)):
            if shown != (now := (extraction.attempt, extraction.steps, judge.fitting.dfa)):
                shown = now
                yield Report(extraction.attempt, extraction.steps, judge.best())
            if time.monotonic() >= self._deadline:
                self._timed_out = True
                return
        if shown != (extraction.attempt, extraction.steps, judge.fitting.dfa):
            yield Report(extraction.attempt, extraction.steps, judge.best())

    def result(self) -> Induced:
        best = self._judge.final()
        best.timed_out = self._timed_out
        return best

    def fits(self, best: Induced) -> bool:
        """Whether a result misses no more strings than the noise allows."""
        return best.misses <= self._judge.allowed

    def _turns(self) -> Work[None]:
        """The method that has done least work goes next."""
        total = 0.0
        while not self._stopping.is_due(total):
            method = min(self._work, key=self._work.__getitem__)
            if self._deadline - time.monotonic() < COMPILING_SECONDS and not self._chosen:
                method = self._merging
            if (work := next(method, None)) is None:
                del self._work[method]
            else:
                self._work[method] += work
                total += work
                yield work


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
    seconds: float | None = None,
    noise: float = 0.0,
) -> Induced:
    """The simplest machine found within `seconds`, 30 by default, that agrees with the sample.

    With `noise`, that share of the labels may be wrong, and a machine's size counts against its misses.
    """
    training = Training(spec, sizes or {}, rtrl, attempts, backend)
    search = Search(sample, training, noise, seconds, seed, time.monotonic())
    for report in search:
        progress(report)
    return search.result()
