"""For readers of generated code: what to call each value, and the equation that it serves."""

from dataclasses import dataclass

import sympy

from srngen.ir.nodes import Contract, Copy, Delay, Map, Node, Source, View, base_of
from srngen.ir.program import Program


@dataclass(frozen=True)
class Annotations:
    """A backend may add entries for the nodes that it makes itself."""

    # Words that say what a value is. Two values may share them.
    names: dict[Node, str]
    equations: dict[Node, str]
    # The values that the spec names, and their derivatives. Each deserves a statement of its own.
    named: set[Node]

    def history(self, delay: Delay) -> str:
        return f"{'d ' * delay.reverse}{delay.state.name} history"


def annotate(program: Program) -> Annotations:
    graph = program.graph
    return Annotations(_names(program), _equations(program), graph.names.keys() & set(program.nodes))


def _equations(program: Program) -> dict[Node, str]:
    """A value that a pass has made along the way serves the same equation as the first that uses it."""
    known = program.graph.equations
    equations = {node: known[node] for node in program.nodes if node in known}
    for node in reversed(program.nodes):
        if node not in equations and (users := [x for x in program.users[node] if x in equations]):
            equations[node] = equations[users[0]]
    return equations


def _names(program: Program) -> dict[Node, str]:
    """A node that has no name is called after its operands, or else after its user."""
    given, hints = program.graph.names, dict[Node, str]()
    for node in program.nodes:
        parts = [given.get(x) or hints.get(base_of(x), "") for x in node.operands]
        expr = node.expr if isinstance(node, Map) else sympy.S.Zero
        if isinstance(node, Copy) and parts[0] and program.users[node]:
            hints[node] = (
                f"{parts[0]} {'rows' if node.variability > node.operands[0].variability else 'copy'}"
            )
        elif node in given:
            hints[node] = given[node]
        elif isinstance(node, Source):
            hints[node] = node.name
        elif not all(parts) or len(" ".join(parts)) > 20:
            continue
        elif isinstance(node, View):
            hints[node] = f"{parts[0]} view"
        elif expr.is_Function and len(parts) == 1:
            hints[node] = f"{expr.func.__name__.lower()} {parts[0]}"
        elif len(parts) == 2 and (isinstance(node, Contract) or expr.is_Mul):
            hints[node] = " ".join(parts)
    for node in reversed(program.nodes):
        if node not in hints and (users := [hints[x] for x in program.users[node] if x in hints]):
            hints[node] = f"{users[0].removesuffix(' part')} part"
    return hints
