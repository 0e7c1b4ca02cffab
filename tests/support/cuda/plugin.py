"""Puts the mocked driver under CuPy, which has to happen before CuPy is imported.

CuPy's compiled modules call each other through the pointers in `__pyx_capi__`, which are replaced here.
"""

import atexit
import ctypes
import os
import sys
import traceback
from types import SimpleNamespace

import pytest

from tests.support.cuda.driver import GPUS, Driver, is_generated

# Each function's result, and as many of its first arguments as the mock reads.
TYPES = {"o": ctypes.py_object, "p": ctypes.c_ssize_t, "i": ctypes.c_int}
DRIVER = Driver()
set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def replace(module, names, signature, function=None):
    result, *parameters = map(TYPES.get, signature.replace(":", ""))
    for name in names.split():
        mock = function or getattr(DRIVER, names.split()[0])

        def guarded(*arguments, mock=mock):
            try:
                return mock(*arguments[: len(parameters)])
            except Exception:
                DRIVER.faults.append(traceback.format_exc())
                return 0

        callback = ctypes.PYFUNCTYPE(result, *parameters)(guarded)
        # CuPy frees its memory through these even after this module has gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
        set_pointer(module.__pyx_capi__[name], callback)
        if hasattr(module, name):
            setattr(module, name, guarded)


def mock_the_driver():
    from cupy_backends.cuda.api import driver, runtime

    replace(runtime, "getDevice", "i:")
    replace(runtime, "setDevice", "o:i")
    replace(runtime, "_ensure_context", "o:")
    replace(runtime, "getDeviceCount", "i:", lambda: len(GPUS))
    replace(runtime, "driverGetVersion runtimeGetVersion", "i:", lambda: 13000)
    replace(runtime, "deviceGetAttribute", "i:ii")
    replace(runtime, "deviceCanAccessPeer streamIsCapturing", "i:", lambda: 0)
    replace(runtime, "memGetInfo", "o:")
    replace(runtime, "malloc", "p:p")
    replace(runtime, "hostAlloc", "p:p")
    replace(runtime, "free freeHost", "o:p")
    replace(runtime, "memcpy memcpyAsync", "o:ppp")
    replace(runtime, "memcpyPeer memcpyPeerAsync", "o:pipip")
    replace(runtime, "memset memsetAsync", "o:pip")
    replace(runtime, "pointerGetMemoryType", "i:p")
    replace(
        runtime,
        "streamCreateWithPriority streamCreateWithFlags eventCreateWithFlags",
        "p:",
        DRIVER.new_handle,
    )
    replace(runtime, "deviceSynchronize streamSynchronize eventSynchronize", "o:", DRIVER.wait)
    replace(
        runtime, "streamQuery streamDestroy streamWaitEvent eventRecord eventQuery eventDestroy", "o:", int
    )
    replace(driver, "moduleLoadData", "p:o")
    replace(driver, "moduleUnload", "o:", int)
    replace(driver, "moduleGetFunction", "p:po")
    replace(driver, "funcSetAttribute", "o:pii")
    replace(driver, "funcGetAttribute", "i:", lambda: 1024)
    replace(driver, "occupancyMaxActiveBlocksPerMultiprocessor", "i:", lambda: 1)
    replace(driver, "launchKernel", "o:piiiiiiipp")
    replace(driver, "launchCooperativeKernel", "o:piiiiiiipp")


def mock_cublas():
    """CuPy imports its binding only for a product, so the library itself need not be installed."""
    from cupy_backends.cuda import libs

    constants = [
        "COMPUTE_32F",
        "COMPUTE_32F_PEDANTIC",
        "COMPUTE_32F_FAST_TF32",
        "COMPUTE_64F",
        "COMPUTE_64F_PEDANTIC",
    ]
    constants += ["GEMM_DEFAULT", "GEMM_DEFAULT_TENSOR_OP"]
    libs.cublas = sys.modules[f"{libs.__name__}.cublas"] = SimpleNamespace(
        create=DRIVER.new_handle,
        destroy=lambda handle: None,
        gemmEx=DRIVER.gemmEx,
        gemmStridedBatchedEx=lambda *arguments: None,
        **{f"CUBLAS_{name}": number for number, name in enumerate(constants)},
    )


def intercept_compilation():
    from cupy.cuda import compiler, function

    compile_with_nvrtc = compiler._compile_module_with_cache

    def compile_module(source, options=(), **more):
        DRIVER.thread.building = source, tuple(x for x in options if x.startswith("-D"))
        if ("srngen" if is_generated(source) else "cupy") in DRIVER.compiling:
            return compile_with_nvrtc(source, options, **more)
        module = function.Module()
        module.load(b"")
        module._set_mapping({name: name for name in more.get("name_expressions") or ()})
        return module

    compiler._compile_module_with_cache = compile_module


def pytest_configure():
    assert "cupy" not in sys.modules
    mock_the_driver()
    mock_cublas()
    intercept_compilation()


def pytest_sessionfinish(session):
    """CuPy's destructors would call the mock while the interpreter is being torn down, so it never is."""
    atexit.register(os._exit, session.exitstatus)
    atexit.register(sys.stdout.flush)


@pytest.fixture(autouse=True)
def driver(exhaustive):
    import cupy

    # With no pool, new memory holds zeros, so a check such as `(lengths < 0).any()` finds nothing wrong.
    cupy.cuda.set_allocator(None)
    DRIVER.forget()
    DRIVER.compiling.update(["srngen", "cupy"] if exhaustive else [])
    yield DRIVER
    assert not DRIVER.faults, "\n".join(DRIVER.faults)
