"""The generated CUDA, through NVIDIA's compilers, which need no GPU."""

import re
import shutil
import subprocess

import pytest

from srngen.language import bundled
from tests.cuda.nvrtc import compile_for
from tests.cuda.support import render
from tests.cuda.test_strategies import sampled
from tests.test_specs import CORE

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


def test_double_is_found_where_it_belongs():
    assert "fma.rn.f64" in compile_for("sm_80", render("elman", dtype="float64")[1], "-DNO_TRAINING").ptx


def test_an_element_wise_loop_has_no_barrier():
    ptx = compile_for("sm_90", render("indrnn", H=1025)[1], "-DNO_TRAINING").ptx
    (loop,) = (kernel for kernel in ptx.split(".entry ")[1:] if kernel.split("(")[0].endswith("loop"))
    assert "cp.async" in loop
    assert not re.search(r"\bbar(rier)?\.sync", loop)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_builds_the_file_as_it_is(tmp_path):
    (tmp_path / "elman.cu").write_text(render("elman", strategy="grid")[1], encoding="utf-8")
    command = ["nvcc", "-arch=sm_90", "-Werror=all-warnings", "-c", "elman.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
