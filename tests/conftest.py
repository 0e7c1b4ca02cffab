"""The `backend` fixture, which runs a test on every backend, and the `--exhaustive` flag."""

import contextlib
import functools
import importlib
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest

import srngen
from tests.support.cuda.emulation import emulated_cupy


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run the wide sweeps too")


def pytest_collection_modifyitems(config, items):
    def optional(item):
        backend = getattr(item, "callspec", None) and item.callspec.params.get("backend")
        costly = item.get_closest_marker("sweep") and backend in ("cpu", "emulated")
        return costly or item.get_closest_marker("exhaustive")

    if not config.getoption("exhaustive"):
        config.hook.pytest_deselected(items=list(filter(optional, items)))
        items[:] = [item for item in items if not optional(item)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@functools.cache
def why_no_gpu():
    try:
        srngen.compile("elman", backend="cuda")
    except srngen.InputError as error:
        return str(error)
    return ""


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("exhaustive")


@dataclass
class Backend:
    name: str
    xp: ModuleType
    emulated: bool = False

    def compile(self, spec, **options):
        return srngen.compile(spec, backend=self.name, **options)

    def put(self, value):
        if isinstance(value, dict):
            return {name: self.put(array) for name, array in value.items()}
        return value if value is None or self.xp is np else self.xp.asarray(value)

    def get(self, value):
        if isinstance(value, dict):
            return {name: self.get(array) for name, array in value.items()}
        return value if self.xp is np else self.xp.asnumpy(value)


@pytest.fixture(params=["numpy", "cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    emulated = request.param == "emulated"
    with emulated_cupy() if emulated else contextlib.nullcontext():
        if request.param in ("numpy", "cpu"):
            yield Backend(request.param, np)
        else:
            yield Backend("cuda", importlib.import_module("cupy"), emulated)
