"""The NumPy backend: a Python loop over the steps, with everything else done for all steps at once."""

import math
from types import ModuleType

import numpy as np

from srngen.backends.base import Backend, Kernel
from srngen.backends.names import identifier
from srngen.backends.numpy.expressions import ArrayPrinter
from srngen.backends.numpy.function import NumpyFunction
from srngen.backends.numpy.working import working_memory
from srngen.backends.rendering import execute, render_template
from srngen.backends.scalar_functions import definitions, used_primitives
from srngen.schedule.module import Module


class NumpyBackend(Backend):
    name = "numpy"
    segment_work = math.inf
    segment_bytes = 16 << 20

    def __init__(self, xp: ModuleType = np) -> None:
        """With CuPy for `xp`, the same lines run on a GPU."""
        self.xp = xp

    def render(self, module: Module, dtype: np.dtype) -> dict[str, str]:
        return self._render(module, dtype)[0]

    def load(self, module: Module, dtype: np.dtype) -> dict[str, Kernel]:
        files, functions = self._render(module, dtype)
        loaded = vars(execute(*files.popitem()))
        return {each.name: Kernel(loaded[each.name], working_memory(each)) for each in functions}

    def describe(self, module: Module, dtype: np.dtype) -> str:
        return "A Python loop over the steps; all else runs as whole-array operations."

    def _render(self, module: Module, dtype: np.dtype) -> tuple[dict[str, str], list[NumpyFunction]]:
        printer, used = ArrayPrinter(), used_primitives(module, "numpy")
        functions = [NumpyFunction(entry, printer) for entry in module.entry_points.values()]
        text = render_template(
            "numpy/module.py.j2",
            module=module,
            functions=functions,
            dtype=dtype.name,
            xp=self.xp.__name__,
            helpers=printer.helpers,
            primitives=[each.name for each in used],
            scalar_functions=definitions(used, "numpy/scalars.py.j2", xp=self.xp.__name__),
        )
        return {f"{identifier(module.name)}_numpy.py": text}, functions
