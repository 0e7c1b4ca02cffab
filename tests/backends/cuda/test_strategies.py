"""Each strategy, and each way of dividing a loop, gives the same results, with no race or stray access."""

import contextlib
import importlib
import random

import numpy as np
import pytest

from srngen.backends.cuda import STRATEGIES, barriers, launches, layout, partition, partitioning, planner
from srngen.language import bundled
from tests.conftest import Backend
from tests.support.cuda.kernels import KernelError
from tests.support.cuda.rendering import assert_agrees, emulated, plan_at_random, sampled
from tests.support.large_states import random_memories, volatility
from tests.support.recurrences import (
    TINY,
    WIDE,
    assert_gradients,
    assert_inference,
    assert_rtrl,
    draw_example,
)

SANITIZERS = ["thread", "address"]


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    with emulated() if request.param == "emulated" else contextlib.nullcontext() as backend:
        yield backend or Backend("cuda", importlib.import_module("cupy"))


@pytest.mark.parametrize(
    ("name", "strategy"),
    sampled(
        [(name, strategy) for name in bundled() for strategy in STRATEGIES],
        *((name, "grid") for name in ["lstm", "jordan", "pollack", "narx", "slstm", "mlstm"]),
        *((name, "stepwise") for name in ["gru", "layer_norm_lstm", "narx", "mlstm"]),
    ),
)
def test_a_forced_strategy(cuda, name, strategy):
    assert_agrees(cuda, name, strategy=strategy, lengths=np.array([5, 0, 3]))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_symbols_are_looked_up(cuda, strategy):
    assert_agrees(cuda, "giles", T=30, strategy=strategy, symbols="I")


@pytest.mark.parametrize(("strategy", "B"), [("resident", 150), ("grid", 39)])
def test_groups_of_many_sequences_over_several_chunks_of_steps(cuda, strategy, B):
    assert_agrees(cuda, "gru", {"X": 4, "H": 12}, T=19, B=B, dtype="float32", strategy=strategy)


