"""Jobs that a team shares, and products on weights that are read in place, against the numpy backend."""

import math

import pytest
from hypothesis import given
from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, t
from srngen.backends import cpu
from srngen.backends.cpu import sharing
from tests.backends.cpu.test_axes import CPU, LARGE, assert_agrees
from tests.support.generated import c_source
from tests.support.recurrences import TINY, WIDE, assert_gradients, recurrences, seeded
from tests.support.sanitizer import run_under_address_sanitizer


@pytest.fixture
def everything_shared(monkeypatch, eager_threads):
    monkeypatch.setattr(sharing, "_SAVING", -math.inf)
    monkeypatch.setattr(sharing, "_MIN_ELEMENTS", 1)
    monkeypatch.setattr(sharing, "_HANDOVER", 1e-3)
    monkeypatch.setattr(cpu, "min_folded_batch", lambda *_: math.inf)


def cases(names, default):
    return [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in default)) for name in names]


@pytest.mark.parametrize("name", cases(LARGE, ["mamba"]))
def test_a_team_shares_the_tiles_of_one_sequence(everything_shared, name):
    assert_agrees(*LARGE[name], [(70, 1), (5, 2)], masked=len(name) % 2)


def test_a_team_shares_the_loops_of_random_recurrences(everything_shared, exhaustive):
    @seeded(60 if exhaustive else 2)
    @given(recurrences(WIDE if exhaustive else TINY))
    def check(example):
        assert_gradients(example, example.runner(CPU))

    check()


def test_long_programs_have_a_function_for_each_section_and_run(monkeypatch, eager_threads):
    monkeypatch.setattr("srngen.backends.cpu.sections._LONG", 3)
    assert c_source("narx", {}).count("share_out(0, ") > 6
    assert_agrees("narx", None, [(300, 1), (9, 7)], masked=True)


def test_one_sequence_has_a_team_only_where_its_members_can_keep_their_units():
    heads, dense = c_source("gated_deltanet", {"N": 4, "D": 128}), c_source("lstm", {"H": 64})
    assert "team_size(T, B, threads, 1, 1)" not in heads
    assert dense.count("team_size(T, B, threads, 1, 1)") == 3 and "_job_" not in dense


def wide_cell():
    """Its weights are merged along both axes, in blocks that end inside a vector."""
    x, h, y = Input("x", 261), Var("h", 270), Var("y", 701)
    gate, update = (Param(f"W_{k}", 270, 261) @ x[t] + h[t - 1] @ Param(f"U_{k}", 270, 270) for k in "ab")
    return Recurrence(
        Eq(h[t], tanh(gate) * tanh(update)), Eq(y[t], Param("W_y", 701, 270) @ h[t]), outputs=[y]
    )


def test_calls_on_either_side_of_packing_large_weights(eager_threads):
    assert_agrees(wide_cell(), None, [(1, 1), (1, 11), (4, 7), (9, 9), (2, 40)], masked=False)


def test_dot_products_longer_than_a_block(eager_threads):
    assert_agrees("elman", {"X": 1100, "H": 70, "Y": 3}, [(1, 7)], masked=False)


def test_a_weight_that_is_a_part_of_two_merged_ones():
    """It is computed straight into one, and the other's product packs it from there."""
    x, z, y = Input("x", 3), Input("z", 3), Var("y", 3)
    A, B = Param("A", 3, 3), tanh(Param("B", 3, 3))
    value = tanh(x[t] @ A) * tanh(x[t] @ B) + tanh(z[t] @ B) * tanh(z[t] @ Param("C", 3, 3))
    assert_agrees(Recurrence(Eq(y[t], value), outputs=[y]), None, [(9, 1)], masked=False)


def test_tall_and_deep_products(eager_threads):
    assert_agrees("conv_lstm", {"height": 19, "width": 15, "X": 3, "H": 13}, [(3, 1), (2, 3)], masked=False)


@pytest.mark.exhaustive
def test_a_team_touches_no_memory_that_is_not_its_own():
    run_under_address_sanitizer("""
from srngen.backends.cpu import launch
from tests.backends.cpu.test_teams import *
launch._WORK_PER_THREAD, launch.thread_limit, sharing._SAVING = 1, lambda asked: 5, -math.inf
assert_agrees(wide_cell(), None, [(1, 11), (9, 9)], False)
for name in "attention", "mamba":
    assert_agrees(*LARGE[name], [(33, 1)], False)
""")
