"""When two results agree, and when a disagreement is only rounding."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from srngen.verify.interpreter import values
from srngen.verify.singularities import is_singular
from srngen.verify.trial import STATE_GRADIENT, Arrays, Inconclusive, Trial

Method = Callable[[Trial], Arrays]

TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
# However ill-conditioned a spec is, no larger error counts as agreement.
LOOSEST = 1e-2
# No array is measured against less than this share of the typical one's size.
FLOOR = 1e-2
# One below this share of the largest, or of 1, is zero but for rounding: the typical size stands for its own.
ZERO = 1e-12
# How many times the measured rounding is allowed.
SAFETY = 8
# Rounding is measured from a few samples, so a miss by less than this factor counts only if it comes twice.
NEAR = 30


@dataclass(frozen=True)
class Finding:
    """The largest relative error of one trial, and the result that has it."""

    error: float
    tolerance: float
    result: str

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class Comparison:
    """A method against a reference. `baseline` is a float64 network, on which rounding can be measured."""

    method: Method
    reference: Method
    baseline: Method
    dtype: str = "float64"

    def judge(self, trials: Iterable[Trial]) -> Finding:
        """The first clear agreement or disagreement; or else the closest that rounding accounts for."""
        excused: list[Finding] = []
        near_miss = None
        with np.errstate(all="ignore"):
            for trial in trials:
                if not is_finite(expected := comparable(self.reference(trial))):
                    continue
                error, result = worst_error(self.method(trial), expected)
                if error <= TOLERANCES[self.dtype]:
                    return Finding(error, TOLERANCES[self.dtype], result)
                if is_singular(trial):
                    continue
                allowance = max(TOLERANCES[self.dtype], SAFETY * self._rounding(trial))
                if error <= allowance:
                    excused.append(Finding(error, min(allowance, LOOSEST), result))
                elif near_miss or error > NEAR * allowance:
                    return Finding(error, allowance, result)
                else:
                    near_miss = Finding(error, allowance, result)
        if near_miss and not excused:
            return near_miss
        if not excused:
            raise Inconclusive("Every draw meets a NaN or an infinity; ranges (--range) say where to draw.")
        if not (closest := min(excused, key=lambda finding: finding.error)).agrees:
            raise Inconclusive(
                f"Rounding in {self.dtype} alone changes the {closest.result} by over {LOOSEST:.0%}."
            )
        return closest

    def _rounding(self, trial: Trial) -> float:
        """How far correct arithmetic may stray on this trial."""
        centre = comparable(self.baseline(trial))
        if not is_finite(centre):
            return 0.0
        epsilon = float(np.finfo(self.dtype).eps)

        def shaken(size: float) -> Arrays:
            rng = np.random.default_rng(0)
            return self.baseline(
                trial.with_data(lambda array: array * (1 + size * rng.normal(size=array.shape)))
            )

        def distance(result: Arrays) -> float:
            return worst_error(result, centre)[0]

        # A value within rounding of a threshold crosses it under one of two opposite shakes.
        flips = max(distance(shaken(sign * 16 * epsilon)) for sign in (1, -1)) / 4
        # A third difference cancels the signal, and leaves float64's own noise as the equations amplify it.
        line = [shaken(step * 1e-8) for step in (-3, -1, 1, 3)]
        residues = {name: np.diff([point[name] for point in line], n=3, axis=0)[0] / 2 for name in centre}
        noise = distance({name: centre[name] + residue for name, residue in residues.items()})
        # Neither sees an overflow, or a threshold between constants.
        narrowed, _ = worst_error(values(trial, self.dtype), values(trial))
        return max(flips, noise * epsilon / float(np.finfo(float).eps), narrowed)


def comparable(result: Arrays) -> Arrays:
    """Without infinite state gradients: a cell may start at a singular point, as a norm does at zero."""
    prefix = STATE_GRADIENT.format("")
    return {name: x for name, x in result.items() if not name.startswith(prefix) or np.isfinite(x).all()}


def is_finite(result: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in result.values())


def worst_error(found: Arrays, expected: Arrays) -> tuple[float, str]:
    """The largest error, relative to its array's largest element, and where. A NaN is infinitely wrong."""
    sizes = {name: np.abs(array).max(initial=0) for name, array in expected.items()}
    zero = ZERO * min(max(sizes.values()), 1)
    typical = np.median([size for size in sizes.values() if size > zero] or [1])

    def error(name: str) -> float:
        if name not in found or found[name].shape != expected[name].shape:
            return np.inf
        difference = np.abs(found[name] - expected[name]).max(initial=0)
        scale = max(sizes[name], FLOOR * typical) if sizes[name] > zero else typical
        return float(np.nan_to_num(difference / scale, nan=np.inf, posinf=np.inf))

    return max((error(name), name) for name in expected)
