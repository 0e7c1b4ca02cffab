"""The NumPy backend: a Python loop over the steps, with everything else done for all steps at once."""

import math
from types import ModuleType

import numpy as np

from srngen.backends.base import Backend, Kernels, execute, render_template
from srngen.backends.names import identifier
from srngen.backends.numpy.expressions import ArrayPrinter
from srngen.backends.numpy.function import Function
from srngen.backends.numpy.working import working_memory
from srngen.backends.scalar_functions import definitions, used_primitives
from srngen.schedule.passes import Passes
from srngen.schedule.plan import Plan


class NumpyBackend(Backend):
    name = "numpy"
    fused = False
    span_work = math.inf
    span_bytes = 16 << 20

    def __init__(self, xp: ModuleType = np) -> None:
        """With CuPy for `xp`, the same lines run on a GPU."""
        self.xp = xp

    def render(self, passes: Passes, dtype: np.dtype) -> dict[str, str]:
        return self._render(passes, dtype)[0]

    def load(self, passes: Passes, dtype: np.dtype) -> Kernels:
        files, functions = self._render(passes, dtype)
        module = vars(execute(*files.popitem()))
        working = {function.name: working_memory(function) for function in functions}
        return Kernels(working=working, **{name: module[name] for name in passes.programs})

    def plans(self, passes: Passes, dtype: np.dtype) -> dict[str, Plan]:
        return {each.name: each.plan for each in self._render(passes, dtype)[1]}

    def describe(self, passes: Passes, dtype: np.dtype) -> str:
        return "A Python loop over the steps; all else runs as whole-array operations."

    def _render(self, passes: Passes, dtype: np.dtype) -> tuple[dict[str, str], list[Function]]:
        printer, used = ArrayPrinter(), used_primitives(passes, "numpy")
        functions = [Function(name, program, printer) for name, program in passes.programs.items()]
        text = render_template(
            "numpy/module.py.j2",
            passes=passes,
            functions=functions,
            dtype=dtype.name,
            xp=self.xp.__name__,
            helpers=printer.helpers,
            primitives=[each.name for each in used],
            scalar_functions=definitions(used, "numpy/scalars.py.j2", xp=self.xp.__name__),
        )
        return {f"{identifier(passes.name)}_numpy.py": text}, functions
