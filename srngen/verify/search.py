"""The search for kinds of call that reach every target, from ordinary data to ever more stretched."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from srngen.language.composite import walk
from srngen.language.declarations import Read
from srngen.language.tensors import Constant, Gather, Patches, Window
from srngen.verify.coverage import influences, reached
from srngen.verify.expansion import TooManyScalars
from srngen.verify.sampling import (
    CARRIED,
    PLAIN,
    RAGGED,
    RECIPES,
    STEPS_PAST_THE_LAGS,
    ZEROS,
    Case,
    Sampler,
    counters,
)
from srngen.verify.targets import Target, Targets

# The operations that the stretched draws may take in all. An operation on this many weights counts twice.
BUDGET, WEIGHTS = 60_000, 5_000
# So does one that copies this many elements, which an expansion keeps.
COPIES = 250
FACTORS = (4, 16, 64, 1 / 16)
MAX_THRESHOLDS = 6
# The sizes of whole inputs and weights. In the last, the inputs and most of the weights are zero.
WHOLE = ((1, 1), (3, 2), (0, 0.7))
# Those of the recipes that leave weights at their init or below: a long run of the others is often chaotic.
CALM = tuple(number for number, recipe in enumerate(RECIPES) if not recipe.shift)
TAME = {recipe.positive: number for number, recipe in enumerate(RECIPES) if recipe.gain < 1}


class Search:
    """`cases` are those that each reach a target that none before it does."""

    def __init__(self, sampler: Sampler, targets: Targets) -> None:
        self.sampler, self.targets, self.layout = sampler, targets, sampler.layout
        self.pending, self.budget = set(targets.all), BUDGET
        self.cases: list[Case] = []
        with suppress(TooManyScalars):
            for case in self._candidates():
                self._try(case)

    def _candidates(self) -> Iterator[Case]:
        ordinary = CARRIED if self.sampler.applies(CARRIED) else RAGGED
        yield from (case for case in (ordinary, PLAIN, ZEROS) if self.pending)
        lags = {self.layout.lag(x.expr) for x in self.pending if isinstance(x.expr, Read)}
        for lag in sorted(lags, reverse=True):
            if any(isinstance(x.expr, Read) and self.layout.lag(x.expr) == lag for x in self.pending):
                yield _long(lag + STEPS_PAST_THE_LAGS)
        for case in self._stretches():
            if any(not _is_tie(x) and not isinstance(x.expr, Read) for x in self.pending):
                yield case
        for spread, gain in [*WHOLE, *((size, 1) for size in self._thresholds())]:
            if any(map(_is_tie, self.pending)):
                name = f"whole numbers times {spread:g}"
                yield Case(name, stretched=True, whole=True, spread=spread, gain=gain)

    def _stretches(self) -> Iterator[Case]:
        counting, thresholds = counters(self.layout), self._thresholds()
        # Counts from the start come first, since RTRL is checked from the initial state.
        yield from map(_long, (24, 72) if counting else ())
        for count in thresholds if counting else ():
            start = math.floor(count) - 2
            yield Case(f"a count from {start}", carried=True, stretched=True, count=start)
        extreme = [2 * abs(x) for x in thresholds if not min(FACTORS) <= abs(x) <= max(FACTORS) / 2]
        for factor in dict.fromkeys([*FACTORS, *extreme]):
            yield Case(f"inputs times {factor:g}", stretched=True, spread=factor)
            yield Case(f"weights times {factor:g}", stretched=True, gain=factor)
            if self.layout.depths:
                yield Case(f"a state times {factor:g}", carried=True, stretched=True, displacement=factor)
        yield from map(_long, (72, 300) if self.layout.depths else ())

    def _thresholds(self) -> list[float]:
        """The numbers and sizes in the branches that are still missed, and then those in the counters."""
        sizes = {size: self.layout.sizes[name] for name, size in self.layout.spec.dims.items()}
        exprs = [x.expr for x in self.targets.all if x.branch and x in self.pending]
        exprs += [self.layout.spec.equations[name].value for name in counters(self.layout)]
        parts = walk(*exprs, into_tensors=False)
        numbers = dict.fromkeys(float(sizes.get(x, x)) for x in parts if x.is_Number or x in sizes)
        return [x for x in numbers if abs(x) not in (0, 1, math.inf)][:MAX_THRESHOLDS]

    def _try(self, case: Case) -> None:
        if case.name in (each.name for each in self.cases):
            return
        for attempt in case.attempts or range(len(RECIPES)):
            if case.stretched and not self._afford(case):
                return
            [trial] = self.sampler.trials(replace(case, attempts=(attempt,)))
            if influences(trial, self.targets) is None:
                continue
            if found := reached(trial, self.targets) & self.pending:
                self.pending -= found
                # A check that cannot decide on this draw has another like it, and a tame one.
                tame = TAME[RECIPES[attempt].positive]
                attempts = tuple(dict.fromkeys([attempt, attempt + len(RECIPES), tame]))
                self.cases.append(replace(case, attempts=attempts) if case.stretched else case)
            return

    def _afford(self, case: Case) -> bool:
        weights = sum(array.size for array in self.sampler.weights.values())
        weights += self._elements(Constant)
        copies = self._elements(Gather, Patches, Window)
        cost = len(self.layout.parts) + weights // WEIGHTS + copies // COPIES
        cost *= math.prod(self.sampler.sequences(case))
        if cost > self.budget:
            return False
        self.budget -= cost
        return True

    def _elements(self, *kinds: type) -> int:
        return sum(math.prod(self.layout.shape(x)) for x in self.layout.parts if isinstance(x, kinds))


def _long(steps: int) -> Case:
    return Case(f"{steps:,} steps", attempts=CALM, stretched=True, steps=steps)


def _is_tie(target: Target) -> bool:
    return bool(target.branch and target.branch.tie)
