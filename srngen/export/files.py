"""The text of each file in a spec's folder."""

from collections.abc import Iterable, Sequence

from srngen.backends.base import Backend
from srngen.backends.names import identifier
from srngen.backends.numpy import NumpyBackend
from srngen.backends.rendering import render_template
from srngen.export.build import Build
from srngen.export.derivation import derivation
from srngen.export.folder import INDEX
from srngen.ir.nodes import constant_value
from srngen.pipeline import make_module


def render_folder(build: Build, backends: Sequence[Backend]) -> dict[str, str]:
    kernels = {each.name: build.render(each) for each in backends}
    stem = identifier(build.spec.name)
    files = {name: text for rendered in kernels.values() for name, text in rendered.items()}
    readme = render_template("README.md.j2", build=build, kernels=kernels, stem=stem)
    return {INDEX: readme, "derivation.md": derivation(build), f"{stem}_setup.py": _setup(build), **files}


def _setup(build: Build) -> str:
    """The shapes and the initial state. Initial values that are not numbers are a Program of one step."""
    spec, (lowered, wanted) = build.spec, build.lowered()
    numbers = {result.name: constant_value(node) for result, node in lowered.initial.results.items()}
    learned = [source for source in wanted if source in lowered.initial.nodes]
    program = ""
    if None in numbers.values():
        module = make_module(
            lowered.initial, lowered.declared, learned or None, NumpyBackend.capabilities, spec.name, spec.doc
        )
        (program,) = NumpyBackend().render(module, build.dtype).values()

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
        numbers={name: str(float(value)) for name, value in numbers.items() if value is not None},
        program=program,
        learned=learned,
    )
