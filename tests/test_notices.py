"""A long build says that it is running."""

import threading

import pytest

from srngen.notices import building
from tests.support.command import python

SLOW_SPEC = """
import time
from sympy import Eq
from srngen import Input, Recurrence, Var, t

time.sleep(0.2)
h = Var("h", 2)
cell = Recurrence(Eq(h[t], h[t - 1] + Input("x", 2)[t]), outputs=[h])
"""
BUILD_TWICE = """
import logging, srngen, srngen.notices
srngen.notices.PATIENCE = 0.01
{}
for _ in range(2):
    srngen.compile("slow.py", backend="numpy")
"""


@pytest.mark.parametrize(
    ("setting", "lines"), [("", 1), ('logging.getLogger("srngen").setLevel(logging.ERROR)', 0)]
)
def test_it_says_so_once_on_stderr_unless_silenced(tmp_path, setting, lines):
    (tmp_path / "slow.py").write_text(SLOW_SPEC)
    done = python("-c", BUILD_TWICE.format(setting), cwd=tmp_path)
    assert done.stdout == ""
    assert done.stderr.splitlines() == ["srngen is still building 'slow'; large specs take a while."] * lines


def test_a_short_or_failed_build_leaves_no_word_and_no_thread(caplog):
    threads = threading.active_count()
    with pytest.raises(ZeroDivisionError), building("short"):
        raise ZeroDivisionError
    assert threading.active_count() == threads and not caplog.records
