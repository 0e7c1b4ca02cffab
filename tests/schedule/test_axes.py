"""Which axis carries the cpu's lanes and tiles, and what a large state leaves on the tape."""

import pytest
from sympy import Eq, exp, log

import srngen
from srngen import Input, Param, Recurrence, Var, einsum, sigmoid, t
from srngen.backends.cpu import TARGETS, CpuBackend
from srngen.export.build import Build
from srngen.ir.nodes import CONSTANT, STEP, Map, Reduce
from tests.support.large_states import delta_rule, linear_attention, volatility


def entries(spec, batch=1, **sizes):
    spec = srngen.load(spec)
    return Build(spec, spec.sizes(sizes), batch=batch).module(CpuBackend(TARGETS["avx512"])).entry_points


def tiles(entry):
    return [(x.nest.sizes, x.nest.tile, x.replays) for x in entry.plan.sections if x.nest]


@pytest.mark.parametrize(
    ("spec", "sizes", "batch", "lanes"),
    [
        (volatility(), {}, 1, 1),
        (volatility(), {}, 4, 16),
        ("lstm", {"X": 1, "H": 2}, 100, 16),
        ("lstm", {"X": 8, "H": 16}, 10_000, 1),
        ("sparse_esn", {"H": 500, "K": 10}, 16, 16),
        ("delay_lif", {"X": 128, "H": 128, "K": 100}, 8, 1),
    ],
)
def test_only_a_small_cell_with_enough_sequences_runs_its_lanes_along_them(spec, sizes, batch, lanes):
    assert {entry.batch_lanes for entry in entries(spec, batch, **sizes).values()} == {lanes}


@pytest.mark.parametrize(
    ("spec", "sizes", "axes", "tile"),
    [
        (linear_attention(4, 128), {}, (4, 128), (1, 16)),
        ("gated_deltanet", {"N": 4, "D": 128}, (4, 128), (1, 16)),
        ("gated_deltanet", {"N": 8, "D": 32}, (8,), (1,)),
        ("s4d", {"X": 64, "N": 32}, (64,), (16,)),
    ],
)
def test_a_large_state_is_tiled_and_only_its_checkpoints_are_kept(spec, sizes, axes, tile):
    found = entries(spec, **sizes)
    assert tiles(found["infer"]) == tiles(found["forward"]) == [(axes, tile, False)]
    assert tiles(found["backward"]) == [(axes, tile, True), (axes, tile, False)]
    state = sum(delay.size for delay in found["infer"].program.feeds)
    kept = [x for x in found["forward"].buffers.tape.values() if x.variability == STEP]
    assert sum(x.size / x.interval for x in kept) < state / 4


@pytest.mark.parametrize("axes", ["nvk", "nkv", "knv", "kvn", "vkn"])
def test_tiles_lie_along_the_independent_axes_wherever_those_are(axes):
    found = entries(delta_rule(4, 128, axes))
    assert tiles(found["infer"]) == [((4, 128), (1, 16), False)]
    assert {x[:2] for x in tiles(found["backward"])} == {((4, 128), (1, 16))}
    (delay,) = found["infer"].program.feeds
    assert "".join(axes[i] for i in delay.order or range(3)) == "nvk"


def test_an_axis_along_which_the_state_mixes_is_not_tiled():
    x, S = Input("x", 4, 128), Var("S", 4, 128, 128)
    rows, columns = einsum("ni,nij->nj", x[t], S[t - 1]), einsum("nij,nj->ni", S[t - 1], x[t])
    spec = Recurrence(Eq(S[t], S[t - 1] - einsum("ni,nj->nij", columns, rows)), outputs=[])
    assert tiles(entries(spec)["infer"]) == [((4,), (1,), False)]


@pytest.mark.parametrize(("modes", "shape"), [(8, (8, 32)), (16, (32, 16))])
def test_lanes_leave_a_last_axis_that_would_half_fill_them(modes, shape):
    assert [x.shape for x in entries("mamba", X=32, N=modes)["infer"].program.feeds] == [shape]


def test_a_complex_state_is_two_delays_with_one_sum_for_each_weight():
    found = entries("s4d", X=64, N=32)
    assert [(x.shape, x.plane) for x in found["infer"].program.feeds] == [((64, 32), 0), ((64, 32), 1)]
    sums = [x for x in found["backward"].program.nodes if isinstance(x, Reduce) and x.accumulates]
    assert sum(x.shape == (64, 32) for x in sums) == 6


def test_what_depends_on_weights_alone_is_computed_once():
    x, h, (a, b, c) = Input("x", 8), Var("h", 8), (Param(name, 8) for name in "abc")
    spec = Recurrence(Eq(h[t], sigmoid(c) ** x[t] * h[t - 1] + (exp(a) - 1) / b * x[t]), outputs=[h])
    maps = [x for x in entries(spec)["infer"].program.nodes if isinstance(x, Map)]
    costly = [x for x in maps if x.expr.has(log) or any(y.is_Pow for y in (x.expr, *x.expr.args))]
    assert [x.variability for x in costly] == [CONSTANT, CONSTANT]


def test_lanes_along_the_batch_keep_one_sum_for_a_weight_that_is_used_often():
    h, a = Var("h"), Param("a")
    v = h[t - 1] + Input("x")[t]
    for _ in range(4):
        v = sigmoid(a * v)
    backward = entries(Recurrence(Eq(h[t], v), outputs=[h]), batch=100)["backward"]
    sums = [x for x in backward.program.nodes if x.accumulates and x.extent == STEP]
    assert backward.batch_lanes == 16 and len(sums) == 1
