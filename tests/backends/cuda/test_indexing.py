"""Gathers, scatters and windows under each strategy: their results, their barriers and their cost."""

import math
import re

import numpy as np
import pytest
from sympy import Eq, tanh

from srngen import (
    Input,
    Param,
    Recurrence,
    Static,
    Var,
    scatter_add,
    t,
    take,
)
from srngen.backends.cuda import STRATEGIES, barriers, partition
from tests.support.calls import Caller, assert_close
from tests.support.cuda.kernels import KernelError
from tests.support.cuda.nvrtc import compile_for
from tests.support.cuda.rendering import (
    NUMPY,
    describe,
    emulated,
    no_dense_scatters,
    plan_at_random,
    render,
    sampled,
)
from tests.support.indexing_specs import INDICES, SPECS, arguments, echo, graph

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def no_scatter_is_small(monkeypatch):
    no_dense_scatters(monkeypatch)


def assert_agrees(backend, name, strategy, T=11, B=3, **call):
    run, reference = Caller(backend, SPECS[name](), strategy=strategy), Caller(NUMPY, SPECS[name]())
    found, expected = (x.differentiate(*arguments(run, T, B), **call) for x in (run, reference))
    assert_close(found, expected, run.tolerance)


@pytest.mark.parametrize(
    ("name", "strategy"),
    sampled(
        [(name, strategy) for name in SPECS for strategy in STRATEGIES],
        ("graph", "stepwise"),
        ("routing", "resident"),
        ("echo", "resident"),
        ("filters", "grid"),
        ("sampler", "grid"),
    ),
)
def test_a_forced_strategy(name, strategy):
    with emulated() as backend:
        assert_agrees(backend, name, strategy, lengths=np.array([11, 0, 7]))


@pytest.mark.parametrize(
    ("name", "strategy", "seed"),
    sampled(
        [(name, strategy, seed) for name in SPECS for strategy in STRATEGIES for seed in range(4)],
        ("graph", "grid", 0),
    ),
)
def test_any_layout_is_clean(monkeypatch, name, strategy, seed):
    plan_at_random(monkeypatch, f"{name} {strategy} {seed}")
    with emulated(sanitizer=["thread", "address"][seed % 2], sms=3) as backend:
        assert_agrees(backend, name, strategy, T=3, B=[3, 7][seed // 2])


@pytest.mark.parametrize(
    ("name", "strategy"),
    sampled(
        [(name, strategy) for name in ("graph", "echo", "sampler") for strategy in STRATEGIES],
        ("graph", "resident"),
    ),
)
def test_a_faulty_index_touches_no_memory_and_spoils_only_its_sequence(name, strategy):
    with emulated(sanitizer="address") as backend:
        run, reference = Caller(backend, SPECS[name](), strategy=strategy), Caller(NUMPY, SPECS[name]())
        params, inputs = arguments(run, T=2, B=5)
        for index in INDICES.keys() & inputs.keys():
            sequences = inputs[index] if index in run.net.spec.statics else inputs[index][0]
            for sequence, fault in enumerate([np.nan, 1e9, -1e3, np.inf]):
                sequences[sequence].flat[0] = fault
        found, expected = (x.differentiate(params, inputs)["outputs"]["h"] for x in (run, reference))
    assert np.isnan(found[-1]).any(axis=1).tolist() == [True] * 4 + [False]
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("module", "strategy"),
    [(barriers, "resident"), pytest.param(partition, "grid", marks=pytest.mark.exhaustive)],
)
def test_a_missing_barrier_in_global_memory_is_caught(monkeypatch, module, strategy):
    monkeypatch.setattr(module, "hazards", lambda *_: set())
    with emulated(sanitizer="thread") as backend, pytest.raises(KernelError, match="data race"):
        run = Caller(backend, graph(), strategy=strategy)
        run(*arguments(run, T=2, B=1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scatter_is_accurate_and_ignores_the_order_of_its_terms(dtype):
    N, largest = 3000, np.finfo(dtype).max
    x, index, y = Input("x", N), Input("index", N), Var("y", 9)
    spec = Recurrence(Eq(y[t], scatter_add(x[t], index[t], 9)), outputs=[y])
    # Three entries of unlike scales, one of which takes nearly all the terms; and five with two terms each.
    places = RNG.choice(3, N, p=[0.9, 0.05, 0.05])
    values = (np.exp(3 * RNG.standard_normal(N)) * np.array([1, -1e-25, 1e25])[places]).astype(dtype)
    places[:10] = np.repeat([3, 4, 5, 6, 7], 2)
    values[:10] = [np.inf, 1, -np.inf, -np.inf, np.inf, -np.inf, np.nan, 1, largest, -largest / 2]
    orders = [np.arange(N), RNG.permutation(N)]
    with emulated(fused=True) as backend:
        inputs = {"x": values[orders][None], "index": places[orders][None].astype(dtype)}
        first, second = Caller(backend, spec, dtype)({}, inputs)["outputs"]["y"][0]
    np.testing.assert_array_equal(first, second)
    exact = [math.fsum(values[places == entry]) for entry in range(3)]
    expected = [*exact, np.inf, -np.inf, np.nan, np.nan, largest / 2, 0]
    np.testing.assert_allclose(first, expected, rtol=np.finfo(dtype).eps)


def test_an_initial_value_may_gather_and_scatter():
    x, symbols, E = Input("x", 4), Static("symbols", 6), Param("E", 4, 6)
    h = Var("h", 4, initial=scatter_add(take(E[0], symbols) * take(E, symbols[0])[1], symbols, 4))
    spec = Recurrence(Eq(h[t], tanh(x[t] + h[t - 1])), outputs=[h])
    with emulated() as backend:
        run, reference = Caller(backend, spec), Caller(NUMPY, spec)
        params, inputs = run.init(), run.draw(2, 9) | {"symbols": RNG.integers(4, size=(9, 6)).astype(float)}
        assert_close(run.differentiate(params, inputs), reference.differentiate(params, inputs), 1e-10)


def test_a_step_is_the_same_for_a_window_of_any_length():
    def shape(K):
        """The kernels and their layouts, without the numbers that give the window's length."""
        return describe(echo(H=32, K=K)), re.sub(r"\d+", "", render(echo(H=32, K=K))[1])

    assert shape(10_000) == shape(10)
    assert "Its windows and scattered sums stay in global memory" in describe(echo())


@pytest.mark.parametrize(
    ("name", "strategy"),
    sampled([(name, x) for name in SPECS for x in STRATEGIES], ("graph", "grid"), ("echo", "stepwise")),
)
def test_nvrtc_builds_them_with_no_atomics_on_floats(name, strategy):
    compiled = compile_for("sm_75", render(SPECS[name](), "sm_75", strategy)[1], "-DNO_INFERENCE")
    assert not re.findall(r"\b(?:atom|red)\.\S*f32|\S+\.f64\b", compiled.ptx)
    assert not any(each.spilled_bytes or each.stack_bytes for each in compiled.kernels.values())
