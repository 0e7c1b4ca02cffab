"""What the draws have to reach: each slope of each operation, each branch, and each lag."""

import linecache
import re
from dataclasses import dataclass
from textwrap import shorten

import sympy

from srngen.errors import Location
from srngen.language.composite import walk
from srngen.language.declarations import Declaration, Read
from srngen.language.reductions import Guard
from srngen.language.sizes import show
from srngen.language.tensors import (
    Concat,
    Elementwise,
    Gather,
    Gradient,
    Patches,
    Peak,
    Reshape,
    ScatterAdd,
    Slice,
    Tensor,
    Window,
)
from srngen.scalars import Surrogate
from srngen.verify.branches import Branch, branches_of
from srngen.verify.elementwise import STEPS, operands_of
from srngen.verify.layout import Layout

_WIDTH = 60


@dataclass(frozen=True, eq=False)
class Target:
    """A branch of an expression; its slope by an operand; or, for a Read, the path from an earlier step."""

    expr: sympy.Basic
    # Those whose slopes are at stake. With none, no gradient passes here, and only the value can be wrong.
    operands: tuple[int, ...]
    branch: Branch | None = None


class Targets:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._moving, self._heard = self._find_moving(), self._find_heard()
        guards = [part.operands[0] for part in layout.parts if isinstance(part, Guard)]
        own = {part for part in walk(*guards, into_tensors=False) if part.args}
        # From the outputs towards the inputs.
        self.by_expr = {x: found for x in reversed(layout.parts) if x not in own and (found := self._of(x))}
        self.all = [target for each in self.by_expr.values() for target in each]

    def _of(self, expr: sympy.Basic) -> list[Target]:
        heard, operands = expr in self._heard, operands_of(expr)
        if isinstance(expr, Read):
            return (
                [Target(expr, (0,))]
                if heard and self.layout.lag(expr) and self._is_fed(expr, self._moving)
                else []
            )
        moving = tuple(n for n, operand in enumerate(operands) if heard and operand in self._moving)
        if (branches := branches_of(expr)) and expr.has(Tensor):
            # Where a constant is chosen, the fault to fear is that another operand's slope leaks through.
            return [Target(expr, (x.chosen,) if x.chosen in moving else moving, x) for x in branches]
        if isinstance(expr, Elementwise | Slice | Reshape | Concat | Patches | Window):
            return []
        return [Target(expr, (n,)) for n in _with_slopes(expr) if n in moving]

    def _find_moving(self) -> set[sympy.Basic]:
        """What has a slope by something that has a gradient."""
        moving, known = set[sympy.Basic](), -1
        while known < (known := len(moving)):
            for part in self.layout.parts:
                if isinstance(part, Read):
                    moves = bool(self.layout.lag(part)) or self._is_fed(part, moving)
                elif isinstance(part, Declaration):
                    moves = getattr(part, "trainable", True)
                else:
                    moves = any(operands_of(part)[n] in moving for n in _with_slopes(part))
                if moves:
                    moving.add(part)
        return moving

    def _is_fed(self, read: Read, moving: set[sympy.Basic]) -> bool:
        """Whether what it reads, once computed, has a slope."""
        equation = self.layout.spec.equations.get(read.declaration.name)
        return equation is None or equation.value in moving

    def _find_heard(self) -> set[sympy.Basic]:
        """What the outputs or the final state have a slope by."""
        spec, heard = self.layout.spec, set[sympy.Basic]()
        names = [
            name for name in (*(var.name for var in spec.outputs), *self.layout.depths) if name in spec.vars
        ]
        waiting = [spec.equations[name].value for name in names]
        waiting += [spec.declarations[name].initial for name in self.layout.depths]
        while waiting:
            if (part := waiting.pop()) not in heard:
                heard.add(part)
                waiting += self._feeding(part) if isinstance(part, Gradient) else _sloped(part)
                if isinstance(part, Read) and part.declaration.name in spec.equations:
                    waiting.append(spec.equations[part.declaration.name].value)
        return heard

    def _feeding(self, gradient: Gradient) -> set[sympy.Basic]:
        """What a Gradient is computed from. The slopes in between make its value, which is compared."""
        feeding = {gradient.operands[0]}
        for part in reversed(self.layout.inside(gradient).computed):
            if part in feeding:
                feeding = feeding - {part} | set(_sloped(part))
        return feeding

    def describe(self, target: Target) -> str:
        expr, operands = target.expr, operands_of(target.expr)
        if isinstance(expr, Read):
            return f"{show(expr)}, where it reads a step of the same call"
        if isinstance(expr, Gradient):
            return f"{self._show(expr)}, in its own slope"
        if target.branch:
            subject = self._show(operands[target.branch.subject], expr)
            return f"{self._show(expr)}, {target.branch.text.format(subject)}"
        return f"{self._show(expr)}, in its slope by {self._show(operands[target.operands[0]], expr)}"

    def _show(self, expr: sympy.Basic, within: sympy.Basic | None = None) -> str:
        aliases = {x: name for x, name in self.layout.spec.aliases.items() if x != (within or expr)}
        return shorten(show(expr, aliases).replace("Surrogate", "surrogate"), _WIDTH, placeholder=" ...")

    def lines(self) -> dict[sympy.Basic, Location]:
        """Where each part was written. SymPy records no line, so its own take that of what holds them."""
        lines: dict[sympy.Basic, Location] = {}
        for root, where in self.layout.roots:
            lines.setdefault(root, where)
        for part in reversed(self.layout.parts):
            if isinstance(part, Tensor) and part.operands:
                lines[part] = part.where
            elif alias := self.layout.spec.aliases.get(part):
                lines[part] = _assignment(alias, self.layout.spec.where) or lines[part]
            for operand in operands_of(part):
                lines.setdefault(operand, lines[part])
        return lines


def _with_slopes(expr: sympy.Basic) -> range:
    """The positions of the operands by which its slope is not always zero."""
    count = len(operands_of(expr))
    if isinstance(expr, sympy.Piecewise):
        return range(0, count, 2)
    if isinstance(expr, Surrogate):
        return range(1, 2)
    if isinstance(expr, Gather | ScatterAdd | Gradient):
        return range(1)
    return range(0 if expr.func in STEPS or isinstance(expr, Peak | sympy.im) else count)


def _sloped(expr: sympy.Basic) -> list[sympy.Basic]:
    return [operands_of(expr)[n] for n in _with_slopes(expr)]


def _assignment(name: str, before: Location) -> Location | None:
    """The last line that assigns to a Python name."""
    assigns = re.compile(rf"\s*(\w+, *)*{re.escape(name)}(, *\w+)* *=[^=]").match
    lines = range(before.line, 0, -1)
    return next((Location(before.path, n) for n in lines if assigns(linecache.getline(before.path, n))), None)
