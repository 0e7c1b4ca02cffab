"""Random data for a spec whose domain is not known.

Each case is drawn by one recipe after another, until the equations give finite results that are
stable enough to compare.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from srngen.verify.arithmetic import Arithmetic
from srngen.verify.bounds import IndexBounds, Interval
from srngen.verify.interpreter import interpret
from srngen.verify.layout import Layout
from srngen.verify.trial import TANGENT, Arrays, Trial

STEPS_PAST_THE_LAGS = 4
# A longer lag gets a trial of its own, so that the others stay short.
LONGEST_LAG = 40


@dataclass(frozen=True)
class Case:
    """A way of calling a network, and of stretching the data to reach what ordinary draws do not."""

    name: str
    ragged: bool = False
    carried: bool = False
    symbols: bool = False
    zeros: bool = False
    # The numbers of its draws, each of which picks a recipe and a seed; by default, one for each recipe.
    attempts: tuple[int, ...] = ()
    # Whether the loss reads the final state, as it does in any ragged call.
    stretched: bool = False
    # One sequence of this length, in place of the usual few.
    steps: int | None = None
    # Factors for the inputs and for the weights, and the size of a state that is drawn as inputs are.
    spread: float = 1.0
    gain: float = 1.0
    displacement: float | None = None
    # Whole numbers, which tie and land on thresholds. A quarter of the inputs are `spread` itself.
    whole: bool = False
    # Where the Vars that only count start from.
    count: float | None = None
    # In forward mode, the share of the tangents that are exactly zero.
    at_rest: float | None = None


PLAIN = Case("whole sequences")
RAGGED = Case("lengths and resets", ragged=True)
CARRIED = Case("a carried state", ragged=True, carried=True)
SYMBOLS = Case("one-hot symbols", ragged=True, symbols=True)
ZEROS = Case("exact zeros", zeros=True)
# Where a tangent is zero, a guard against 0 * inf could lose its slope.
TANGENTS = (
    replace(RAGGED, at_rest=0),
    replace(CARRIED, at_rest=0),
    Case("zeros among the data, tangents and cotangents", zeros=True, at_rest=0.5),
    Case("tangents that are all zero", ragged=True, at_rest=1),
)


@dataclass(frozen=True)
class Recipe:
    """Inputs come from an interval. Weights are their `init`, shifted so that no zero hides a term."""

    inputs: Interval
    gain: float = 1.0
    shift: float = 0.0
    positive: bool = False

    @property
    def least_index(self) -> float:
        """Negative indices go with negative inputs."""
        return -math.inf if self.inputs[0] < 0 else math.floor(self.inputs[0])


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
        self.steps = max((lag for lag in layout.lags if lag <= LONGEST_LAG), default=0) + STEPS_PAST_THE_LAGS
        self.batch = 3
        self.indices = IndexBounds(layout, self.weights, ranges, self.steps)
        # What may be given as one-hot symbols.
        given = [name for name, x in (layout.spec.inputs | layout.spec.statics).items() if not x.pairs]
        shapes = {name: layout.shapes[name] for name in given if name not in {*ranges, *self.indices.whole}}
        self.vectors = [name for name, shape in shapes.items() if len(shape) == 1 and shape != (1,)]

    def applies(self, case: Case) -> bool:
        return bool(self.vectors or not case.symbols) and bool(self.layout.depths or not case.carried)

    def trials(self, case: Case) -> Iterator[Trial]:
        for attempt in case.attempts or range(len(RECIPES)):
            yield self.draw(
                case, RECIPES[attempt % len(RECIPES)], np.random.default_rng([self.seed, attempt])
            )

    def sequences(self, case: Case) -> tuple[int, int]:
        """T and B."""
        return (case.steps, 1) if case.steps else (self.steps, self.batch)

    def draw(self, case: Case, recipe: Recipe, rng: np.random.Generator) -> Trial:
        layout, spec, sequences = self.layout, self.layout.spec, self.sequences(case)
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
            trial = replace(trial, state=self._state(case, recipe, rng))
        if case.ragged:
            trial = self._ragged(trial, rng)
        elif case.stretched or not spec.outputs:
            trial = pad(trial, rng)
        if case.at_rest is not None:
            trial = with_tangents(_masked(trial), rng, case.at_rest)
        # float32 then starts from the very same numbers.
        return trial.with_data(lambda array: array.astype(np.float32).astype(np.float64))

    def _state(self, case: Case, recipe: Recipe, rng: np.random.Generator) -> Arrays:
        """Values that the equations reach, which are in their domain as random ones need not be."""
        with np.errstate(all="ignore"):
            state = interpret(self.draw(PLAIN, recipe, rng), Arithmetic()).state
        deep = {name: state[name] for name in self.layout.stacked}
        state |= {name: np.resize(lags[-self.steps :], lags.shape) for name, lags in deep.items()}
        if case.displacement is not None:
            loose = {name: x.shape for name, x in state.items() if name not in self.indices.whole}
            state |= {n: case.displacement * rng.uniform(*recipe.inputs, shape) for n, shape in loose.items()}
        if case.count is not None:
            state |= {name: np.full_like(state[name], case.count) for name in counters(self.layout)}
        return state

    def _weight(self, name: str, case: Case, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        weight = self.weights[name].astype(float)
        if name in self.indices.intervals:
            # Its own init comes second: it may be a placeholder, or a graph that the equations rely on.
            kept = not recipe.shift and name not in self.ranges and self.indices.suits(name, weight)
            return weight if kept else self.indices.draw(name, weight.shape, rng, recipe.least_index)
        if name in self.ranges:
            return rng.uniform(*self.ranges[name], weight.shape)
        default = self.layout.spec.params[name].init is None
        if case.whole:
            # An init of the user's own may be needed to stay in the domain, so it is tried first.
            kept = not default and case.gain == 1
            return weight if kept else np.rint(rng.uniform(-1, 1, weight.shape) * case.gain)
        if case.zeros:
            if default and weight.size > 1:
                weight.flat[::2] = 0
        else:
            weight *= rng.uniform(0.9, 1, weight.shape)
            weight += recipe.shift * rng.normal(size=weight.shape) / math.prod(weight.shape[1:]) ** 0.5
        return case.gain * recipe.gain * (abs(weight) if recipe.positive else weight)

    def _input(self, name: str, case: Case, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        shape = self.layout.shapes[name]
        leading = self.sequences(case)[name not in self.layout.spec.inputs :]
        if case.symbols and name in self.vectors:
            return rng.integers(shape[0], size=leading)
        if name in self.indices.intervals:
            return self.indices.draw(name, (*leading, *shape), rng, recipe.least_index)
        array = rng.uniform(*self.ranges.get(name, recipe.inputs), (*leading, *shape))
        if name in self.ranges:
            return array
        if case.zeros:
            # A silent first step leaves the bare biases, half of which are zero: that is where kinks lie.
            array[0] = 0
            array[rng.random(array.shape) < 0.25] = 0
        if case.whole:
            return np.where(rng.random(array.shape) < 0.25, case.spread, np.rint(case.spread * array))
        return case.spread * array

    def _ragged(self, trial: Trial, rng: np.random.Generator) -> Trial:
        lengths = np.array([self.steps - 1, 0, self.steps])
        resets = np.zeros((self.steps, self.batch), bool)
        resets[self.steps - 2, 0] = True
        # Like the NaN in the padding, a reset there must change nothing.
        return pad(replace(trial, lengths=lengths, resets=resets | _padding(self.steps, lengths)), rng)


def counters(layout: Layout) -> list[str]:
    """The Vars with a state whose equations read no other Var and no Input."""
    alone = [
        x.var.name for x in layout.equations if {read.declaration.name for read in x.reads} == {x.var.name}
    ]
    return [name for name in alone if name in layout.depths]


def pad(trial: Trial, rng: np.random.Generator) -> Trial:
    """Fill the inputs with NaN past each sequence's end, and give the final state a cotangent."""
    layout, inputs = trial.layout, dict(trial.inputs)
    for name in layout.spec.inputs:
        if trial.lengths is not None and name not in trial.symbolic:
            inputs[name] = inputs[name].copy()
            inputs[name][_padding(trial.steps, trial.lengths)] = np.nan
    cotangents = {name: rng.normal(size=layout.state_shape(name, trial.batch)) for name in layout.depths}
    return replace(trial, inputs=inputs, state_cotangents=cotangents)