@pytest.mark.parametrize(("seed",), sampled([(seed,) for seed in range(56)], (13,), (15,), (44,)))
def test_any_layout_takes_several_sequences(monkeypatch, seed):
    """With room for one block at a time, B picks the variant. The last group is never full."""
    plan_at_random(monkeypatch, seed)
    monkeypatch.setattr(layout, "_MAX_BLOCKS", 1)
    name, strategy = list(bundled())[seed // 2], STRATEGIES[seed % 2]
    with emulated(sanitizer=[*SANITIZERS, None][seed % 3], sms=2, shared_bytes=227 << 10) as backend:
        assert_agrees(backend, name, B=[3, 7, 13, 19, 37][seed % 5], strategy=strategy)


@pytest.mark.parametrize(
    ("name", "sizes", "kernel"),
    [
        pytest.param("lstm", {"X": 3, "H": 112}, "lstm_forward_2_loop", id="weights overflow the registers"),
        pytest.param("elman", {"X": 3, "H": 300}, "elman_forward_2_loop", id="grid"),
        pytest.param("gru", {"X": 150, "H": 340}, "dot", id="stepwise, by cuBLAS"),
    ],
)
def test_sizes_past_a_small_device(name, sizes, kernel):
    with emulated() as backend:
        assert_agrees(backend, name, sizes, T=3, B=2, dtype="float32")
        assert kernel in backend.xp.device.launches


@pytest.mark.parametrize(
    ("name", "size"),
    sampled(
        [(name, size) for name in bundled() for size in (16, 33, 64) if (name, size) != ("third_order", 64)],
        ("mlstm", 16),
        ("second_order", 33),
    ),
)
def test_the_layouts_that_a_large_gpu_gets(name, size):
    with emulated(sms=132, shared_bytes=227 << 10) as backend:
        assert_agrees(backend, name, {"H": size, "D": size, "N": 4}, T=3, B=2, dtype="float32")


def test_grid_gives_way_to_stepwise_at_a_large_batch(monkeypatch):
    monkeypatch.setattr(planner, "stepwise_cycles", lambda jobs, batch, *_: 1e9 if batch <= 2 else 0)
    with emulated() as backend:
        for B, kernel in [(2, "elman_forward_2_loop"), (3, "elman_stepwise_forward_2_stage")]:
            assert_agrees(backend, "elman", {"X": 3, "H": 200}, T=2, B=B)
            assert kernel in backend.xp.device.launches


@pytest.mark.parametrize(
    ("name", "strategy", "sanitizer"),
    sampled(
        [(name, strategy, each) for name in bundled() for strategy in STRATEGIES for each in SANITIZERS],
        *(("lstm", strategy, "address") for strategy in STRATEGIES),
        ("lstm", "stepwise", "thread"),
        ("layer_norm_lstm", "grid", "thread"),
        ("mlstm", "resident", "thread"),
    ),
)
def test_any_layout_of_a_spec_is_clean(monkeypatch, name, strategy, sanitizer):
    plan_at_random(monkeypatch, f"{name} {strategy} {sanitizer}")
    with emulated(sanitizer=sanitizer) as backend:
        assert_agrees(backend, name, T=3, strategy=strategy)


@pytest.mark.parametrize(("seed",), sampled([(seed,) for seed in range(90)], *((seed,) for seed in range(6))))
def test_any_layout_of_a_random_recurrence_is_clean(monkeypatch, seed):
    plan_at_random(monkeypatch, seed)
    example = draw_example(random.Random(seed), WIDE if seed % 4 == 3 else TINY)
    with emulated(sanitizer=[*SANITIZERS, None][seed // 3 % 3], shared_bytes=227 << 10) as backend:
        runner = example.runner(backend, strategy=STRATEGIES[seed % 3])
        assert_gradients(example, runner)
        if seed >= 18:
            assert_inference(example, runner)
        if seed >= 54 and seed % 4 != 3:
            assert_rtrl(example, runner)


def test_blocks_add_up_their_shares_of_a_sum(monkeypatch):
    def only_those_that_divide_a_sum(jobs):
        return [
            each for each in partitioning.partitions(jobs) if any(map(partition.sums_units, each[0].jobs))
        ]

    monkeypatch.setattr(planner, "partitions", only_those_that_divide_a_sum)
    with emulated(sanitizer="thread") as backend:
        assert_agrees(backend, "layer_norm_lstm", T=3, strategy="grid")


def leaving_sums(monkeypatch):
    """Wherever a loop can leave a divided sum for afterwards, it does. Returns a list of the sums left."""
    shapes, choose, left = planner._shapes, launches.choose, []

    def preferred(*arguments):
        found = list(shapes(*arguments))
        # An entry point may have other loops, with no such sum.
        return [x for x in found if x.partition.afterwards] or found

    def noted(*arguments):
        choice = choose(*arguments)
        left.extend(choice.layout.partition.afterwards if choice.layout else [])
        return choice

    monkeypatch.setattr(planner, "_shapes", preferred)
    monkeypatch.setattr(launches, "choose", noted)
    monkeypatch.setattr("srngen.schedule.tiles.MIN_TILE", 12)
    monkeypatch.setattr("srngen.schedule.final_sums.MAX_TILE", 0)
    return left


@pytest.mark.parametrize(
    ("name", "sanitizer"),
    sampled(
        [(name, each) for name in ("mamba", "gated_deltanet", "mlstm", "s4d") for each in SANITIZERS],
        ("gated_deltanet", "address"),
        ("mamba", "address"),
    ),
)
def test_blocks_leave_their_shares_of_a_sum_for_afterwards(monkeypatch, name, sanitizer):
    left = leaving_sums(monkeypatch)
    sizes = {"X": 3, "N": 7} if name == "mamba" else {"D": 7, "X": 7, "N": 3}
    # With lengths, no loop of the delta rule leaves a sum at these sizes.
    call = {} if name == "gated_deltanet" else {"lengths": np.array([5, 0, 3])}
    with emulated(sanitizer=sanitizer, shared_bytes=227 << 10) as backend:
        assert_agrees(backend, name, sizes, **call)
    assert left


# The other seeds draw cells that have no such sum.
LEAVING_SEEDS = sorted({*range(30)} - {0, 8, 10, 14, 19, 20, 22})


@pytest.mark.parametrize(("seed",), sampled([(seed,) for seed in LEAVING_SEEDS], (3,)))
def test_random_matrix_states_whose_sums_are_left_for_afterwards(monkeypatch, seed):
    left = leaving_sums(monkeypatch)
    with emulated(shared_bytes=227 << 10) as backend:
        assert_agrees(backend, random_memories(random.Random(seed), 5))
    assert left


@pytest.mark.parametrize(("B", "dtype"), sampled([(271, "float32"), (45, "float64")], (271, "float32")))
def test_a_scalar_cell_with_a_thread_for_each_sequence(B, dtype):
    with emulated(sanitizer="address", sms=2) as backend:
        assert_agrees(backend, volatility(), T=19, B=B, dtype=dtype)


@pytest.mark.parametrize(("strategy", "kind"), [("resident", "barrier"), ("grid", "grid_barrier")])
def test_a_missing_barrier_is_caught(monkeypatch, strategy, kind):
    def all_but_the_first(*arguments):
        step = barriers.make_step(*arguments)
        for action in [action for action in step.actions if getattr(action, kind)][:1]:
            setattr(action, kind, False)
        return step

    monkeypatch.setattr(layout, "make_step", all_but_the_first)
    with emulated(sanitizer="thread") as backend, pytest.raises(KernelError, match="data race"):
        assert_agrees(backend, "elman", strategy=strategy)
