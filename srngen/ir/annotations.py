"""For readers of generated code: what to call each value, and the equation that it serves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from srngen.ir.descriptions import describe
from srngen.ir.nodes import (
    Delay,
    Node,
)
from srngen.ir.program import Program, ancestors


@dataclass(frozen=True)
class Annotations:
    """A backend may add entries for the nodes that it makes itself."""

    # Words that say what a value is. Two values may share them.
    names: dict[Node, str]
    equations: dict[Node, str]
    # The values that the spec names, and their derivatives. Each deserves a statement of its own.
    named: set[Node]
    # The place of each node in its Program. Nothing is computed from a later one.
    order: dict[Node, int]

    def history(self, delay: Delay) -> str:
        return f"{'d ' * delay.reverse}{delay.state.name} history"

    def by_equation(self, nodes: Sequence[Node]) -> Iterator[tuple[str, list[Node]]]:
        """The statements, gathered by equation. An equation recurs only if another must come in between."""
        own = set(nodes)
        first = min((self.order[x] for x in nodes if x in self.order), default=0)

        def between(node: Node) -> tuple[Node, ...]:
            return () if node in own or self.order.get(node, first) < first else node.operands

        needs = {x: own.intersection(ancestors(x.operands, between)) for x in nodes}
        waiting: dict[str, list[Node]] = {}
        for node in nodes:
            waiting.setdefault(self.equations.get(node, ""), []).append(node)
        done: set[Node] = set()

        def ready(equation: str) -> list[Node]:
            run: dict[Node, None] = {}
            for node in waiting[equation]:
                if all(x in done or x in run for x in needs[node]):
                    run[node] = None
            return list(run)

        while waiting:
            whole = (x for x in waiting if len(ready(x)) == len(waiting[x]))
            if (equation := next(whole, None)) is None:
                equation = next(x for x in waiting if ready(x))
            yield equation, (run := ready(equation))
            done.update(run)
            waiting[equation] = [node for node in waiting[equation] if node not in done]
            if not waiting[equation]:
                del waiting[equation]


def annotate(program: Program) -> Annotations:
    order = {node: place for place, node in enumerate(program.nodes)}
    return Annotations(describe(program), _equations(program), program.graph.names.keys() & order, order)


def _equations(program: Program) -> dict[Node, str]:
    """A value that a pass has made along the way serves the same equation as the first that uses it."""
    known = program.graph.equations
    equations = {node: known[node] for node in program.nodes if node in known}
    for node in reversed(program.nodes):
        if node not in equations and (users := [x for x in program.users[node] if x in equations]):
            equations[node] = equations[users[0]]
    return equations
