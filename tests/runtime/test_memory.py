"""All that a call allocates counts: against `memory_limit`, and against the caps on the process."""

import ctypes
import gc
import json
import os
import sys
import tracemalloc
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pytest
from sympy import Eq

import srngen
from srngen import Input, InputError, Param, Recurrence, Static, Var, sigmoid, t
from srngen.backends import caps
from srngen.backends.cpu import launch
from srngen.language.loading import bundled
from srngen.runtime import budget
from srngen.runtime.needs import Segmentation
from srngen.runtime.segments import EvenSegments
from tests.support.calls import Caller, assert_close
from tests.support.command import python
from tests.support.memory_cases import (
    CASES,
    MODES,
    Case,
    large_state,
    large_value,
    long_lag,
    many_lags,
    train,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
exhaustive_only = pytest.mark.exhaustive


def resident(*measurements):
    return json.loads(python("-m", "tests.support.memory_cases", json.dumps(measurements)).stdout)


@on_linux
@pytest.mark.parametrize(
    ("name", "more"),
    [("cpu", False), *(pytest.param(name, True, marks=exhaustive_only) for name in ("cpu", "numpy"))],
)
def test_resident_memory_stays_within_the_limit(name, more):
    runs = [
        ("large value", "infer"),
        ("large value", "train"),
        ("many lags", "infer"),
        ("wide output", "rtrl"),
    ]
    if more:
        runs += [(case, mode) for case in ("large state", "long lag") for mode in ("infer", "train")]
        runs += [("wide output", "train"), ("sensitivities", "rtrl")]
    peaks = dict(zip(runs, resident(*((name, *run) for run in runs)), strict=True))
    assert {run: peak for run, peak in peaks.items() if not 0 < peak < CASES[run[0]].limit} == {}


@on_linux
@pytest.mark.parametrize(
    ("name", "cap"),
    [
        ("cpu", "RLIMIT_AS"),
        pytest.param("cpu", "RLIMIT_DATA", marks=exhaustive_only),
        pytest.param("numpy", "RLIMIT_AS", marks=exhaustive_only),
    ],
)
def test_training_fits_under_a_real_cap(name, cap):
    uncapped, capped = resident((name, "long tape", "train"), (name, "long tape", "train", cap, 70e6))
    assert capped < 50e6 < 100e6 < uncapped


def traced(call):
    """The peak of all arrays, the emulated GPU's too, and of Python's objects, less what `call` returns."""
    tracemalloc.start()
    try:
        returned = call()
        return tracemalloc.get_traced_memory()[1] - returned
    finally:
        tracemalloc.stop()


@contextmanager
def collecting_at_once():
    """Each emulated launch leaves a cycle of ctypes objects, which are no memory of the GPU's."""
    threshold = gc.get_threshold()
    gc.freeze()
    gc.collect()
    gc.set_threshold(50, 1, 1)
    try:
        yield
    finally:
        gc.set_threshold(*threshold)
        gc.unfreeze()


def held_and_limit(backend, case, mode):
    """What a call holds at the least limit that it accepts, to within a fifth."""
    net, limit = replace(case, limit=1).compile(backend.name), 200_000
    arguments, small = (
        {name: backend.put(x) if name != "steps" else x for name, x in case.arguments(net, T).items()}
        for T in (None, 2)
    )
    while True:
        net.memory_limit = limit = int(limit * 1.2)
        vars(net).pop("_shared", None)
        for runner in net._runners.values():
            runner.budget.limit = limit
            runner.budget._within_limit.cache_clear()
        try:
            MODES[mode](net, small)
            MODES[mode](net, arguments)
        except MemoryError:
            continue
        break
    uncounted = (mode == "train") * sum(x.nbytes for x in arguments["inputs"].values())
    # The emulator's own objects are on the host.
    uncounted += 50_000 * backend.emulated
    with collecting_at_once() if backend.emulated else nullcontext():
        return traced(lambda: MODES[mode](net, arguments) + uncounted), limit


STRESSED = {
    "large value": Case(large_value, 4, 3, None, {"H": 200}),
    "large state": Case(large_state, 5, 6, None, {"H": 100}, masked=True),
    "many lags": Case(lambda: many_lags(8), 60, 500, None, masked=True),
    "long lag": Case(long_lag, 60, 16, None, {"H": 64}, masked=True),
    "symbols": Case("elman", 20, 8, None, {"X": 2000, "H": 32}, symbols=True),
}


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["infer", "train"])
@pytest.mark.parametrize(
    "name",
    [x if x in ("large state", "long lag") else pytest.param(x, marks=exhaustive_only) for x in STRESSED],
)
def test_the_least_limit_that_is_accepted_is_kept(backend, name, mode):
    held, limit = held_and_limit(backend, STRESSED[name], mode)
    assert held < limit


