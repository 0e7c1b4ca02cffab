"""A stream's files: its header and source, its scalar functions, and the runtime's header."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from srngen.backends.cpu.declarations import Declarations
from srngen.backends.cpu.files import header, render_scalars
from srngen.backends.cpu.stream.buffers import MODEL, STACK
from srngen.backends.cpu.stream.routines import LAYOUT, Stream
from srngen.backends.cpu.target import TARGETS
from srngen.backends.printer import CPrinter
from srngen.backends.rendering import render_template
from srngen.backends.scalar_functions import used_primitives


def render_stream(
    stream: Stream, constants: Mapping[str, np.ndarray], trained: Mapping[str, np.ndarray] | None = None
) -> dict[str, str]:
    """`constants` are the spec's own arrays, and `trained` has the values of `stream.kept`."""
    module, dtype, printer = stream.module, stream.dtype, CPrinter(stream.dtype)
    declarations = Declarations(replace(module, entry_points={"run": stream.run.entry}))
    stem, runtime, single = declarations.stem, f"srngen_stream_{dtype.name}", dtype == np.float32

    def literals(array: np.ndarray) -> str:
        numbers = ("-" * (x < 0) + printer.number(abs(x)) + "," for x in array.ravel().tolist())
        return textwrap.fill(" ".join(numbers), 116, break_on_hyphens=False)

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
        # The functions that are left to the C library.
        "library": [
            "fmod" if x.name == "mod" else x.spelling
            for x in used_primitives(replace(module, entry_points={"run": stream.run.entry}), "c")
            if isinstance(x.spelling, str) or x.name == "mod"
        ],
    }
    shared = render_template("cpu/stream/runtime.h.j2", targets=TARGETS, layout=LAYOUT, dtype=dtype)
    return {
        f"{stem}_stream.c": render_template("cpu/stream/stream.c.j2", **context),
        f"{stem}_stream.h": render_template("cpu/stream/stream.h.j2", **context),
        **header(f"{stem}_stream_scalars", render_scalars(module, LAYOUT, dtype, real_time=True)),
        **header(runtime, shared),
    }
