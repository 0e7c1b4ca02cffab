"""Compilers that are new or broken, folders that run nothing, and caches that others can write to."""

import ctypes
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import srngen
from srngen import InputError
from srngen.backends.cpu.toolchain import Toolchain
from srngen.language.loading import bundled
from tests.support.calls import assert_close

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def clang(monkeypatch):
    if not importlib.util.find_spec("ziglang"):
        pytest.skip("needs the ziglang wheel, for its clang")
    monkeypatch.setenv("CC", shlex.join([sys.executable, "-m", "ziglang", "cc"]))
    assert "__clang__" in Toolchain.on_host().macros


def assert_cpu_is_numpy(spec, sizes, dtype):
    nets = [srngen.compile(spec, sizes, backend, dtype) for backend in ("cpu", "numpy")]
    spec, shapes, rng = nets[0].spec, nets[0].shapes, np.random.default_rng(0)
    inputs = {name: rng.uniform(0, 1, (5, 3, *shapes[name])) for name in spec.inputs}
    inputs |= {name: rng.uniform(0, 1, (3, *shapes[name])) for name in spec.statics}
    found, expected = (net.vjp(nets[0].init(), inputs, steps=5, batch=3) for net in nets)
    tolerance = 1e-3 if dtype == "float32" else 1e-9
    assert_close(found[0], expected[0], tolerance)
    assert_close(nets[0](nets[0].init(), inputs, steps=5, batch=3)[0], expected[0], tolerance)
    assert_close(found[2](*expected[:2]).params, expected[2](*expected[:2]).params, tolerance)


def test_clang_builds_loads_of_a_half_and_a_quarter_of_a_vector(clang):
    assert_cpu_is_numpy("gru", {"X": 4, "H": 8}, "float32")


@pytest.mark.exhaustive
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86-64")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("flags", ["", "-march=haswell", "-march=k8"])
def test_clang_builds_each_width_of_vector(clang, monkeypatch, flags, dtype):
    monkeypatch.setenv("SRNGEN_CFLAGS", flags)
    assert_cpu_is_numpy("gru", {"X": 2, "H": 4}, dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize("spec", bundled())
def test_clang_builds_every_bundled_spec(clang, spec):
    assert_cpu_is_numpy(spec, None, "float32")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SRNGEN_CACHE_DIR", str(tmp_path / "home" / "cache"))
    return tmp_path / "home" / "cache"


def use_compiler(script, tmp_path, monkeypatch):
    (tmp_path / "compiler").write_text(script)
    (tmp_path / "compiler").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "compiler"))


def run(backend):
    net = srngen.compile("indrnn", backend=backend)
    outputs, _, pullback = net.vjp(net.init(), {"x": np.ones((3, 2, 8))})
    return pullback(outputs).params | net(net.init(), {"x": np.ones((3, 2, 8))})[0]