@pytest.mark.sweep
@pytest.mark.parametrize("masked", [False, pytest.param(True, marks=exhaustive_only)])
@pytest.mark.parametrize(
    ("spec", "sizes"),
    [("elman", {"H": 24}), pytest.param("indrnn", {"X": 64, "H": 256}, marks=exhaustive_only)],
)
def test_rtrl_keeps_the_least_limit_that_it_accepts(backend, spec, sizes, masked):
    held, limit = held_and_limit(backend, Case(spec, 4, 2, None, sizes, masked), "rtrl")
    assert held < limit


@exhaustive_only
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("spec", bundled())
def test_numpy_holds_no_more_than_is_counted(spec, masked):
    case = Case(spec, 20, 200, None, masked=masked)
    net = case.compile("numpy")
    arguments = case.arguments(net)
    call = net.interface.check(backend := net.backend_for()[0], **arguments)
    for mode in "infer", "train":
        MODES[mode](net, arguments)
        call.borrowed = mode == "train"
        allowed = net.runner(backend, call, training=mode == "train").budget.allow(call, mode == "train")
        assert traced(lambda mode=mode: MODES[mode](net, arguments) * 0) < allowed.peak + allowed.extra


COUNTING_MALLOC = """
#include <stdlib.h>
unsigned long asked;
#define __builtin_malloc(size) malloc(asked = (size))
"""


