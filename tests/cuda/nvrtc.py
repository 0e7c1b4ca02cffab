"""NVRTC for the tests, which skip where NVIDIA has no wheel of it."""

import pytest


def compile_for(arch, source, *options):
    """Compiles for a real GPU, with the options that CuPy always adds."""
    pytest.importorskip("cuda.bindings.nvrtc")
    from benchmarks.sass import compile_cuda

    return compile_cuda(source, arch, *options)
