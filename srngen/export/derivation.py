"""derivation.md: a spec's equations, and those derived from them, as mathematics."""

from collections.abc import Iterable

from srngen.backends.base import render_template
from srngen.export.build import Build
from srngen.export.maths.notation import Latex, Symbol
from srngen.export.maths.outline import Line, Outline
from srngen.export.maths.writer import Writer
from srngen.language.sizes import show

# MathJax gives up on a formula of much over five thousand characters.
_BLOCK_LENGTH = 3000


def derivation(build: Build) -> str:
    outline = Outline(build.spec, *build.lowered(dense=True))
    notation = Latex(outline.names)
    writer = Writer(outline, notation)

    def blocks(lines: Iterable[Line]) -> list[list[str]]:
        done: list[list[str]] = []
        for equation in map(writer.write, lines):
            if not done or sum(map(len, done[-1])) + len(equation) > _BLOCK_LENGTH:
                done.append([])
            done[-1].append(equation)
        return done

    def kind(name: str) -> str:
        declaration = build.spec.declarations[name]
        returned = any(var.name == name for var in build.spec.outputs)
        note = ", an output" if returned else "" if getattr(declaration, "trainable", True) else ", frozen"
        return type(declaration).__name__ + note

    gradients = outline.gradients
    return render_template(
        "export/derivation.md.j2",
        build=build,
        symbols=[
            (notation.symbol(Symbol(outline.spelled[name])).code, name, kind(name), show(each.shape))
            for name, each in build.spec.declarations.items()
        ],
        forward=blocks(outline.forward),
        stepwise=blocks(x for x in gradients if x.symbol.step is not None and not x.condition),
        summed=blocks(x for x in gradients if x.symbol.step is None),
        starting=blocks(x for x in gradients if x.condition),
        learns_start=outline.learns_start,
        online=blocks(outline.online) if any(x.trainable for x in build.spec.params.values()) else [],
    )
