"""The generated CUDA, through NVIDIA's compilers, which need no GPU."""

import random
import re
import shutil
import subprocess

import pytest
import sympy

from srngen import Input, Recurrence, Var, t
from srngen.backends.cuda import STRATEGIES
from srngen.language import bundled
from srngen.primitives import PRIMITIVES
from tests.specs.test_specs import CORE
from tests.support.cuda.nvrtc import compile_for
from tests.support.cuda.rendering import files, plan_at_random, render, sampled, write_files
from tests.support.recurrences import draw_example

ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90"]


def assert_lean(compiled):
    assert compiled.kernels
    assert {
        name: each for name, each in compiled.kernels.items() if each.spilled_bytes or each.stack_bytes
    } == {}
    assert not re.findall(r"\S+\.f64\b", compiled.ptx)


@pytest.mark.parametrize(
    ("name", "H", "arch"),
    sampled(
        # Third-order weights at the largest size take 13 GB.
        [
            (name, H, arch)
            for name in bundled()
            for H in (1, 33, 200, 1025)
            for arch in ARCHITECTURES
            if (name, H) != ("third_order", 1025)
        ],
        *((name, 33, ARCHITECTURES[1 + 2 * (number % 2)]) for number, name in enumerate(CORE)),
        ("lstm", 1, "sm_75"),
        ("lstm", 200, "sm_75"),
        ("lstm", 1025, "sm_90"),
        ("layer_norm_lstm", 200, "sm_89"),
        ("mlstm", 33, "sm_80"),
    ),
)
def test_no_spills_and_no_double(name, H, arch):
    _, source = render(name, arch, H=H, D=H)
    assert_lean(compile_for(arch, source))


@pytest.mark.parametrize(("H", "sequences"), [(128, 4), (768, 16)])
def test_no_spills_with_several_sequences_to_a_block(H, sequences):
    _, source = render("lstm", H=H)
    assert_lean(compile_for("sm_90", source, "-DNO_INFERENCE", f"-DMOST_SEQUENCES={sequences}"))


@pytest.mark.parametrize(("seed",), sampled([(seed,) for seed in range(30)], (0,), (1,), (2,)))
def test_random_recurrences_compile(monkeypatch, seed):
    """The host's compiler, which runs them, accepts some things that NVRTC does not."""
    plan_at_random(monkeypatch, seed)
    spec, arch = draw_example(random.Random(seed)).spec, ARCHITECTURES[seed % 4]
    _, source = render(spec, arch, STRATEGIES[seed % 3], ["float32", "float64"][seed // 12 % 2])
    assert compile_for(arch, source, "-DNO_INFERENCE", f"-DMOST_SEQUENCES={1 << seed % 5}").kernels


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_function_compiles(dtype):
    x, y = Input("x"), Var("y")
    unary = [f for f, entry in PRIMITIVES.items() if not entry.formula and 1 in getattr(f, "nargs", ())]
    terms = [*(f(x[t]) for f in unary), sympy.atan2(x[t], y[t - 1])]
    terms += [sympy.Mod(2 * x[t], 3), x[t] ** y[t - 1], sympy.Piecewise((sympy.oo, x[t] > 9), (0, True))]
    spec = Recurrence(sympy.Eq(y[t], sum(terms)), outputs=[y])
    assert compile_for("sm_90", render(spec, dtype=dtype)[1], "-DNO_TRAINING").kernels


def test_double_is_found_where_it_belongs():
    assert "fma.rn.f64" in compile_for("sm_80", render("elman", dtype="float64")[1], "-DNO_TRAINING").ptx


def test_an_element_wise_loop_has_no_barrier():
    ptx = compile_for("sm_90", render("indrnn", H=1025)[1], "-DNO_TRAINING").ptx
    (loop,) = (kernel for kernel in ptx.split(".entry ")[1:] if kernel.split("(")[0].endswith("loop"))
    assert "cp.async" in loop
    assert not re.search(r"\bbar(rier)?\.sync", loop)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_builds_two_networks_as_they_are_into_one_library(tmp_path):
    _, first = write_files(tmp_path, "elman", strategy="grid")
    _, second = write_files(tmp_path, "indrnn", dtype="float64")
    options = ["-arch=sm_90", "-Werror=all-warnings", "-DNO_INFERENCE", "-shared", "-Xcompiler=-fPIC"]
    done = subprocess.run(["nvcc", *options, first, second], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_networks_share_the_runtime_and_have_only_the_headers_that_they_use():
    dense, element_wise = files("elman", strategy="grid"), files("indrnn", dtype="float64")
    shared = dense.keys() & element_wise.keys()
    assert "srngen_time_loops.cuh" in shared and all(dense[name] == element_wise[name] for name in shared)
    assert {"srngen_weights.cuh", "srngen_grid_barrier.cuh"} <= dense.keys() - shared
    assert "__device__" not in dense["elman.cu"]
