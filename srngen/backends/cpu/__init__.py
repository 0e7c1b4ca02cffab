"""The cpu backend: C with vector extensions, in which each thread takes some sequences from start to end."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import sympy

from srngen.backends.base import Backend, Kernel
from srngen.backends.cpu.buffers import TapeLayout
from srngen.backends.cpu.function import Function
from srngen.backends.cpu.launch import Launcher, Scratch, thread_limit
from srngen.backends.cpu.target import LIBMVEC_FUNCTIONS, TARGETS, Target
from srngen.backends.cpu.toolchain import Toolchain
from srngen.backends.names import identifier
from srngen.backends.printer import CPrinter
from srngen.backends.rendering import render_template
from srngen.backends.scalar_functions import definitions, used_primitives
from srngen.schedule.footprint import Footprint
from srngen.schedule.module import Capabilities, Module

__all__ = ["TARGETS", "CpuBackend"]

# With more products than this, a copy of the one-row tile in each takes too long to compile.
_FEW_PRODUCTS = 20


class CpuBackend(Backend):
    name = "cpu"
    capabilities = Capabilities(fuses=True, chunks_time=True)
    segment_work = 1e10
    segment_bytes = 32 << 20
    # glibc maps fresh pages for every block of this size or more.
    tape_bytes = 32 << 20
    # The address of GOMP_parallel, to run on that OpenMP runtime's threads.
    team: int | None = None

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

    def render(self, module: Module, dtype: np.dtype) -> dict[str, str]:
        return {f"{identifier(module.name)}.c": self._source(module, self._functions(module, dtype), dtype)}

    def load(self, module: Module, dtype: np.dtype) -> dict[str, Kernel]:
        assert self.toolchain is not None
        functions = self._functions(module, dtype)
        source, toolchain = self._source(module, functions, dtype), self.toolchain

        # Inference and training are built apart, each when it is first called.
        @cache
        def library(training: bool) -> Any:
            return toolchain.load(
                source, ("SRNGEN_PYTHON", "SRNGEN_NO_INFER" if training else "SRNGEN_NO_TRAINING")
            )

        launchers = {
            each.name: Launcher(each, partial(library, each.name != "infer"), dtype, self.threads, self.team)
            for each in functions
        }
        return {
            x.name: Kernel(
                getattr(launchers[x.name], x.name),
                Scratch(x, _largest_group(x, functions), launchers[x.name]),
                Footprint(*x.tape.coefficients()),
            )
            for x in functions
        }

    def describe(self, module: Module, dtype: np.dtype) -> str:
        return "\n".join(
            f"{each.name}: {each.lanes} lanes ({self.target.name}). A thread takes up to "
            f"{each.largest_group} sequences at a time, in chunks of about {each.chunk_rows} rows."
            for each in self._functions(module, dtype)
        )

    def _functions(self, module: Module, dtype: np.dtype) -> list[Function]:
        entries = module.entry_points
        lanes = self.target.vector_bytes // dtype.itemsize
        tape = TapeLayout.of(entries.get("forward", entries["infer"]).program, lanes)
        return [Function(entry, tape, self.target, dtype) for entry in entries.values()]

    def _source(self, module: Module, functions: list[Function], dtype: np.dtype) -> str:
        panels = {panel for each in functions for writer in each.products.values() for panel in writer.panels}
        context = {"target": self.target, "single": dtype == np.float32, "lanes": functions[0].lanes}
        scalar_functions = definitions(
            used_primitives(module, "c"),
            "cpu/math.c.j2",
            libmvec_functions=LIBMVEC_FUNCTIONS,
            number=CPrinter(dtype).number,
            factorial=math.factorial,
            bernoulli=sympy.bernoulli,
            **context,
        )
        return render_template(
            "cpu/kernels.c.j2",
            module=module,
            functions=functions,
            inline_rows=max(len(each.products) for each in functions) <= _FEW_PRODUCTS,
            panels=sorted(panels, key=lambda panel: panel.name),
            scalar_functions=scalar_functions,
            **context,
        )


def _largest_group(function: Function, functions: list[Function]) -> int:
    """The two passes that share a tape have the same groups."""
    return max(x.largest_group for x in functions if (x.name == "infer") == (function.name == "infer"))
