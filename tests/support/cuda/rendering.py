"""What the CUDA tests share: a backend on a pretend GPU, the generated text, and a comparison with NumPy."""

import contextlib
import random

import numpy as np
import pytest

import srngen
from srngen.backends.cuda import CudaBackend, layout, library, planner, registers
from srngen.export.build import Build
from srngen.schedule import scatters
from tests.conftest import Backend
from tests.support.calls import Caller, assert_gradients_close
from tests.support.cuda.emulation import emulated_cupy

NUMPY = Backend("numpy", np)
# Unequal, and no multiples of a warp or of four.
ODD = {"X": 5, "H": 11, "Y": 3, "N": 3, "D": 7, "P": 3, "width": 4}


def sampled(cases, *default):
    """The cases that are not named run only with --exhaustive."""
    assert set(default) <= set(cases)
    return [pytest.param(*case, marks=[] if case in default else pytest.mark.exhaustive) for case in cases]


@contextlib.contextmanager
def emulated(**settings):
    with emulated_cupy(**settings) as cupy:
        yield Backend("cuda", cupy, emulated=True)


def sizes_for(spec, sizes):
    return {name: size for name, size in sizes.items() if name in srngen.load(spec).dims}


def _build(spec, sizes, dtype):
    spec = srngen.load(spec)
    return Build(spec, spec.sizes(sizes_for(spec, sizes)), dtype)


def files(spec, arch="sm_90", strategy=None, dtype="float32", **sizes):
    return _build(spec, sizes, dtype).render(CudaBackend.for_arch(arch, strategy))


def render(*arguments, **options):
    """The Python, and the CUDA with its headers as the one text that CuPy is given."""
    python, *cuda = files(*arguments, **options).values()
    return python, "\n".join(cuda)


def write_files(folder, *arguments, **options):
    """The paths of the Python and of the .cu."""
    written = files(*arguments, **options)
    for name, text in written.items():
        (folder / name).write_text(text, encoding="utf-8")
    python, *_, cuda = written
    return folder / python, folder / cuda


def describe(spec, arch="sm_90", strategy=None, **sizes):
    backend, build = CudaBackend.for_arch(arch, strategy), _build(spec, sizes, "float32")
    return backend.describe(build.module(backend), build.dtype)


def assert_agrees(backend, spec, sizes=ODD, T=5, B=3, dtype="float64", symbols=None, strategy=None, **call):
    """Values and gradients equal the numpy backend's, which the shared tests hold to the oracles."""
    sizes = sizes_for(spec, sizes)
    run, reference = (
        Caller(backend, spec, dtype, sizes=sizes, strategy=strategy),
        Caller(NUMPY, spec, sizes=sizes),
    )
    params, inputs = run.init(), run.draw(T, B)
    if symbols:
        inputs[symbols] = inputs[symbols].argmax(axis=-1)
    call |= {"steps": T, "batch": B}
    found = run.differentiate(params, inputs, **call)
    assert_gradients_close(
        found, lambda weights: reference.differentiate(weights, inputs, **call), params, dtype
    )


def plan_at_random(monkeypatch, seed):
    """Small sizes then meet what only large ones would: any layout that fits, few registers, and cuBLAS."""
    rng = random.Random(seed)
    monkeypatch.setattr(planner, "on_chip_cycles", lambda *_: rng.random())
    monkeypatch.setattr(planner, "rough_cycles", lambda *_: lambda batch: -rng.random())
    monkeypatch.setattr(planner, "_MAX_SHAPES", 1)
    monkeypatch.setattr(planner, "_BATCHES", {1: 1})
    monkeypatch.setattr(planner, "_MIN_DEPTH", rng.choice([1, 8]))
    monkeypatch.setattr(layout, "_MAX_AHEAD", rng.choice([1, 2, 4]))
    monkeypatch.setattr(registers, "_MAX_UNROLLED", rng.choice([20, 1500, 1500]))
    monkeypatch.setattr(library, "_LARGEST_FUSED", rng.choice([0, 1 << 16]))
    spare = layout.THREAD_REGISTERS - rng.choice([8, 24, 200, 200])
    monkeypatch.setattr(layout, "_spare_registers", lambda *_: spare)
    if rng.random() < 0.75:
        no_dense_scatters(monkeypatch)


def no_dense_scatters(monkeypatch):
    """Even a small Scatter then takes the atomics that a large one does."""
    monkeypatch.setattr(scatters, "_FEW_TERMS", 0)
    monkeypatch.setattr(scatters, "_TERMS_PER_ELEMENT", 0)
