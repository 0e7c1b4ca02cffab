"""Gathers, scatters and windows on the cpu backend: over many chunks, on threads, and with faulty indices."""

import numpy as np
import pytest
from sympy import Eq

from srngen import Input, Param, Recurrence, Var, t, take
from tests.conftest import Backend
from tests.support.calls import Caller, assert_close, assert_same
from tests.support.indexing_specs import INDICES, SPECS, arguments, echo
from tests.support.sanitizer import run_under_address_sanitizer

CPU, NUMPY = Backend("cpu", np), Backend("numpy", np)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.exhaustive] * (x not in ("graph", "sampler"))) for x in SPECS]
)
def test_threads_agree_with_numpy_and_repeat_to_the_bit(eager_threads, name):
    run, reference = Caller(CPU, SPECS[name]()), Caller(NUMPY, SPECS[name]())
    given = arguments(run, T=11, B=23)
    assert_close(found := run.differentiate(*given), reference.differentiate(*given), run.tolerance)
    assert_same(run.differentiate(*given), found)


@pytest.mark.parametrize("K", [9, 700])
def test_a_window_slides_through_many_chunks(K):
    run, reference = Caller(CPU, echo(K=K)), Caller(NUMPY, echo(K=K))
    params, inputs = arguments(run, T=1600, B=3)
    inputs["lags"] = np.random.default_rng(0).integers(K, size=inputs["lags"].shape).astype(float)
    params["U"] /= 4
    assert_close(run.differentiate(params, inputs), reference.differentiate(params, inputs), 1e-9)


def test_the_gradient_of_taken_elements_keeps_its_digits():
    y = Var("y", 2)
    run = Caller(CPU, Recurrence(Eq(y[t], take(Param("w", 5), Input("i", 2)[t])), outputs=[y]), "float32")
    pullback = run.vjp(run.init(), {"i": np.zeros((100_000, 1, 2))})[1]
    found = pullback({"y": np.full((100_000, 1, 2), 0.1)})["d_params"]["w"]
    np.testing.assert_allclose(found, [20_000, 0, 0, 0, 0], rtol=1e-5)


def assert_faulty_indices_spoil_only_their_sequences(name):
    run = Caller(CPU, SPECS[name](), "float32")
    params, inputs = arguments(run, T=2, B=6)
    for index in INDICES.keys() & inputs.keys():
        sequences = inputs[index] if index in run.net.spec.statics else inputs[index][0]
        for sequence, fault in enumerate([np.nan, 1e9, -1e3, np.inf, 0.5]):
            sequences[sequence].flat[0] = fault
    found = run.differentiate(params, inputs)["outputs"]["h"]
    assert np.isnan(found[-1]).any(axis=1).tolist() == [True] * 5 + [False]


def test_a_faulty_index_touches_no_memory(exhaustive):
    run_under_address_sanitizer(f"""
from tests.backends.cpu.test_indexing import assert_faulty_indices_spoil_only_their_sequences
for name in {["graph", "echo", "sampler"][: None if exhaustive else 1]}:
    assert_faulty_indices_spoil_only_their_sequences(name)
""")
