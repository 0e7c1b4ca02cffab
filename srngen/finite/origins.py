"""For each node, the sub-expression of the spec that it helps to compute."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy

from srngen.errors import Location
from srngen.ir.annotations import annotate
from srngen.ir.nodes import Node
from srngen.ir.program import Lowered, Program, ancestors
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import show
from srngen.language.tensors import Tensor


class Origin(NamedTuple):
    text: str
    where: Location


class Origins:
    """A Graph hands each node's equation on through passes and to its derivatives.

    So in this one, whose code no one reads, each equation is replaced by the key of an Origin.
    """

    def __init__(self, spec: Recurrence, sizes: Mapping[str, int], lowered: Lowered) -> None:
        self.spec, self.graph = spec, lowered.step.graph
        self._found: dict[str, tuple[sympy.Basic | str, Location]] = {}
        self.graph.equations.clear()
        equations = [spec.written[each.var.name] for each in spec.ordered(sizes)]
        formulas = [(x.value, x.where) for x in equations] + [(x.var.initial, x.var.where) for x in equations]
        seen: set[sympy.Basic] = set()
        for formula, line in formulas:
            for expr, where in self._written(formula, line, seen):
                for part in spec.became.get(expr, (expr,)):
                    if part in lowered.values:
                        self.claim(lowered.values[part], expr, where)

    def claim(self, node: Node, what: sympy.Basic | str, where: Location) -> None:
        """It also gets those of the node's ancestors that nothing has claimed before."""
        known = self.graph.equations
        self._found[key := str(len(self._found))] = what, where
        for each in ancestors([node], lambda x: () if x in known else x.operands):
            self.graph.serves(each, key)

    def keys(self, program: Program) -> dict[Node, str]:
        return annotate(program).equations

    def of(self, key: str) -> Origin:
        what, where = self._found[key]
        aliases = {expr: alias for expr, alias in self.spec.aliases.items() if expr != what}
        return Origin(what if isinstance(what, str) else show(what, aliases), where)

    def _written(
        self, formula: sympy.Basic, where: Location, seen: set[sympy.Basic]
    ) -> Iterator[tuple[sympy.Basic, Location]]:
        """The parts that the spec wrote, innermost first, without the workings of srngen's functions."""
        places = {formula: self._place(formula, where)}

        def parts(expr: sympy.Basic) -> list[sympy.Basic]:
            inner = (expr.arguments or expr.operands) if isinstance(expr, Tensor) else expr.args
            for part in inner:
                if part not in places:
                    places[part] = self._place(part, places[expr])
            return [part for part in inner if part not in seen]

        for expr in ancestors([formula], parts):
            seen.add(expr)
            yield expr, places[expr]

    def _place(self, expr: sympy.Basic, around: Location) -> Location:
        """SymPy's own expressions know no line. They take that of their name, or of what is around them."""
        if isinstance(expr, Tensor):
            return expr.where if expr.operands else around
        if (alias := self.spec.aliases.get(expr)) is None:
            return around
        return Location(self.spec.where.path, line) if (line := _assigned(alias, self.spec.where)) else around


def _assigned(name: str, before: Location) -> int:
    """The last line up to this one that assigns to a name, or 0."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(before.path))))
    except (SyntaxError, ValueError):  # The file may have been edited since.
        return 0
    stores = (x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store) and x.id == name)
    return max((x.lineno for x in stores if x.lineno <= before.line), default=0)
