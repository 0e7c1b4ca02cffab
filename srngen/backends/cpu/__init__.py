"""The cpu backend: C with vector extensions, in which each thread takes some sequences from start to end."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import sympy

from srngen.backends.base import Backend, Kernels, render_template
from srngen.backends.cpu.buffers import TapeLayout
from srngen.backends.cpu.function import Function
from srngen.backends.cpu.launch import Launcher, Scratch, thread_limit
from srngen.backends.cpu.target import LIBMVEC_FUNCTIONS, TARGETS, Target
from srngen.backends.cpu.toolchain import Toolchain
from srngen.backends.footprint import Footprint
from srngen.backends.names import identifier
from srngen.backends.printer import CPrinter
from srngen.backends.scalar_functions import definitions, used_primitives
from srngen.schedule.passes import Passes
from srngen.schedule.plan import Plan

__all__ = ["TARGETS", "CpuBackend"]

# With more products than this, a copy of the one-row tile in each takes too long to compile.
_FEW_PRODUCTS = 20


class CpuBackend(Backend):
    name = "cpu"
    fused = hoists = True
    span_work = 1e10
    span_bytes = 32 << 20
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

    def render(self, passes: Passes, dtype: np.dtype) -> dict[str, str]:
        return {f"{identifier(passes.name)}.c": self._source(passes, self._functions(passes, dtype), dtype)}

    def load(self, passes: Passes, dtype: np.dtype) -> Kernels:
        assert self.toolchain is not None
        functions = self._functions(passes, dtype)
        source, toolchain = self._source(passes, functions, dtype), self.toolchain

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
        return Kernels(
            working={x.name: Scratch(x, _largest_group(x, functions), launchers[x.name]) for x in functions},
            tape=Footprint(*functions[0].tape.coefficients()),
            **{name: getattr(launcher, name) for name, launcher in launchers.items()},
        )

    def plans(self, passes: Passes, dtype: np.dtype) -> dict[str, Plan]:
        return {each.name: each.plan for each in self._functions(passes, dtype)}

    def describe(self, passes: Passes, dtype: np.dtype) -> str:
        return "\n".join(
            f"{each.name}: {each.lanes} lanes ({self.target.name}). A thread takes up to "
            f"{each.largest_group} sequences at a time, in chunks of about {each.chunk_rows} rows."
            for each in self._functions(passes, dtype)
        )

    def _functions(self, passes: Passes, dtype: np.dtype) -> list[Function]:
        programs = passes.programs
        tape = TapeLayout.of(
            programs.get("forward", programs["infer"]), self.target.vector_bytes // dtype.itemsize
        )
        return [Function(name, program, tape, self.target, dtype) for name, program in programs.items()]

    def _source(self, passes: Passes, functions: list[Function], dtype: np.dtype) -> str:
        panels = {panel for each in functions for writer in each.products.values() for panel in writer.panels}
        context = {"target": self.target, "single": dtype == np.float32, "lanes": functions[0].lanes}
        scalar_functions = definitions(
            used_primitives(passes, "c"),
            "cpu/math.c.j2",
            libmvec_functions=LIBMVEC_FUNCTIONS,
            number=CPrinter(dtype).number,
            factorial=math.factorial,
            bernoulli=sympy.bernoulli,
            **context,
        )
        return render_template(
            "cpu/kernels.c.j2",
            passes=passes,
            functions=functions,
            inline_rows=max(len(each.products) for each in functions) <= _FEW_PRODUCTS,
            panels=sorted(panels, key=lambda panel: panel.name),
            scalar_functions=scalar_functions,
            **context,
        )


def _largest_group(function: Function, functions: list[Function]) -> int:
    """The two passes that share a tape have the same groups."""
    return max(x.largest_group for x in functions if (x.name == "infer") == (function.name == "infer"))
