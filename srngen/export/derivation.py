"""derivation.md: a spec's equations, and those derived from them, as mathematics."""

import re
from collections.abc import Iterable, Iterator

from srngen.backends.rendering import render_template
from srngen.export.build import Build
from srngen.export.maths.notation import Latex, Symbol
from srngen.export.maths.outline import Line, Outline
from srngen.export.maths.writer import Writer
from srngen.language.sizes import show

# In characters of LaTeX: about a page's width, and well under the most that MathJax takes in one formula.
_ROW_LENGTH, _BLOCK_LENGTH = 260, 3000
_NESTING = re.compile(r"(?P<opening>[{[]|\\left\b\S|\\begin)|(?P<closing>[]}]|\\right\b\S|\\end)| (?=[+-] )")


def derivation(build: Build) -> str:
    outline = Outline(build.spec, *build.lowered(dense=True))
    notation = Latex(outline.names)
    writer = Writer(outline, notation)

    def blocks(lines: Iterable[Line]) -> list[list[str]]:
        done: list[list[str]] = []
        for row in (row for line in lines for row in _rows(writer.write(line))):
            if not done or sum(map(len, done[-1])) + len(row) > _BLOCK_LENGTH:
                done.append([])
            done[-1].append(row)
        return done

    def kind(name: str) -> str:
        declaration = build.spec.declarations[name]
        returned = any(var.name == name for var in build.spec.outputs)
        note = ", an output" if returned else "" if getattr(declaration, "trainable", True) else ", frozen"
        return type(declaration).__name__ + note

    gradients = outline.gradients
    return render_template(
        "derivation.md.j2",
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


def _rows(equation: str) -> Iterator[str]:
    """A long sum, broken between its terms."""
    depth, start, indent = 0, 0, ""
    for token in _NESTING.finditer(equation):
        depth += {"opening": 1, "closing": -1, None: 0}[token.lastgroup]
        between_terms = not token.lastgroup and not depth
        if between_terms and token.start() - start > _ROW_LENGTH / 2 and len(equation) - start > _ROW_LENGTH:
            yield indent + equation[start : token.start()]
            start, indent = token.end(), r"&\quad "
    yield indent + equation[start:]
