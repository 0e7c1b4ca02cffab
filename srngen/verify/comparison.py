"""When two results agree, and when a disagreement is only rounding. Each array is judged by its own norm."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from srngen.verify.rounding import View, distance, largest, rounding
from srngen.verify.singularities import is_singular
from srngen.verify.trial import STATE, STATE_GRADIENT, Arrays, Inconclusive, Trial

Method = Callable[[Trial], Arrays]

TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
# However ill-conditioned a spec is, no larger error counts as agreement.
LOOSEST = 1e-2
# How many times the measured rounding is allowed, and how often it is measured before a miss counts.
SAFETY, SAMPLES = 6, 3
# The least by which rounding shrinks from float32 to float64.
SHRINKS = 1e6


@dataclass(frozen=True)
class Finding:
    """The largest relative error of one trial, and the result that has it."""

    error: float
    tolerance: float
    result: str
    # The number of the draw, among those that were offered.
    draw: int = 0
    # For each result, whether it was finite, and so could be compared.
    compared: dict[str, bool] = field(default_factory=dict, repr=False)

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance


def whole_result(trial: Trial, result: Arrays) -> Arrays:
    return result


@dataclass(frozen=True)
class Comparison:
    """A method against a reference. Both give some of what `view` makes of a trial's values and gradients."""

    method: Method
    reference: Method
    dtype: str = "float64"
    view: View = whole_result

    def judge(self, trials: Iterable[Trial]) -> Finding:
        """The first clear agreement or disagreement; or else the closest that rounding accounts for."""
        excused: list[Finding] = []
        trouble = "meets a NaN or an infinity"
        with np.errstate(all="ignore"):
            for draw, trial in enumerate(trials):
                whole = self.reference(trial)
                if not in_domain(expected := comparable(whole)):
                    continue
                if (finding := self._compare(trial, self.method(trial), expected)) is None:
                    trouble = "meets a pole or an overflow, after which the results differ"
                    continue
                finding = replace(finding, draw=draw, compared={name: name in expected for name in whole})
                if finding.error <= TOLERANCES[self.dtype] or not finding.agrees:
                    return finding
                excused.append(finding)
        if not excused:
            raise Inconclusive(f"Every draw {trouble}; ranges (--range) say where to draw.")
        if (closest := min(excused, key=lambda finding: finding.error)).error > LOOSEST:
            raise Inconclusive(
                f"Rounding in {self.dtype} alone changes the {closest.result} by over {LOOSEST:.0%}."
            )
        return replace(closest, tolerance=min(closest.tolerance, LOOSEST))

    def _compare(self, trial: Trial, found: Arrays, expected: Arrays) -> Finding | None:
        """None if they differ after a singular point, where two right methods may."""
        tolerance, underflow = TOLERANCES[self.dtype], float(np.finfo(self.dtype).tiny)
        gaps = {name: distance(found.get(name), array) for name, array in expected.items()}
        # Against an array of zeros, any difference is a whole one.
        norms = {name: largest(array) or min(gaps[name], 1) or 1 for name, array in expected.items()}
        errors = {name: gaps[name] / norms[name] for name in expected}
        allowed = {name: 0.0 for name in expected if errors[name] > tolerance}
        wrong = list(allowed)
        for sample in range(SAMPLES):
            for name in wrong:
                moved = rounding(trial, self.dtype, self.view, sample).get(name, 0)
                allowed[name] = SAFETY * (moved + underflow)
            wrong = [name for name in wrong if gaps[name] > allowed[name]]
        if (wrong or np.inf in gaps.values()) and is_singular(trial):
            return None
        if not wrong:
            errors |= {name: 0.0 for name in allowed if self._vanishes(trial, name, largest(expected[name]))}
        error, name = max((errors[name], name) for name in wrong or expected)
        return Finding(
            error, max(tolerance, allowed[name] / norms[name]) if error > tolerance else tolerance, name
        )

    def _vanishes(self, trial: Trial, name: str, norm: float) -> bool:
        """Whether an array is zero but for rounding, as a gradient whose terms cancel is.

        Such an array shrinks with the precision. One that chaos or a threshold scrambles does not.
        """
        double = rounding(trial, "float64", self.view, 0).get(name, 0)
        if not double or LOOSEST * norm > SAFETY * double:
            return False
        return SHRINKS * double < rounding(trial, "float32", self.view, 0)[name] < np.inf


def comparable(result: Arrays) -> Arrays:
    """Without infinite state gradients: a cell may start at a singular point, as a norm does at zero."""
    prefix = STATE_GRADIENT.format("")
    return {name: x for name, x in result.items() if not name.startswith(prefix) or np.isfinite(x).all()}


def in_domain(result: Arrays) -> bool:
    """A state may hold an infinity, as a running maximum does before its first step."""
    infinite = (name for name, array in result.items() if np.isinf(array).any())
    no_nan = not any(np.isnan(array).any() for array in result.values())
    return no_nan and all(name.startswith(STATE.format("")) for name in infinite)
