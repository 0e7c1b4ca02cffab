"""The cpu backend: C with vector extensions, in which each thread takes some sequences from start to end."""

from functools import cache, partial
from typing import Any

import numpy as np

from srngen.backends.base import Backend, Kernel
from srngen.backends.cpu.buffers import TapeLayout
from srngen.backends.cpu.files import limits_of, render_files
from srngen.backends.cpu.function import Function
from srngen.backends.cpu.launch import Launcher, Scratch, thread_limit
from srngen.backends.cpu.target import TARGETS, Target
from srngen.backends.cpu.toolchain import Toolchain
from srngen.ir.program import Program
from srngen.notices import building
from srngen.schedule.lanes import min_folded_batch
from srngen.schedule.module import Capabilities, Module

__all__ = ["TARGETS", "CpuBackend"]


class CpuBackend(Backend):
    name = "cpu"
    capabilities = Capabilities(fuses=True, chunks_time=True)
    takes_foreign_memory = True
    segment_work = 1e10
    segment_bytes = 32 << 20
    # glibc maps fresh pages for every block of this size or more.
    tape_bytes = 32 << 20
    # The address of GOMP_parallel, to run on that OpenMP runtime's threads.
    openmp: int | None = None

    def __init__(
        self, target: Target, toolchain: Toolchain | None = None, threads: int | None = None
    ) -> None:
        self.target, self.toolchain, self.threads = target, toolchain, threads
        self.workers = thread_limit(threads) if toolchain else 1

    @staticmethod
    def on_host(threads: int | None = None) -> "CpuBackend":
        toolchain = Toolchain.on_host()
        # Once glibc has freed a block this large, it reuses smaller ones instead of mapping fresh pages for
        # each, which would cost a small call half of its time again.
        np.empty(31 << 20, np.uint8)
        return CpuBackend(toolchain.target, toolchain, threads)

    def by_batch(self, step: Program, dtype: np.dtype) -> tuple[float, Capabilities]:
        lanes = self.target.lanes(dtype)
        return min_folded_batch(step, lanes), self.capabilities._replace(batch_lanes=lanes)

    def render(self, module: Module, dtype: np.dtype) -> dict[str, str]:
        return render_files(module, self._functions(module, dtype), self.target, dtype)

    def load(self, module: Module, dtype: np.dtype) -> dict[str, Kernel]:
        assert self.toolchain is not None
        functions = self._functions(module, dtype)
        files, toolchain = render_files(module, functions, self.target, dtype), self.toolchain

        # Inference and training are built apart, each when it is first called.
        @cache
        @building(module.name)
        def library(uses_tape: bool) -> Any:
            return toolchain.load(
                files, ("SRNGEN_PYTHON", "SRNGEN_NO_INFER" if uses_tape else "SRNGEN_NO_TRAINING")
            )

        kernels = {}
        for each in functions:
            launcher = Launcher(
                each, partial(library, each.entry.uses_tape), dtype, self.threads, self.openmp
            )
            scratch = Scratch(each, limits_of(each, functions).group, launcher)
            kernels[each.entry.name] = Kernel(launcher.run, scratch, each.tape.for_caller)
        return kernels

    def describe(self, module: Module, dtype: np.dtype) -> str:
        functions = self._functions(module, dtype)
        lines = []
        for each in functions:
            vector = each.entry.batch_lanes
            along = ", along the batch" if vector > 1 else ""
            lines.append(
                f"{each.entry.name}: {each.lanes} lanes ({self.target.name}){along}. "
                f"A thread takes up to {limits_of(each, functions).group * vector} sequences at a time, "
                f"in chunks of about {each.blocking.chunk_rows * vector} rows."
            )
        return "\n".join(lines)

    def _functions(self, module: Module, dtype: np.dtype) -> list[Function]:
        lanes = self.target.lanes(dtype)
        return [
            Function(entry, TapeLayout(entry, lanes), self.target, dtype)
            for entry in module.entry_points.values()
        ]
