"""Random recurrences, lengths, resets and chunks, on every backend, against the scalar expansion."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given

from srngen.language.composite import walk
from srngen.language.declarations import Read
from srngen.language.tensors import Concat, Einsum, Gather, Gradient, Peak, Reshape, ScatterAdd, Slice
from srngen.runtime.runner import Runner
from srngen.scalars import Surrogate
from srngen.verify.arithmetic import Arithmetic
from srngen.verify.interpreter import interpret
from tests.conftest import Backend
from tests.support import sweep
from tests.support.as_written import assert_rewritten_faithfully
from tests.support.recurrences import (
    TINY,
    WIDE,
    assert_chosen_gradients,
    assert_chunks,
    assert_gradients,
    assert_inference,
    assert_rtrl,
    assert_second_order,
    assert_segments,
    draw_example,
    recurrences,
    seeded,
)


@pytest.fixture
def for_examples(backend, exhaustive):
    """Calls a function on as many examples as the backend can compile in a few seconds."""

    def run(check, sizes, cost=1):
        count = 40 if backend.name == "numpy" else 3 if backend.emulated else 6
        given(recurrences(TINY if backend.emulated else sizes))(
            seeded(count * (10 if exhaustive else 1) // cost)(check)
        )()

    return run


def test_gradients_whole_and_in_chunks(backend, for_examples):
    def check(example):
        runner = example.runner(backend)
        assert_gradients(example, runner)
        assert_chunks(example, runner)

    for_examples(check, TINY)


def test_float32_at_sizes_past_a_vector(backend, for_examples):
    def check(example):
        runner = example.runner(backend, "float32")
        assert_gradients(example, runner)
        assert_inference(example, runner)

    for_examples(check, WIDE)


@pytest.mark.sweep
def test_forward_mode_and_second_order(backend, for_examples):
    def check(example):
        assert_second_order(example, example.runner(backend))

    for_examples(check, TINY, cost=3)


def test_rtrl(backend, for_examples):
    def check(example):
        assert_rtrl(example, example.runner(backend))

    for_examples(check, TINY)


@pytest.fixture(scope="module")
def examples():
    return [draw_example(random.Random(seed)) for seed in range(120)]


def test_the_examples_cover_the_language(examples):
    specs = [example.spec for example in examples]
    equations = [equation for spec in specs for equation in spec.equations.values()]
    parts = list(walk(*(equation.value for equation in equations)))
    reads = [part for part in parts if isinstance(part, Read)]

    assert {Concat, Einsum, Peak, Reshape, Slice, Surrogate} <= set(map(type, parts))
    assert {equation.offset for equation in equations} == {0, 1}
    assert {len(equation.var.shape) for equation in equations} == {0, 1, 2, 3}
    assert {type(read.declaration).__name__ for read in reads if not read.offset.is_number} == {
        "Input",
        "Var",
    }
    assert max(len(part.operands) for part in parts if isinstance(part, Einsum)) > 2
    assert any(not equation.var.initial.is_number for equation in equations)
    assert any(not param.trainable for spec in specs for param in spec.params.values())
    assert any(not spec.inputs for spec in specs)


FUNCTIONS = "amax amin argmax logsumexp log_softmax cumsum constant zeros eye arange one_hot transpose take"
WRITTEN = [
    *(rf"\b{name}\(" for name in [*FUNCTIONS.split(), "take_along_axis", "scatter_add", "grad"]),
    *(rf"\b{name}\(" for name in ["Piecewise", "Max", "Min", "Abs", "Heaviside"]),
    *(rf"= {name}\(.*axis=-?[12]" for name in ["total", "mean", "softmax", "layer_norm", "concat"]),
    *(rf"= {name}\(.*complex=True" for name in ["Var", "Param", "Input", "Static"]),
    *(rf"\b{name}\(.*z\d" for name in ["re", "im", "conjugate", "Abs", "exp", "matmul", "einsum", "take"]),
    *(rf"conv\(.*'{padding}'" for padding in ["same", "valid", "circular"]),
    *(r"split\(.*axis=", r"axis=\(\d, \d\), keepdims=True", r"constant\(np\.array", r"constant\(sparse"),
    *(r"\]\[(:, )*\[|\)\[(:, )*\[", r"::-1\]", r"::2\]", r"outputs=\[\]"),
    *(rf"{signal}\d\[t - \(K\) : t\]" for signal in "xv"),
    *(r"x\d\[t \+ 1 - \(K\) : t \+ 1\]", r"take\(\w+\[t[^]]* : t"),
    *(rf"\bi\d+ = {kind}\(" for kind in ["Param", "Input", "Static", "Var"]),
]


def test_they_are_written_with_every_function():
    text = "".join(draw_example(random.Random(seed)).source for seed in range(1000))
    assert [pattern for pattern in WRITTEN if not re.search(pattern, text)] == []


def test_their_complex_values_and_sparse_products_are_rewritten_faithfully(examples):
    rewritten = [example for example in examples if example.spec.written is not example.spec.equations]
    assert len(rewritten) > 8
    for example in rewritten:
        assert_rewritten_faithfully(example)


def test_some_nest_their_gradients(examples):
    gradients = [x for example in examples for x in example.sampler.layout.parts if isinstance(x, Gradient)]
    assert any(isinstance(inner, Gradient) for x in gradients for inner in walk(*x.operands))


class Indices(Arithmetic):
    """Notes the kinds of index that each kind of operation is given."""

    def __init__(self, layout, met):
        super().__init__()
        self.layout, self.met = layout, met

    def follow(self, expr, operation, operands):
        if isinstance(expr, Gather | ScatterAdd):
            index, rows = operands[1], self.layout.rows(expr)
            kinds = {"NaN": np.isnan(index), "large": index >= rows, "small": index < -rows}
            kinds["negative"] = (-rows <= index) & (index < 0)
            self.met.update((type(expr), name) for name, found in kinds.items() if found.any())
        return operation(operands)


@np.errstate(all="ignore")
def test_some_indices_are_out_of_range():
    met = set()
    for example in (draw_example(random.Random(seed)) for seed in range(1000)):
        if len(met) < 8 and re.search(r"\bn\d+ = (scatter_add|take_along)", example.source):
            interpret(next(example.trials()), Indices(example.sampler.layout, met))
    assert len(met) == 8, met


def test_a_small_memory_limit_divides_the_calls(examples, monkeypatch):
    recordings, backward = [], Runner.backward
    monkeypatch.setattr(Runner, "backward", lambda *given: recordings.append(given[2]) or backward(*given))
    for example in examples[:12]:
        assert_segments(example, example.runner(Backend("numpy", np)))
    divided = [x for x in recordings if len(x.segments or ()) > 1]
    assert len(divided) >= 6 and any(x.params is not None for x in divided)


def test_the_sweep_prints_a_failure_and_goes_on(monkeypatch, capsys):
    def fail(example, runner):
        raise AssertionError("planted")

    monkeypatch.setattr(
        sweep, "CHECKS", [(TINY, "float64", fail), (TINY, "float64", assert_chosen_gradients)]
    )
    # A process that is spawned would not have the planted failure.
    monkeypatch.setattr(sweep, "ProcessPoolExecutor", ThreadPoolExecutor)
    assert sweep.main(["--backend", "numpy", "--count", "4", "--start", "2"])
    text = capsys.readouterr().out
    assert "The seeds that failed: [2, 4]" in text and "'passed': 2" in text
    assert draw_example(random.Random(4)).source in text
