"""Random data for a spec whose domain is not known.

Each case is drawn by one recipe after another, until the equations give finite results that are
stable enough to compare.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from srngen.verify.arithmetic import Arithmetic
from srngen.verify.interpreter import interpret
from srngen.verify.layout import Layout
from srngen.verify.trial import Arrays, Trial

Interval = tuple[float, float]

STEPS_PAST_THE_LAGS = 4
# A longer lag is reached through a carried state alone.
LONGEST_LAG = 40


@dataclass(frozen=True)
class Case:
    """A way of calling a network."""

    name: str
    ragged: bool = False
    carried: bool = False
    symbols: bool = False
    zeros: bool = False


PLAIN = Case("whole sequences")
RAGGED = Case("lengths and resets", ragged=True)
CARRIED = Case("a carried state", ragged=True, carried=True)
SYMBOLS = Case("one-hot symbols", ragged=True, symbols=True)
ZEROS = Case("exact zeros", zeros=True)


@dataclass(frozen=True)
class Recipe:
    """Inputs come from an interval. Weights are their `init`, shifted so that no zero hides a term."""

    inputs: Interval
    gain: float = 1.0
    shift: float = 0.0
    positive: bool = False


RECIPES = (
    Recipe((-2, 2), shift=0.5),
    Recipe((-1, 1), shift=0.1),
    Recipe((-1, 1)),
    Recipe((0.1, 0.9)),
    Recipe((0.1, 0.9), positive=True),
    Recipe((1.1, 2), positive=True),
    Recipe((-0.5, 0.5), gain=0.2),
    Recipe((0.02, 0.2), gain=0.2, positive=True),
)


class Sampler:
    """Draws trials. `weights` may have other sizes than the layout's: not every `init` suits every size."""

    def __init__(self, layout: Layout, weights: Arrays, ranges: Mapping[str, Interval], seed: int) -> None:
        self.layout, self.ranges, self.seed = layout, ranges, seed
        self.weights = {name: np.resize(array, layout.shapes[name]) for name, array in weights.items()}
        # What may be given as one-hot symbols.
        given = layout.spec.inputs | layout.spec.statics
        self.vectors = [name for name in given if len(layout.shapes[name]) == 1 and name not in ranges]
        self.steps = min(max(layout.depths.values(), default=0), LONGEST_LAG) + STEPS_PAST_THE_LAGS
        self.batch = 3

    def applies(self, case: Case) -> bool:
        return bool(self.vectors or not case.symbols) and bool(self.layout.depths or not case.carried)

    def trials(self, case: Case) -> Iterator[Trial]:
        for attempt, recipe in enumerate(RECIPES):
            yield self.draw(case, recipe, np.random.default_rng([self.seed, attempt]))

    def draw(self, case: Case, recipe: Recipe, rng: np.random.Generator) -> Trial:
        layout, spec, sequences = self.layout, self.layout.spec, (self.steps, self.batch)
        trial = Trial(
            layout,
            *sequences,
            params={name: self._weight(name, case, recipe, rng) for name in spec.params},
            inputs={name: self._input(name, case, recipe, rng) for name in spec.inputs | spec.statics},
            cotangents={
                var.name: rng.normal(size=(*sequences, *layout.shapes[var.name])) for var in spec.outputs
            },
        )
        if case.carried:
            trial = replace(trial, state=self._state(recipe, rng))
        if case.ragged:
            trial = self._ragged(trial, rng)
        # float32 then starts from the very same numbers.
        return trial.with_data(lambda array: array.astype(np.float32).astype(np.float64))

    def _state(self, recipe: Recipe, rng: np.random.Generator) -> Arrays:
        """Values that the equations reach, which are in their domain as random ones need not be."""
        state = interpret(self.draw(PLAIN, recipe, rng), Arithmetic()).state
        deep = {name: state[name] for name in self.layout.stacked}
        return state | {name: np.resize(lags[-self.steps :], lags.shape) for name, lags in deep.items()}

    def _weight(self, name: str, case: Case, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        weight = self.weights[name].astype(float)
        if name in self.ranges:
            return rng.uniform(*self.ranges[name], weight.shape)
        if case.zeros:
            if self.layout.spec.params[name].init is None and weight.size > 1:
                weight.flat[::2] = 0
        else:
            weight *= rng.uniform(0.9, 1, weight.shape)
            weight += recipe.shift * rng.normal(size=weight.shape) / math.prod(weight.shape[1:]) ** 0.5
        return recipe.gain * (abs(weight) if recipe.positive else weight)

    def _input(self, name: str, case: Case, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        shape = self.layout.shapes[name]
        leading = (self.steps, self.batch) if name in self.layout.spec.inputs else (self.batch,)
        if case.symbols and name in self.vectors:
            return rng.integers(shape[0], size=leading)
        array = rng.uniform(*self.ranges.get(name, recipe.inputs), (*leading, *shape))
        if case.zeros and name not in self.ranges:
            # A silent first step leaves the bare biases, half of which are zero: that is where kinks lie.
            array[0] = 0
            array[rng.random(array.shape) < 0.25] = 0
        return array

    def _ragged(self, trial: Trial, rng: np.random.Generator) -> Trial:
        lengths = np.array([self.steps - 1, 0, self.steps])
        resets = np.zeros((self.steps, self.batch), bool)
        resets[self.steps - 2, 0] = True
        # Like the NaN in the padding, a reset there must change nothing.
        return pad(replace(trial, lengths=lengths, resets=resets | _padding(self.steps, lengths)), rng)


def pad(trial: Trial, rng: np.random.Generator) -> Trial:
    """Fill the inputs with NaN past each sequence's end, and give the final state a cotangent."""
    layout, inputs = trial.layout, dict(trial.inputs)
    for name in layout.spec.inputs:
        if trial.lengths is not None and name not in trial.symbolic:
            inputs[name] = inputs[name].copy()
            inputs[name][_padding(trial.steps, trial.lengths)] = np.nan
    cotangents = {name: rng.normal(size=layout.state_shape(name, trial.batch)) for name in layout.depths}
    return replace(trial, inputs=inputs, state_cotangents=cotangents)


def _padding(steps: int, lengths: np.ndarray) -> np.ndarray:
    return np.arange(steps)[:, None] >= lengths
