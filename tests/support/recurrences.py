"""A Hypothesis strategy for random recurrences and calls, and the assertions that go with it.

    @seeded(20)
    @given(recurrences(WIDE))
    def test_something(example):
        assert_gradients(example, example.runner(backend, strategy="grid"))

A failing example prints as a spec that can be saved and run.
"""

import linecache
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from hypothesis import HealthCheck, Phase, reject, settings
from hypothesis import strategies as st

from srngen.errors import TooLargeError
from srngen.verify.comparison import Comparison
from srngen.verify.expansion import expand
from srngen.verify.interpreter import values
from srngen.verify.layout import Layout
from srngen.verify.runner import Runner, newest_only, online_part
from srngen.verify.sampling import RECIPES, Case, Sampler, pad, with_tangents
from srngen.verify.trial import GRADIENT, Inconclusive, outcome
from tests.support.random_specs import Writer

TINY = (1, 2, 3, 4, 5)
# Past one and two SIMD vectors, and past a warp, with a remainder.
WIDE = (1, 3, 8, 17, 19, 33, 35)


def seeded(examples):
    """Settings that draw the same examples on every run. Shrinking would compile hundreds more."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def recurrences(sizes=TINY):
    # Hypothesis's own draws cluster, which wastes a budget of a few compilations.
    return st.randoms(use_true_random=True).map(partial(draw_example, sizes=sizes))


def draw_example(random, sizes=TINY):
    steps, batch = random.choice([1, 3, 4, 6, 7, 9]), random.choice([1, 2, 3, 3, 5, 9])
    return Example(
        source=Writer(random, sizes).spec(),
        steps=steps,
        batch=batch,
        split=random.randint(0, steps),
        has_lengths=random.random() < 0.6,
        has_resets=random.random() < 0.5,
        has_state=random.random() < 0.4,
        has_symbols=random.random() < 0.25,
        seed=random.randrange(2**32),
    )


@dataclass(frozen=True)
class Example:
    """A spec, and a way to call it. `split` is the step at which a second chunk starts."""

    source: str
    steps: int
    batch: int
    split: int
    has_lengths: bool
    has_resets: bool
    has_state: bool
    has_symbols: bool
    seed: int

    def __str__(self):
        return f"{replace(self, source=...)!r}\n{self.source}"

    def _repr_pretty_(self, printer, cycle):
        printer.text(str(self))

    @cached_property
    def namespace(self):
        namespace = {}
        linecache.cache["drawn.py"] = (len(self.source), None, self.source.splitlines(True), "drawn.py")
        exec(compile(self.source, "drawn.py", "exec"), namespace)
        return namespace

    @property
    def spec(self):
        return self.namespace["spec"]

    def runner(self, backend, dtype="float64", **options):
        """The spec, compiled by the `backend` fixture."""
        return Runner(backend.compile(self.spec, dtype=dtype, **options))

    @cached_property
    def sampler(self):
        layout, rng = Layout(self.spec, self.spec.sizes()), np.random.default_rng(self.seed)
        weights = {name: param.draw(rng, layout.shapes[name]) for name, param in self.spec.params.items()}
        sampler = Sampler(layout, weights, self.namespace["ranges"], self.seed)
        sampler.steps, sampler.batch = self.steps, self.batch
        return sampler

    def trials(self):
        """The call, with fresh data each time, in case a draw lands on a threshold."""
        sampler, rng = self.sampler, np.random.default_rng([self.seed, 1])
        case = Case("random", carried=self.has_state, symbols=self.has_symbols)
        for recipe in RECIPES[1:4]:
            trial = sampler.draw(case, recipe, rng)
            if self.has_lengths:
                lengths = rng.integers(trial.steps + 2, size=trial.batch).clip(0, trial.steps)
                trial = replace(trial, lengths=lengths)
            if self.has_resets:
                trial = replace(trial, resets=rng.random((trial.steps, trial.batch)) < 0.25)
            # An output that is left out of the cotangents counts as zero.
            names = list(trial.cotangents)
            kept = [name for name in names[:-1] if rng.random() < 0.8] + names[-1:]
            trial = replace(trial, cotangents={name: trial.cotangents[name] for name in kept})
            yield pad(trial, rng) if rng.random() < 0.8 or not names else trial


def assert_gradients(example, runner):
    """Values and all gradients equal the scalar expansion's."""
    _assert_agreement(example.trials(), runner, runner.backpropagate, expand)


