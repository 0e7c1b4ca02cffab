"""The cpu backend's kernels: other compilers and processors, vector functions, and threads."""

import multiprocessing
import os
import platform
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy
from sympy import Eq

import srngen
from srngen import Input, InputError, Recurrence, Var, t
from srngen.backends.cpu import launch
from tests.support.calls import assert_close
from tests.support.sanitizer import run_under_address_sanitizer

X86 = platform.machine() == "x86_64"
# Between them: ragged vectors, wide products, sums over lanes, look-ups, lags and a matrix state.
SAMPLE = {
    "layer_norm_lstm": {"X": 5, "H": 67},
    "mlstm": {"X": 3, "N": 2, "D": 9},
    "giles": {"X": 3, "H": 21},
    "narx": {},
}


def results(net, T=9, B=7):
    rng, params = np.random.default_rng(0), net.init()
    inputs = {name: rng.standard_normal((T, B, *net.shapes[name])) for name in net.spec.inputs}
    outputs, state, pullback = net.vjp(params, inputs)
    groups = [outputs, state, *net(params, inputs), *pullback(outputs, state)]
    return np.concatenate([array.ravel() for group in groups for _, array in sorted(group.items())])


def assert_matches_numpy(spec, sizes, dtype="float32", threads=None, **shape):
    found = results(srngen.compile(spec, sizes, "cpu", dtype, threads=threads), **shape)
    expected = results(srngen.compile(spec, sizes, "numpy", "float64"), **shape)
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.skipif(not X86, reason="the flags are for x86-64")
@pytest.mark.parametrize("flags", ["-march=haswell", "-march=k8"])
@pytest.mark.parametrize(
    ("spec", "dtype"),
    [
        ("layer_norm_lstm", "float32"),
        ("mlstm", "float64"),
        *(pytest.param(spec, "float32", marks=pytest.mark.exhaustive) for spec in list(SAMPLE)[1:]),
    ],
)
def test_narrower_vectors(monkeypatch, flags, spec, dtype):
    monkeypatch.setenv("SRNGEN_CFLAGS", flags)
    assert_matches_numpy(spec, SAMPLE[spec], dtype)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("spec", ["layer_norm_lstm", "mlstm"])
def test_clang(monkeypatch, spec):
    monkeypatch.setenv("CC", "clang")
    assert_matches_numpy(spec, SAMPLE[spec])


def test_address_sanitizer(exhaustive):
    run_under_address_sanitizer(f"""
from tests.backends.cpu.test_kernels import *
launch._WORK_PER_THREAD = 1
for spec in {list(SAMPLE)[: None if exhaustive else 1]}:
    for T, B in (1, 1), (40, 7):
        assert_matches_numpy(spec, SAMPLE[spec], T=T, B=B)
""")


REFERENCES = {
    "exp": (sympy.exp, np.exp),
    "tanh": (sympy.tanh, np.tanh),
    "log": (sympy.log, np.log),
    "sigmoid": (srngen.sigmoid, lambda v: 1 / (1 + np.exp(-v))),
    "softplus": (srngen.softplus, lambda v: np.logaddexp(0, v)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("flags", ["", "-march=haswell", "-march=k8"] if X86 else [""])
def test_vector_functions_are_within_four_ulp(monkeypatch, flags, dtype):
    monkeypatch.setenv("SRNGEN_CFLAGS", flags)
    x, outputs = Input("x", 64), [Var(name, 64) for name in REFERENCES]
    spec = Recurrence(*(Eq(y[t], REFERENCES[y.name][0](x[t])) for y in outputs), outputs=outputs)
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    with np.errstate(all="ignore"):
        anywhere = rng.integers(256, size=64_000 * limits.bits // 8, dtype=np.uint8).view(dtype)
        useful = rng.uniform(-1, 1, (1000, 64)) * np.geomspace(1e-3, 800, 64)
        special = np.resize([0, -0.0, np.inf, -np.inf, np.nan, 1, limits.max, limits.smallest_subnormal], 64)
        values = np.concatenate([anywhere, useful.ravel(), special], dtype=dtype).reshape(-1, 1, 64)
        found, _ = srngen.compile(spec, backend="cpu", dtype=dtype)({}, {"x": values})
        for name, (_, reference) in REFERENCES.items():
            exact = reference(values.astype(np.longdouble))
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(found[name][~finite], rounded[~finite], err_msg=name)
            # Results too small to be normal are flushed to zero.
            error = np.maximum(abs(found[name] - exact) - 2 * limits.smallest_normal, 0)
            assert (error / np.spacing(abs(rounded)))[finite].max() <= 4, name


@pytest.mark.parametrize("spec", ["elman", "giles"])
def test_a_short_call_lays_out_only_the_rows_that_it_looks_up(spec):
    nets = [srngen.compile(spec, {"X": 70, "H": 19}, backend, "float64") for backend in ("cpu", "numpy")]
    params, rng = nets[0].init(), np.random.default_rng(0)
    for shape in (1, 1), (4, 2), (3, 3):
        inputs = {name: rng.integers(70, size=shape) for name in nets[0].spec.inputs}
        found, expected = (net.vjp(params, inputs) for net in nets)
        assert_close(found[0], expected[0], 1e-12)
        assert_close(found[2](*expected[:2]).params, expected[2](*expected[:2]).params, 1e-12)


def test_the_floating_point_mode_is_restored():
    results(srngen.compile("elman", backend="cpu"))
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize("B", [1, 2, 7, 40])
def test_threads_share_sequences_or_products(eager_threads, B):
    assert_matches_numpy("gru", {"X": 130, "H": 410}, T=12, B=B)
    net = srngen.compile("gru", {"X": 130, "H": 410}, "cpu")
    assert len({results(net, 12, B).tobytes() for _ in range(5)}) == 1


def test_one_network_from_several_threads(eager_threads):
    net, shapes = srngen.compile("gru", backend="cpu"), [(T, B) for T in (1, 5, 60) for B in (1, 4, 9)] * 3
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda shape: results(net, *shape), shapes))
    for shape, found in zip(shapes, together, strict=True):
        np.testing.assert_array_equal(found, results(net, *shape))


def test_other_python_threads_run_during_a_call():
    net = srngen.compile("gru", {"X": 130, "H": 410}, "cpu", threads=1)
    params, inputs, finished = net.init(), {"x": np.ones((300, 64, 130), np.float32)}, threading.Event()
    net(params, inputs)
    worker = threading.Thread(target=lambda: (net(params, inputs), finished.set()))
    interval, turns = sys.getswitchinterval(), 0
    # With so long an interval, this thread gets a turn only where the other gives up the lock.
    sys.setswitchinterval(100)
    try:
        worker.start()
        while not finished.is_set():
            turns += 1
            time.sleep(0)
    finally:
        sys.setswitchinterval(interval)
    assert turns > 20


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_after_a_fork(eager_threads):
    net = srngen.compile("gru", backend="cpu")
    expected = results(net)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(not np.array_equal(results(net), expected))), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_thread_limit_follows_affinity_and_settings(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 2, 5, 7}, raising=False)
    monkeypatch.delenv("SRNGEN_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [launch.thread_limit(asked) for asked in (None, 2, 9)] == [4, 2, 4]
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert launch.thread_limit(None) == 3
    monkeypatch.setenv("SRNGEN_NUM_THREADS", "1")
    assert [launch.thread_limit(asked) for asked in (None, 2)] == [1, 2]
    monkeypatch.setenv("SRNGEN_NUM_THREADS", "many")
    with pytest.raises(InputError, match="SRNGEN_NUM_THREADS must be a positive integer"):
        srngen.compile("elman", backend="cpu")
