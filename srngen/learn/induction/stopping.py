"""When a search has gone on long enough: the less the sample supports its best machines, the later."""

import math

from srngen.learn.induction.description import Description
from srngen.learn.induction.judging import TELLING, Judge

# However little is found, a small sample is soon exhausted.
WORK_PER_STRING = 0.05
# The least doubt: where the simplest machine misses nothing, only what noise accounts for, or more.
AGREEING_DOUBT, NOISY_DOUBT, MISSING_DOUBT = 0.1, 0.2, 0.4
# A fitting machine that costs this many times what the simplest does has learnt the rest by heart.
BY_HEART = 1.3
# The doubt that is left when two methods have found the same machine.
CONFIRMED = 0.5
# How much of what a dead state saves in spelling the accepted strings counts as support for a machine.
ECONOMY_WEIGHT = 1 / 3


class Stopping:
    """The search stops once the work since its last improvement passes its patience.

    That is `most_work`, or less for a small sample, times the square of the doubt.
    """

    def __init__(self, judge: Judge, most_work: float) -> None:
        self._judge = judge
        self._most_patience = min(most_work, WORK_PER_STRING * len(judge.sample.labels))
        self._improvements, self._improved_at = 0, 0.0

    def is_due(self, work: float) -> bool:
        """`work` is all that the search has done."""
        if self._judge.improvements > self._improvements:
            self._improvements, self._improved_at = self._judge.improvements, work
        return self._judge.fits and work - self._improved_at > self._most_patience * self._doubt() ** 2

    def _doubt(self) -> float:
        """From 0, for a machine that is proved minimal, to 1, where nothing is found."""
        judge = self._judge
        # A second machine gets the chance to show that the proof rests on wrong labels.
        if judge.is_proved and judge.considered > 1:
            return 0
        simplest, cost = judge.simplest.description, self._cost(judge.fitting.description)
        # Misses that the noise does not account for can be the sign of a state that is yet to be found.
        if simplest.misses > math.ceil(judge.noise * len(judge.sample.labels)):
            is_by_heart = cost > BY_HEART * self._cost(simplest)
            return max(cost, TELLING if is_by_heart else MISSING_DOUBT)
        if len(judge.finders) > 1 and cost < TELLING:
            cost *= CONFIRMED
        return max(cost, NOISY_DOUBT if simplest.misses else AGREEING_DOUBT)

    def _cost(self, machine: Description) -> float:
        """The nats that it takes to write the machine, as a share of those that it explains; at most 1.

        Misses within the noise are not the machine's to explain. Any others are written with it.
        """
        written, explained = machine.machine, self._judge.labels_length
        if machine.misses <= self._judge.allowed:
            explained -= machine.exceptions
        else:
            written += machine.exceptions
        return min(1, written / max(1, explained, ECONOMY_WEIGHT * machine.economy))
