"""Compiles CUDA source for a real architecture and disassembles it, neither of which needs a driver."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import nvrtc

# CuPy adds these to every compilation.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
_REPORT = re.compile(
    r"Function properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class CompileError(Exception):
    """NVRTC refused the source. The message is its log."""


@dataclass(frozen=True)
class Usage:
    stack_bytes: int
    spilled_bytes: int
    registers: int


@dataclass(frozen=True)
class Binary:
    ptx: str
    cubin: bytes
    kernels: dict[str, Usage]

    @cached_property
    def sass(self) -> str:
        """The disassembly, with each instruction's encoding."""
        if not (nvdisasm := pathfinder.find_nvidia_binary_utility("nvdisasm")):
            raise FileNotFoundError("There is no nvdisasm: pip install nvidia-cuda-nvdisasm.")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernels.cubin")).write_bytes(self.cubin)
            return subprocess.check_output([nvdisasm, "-c", "-hex", path], text=True)


@lru_cache(maxsize=8)
def compile_cuda(source: str, arch: str, *options: str) -> Binary:
    flags = [f"-arch={arch}", "-std=c++17", "--ptxas-options=-v", *CUPY_OPTIONS, *options]
    # From 12.9, NVRTC caches wherever there is a driver, and a cached result has no report from ptxas.
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        flags.append("--no-cache")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])

    def read(what: str) -> bytes:
        # NVRTC writes into this. Python shares every `bytes` of length one, so it cannot be one of those.
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = read("ProgramLog").decode().rstrip("\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log)
        kernels = {name: Usage(*map(int, counts)) for name, *counts in _REPORT.findall(log)}
        return Binary(read("PTX").decode().rstrip("\0"), read("CUBIN"), kernels)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
