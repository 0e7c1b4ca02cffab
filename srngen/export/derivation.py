"""derivation.md: a spec's equations, and those derived from them, as mathematics."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from srngen.backends.rendering import render_template
from srngen.export.build import Build
from srngen.export.maths.notation import Latex, Plain, Symbol
from srngen.export.maths.outline import Line, Outline
from srngen.export.maths.writer import Writer
from srngen.language.loading import Spec, load
from srngen.language.sizes import show

# In characters of LaTeX: about a page's width, and well under the most that MathJax takes in one formula.
_ROW_LENGTH, _BLOCK_LENGTH = 260, 3000


def derivation(build: Build) -> str:
    outline = Outline(build.spec, build.sizes)
    notation, paper = Latex(outline.names), outline.paper
    blocks = partial(_blocks, Writer(outline, notation))

    def meaning(name: str) -> tuple[str, str]:
        """What the spec calls a symbol, and its kind."""
        if name in paper.constants:
            constant = paper.constants[name]
            return build.spec.aliases.get(constant) or show(constant), "constant"
        declaration = paper.spec.declarations[name]
        returned = any(var.name == name for var in paper.spec.outputs)
        note = ", an output" if returned else "" if getattr(declaration, "trainable", True) else ", frozen"
        if name in paper.parts:
            name = f"{('re', 'im')[paper.parts[name][1]]}({paper.parts[name][0]})"
        return name, type(declaration).__name__ + note

    gradients = outline.gradients
    return render_template(
        "derivation.md.j2",
        build=build,
        symbols=[
            (notation.symbol(Symbol(outline.spelled[name])).code, *meaning(name), show(each.shape))
            for name, each in paper.spec.declarations.items()
        ],
        uses=outline.uses(),
        forward=blocks(outline.forward),
        stepwise=blocks(x for x in gradients if x.symbol.step is not None and not x.condition),
        summed=blocks(x for x in gradients if x.symbol.step is None),
        starting=blocks(x for x in gradients if x.condition),
        learns_start=outline.learns_start,
        online=blocks(outline.online) if any(x.trainable for x in build.spec.params.values()) else [],
    )


class GradientEquations:
    """A spec's gradient at some sizes: mathematics in a notebook, and plain text elsewhere.

    It begins with the forward values that are not Vars.
    """

    def __init__(self, spec: Spec, sizes: Mapping[str, int] | None = None) -> None:
        recurrence = load(spec)
        self.outline = outline = Outline(recurrence, recurrence.sizes(sizes))
        own = {outline.spelled[name] for name in outline.spec.declarations}
        self.lines = [x for x in outline.forward if x.symbol.name not in own] + outline.gradients

    def __repr__(self) -> str:
        return "\n".join(map(Writer(self.outline, Plain(self.outline.names)).write, self.lines))

    def _repr_latex_(self) -> str:
        blocks = (
            r" \\ ".join(x) for x in _blocks(Writer(self.outline, Latex(self.outline.names)), self.lines)
        )
        return "\n\n".join(rf"$$\begin{{aligned}} {rows} \end{{aligned}}$$" for rows in blocks)


def _blocks(writer: Writer, lines: Iterable[Line]) -> list[list[str]]:
    done: list[list[str]] = []
    for row in (row for line in lines for row in _rows(writer.terms(line))):
        if not done or sum(map(len, done[-1])) + len(row) > _BLOCK_LENGTH:
            done.append([])
        done[-1].append(row)
    return done


def _rows(terms: list[str]) -> Iterator[str]:
    """A long sum, broken between its terms."""
    start, indent = 0, ""
    for stop in range(1, len(terms)):
        row = " ".join(terms[start:stop])
        if len(row) > _ROW_LENGTH / 2 and len(" ".join(terms[start:])) > _ROW_LENGTH:
            yield indent + row
            start, indent = stop, r"&\quad "
    yield indent + " ".join(terms[start:])
