"""The generated files: the launcher in Python, the network's kernels, and the headers that those include."""

import numpy as np

from srngen.backends.cuda.device import Device
from srngen.backends.cuda.grid_stride import CONSTANTS
from srngen.backends.cuda.launches import Launches
from srngen.backends.names import identifier
from srngen.backends.rendering import render_template
from srngen.backends.scalar_functions import definitions, used_primitives
from srngen.schedule.module import Module

# The headers of the runtime, each after those that it builds on. They are the same for every network.
_RUNTIME = ("fused_loops", "products", "scatter", "fixed_point", "time_loops", "weights", "grid_barrier")


def render_files(
    module: Module, functions: list[Launches], device: Device, dtype: np.dtype
) -> dict[str, str]:
    """The Python comes first. The CUDA follows in an order in which it compiles when joined end to end."""
    stem = identifier(module.name)
    context = {"module": module, "stem": stem, "functions": functions, "device": device, "dtype": dtype}
    context |= CONSTANTS
    scalars = definitions(used_primitives(module, "cuda"), "cuda/scalars.cuh.j2", dtype=dtype)
    used = {name for each in functions for launch in each.launches for name in launch.headers}

    def header(name: str, text: str) -> tuple[str, str]:
        return f"{name}.cuh", render_template("header.j2", guard=f"{name}_cuh", text=text)

    headers = dict(
        [
            header(f"{stem}_scalars", scalars),
            *(
                header(f"srngen_{x}", render_template(f"cuda/{x}.cuh", **CONSTANTS))
                for x in _RUNTIME
                if x in used
            ),
        ]
    )
    cuda = headers | {f"{stem}.cu": render_template("cuda/kernels.cu.j2", headers=list(headers), **context)}
    return {f"{stem}_cuda.py": render_template("cuda/module.py.j2", sources=list(cuda), **context)} | cuda
