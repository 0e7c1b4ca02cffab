"""Which strategy is chosen, the reason that is given, and what is refused."""

import random
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import srngen
from srngen import InputError
from srngen.backends.cuda import CudaBackend
from srngen.backends.cuda.device import Device
from srngen.backends.rendering import execute
from srngen.export import Build
from srngen.pipeline import make_module
from tests.support.cuda.rendering import describe, emulated, render
from tests.support.large_states import linear_attention, random_memories, volatility


@pytest.mark.parametrize(
    ("name", "sizes", "arch", "strategy"),
    [
        ("lstm", {"H": 128}, "sm_90", "resident"),
        ("lstm", {"H": 128}, "sm_75", "grid"),
        ("lstm", {"H": 768}, "sm_90", "grid"),
        ("lstm", {"H": 1024}, "sm_75", "stepwise"),
        ("lstm", {"H": 2048}, "sm_90", "stepwise"),
        ("indrnn", {"H": 100_000}, "sm_75", "resident"),
        ("mlstm", {"N": 8, "D": 64}, "sm_90", "resident"),
    ],
)
def test_the_choice_follows_the_device(name, sizes, arch, strategy):
    assert re.search(rf"^forward.*\n  {strategy}, because ", describe(name, arch, **sizes), re.MULTILINE)


def test_no_file_of_the_backend_knows_which_entry_point_it_renders():
    package = Path(srngen.__file__).parent
    paths = [*package.glob("backends/cuda/*.py"), *package.glob("templates/cuda/*")]
    words = re.compile(r"backward|forward|\binfer\b|\bd_|gradient|adjoint|cotangent")
    assert paths and {x.name: found for x in paths if (found := words.findall(x.read_text("utf-8")))} == {}


def test_a_module_may_hold_inference_alone():
    backend, build = CudaBackend.for_arch("sm_90"), Build(srngen.load("elman"), {"X": 3, "H": 4, "Y": 2})
    lowered, _ = build.lowered()
    module = make_module(lowered.step, lowered.declared, None, backend.capabilities, "elman")
    python = backend.render(module, build.dtype)["elman_cuda.py"]
    assert "def infer(" in python and "tape" not in python


def test_heads_have_blocks_of_their_own():
    assert re.search("resident, because .* 12 blocks of", describe("slstm", N=12, D=64))


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [(linear_attention(4, 128), {}), ("gated_deltanet", {"N": 4, "D": 128}), ("mamba", {"X": 256, "N": 16})],
)
def test_blocks_share_a_large_state_without_waiting_for_one_another(spec, sizes):
    loops = re.findall(r"^  (\w+), because (?:.* (\d+) blocks of)?", describe(spec, **sizes), re.MULTILINE)
    assert len(loops) == 3 and all(strategy == "resident" and int(blocks) >= 16 for strategy, blocks in loops)


def test_a_grid_that_loses_more_at_a_large_batch_than_it_gains_at_a_small_one_is_passed_over():
    described = describe(random_memories(random.Random(17), 70))
    assert re.findall(r"^  (\w+), because", described, re.MULTILINE) == ["resident"] * 3


def test_the_blocks_that_share_an_sm_fit_in_it_at_each_size_of_group(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock.MagicMock())
    files = Build(volatility(), {}).render(CudaBackend.for_arch("sm_90"))
    loops = execute(*next(iter(files.items()))).LOOPS.values()
    taken = [x.blocks_per_sm[count] * size for x in loops for count, size in x.shared_bytes.items()]
    assert all(32 in x.shared_bytes for x in loops) and max(taken) <= Device.named("sm_90").shared_bytes


def test_a_kernel_is_watched_while_it_builds_and_not_at_later_launches(monkeypatch):
    with emulated() as backend:
        net = backend.compile("elman", sizes={"X": 3, "H": 4, "Y": 2})
        params = {name: backend.xp.asarray(value) for name, value in net.init().items()}
        inputs = {"x": backend.xp.asarray(np.ones((2, 1, 3), net.dtype))}
        monkeypatch.setattr("threading.Timer", timer := mock.Mock())
        net(params, inputs)
        first = timer.call_count
        net(params, inputs)
    assert timer.call_count == first > len(set(backend.xp.device.launches)) - 1


def test_a_tiny_cell_has_a_warp_to_a_sequence():
    assert "A block of 32 threads" in describe("lstm", H=8)


@pytest.mark.parametrize(("strategy", "H"), [("resident", 512), ("grid", 4096)])
def test_an_impossible_strategy_is_refused(strategy, H):
    with pytest.raises(InputError, match=f"The {strategy} strategy is impossible here: .* KiB of weights"):
        render("lstm", strategy=strategy, H=H)


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match="Unknown architecture 'sm_61'; choose from sm_75"):
        CudaBackend.for_arch("sm_61")
    with pytest.raises(InputError, match="Unknown strategy 'cluster'; choose from resident, grid, stepwise"):
        srngen.compile("elman", backend="cuda", strategy="cluster")


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=r"needs CuPy: install srngen\[cuda12\]"):
        srngen.compile("elman", backend="cuda")


def test_without_a_gpu_the_error_gives_the_cause():
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    with emulated() as backend, pytest.raises(InputError, match=r"needs a GPU.*cudaErrorNoDevice"):
        backend.xp.cuda.runtime.getDevice = no_device
        backend.compile("elman")


def test_an_old_gpu_is_refused():
    with emulated(capability=70) as backend, pytest.raises(InputError, match="is sm_70; srngen needs sm_75"):
        backend.compile("elman")