def assert_inference(example, runner):
    _assert_agreement(example.trials(), runner, runner.infer, values)


def assert_chunks(example, runner):
    """So they do in two chunks, with the state passed forward and its cotangent back."""
    _assert_agreement(example.trials(), runner, partial(_in_chunks, runner, example.split), expand)


def assert_segments(example, runner):
    """So they do under a memory limit that is little above the least in which the call can run."""
    _assert_agreement(example.trials(), runner, partial(_in_segments, runner, example.seed), expand)


def assert_chosen_gradients(example, runner):
    """With `wrt`, the gradients that are asked for are the same, and there are no others."""
    spec, rng = example.spec, np.random.default_rng(example.seed)
    left_out = [name for name in spec.params | spec.inputs | spec.statics if rng.random() < 0.6]
    absent = set(map(GRADIENT.format, left_out))

    def method(trial):
        result = runner.backpropagate(trial, wrt=set(trial.differentiable).difference(left_out))
        assert absent.isdisjoint(result)
        return result

    def oracle(trial):
        return {name: array for name, array in expand(trial).items() if name not in absent}

    _assert_agreement(example.trials(), runner, method, oracle)


def assert_second_order(example, runner):
    """Tangents, and the gradients of a loss that reads them, equal those of dual numbers. Some are zero."""
    rng = np.random.default_rng(example.seed)
    trials = [with_tangents(trial, rng, at_rest=rng.choice([0, 0.5, 1])) for trial in example.trials()]
    _assert_agreement(trials, runner, runner.jvp, values)
    _assert_agreement(trials, runner, runner.second_derivatives, expand)


def assert_rtrl(example, runner):
    online = partial(runner.online, split=example.split)
    _assert_agreement(map(newest_only, example.trials()), runner, online, lambda t: online_part(t, expand(t)))


def _assert_agreement(trials, runner, method, oracle):
    try:
        finding = Comparison(method, oracle, np.dtype(runner.net.dtype).name).judge(trials)
    except Inconclusive:
        reject()
    assert finding.agrees, finding


def _in_segments(runner, seed, trial):
    """The limit is set on the kernels that are there, since a Network for each would compile again."""
    net, growth = runner.net, 1.2 + seed % 8 / 5
    backend, _ = net.backend_for()
    call = net.interface.check(
        backend, trial.params, trial.inputs, None, trial.lengths, trial.resets, trial.steps, trial.batch
    )
    budget = net.runner(backend, call).budget
    budget.limit = 1000
    while True:
        try:
            return runner.backpropagate(trial)
        except TooLargeError:
            assert budget.limit < 1e9
            budget.limit = math.ceil(budget.limit * growth)


def _in_chunks(runner, split, trial):
    first = replace(trial.chunk(0, split), state=trial.state)
    early_outputs, middle, _, _ = runner.vjp(first)
    second = replace(trial.chunk(split, trial.steps), state=middle, state_cotangents=trial.state_cotangents)
    late_outputs, state, late, middle_cotangents = runner.vjp(second)
    _, _, early, state_gradients = runner.vjp(replace(first, state_cotangents=middle_cotangents))
    outputs = {name: np.concatenate([early_outputs[name], late_outputs[name]]) for name in early_outputs}
    gradients = {
        name: np.concatenate([early[name], late[name]])
        if name in trial.layout.spec.inputs
        else early[name] + late[name]
        for name in early
    }
    return outcome(outputs, state, gradients, state_gradients)