def assert_only_numpy_runs(cause):
    with pytest.warns(UserWarning, match=f"(?s)slower numpy backend.*{cause}") as caught:
        np.testing.assert_equal(run("auto"), run("numpy"))
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.raises(InputError, match=f"(?s){cause}"):
        run("cpu")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("#!/bin/sh\necho 'xcode-select: note: No developer tools' >&2; exit 1", "No developer tools"),
        ('#!/bin/sh\ncase "$*" in *-dM*) exec cc "$@";; esac; echo no crti.o >&2; exit 1', "no crti.o"),
        ('#!/bin/sh\nexec cc -nostdinc "$@"', "pthread.h"),
        ("not a program", "cannot be run"),
    ],
    ids=["macOS's stub", "no linker", "no headers", "another machine's"],
)
def test_a_compiler_that_cannot_build(cache, tmp_path, monkeypatch, script, cause):
    use_compiler(script, tmp_path, monkeypatch)
    assert_only_numpy_runs(cause)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CC", "false", "false failed"),
        ("CC", "true", "gives no output"),
        ("CC", "'cc", "CC cannot be split"),
        ("SRNGEN_CFLAGS", "--no-such-flag", "no-such-flag"),
    ],
)
def test_a_setting_that_cannot_build(cache, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    assert_only_numpy_runs(cause)


def source(answer):
    return f"int answer(void) {{ return {answer}; }}"


def answer():
    return Toolchain.on_host().load({"answer.c": source(1)}, ()).answer()


@pytest.fixture
def noexec(tmp_path, monkeypatch):
    """The folders from which the loader refuses a library, as it does where one is mounted noexec."""
    folders, load = [], ctypes.PyDLL

    def refusing(path):
        if any(map(Path(path).is_relative_to, folders)):
            raise OSError(f"{path}: failed to map segment from shared object")
        return load(path)

    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(ctypes, "PyDLL", refusing)
    return folders


@pytest.mark.parametrize("folder", ["tmp", "home"])
def test_one_folder_that_runs_code_is_enough(cache, noexec, tmp_path, folder):
    noexec.append(tmp_path / folder)
    assert [answer(), answer()] == [1, 1]


def test_no_folder_that_runs_code(cache, noexec, tmp_path, monkeypatch):
    use_compiler('#!/bin/sh\nexec cc "$@"', tmp_path, monkeypatch)
    noexec.append(tmp_path)
    assert_only_numpy_runs("noexec")


@pytest.fixture
def planted(cache, tmp_path):
    """A well-named library that answers 2, in place of the one that was built."""
    assert answer() == 1
    (entry,) = cache.rglob("*.so")
    entry.unlink()
    command = ["cc", "-shared", "-x", "c", "-", "-o", tmp_path / "other"]
    subprocess.run(command, input=source(2), text=True, check=True)
    digest = hashlib.sha256((tmp_path / "other").read_bytes()).hexdigest()[:32]
    (tmp_path / "other").chmod(0o600)
    return (tmp_path / "other").rename(entry.with_stem(digest))


def link_from_shared_folder(path, shared):
    shared.mkdir()
    shared.chmod(0o777)
    path.symlink_to(shutil.move(path, shared))


EXPOSURES = {
    "world": lambda path, _: path.chmod(0o777),
    "link": link_from_shared_folder,
    "group": lambda path, _: (os.chown(path, -1, 12345), path.chmod(0o770)),
    "owner": lambda path, _: os.chown(path, 12345, -1),
}


@pytest.mark.parametrize("level", range(4), ids=["library", "entry", "cache", "above"])
@pytest.mark.parametrize(
    "exposure", ["world", "link", *(pytest.param(each, marks=needs_root) for each in ("group", "owner"))]
)
def test_what_another_user_could_have_written_is_not_loaded(planted, tmp_path, level, exposure):
    EXPOSURES[exposure]([planted, *planted.parents][level], tmp_path / "shared")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert answer() == 1
    assert ["another user could change" in str(each.message) for each in caught] == [True] * bool(level)


def test_a_sticky_folder_may_hold_the_cache_but_not_be_it(planted, cache):
    cache.parent.chmod(0o1777)
    assert answer() == 2
    cache.chmod(0o1777)
    with pytest.warns(UserWarning, match="another user"):
        assert answer() == 1


def test_a_link_to_a_private_folder_is_followed(planted, cache, tmp_path):
    cache.symlink_to(cache.rename(tmp_path / "scratch"))
    assert answer() == 2


@needs_root
@pytest.mark.parametrize(("members", "expected"), [([], 2), (["guest"], 1)])
def test_a_group_may_write_if_the_user_is_alone_in_it(planted, monkeypatch, members, expected):
    EXPOSURES["group"](planted, None)
    monkeypatch.setattr("grp.getgrgid", lambda number: SimpleNamespace(gr_name="root", gr_mem=members))
    assert answer() == expected


def test_the_cache_is_private_whatever_the_umask(cache):
    before = os.umask(0)
    try:
        assert answer() == 1
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o77 for path in [cache.parent, *cache.parent.rglob("*")]] == [0] * 4
