"""Real CuPy's host side, over the mocked driver in dry/, whether or not this machine has a GPU."""

from importlib.util import find_spec

import pytest

from tests.support.command import python


@pytest.mark.skipif(not find_spec("cupy"), reason="needs CuPy: the extra no-gpu, cuda12 or cuda13")
@pytest.mark.parametrize("subject", ["direct", "bridge"])
def test_real_cupy_runs(subject, tmp_path, exhaustive):
    options = ["-p", "tests.support.cuda.plugin", "-p", "no:cacheprovider", *["--exhaustive"] * exhaustive]
    apart = {"CUDA_VISIBLE_DEVICES": "", "CUPY_ACCELERATORS": "", "CUPY_CACHE_DIR": str(tmp_path)}
    done = python("-m", "pytest", *options, f"tests/backends/cuda/dry/{subject}.py", **apart)
    assert " passed" in done.stdout and "skipped" not in done.stdout
