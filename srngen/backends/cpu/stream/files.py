"""A stream's files: its header and source, its scalar functions, and the runtime's header."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sympy

from srngen.backends.cpu.declarations import Declarations
from srngen.backends.cpu.files import header, render_scalars
from srngen.backends.cpu.stream.buffers import MODEL, STACK
from srngen.backends.cpu.stream.routines import LAYOUT, Stream
from srngen.backends.cpu.target import TARGETS
from srngen.backends.printer import CPrinter
from srngen.backends.rendering import render_template
from srngen.backends.scalar_functions import used_primitives
from srngen.ir.nodes import STEP, Map, Node
from srngen.primitives import PRIMITIVES, Handwritten, name_of

_IN_INITIALIZERS = {"-REAL_INFINITY": "CONSTANT_MINUS_INFINITY", "REAL_NAN": "CONSTANT_NAN"}


def render_stream(
    stream: Stream, constants: Mapping[str, np.ndarray], trained: Mapping[str, np.ndarray] | None = None
) -> dict[str, str]:
    """`constants` are the spec's own arrays, and `trained` has the values of `stream.model_nodes`."""
    module, dtype, printer = stream.module, stream.dtype, CPrinter(stream.dtype)
    declarations = Declarations(replace(module, entry_points={"run": stream.run.entry}))
    stem, runtime, single = declarations.stem, f"srngen_stream_{dtype.name}", dtype == np.float32

    def literals(array: np.ndarray) -> str:
        numbers = ("-" * (x < 0) + printer.number(abs(x)) for x in array.ravel().tolist())
        text = " ".join(f"{_IN_INITIALIZERS.get(x, x)}," for x in numbers)
        return textwrap.fill(text, 116, break_on_hyphens=False)

    context = {
        "module": module,
        "stream": stream,
        "declarations": declarations,
        "stem": stem,
        "runtime": runtime,
        "real": "float" if single else "double",
        "constants": constants,
        "trained": None if trained is None else stream.packed(trained),
        "literals": literals,
        "MODEL": MODEL,
        "STACK": STACK,
        "STEP": STEP,
        "library": _library_calls(stream),
    }
    shared = render_template("cpu/stream/runtime.h.j2", targets=TARGETS, layout=LAYOUT, dtype=dtype)
    return {
        f"{stem}_stream.c": render_template("cpu/stream/stream.c.j2", **context),
        f"{stem}_stream.h": render_template("cpu/stream/stream.h.j2", **context),
        **header(f"{stem}_stream_scalars", render_scalars(module, LAYOUT, dtype, real_time=True)),
        **header(runtime, shared),
    }


def _library_calls(stream: Stream) -> dict[str, list[str]]:
    """For `load`, `reset` and `run`, the functions that it leaves to the C library."""
    used = used_primitives(stream.module, "c")

    def called_by(nodes: list[Node]) -> list[str]:
        parts = (part for x in nodes if isinstance(x, Map) for part in sympy.preorder_traversal(x.expr))
        names = {name_of(part.func) for part in parts if part.func in PRIMITIVES and not part.is_number}
        for each in reversed(used):
            if each.name in names and isinstance(each.spelling, Handwritten):
                names.update(each.spelling.macros)
        spellings = ("fmod" if x.name == "mod" else x.spelling for x in used if x.name in names)
        return [x for x in spellings if isinstance(x, str)]

    return {
        "load": called_by(stream.run.nodes("setup") + stream.reset.nodes("setup")),
        "reset": called_by(stream.reset.nodes("start", "steps")),
        "run": called_by(stream.run.nodes("start", "steps")),
    }