@pytest.mark.parametrize(
    "case",
    [
        Case("lstm", 0, 0, None, {"H": 40}),
        pytest.param(Case("lstm", 0, 0, None, {"H": 400}), marks=exhaustive_only),
        pytest.param(Case(long_lag, 0, 0, None), marks=exhaustive_only),
        pytest.param(Case(large_value, 0, 0, None, {"H": 100}), marks=exhaustive_only),
    ],
)
def test_what_c_allocates_is_counted_closely_for_any_threads(monkeypatch, tmp_path, case):
    (tmp_path / "counting.h").write_text(COUNTING_MALLOC)
    monkeypatch.setenv("SRNGEN_CFLAGS", f"-include {tmp_path / 'counting.h'}")
    monkeypatch.setenv("SRNGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(launch, "_WORK_PER_THREAD", 100_000)
    monkeypatch.setattr(launch, "thread_limit", lambda asked: 5)
    net, ratios, run = case.compile("cpu"), [], launch.Launcher.run

    def counted(launcher, *given):
        made, (steps, batch) = run(launcher, *given), given[-2:]
        working = next(
            x.working
            for each in net._runners.values()
            for x in each.kernels.values()
            if x.run.__self__ is launcher
        )
        asked = ctypes.c_ulong.in_dll(launcher.library(), "asked").value
        ratios.append(asked / (4 * working.at(steps, batch)))
        return made

    monkeypatch.setattr(launch.Launcher, "run", counted)
    for T in 1, 3, 40:
        for B in 1, 2, 7, 65, 130:
            for mode in "infer", "train":
                MODES[mode](net, replace(case, B=B).arguments(net, T))
    assert np.median(ratios) > 0.7 and max(ratios) <= 1


@pytest.mark.parametrize(
    "segmentation", [Segmentation(3, 2, True), Segmentation(7, 2, True), Segmentation(2, 5)], ids=str
)
def test_any_segments_give_the_results_of_the_whole(backend, monkeypatch, segmentation):
    x, plan = Input("x", 2), Static("plan", 2)
    h = Var("h", 2, initial=Param("start", 2) * plan)
    step = sigmoid(Param("W", 2, 2) @ h[t - 1] + plan * h[t - 5] * x[t - 2])
    spec = Recurrence(Eq(h[t], step), outputs=[h])
    masks = {"lengths": np.array([7, 0, 4, 6, 7]), "resets": np.arange(7)[:, None] == [2, 0, 5, 4, 9]}
    whole = Caller(backend, spec)
    arguments = whole.init(), whole.draw(7, 5)
    expected = whole.differentiate(*arguments, **masks)
    (runner,) = whole.net._runners.values()
    runner.budget._within_limit.cache_clear()
    monkeypatch.setattr(budget.Budget, "_choices", lambda *_: [segmentation])
    assert_close(whole.differentiate(*arguments, **masks), expected, 1e-12)


def test_padding_is_skipped_within_a_limit_too(monkeypatch):
    case, rows, run = Case("lstm", 400, 64, 6e6, {"X": 2, "H": 64}), [], launch.Launcher.run
    net = case.compile("cpu")
    arguments = case.arguments(net) | {"lengths": [400] + [20] * 63}
    train(net, arguments)
    monkeypatch.setattr(
        launch.Launcher, "run", lambda *given: rows.append(given[-2] * given[-1]) or run(*given)
    )
    assert traced(lambda: train(net, arguments)) < case.limit
    assert sum(rows) < 400 * 64


def test_segments_are_not_listed():
    segments = []
    assert traced(lambda: segments.append(EvenSegments(10**6, 5, 1, 2)) or 0) < 10_000
    assert len(segments[0]) == 3 * 10**6 and segments[0][-1] == (10**6 - 1, 10**6, 1, slice(4, 5))


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    """Puts this process in cgroups that are made of ordinary files."""

    def join(membership, files):
        for name, text in ({"membership": membership} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(caps, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(caps, "CGROUPS", tmp_path)
        forget()

    def forget():
        caps.processor_quota.cache_clear()
        caps._memory_caps.cache_clear()
        caps._memory_files.cache_clear()

    yield join
    forget()


def v2(folder, cap="memory.max"):
    stat = "anon 180000000\nactive_file 4000000\ninactive_file 16000000"
    return {
        f"{folder}{cap}": 200_000_000,
        f"{folder}memory.current": 200_000_000,
        f"{folder}memory.stat": stat,
    }


def v1(folder):
    return {
        f"memory/{folder}memory.limit_in_bytes": 200_000_000,
        f"memory/{folder}memory.usage_in_bytes": 190_000_000,
        f"memory/{folder}memory.stat": "inactive_file 1\ntotal_inactive_file 10000000\ntotal_active_file 0",
    }


# Each leaves 20 MB.
MEMORY_CAPS = {
    "v2, in a container": ("0::/", v2("")),
    "v2, on a job above": ("0::/job/step", v2("job/") | {"job/step/memory.max": "max"}),
    "v2, a soft cap": ("0::/job", v2("job/", "memory.high")),
    "v1": ("4:memory:/job\n0::/", v1("job/") | {"memory/memory.limit_in_bytes": 9223372036854771712}),
    "v1, in a container": ("4:memory:/docker/unseen\n1:cpu,cpuacct:/", v1("")),
}


@on_linux
@pytest.mark.parametrize("name", MEMORY_CAPS)
def test_a_cgroup_bounds_what_is_free(cgroups, name):
    cgroups(*MEMORY_CAPS[name])
    assert caps.free_memory() == 20_000_000


@on_linux
@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_under_a_cgroup_a_tape_that_would_not_fit_is_recomputed(cgroups, name):
    case = Case("lstm", 600, 64, None, {"X": 2, "H": 32})
    net = case.compile(name)
    arguments = case.arguments(net)
    train(net, case.arguments(net, 2))
    uncapped = traced(lambda: 0 * train(net, arguments))
    cgroups(*MEMORY_CAPS["v1"])
    assert traced(lambda: 0 * train(net, arguments)) < 20e6 < 30e6 < uncapped


@on_linux
def test_what_a_cgroup_has_no_room_for_is_refused(cgroups):
    cgroups(*MEMORY_CAPS["v2, in a container"])
    net = srngen.compile("elman", {"X": 100, "Y": 100}, "numpy", memory_limit=1e9)
    with pytest.raises(InputError, match=r"float32 copy of inputs\['x'\] needs 40.0 MB, and 20.0 MB is free"):
        net(net.init(), {"x": np.zeros((1000, 100, 100))})
    with pytest.raises(InputError, match=r"results need 40.0 MB, and 20.0 MB is free"):
        net(net.init(), {"x": np.zeros((1000, 100, 100), np.float32)})


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("1:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/cpu.cfs_period_us": 100000}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_a_quota_bounds_the_threads(cgroups, monkeypatch, membership, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    for variable in "SRNGEN_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(variable, raising=False)
    cgroups(membership, files)
    assert [launch.thread_limit(asked) for asked in (None, 64)] == [threads, threads]
