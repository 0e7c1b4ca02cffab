"""What `make test` and `make demo` would install, given what nvidia-smi says."""

import os
import re
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.command import ROOT

OLD = "| NVIDIA-SMI 570.86.15   Driver Version: 570.86.15   CUDA Version: {}     |"
NEW = "| NVIDIA-SMI 610.43.02   KMD Version: 610.43.02   CUDA UMD Version: {}     |"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


def smi(banner, *capabilities):
    lines = "; ".join(f"echo {each}" for each in capabilities)
    return f'case "$1" in --query-gpu=compute_cap) {lines};; *) echo "{banner}";; esac'


def planned(folder, script, *arguments):
    """The commands that make would run."""
    (program := folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    (folder / "pyproject.toml").touch()
    command = ["make", "--dry-run", "--file", ROOT / "Makefile", *arguments]
    return subprocess.check_output(
        command, cwd=folder, env={"PATH": f"{folder}:{os.environ['PATH']}"}, text=True
    )


@pytest.mark.parametrize(
    ("script", "cuda"),
    [
        pytest.param(smi(OLD.format("12.8"), "9.0"), "cuda12", id="12"),
        pytest.param(smi(OLD.format("13.0"), "7.5"), "cuda13", id="13"),
        pytest.param(smi(NEW.format("13.3"), "10.0"), "cuda13", id="new wording"),
        pytest.param(smi(NEW.format("14.0"), "12.0"), "cuda13", id="a later driver"),
        pytest.param(smi(OLD.format("13.0"), "6.1", "8.6"), "cuda13", id="an old GPU and a new one"),
        pytest.param(smi(OLD.format("13.0"), "7.0"), None, id="below sm_75"),
        pytest.param(smi(OLD.format("11.8"), "8.0"), None, id="an old driver"),
        pytest.param("echo No devices were found; exit 6", None, id="no GPU"),
        pytest.param("exit 127", None, id="no driver"),
    ],
)
def test_the_extras_suit_the_driver(tmp_path, script, cuda):
    commands = planned(tmp_path, script, "test", "demo")
    test, demo = (set(extras.split(",")) for extras in re.findall(r'"\.\[(.*?)\]"', commands))
    assert (test, demo) == ({"test", f"benchmarks-{cuda}" if cuda else "no-gpu"}, {"examples", cuda} - {None})
    assert test | demo <= EXTRAS.keys()
    assert re.findall(r"torch==([\d.]+)", commands) == ["2.10.0" if cuda == "cuda12" else "2.13.0"]


def test_the_gpu_can_be_left_out_and_another_cuda_starts_afresh(tmp_path):
    script = smi(NEW.format("13.3"), "9.0")
    assert "--clear" not in planned(tmp_path, script, "demo")
    (tmp_path / ".venv-demo").mkdir()
    (tmp_path / ".venv-demo" / "installed-cuda13").touch()
    commands = planned(tmp_path, script, "demo", "CUDA=")
    assert "--clear" in commands and '".[examples]"' in commands


def required(extra):
    """The versions that an extra allows, by package, with those of the extras that it names."""
    found = {}
    for each in map(Requirement, EXTRAS[extra]):
        for other in each.extras if each.name == "srngen" else ():
            found |= required(other)
        found[each.name] = each.specifier
    return found


@pytest.mark.parametrize("cuda", ["cuda12", "cuda13"])
def test_a_gpus_extras_bring_a_cupy_that_launches_cooperatively_and_a_jax_for_it(cuda):
    versions = required(f"benchmarks-{cuda}")[f"cupy-{cuda}x"]
    assert "14.2.0" in versions and "14.1.1" not in versions
    assert f"jax[{cuda}]" in EXTRAS[f"benchmarks-{cuda}"]


def test_the_test_extra_leaves_room_for_cuda_12():
    allowed = required("test")
    # That release of PyTorch pins those bindings.
    assert "2.10.0" in allowed["torch"] and "12.9.4" in allowed["cuda-bindings"]
    assert not [name for name in allowed if re.search("cupy|nvrtc|toolkit", name)]
