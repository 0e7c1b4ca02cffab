"""NVRTC for the tests, which skip where it is not installed."""

import pytest


def require_nvrtc():
    pathfinder = pytest.importorskip("cuda.pathfinder")
    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVRTC: the extra no-gpu, cuda12 or cuda13", allow_module_level=True)


def compile_for(arch, source, *options):
    """Compiles for a real GPU, with the options that CuPy always adds."""
    require_nvrtc()
    from benchmarks.sass import compile_cuda

    return compile_cuda(source, arch, *options)
