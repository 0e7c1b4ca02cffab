"""Lanes along the batch, and tiles of a large state, against the numpy backend and the scalar expansion."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from sympy import Eq, floor, tanh

from srngen import Input, Param, Recurrence, Static, Var, amax, arange, t, total
from srngen.backends import cpu
from srngen.schedule import layouts
from tests.conftest import Backend
from tests.support.calls import Caller, assert_close, assert_gradients_close
from tests.support.large_states import (
    associative_memory,
    delta_rule,
    linear_attention,
    random_memories,
    volatility,
)
from tests.support.recurrences import TINY, assert_gradients, recurrences, seeded
from tests.support.sanitizer import run_under_address_sanitizer

CPU, NUMPY = Backend("cpu", np), Backend("numpy", np)
LARGE = {
    "attention": (linear_attention(2, 80), {}),
    "s4d": ("s4d", {"X": 32, "N": 32}),
    "gated_deltanet": ("gated_deltanet", {"N": 2, "D": 80}),
    "mamba": ("mamba", {"X": 64, "N": 16}),
    "turned planes": ("s4d", {"X": 70, "N": 7}),
    "heads last": (delta_rule(3, 40, "kvn"), {}),
    "one head": (delta_rule(1, 80, "nkv"), {}),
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


def summing():
    """It sums the caller's arrays as they are: an Input, a Static, and for the bias an output's cotangent."""
    x, s, h, y = Input("x", 3), Static("s", 5), Var("h"), Var("y", 2)
    update = Eq(h[t], tanh(Param("a") * h[t - 1] + total(x[t]) + amax(s)))
    return Recurrence(update, Eq(y[t], Param("w", 2) * h[t] + Param("b", 2)), outputs=[y])


def test_sums_of_the_callers_arrays_with_lanes_along_the_batch(monkeypatch):
    monkeypatch.setattr(cpu, "min_folded_batch", lambda *_: 1)
    assert_agrees(summing(), None, [(9, 3), (9, 17)], masked=False)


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
            *case,
            marks=[pytest.mark.exhaustive]
            * (case not in [("attention", True), ("s4d", False), ("heads last", True)]),
        )
        for case in ((name, masked) for name in LARGE for masked in (False, True))
    ],
)
def test_a_large_state_on_either_side_of_a_checkpoint(eager_threads, name, masked):
    assert_agrees(*LARGE[name], [(5, 1), (32, 2), (70, 7)], masked)


@pytest.mark.parametrize("option", ["key_is_recalled", "second_lag", "only_carried"])
def test_a_large_state_with_other_delays(option):
    assert_agrees(associative_memory(32, **{option: True}), None, [(35, 3)], False)


def test_random_matrix_states_in_tiny_tiles_and_chunks(monkeypatch, exhaustive):
    for name, value in {"MIN_TILE": 12, "MAX_TILE": 24, "_ROWS": 2}.items():
        monkeypatch.setattr(f"srngen.schedule.tiles.{name}", value)
    monkeypatch.setattr("srngen.schedule.products.MIN_TILE", 12)
    monkeypatch.setattr("srngen.schedule.checkpoints._SAVING", 1.5)
    for module in "schedule.buffers", "backends.cpu.buffers", "backends.cpu.blocking":
        monkeypatch.setattr(f"srngen.{module}.CHECKPOINT_STEPS", 3)
    monkeypatch.setattr(cpu, "min_folded_batch", lambda *_: math.inf)
    for seed in range(100 if exhaustive else 2):
        assert_agrees(random_memories(random.Random(seed), 8), None, [(7, 3)], masked=seed % 3 == 1)


def test_states_with_their_axes_in_any_order(monkeypatch, exhaustive):
    draw = random.Random(0)

    def any_order(delay, *_):
        return tuple(draw.sample(range(len(delay.shape)), len(delay.shape)))

    monkeypatch.setattr(layouts, "_cheapest", any_order)
    monkeypatch.setattr(layouts, "_MIN_STATE", 1)
    monkeypatch.setattr(cpu, "min_folded_batch", lambda *_: math.inf)
    for name in ["mlstm", "slstm", "conv_lstm", "graph_rnn", "s4d", "ttt_linear"] * 2 * exhaustive:
        assert_agrees(name, None, [(5, 3)], masked=draw.random() < 0.5)
    for seed in range(30 if exhaustive else 1):
        assert_agrees(random_memories(random.Random(seed), 5), None, [(7, 3)], masked=seed % 3 == 1)


def test_powers_of_whole_numbers_are_whole():
    bits, (levels, cubes, periods) = Input("bits", 20), (Var(x, 20) for x in ("levels", "cubes", "periods"))
    spec = Recurrence(
        Eq(levels[t], floor(2 ** bits[t])),
        Eq(cubes[t], floor(bits[t] ** (3 + floor(bits[t] / 20)))),
        Eq(periods[t], floor((arange(20) + 1) ** (arange(20) // 7))),
        outputs=[levels, cubes, periods],
    )
    n = np.arange(20)
    found = Caller(CPU, spec)({}, {"bits": n.astype(float)[None, None]})["outputs"]
    assert found["levels"][0, 0].tolist() == (2**n).tolist()
    assert found["cubes"][0, 0].tolist() == (n**3).tolist()
    assert found["periods"][0, 0].tolist() == ((n + 1) ** (n // 7)).tolist()


def test_inference_in_tiles():
    run, reference = (Caller(backend, linear_attention(2, 80)) for backend in (CPU, NUMPY))
    arguments = run.init(), run.draw(300, 2)
    assert_close(run(*arguments), reference(*arguments), run.tolerance)


@pytest.mark.exhaustive
def test_neither_touches_memory_that_is_not_its_own():
    run_under_address_sanitizer("""
from tests.backends.cpu.test_axes import *
assert_agrees(volatility(), None, [(3, 5), (70, 9)], True, "float32")
for name in "attention", "s4d", "turned planes", "heads last":
    assert_agrees(*LARGE[name], [(1, 1), (33, 3)], False)
cpu.min_folded_batch = lambda *_: 1
assert_agrees(summing(), None, [(9, 17)], False)
""")
