"""Lanes along the rows of a chunk, and a state kept in registers, against the numpy backend."""

import math

import pytest
from hypothesis import given

from srngen.backends import cpu
from srngen.backends.cpu import turned_loops
from tests.backends.cpu.test_axes import CPU, assert_agrees
from tests.support.generated import c_source
from tests.support.large_states import volatility
from tests.support.recurrences import TINY, assert_gradients, recurrences, seeded
from tests.support.sanitizer import run_under_address_sanitizer

DELAYS = {"X": 19, "H": 21, "K": 30}
SHAPES = [(3, 1), (8, 1), (300, 1), (45, 3), (7, 13)]


@pytest.fixture(autouse=True)
def unfolded(monkeypatch):
    monkeypatch.setattr(cpu, "min_folded_batch", lambda *_: math.inf)


@pytest.mark.parametrize("masked", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_learned_delays(eager_threads, masked):
    assert_agrees("delay_lif", DELAYS, SHAPES, masked)


def test_a_scalar_cell_with_few_sequences(eager_threads):
    assert_agrees(volatility(), None, SHAPES, masked=False)


def test_taps_turn_and_a_dense_cell_does_not():
    assert c_source("delay_lif", DELAYS).count("turned_pitch(") == 3
    assert "turned_pitch(" not in c_source("lstm", {"H": 64})


def test_random_recurrences_with_every_loop_turned(monkeypatch, exhaustive):
    monkeypatch.setattr(turned_loops, "_SAVING", -math.inf)
    monkeypatch.setattr("srngen.backends.cpu.sections.MIN_TURNED_ROWS", 1)

    @seeded(100 if exhaustive else 2)
    @given(recurrences(TINY))
    def check(example):
        assert_gradients(example, example.runner(CPU))

    check()


@pytest.mark.exhaustive
def test_a_turned_loop_touches_no_memory_that_is_not_its_own():
    run_under_address_sanitizer("""
from tests.backends.cpu.test_turned_loops import *
cpu.min_folded_batch = lambda *_: math.inf
assert_agrees("delay_lif", DELAYS, SHAPES, False)
assert_agrees(volatility(), None, SHAPES, True)
""")
