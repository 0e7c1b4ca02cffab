"""The text of each file in a spec's folder."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from srngen.backends.base import Backend
from srngen.backends.names import identifier
from srngen.backends.numpy import NumpyBackend
from srngen.backends.numpy.expressions import ArrayPrinter
from srngen.backends.rendering import render_template
from srngen.export.build import Build
from srngen.export.derivation import derivation
from srngen.export.folder import INDEX
from srngen.export.stream import stream_files
from srngen.runtime.initial import initial_values

_INITIAL_DOC = """\
The entry points that open this file are not the network's. They compute only its initial values, as a
network of one step, for initial_state and initial_gradients below. Call those two."""


def render_folder(
    build: Build, backends: Sequence[Backend], weights: Mapping[str, np.ndarray] | None = None
) -> dict[str, str]:
    """The trained `weights` go into the C for real time."""
    kernels = {each.name: build.render(each) for each in backends}
    if "cpu" in kernels:
        kernels["cpu"] |= stream_files(build, weights)
    stem = identifier(build.spec.name)
    files = {name: text for rendered in kernels.values() for name, text in rendered.items()}
    readme = render_template(
        "README.md.j2", build=build, kernels=kernels, stem=stem, trained=weights is not None
    )
    return {INDEX: readme, "derivation.md": derivation(build), f"{stem}_setup.py": _setup(build), **files}


def _setup(build: Build) -> str:
    """The shapes and the initial state. Initial values that are not numbers are a Program of one step."""
    spec, (lowered, wanted) = build.spec, build.lowered()
    # The doc goes into the banner, where it explains the functions that open the file.
    doc = f"{spec.doc.strip()}\n\n{_INITIAL_DOC}"
    numbers, learned, module = initial_values(lowered, wanted, spec.name, doc)
    (program,) = NumpyBackend().render(module, build.dtype).values() if module else [""]

    def shapes(names: Iterable[str]) -> dict[str, tuple[int, ...]]:
        return {name: () if name in build.symbols else build.shapes[name] for name in names}

    return render_template(
        "setup.py.j2",
        module=spec,
        build=build,
        collections={
            "PARAMS": shapes(spec.params),
            "INPUTS": shapes(spec.inputs),
            "STATICS": shapes(spec.statics),
            "OUTPUTS": shapes(var.name for var in spec.outputs),
        },
        frozen=[name for name, param in spec.params.items() if not param.trainable],
        states=lowered.step.states,
        numbers=numbers,
        literal=ArrayPrinter().number,
        program=program,
        learned=learned,
    )
