"""Random recurrences, lengths, resets and chunks, on every backend, against the scalar expansion."""

import random

import pytest
from hypothesis import given

from srngen.language.declarations import Read
from srngen.language.tensors import Concat, Einsum, Peak, Reshape, Slice, walk
from srngen.scalars import Surrogate
from tests.support.recurrences import (
    TINY,
    WIDE,
    assert_chunks,
    assert_gradients,
    assert_inference,
    assert_rtrl,
    draw_example,
    recurrences,
    seeded,
)


@pytest.fixture
def for_examples(backend, exhaustive):
    """Calls a function on as many examples as the backend can compile in a few seconds."""

    def run(check, sizes):
        count = 60 if backend.name == "numpy" else 3 if backend.emulated else 6
        given(recurrences(TINY if backend.emulated else sizes))(
            seeded(count * (10 if exhaustive else 1))(check)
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


def test_rtrl(backend, for_examples):
    def check(example):
        assert_rtrl(example, example.runner(backend))

    for_examples(check, TINY)


def test_the_examples_cover_the_language():
    specs = [draw_example(random.Random(seed)).spec for seed in range(60)]
    equations = [equation for spec in specs for equation in spec.equations.values()]
    parts = list(walk(*(equation.value for equation in equations)))
    reads = [part for part in parts if isinstance(part, Read)]

    assert {Concat, Einsum, Peak, Reshape, Slice, Surrogate} <= set(map(type, parts))
    assert {"Piecewise", "Max", "Min", "Abs", "Heaviside"} <= {type(part).__name__ for part in parts}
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
