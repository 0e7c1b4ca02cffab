"""Compiles CUDA source for a real GPU, which needs no driver, and reads the assembler's report."""

import re
from dataclasses import dataclass

import pytest

CUPY_OPTIONS = ["-ftz=true", "--device-as-default-execution-space"]
REPORT = re.compile(
    r"Function properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


@dataclass(frozen=True)
class Usage:
    stack_bytes: int
    spilled_bytes: int
    registers: int


@dataclass(frozen=True)
class Compiled:
    ptx: str
    kernels: dict[str, Usage]


def compile_for(arch, source, *options):
    """Compiles with the options that CuPy always adds."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    flags = [f"-arch={arch}", "-std=c++17", "--ptxas-options=-v", *CUPY_OPTIONS, *options]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])

    def read(get_size, get):
        text = b" " * get_size(program)[1]
        get(program, text)
        return text.decode()

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
        ptx = read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return Compiled(ptx, {name: Usage(*map(int, counts)) for name, *counts in REPORT.findall(log)})
