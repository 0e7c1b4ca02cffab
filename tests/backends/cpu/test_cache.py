"""The cache of built kernels, as several processes use and abuse it."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import srngen

SCRIPT = """
import numpy as np, srngen
net = srngen.compile("indrnn", backend="cpu")
print(net(net.init(), {"x": np.ones((5, 2, 8))})[0]["h"].sum())
"""


@pytest.fixture(scope="module")
def expected():
    net = srngen.compile("indrnn", backend="numpy")
    return pytest.approx(net(net.init(), {"x": np.ones((5, 2, 8))})[0]["h"].sum(), rel=1e-5)


@pytest.fixture
def start(tmp_path):
    """Starts the script with a compiler that logs each build, and then stalls while `hold` exists."""
    compiler = tmp_path / "compiler"
    compiler.write_text(
        f'#!/bin/sh\ncc "$@" || exit\ncase "$*" in *-shared*) echo >> {tmp_path}/builds;'
        f" while [ -e {tmp_path}/hold ]; do sleep 0.05; done;; esac\n"
    )
    compiler.chmod(0o755)

    def start(home=tmp_path):
        inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        environment = inherited | {"HOME": str(home), "CC": str(compiler), "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True)

    return start


def answer(process):
    return float(process.communicate(timeout=300)[0])


def builds(folder):
    return len((folder / "builds").read_text())


def test_eight_processes_at_once_and_then_no_build(start, expected, tmp_path):
    assert [answer(process) for process in [start() for _ in range(8)]] == [expected] * 8
    before = builds(tmp_path)
    assert answer(start()) == expected
    assert builds(tmp_path) == before


def test_a_killed_build_and_a_truncated_entry(start, expected, tmp_path):
    (tmp_path / "hold").touch()
    process = start()
    while not (tmp_path / "builds").exists():
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (tmp_path / "hold").unlink()
    assert answer(start()) == expected

    (entry,) = (tmp_path / ".cache" / "srngen").rglob("*.so")
    entry.write_bytes(entry.read_bytes()[:5000])
    assert answer(start()) == expected
    assert answer(start()) == expected
    assert builds(tmp_path) == 3


def test_a_home_that_cannot_be_written(start, expected, tmp_path):
    # Permissions do not bind root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    assert answer(start(home=tmp_path / "file")) == expected
