"""Lanes along the batch, and tiles of a large state, against the numpy backend and the scalar expansion."""

import numpy as np
import pytest
from hypothesis import given

from srngen.backends import cpu
from tests.conftest import Backend
from tests.support.calls import Caller, assert_close, assert_gradients_close
from tests.support.large_states import linear_attention, volatility
from tests.support.recurrences import TINY, assert_gradients, recurrences, seeded
from tests.support.sanitizer import run_under_address_sanitizer

CPU, NUMPY = Backend("cpu", np), Backend("numpy", np)
LARGE = {
    "attention": (linear_attention(2, 80), {}),
    "s4d": ("s4d", {"X": 32, "N": 32}),
    "gated_deltanet": ("gated_deltanet", {"N": 2, "D": 80}),
    "mamba": ("mamba", {"X": 64, "N": 16}),
    "mlstm": ("mlstm", {"N": 3, "D": 25}),
    "ttt_linear": ("ttt_linear", {"D": 24}),
}


def assert_agrees(spec, sizes, shapes, masked, dtype="float64", **options):
    run, reference = Caller(CPU, spec, dtype, sizes=sizes, **options), Caller(NUMPY, spec, sizes=sizes)
    for T, B in shapes:
        rng, params, inputs = np.random.default_rng(0), run.init(), run.draw(T, B)
        masks = {"lengths": rng.integers(T + 1, size=B), "resets": rng.random((T, B)) < 0.1} if masked else {}

        def expected_at(params, inputs=inputs, masks=masks):
            return reference.differentiate(params, inputs, **masks)

        assert_gradients_close(run.differentiate(params, inputs, **masks), expected_at, params, dtype)


@pytest.mark.parametrize("masked", [False, True])
def test_a_scalar_cell_at_any_batch(eager_threads, masked):
    assert_agrees(volatility(), None, [(1, 4), (9, 16), (300, 37), (5, 1100)], masked, "float32")


def test_a_scalar_cell_in_segments():
    assert_agrees(volatility(), None, [(500, 70)], True, memory_limit=200_000)


def test_random_recurrences_with_lanes_along_the_batch(monkeypatch, exhaustive):
    monkeypatch.setattr(cpu, "min_folded_batch", lambda *_: 1)

    @seeded(100 if exhaustive else 4)
    @given(recurrences(TINY))
    def check(example):
        assert_gradients(example, example.runner(CPU))

    check()


@pytest.mark.parametrize(
    ("name", "masked"),
    [
        pytest.param(
            *case, marks=[pytest.mark.exhaustive] * (case not in [("attention", True), ("s4d", False)])
        )
        for case in ((name, masked) for name in LARGE for masked in (False, True))
    ],
)
def test_a_large_state_on_either_side_of_a_checkpoint(eager_threads, name, masked):
    assert_agrees(*LARGE[name], [(5, 1), (32, 2), (70, 7)], masked)


def test_inference_in_tiles():
    run, reference = (Caller(backend, linear_attention(2, 80)) for backend in (CPU, NUMPY))
    arguments = run.init(), run.draw(300, 2)
    assert_close(run(*arguments), reference(*arguments), run.tolerance)


@pytest.mark.exhaustive
def test_neither_touches_memory_that_is_not_its_own():
    run_under_address_sanitizer("""
from tests.backends.cpu.test_axes import *
assert_agrees(volatility(), None, [(3, 5), (70, 9)], True, "float32")
for name in "attention", "s4d":
    assert_agrees(*LARGE[name], [(1, 1), (33, 3)], False)
""")