def with_tangents(trial: Trial, rng: np.random.Generator, at_rest: float = 0) -> Trial:
    """A trial in forward mode. If some of the tangents are zero, so are half of the cotangents."""

    def tangents(arrays: Arrays, zeros: float) -> Arrays:
        drawn = {
            name: rng.normal(size=x.shape) * (rng.random(x.shape) >= zeros) for name, x in arrays.items()
        }
        return {
            TANGENT.format(name): np.where(np.isnan(arrays[name]), np.nan, x) for name, x in drawn.items()
        }

    def doubled(cotangents: Arrays) -> Arrays:
        both = cotangents | tangents(cotangents, 0)
        return {name: x * (rng.random(x.shape) >= 0.5) for name, x in both.items()} if at_rest else both

    given, seeded = trial.params | trial.inputs, tuple(trial.differentiable)
    return replace(
        trial,
        inputs=trial.inputs | tangents({name: given[name] for name in seeded}, at_rest),
        state=trial.state and trial.state | tangents(trial.state, at_rest),
        cotangents=doubled(trial.cotangents),
        state_cotangents=trial.state_cotangents and doubled(trial.state_cotangents),
        seeded=seeded,
    )


def _masked(trial: Trial) -> Trial:
    """With lengths and resets, so that all kinds of call in forward mode run on the same kernels."""
    if trial.lengths is not None:
        return trial
    resets = np.zeros((trial.steps, trial.batch), bool)
    return replace(trial, lengths=np.full(trial.batch, trial.steps), resets=resets)


def _padding(steps: int, lengths: np.ndarray) -> np.ndarray:
    return np.arange(steps)[:, None] >= lengths
