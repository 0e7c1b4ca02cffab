"""Which values get an equation of their own, and what they are called. The rest are written in place."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import count

from srngen.backends.names import Names
from srngen.derive.adjoint import adjoint
from srngen.derive.tangent import Direction, with_tangents
from srngen.export.maths.forms import needs_indices
from srngen.export.maths.lowering import Overlap, PaperLowering, Tidy
from srngen.export.maths.notation import Mark, Symbol
from srngen.export.maths.paper import on_paper
from srngen.export.maths.positions import first_row, follows_position, is_natural
from srngen.ir.nodes import (
    SEQUENCE,
    STEP,
    Arrange,
    Concat,
    Delay,
    Gather,
    Map,
    Node,
    Reshape,
    Scatter,
    Source,
    Tap,
    Variability,
    View,
    constant_value,
    slot,
)
from srngen.ir.program import Program, ancestors
from srngen.language.recurrence import Recurrence

# The most symbols and operations in a formula that is written in place: once, and any number of times.
_LONG, _SHORT = 24, 3


@dataclass(frozen=True)
class Line:
    """`symbol = node`, perhaps only at some steps."""

    symbol: Symbol
    node: Node
    # The steps for which it holds, if not all: a comparison with t, and its right side.
    condition: tuple[str, int] | None = None


class Outline:
    """The lines of a spec's forward, gradient and RTRL equations."""

    def __init__(self, written: Recurrence, sizes: Mapping[str, int]) -> None:
        self.paper = on_paper(written)
        self.spec = spec = self.paper.spec
        lowered = (lowering := PaperLowering(spec, sizes)).run()
        wanted = [x for x in lowered.declared if getattr(spec.declarations[x.name], "trainable", True)]
        self.names = Names({}, reserved=["t"])
        self.spelled = {name: self.names.get(name, name) for name in [*spec.declarations, *lowered.aliases]}
        weights = [x for x in wanted if x.collection == "params"]
        direction = Direction("θ", tuple((x.name, tuple(range(len(x.shape)))) for x in weights))
        self.tangent_of = {direction.of(name): name for name in spec.declarations}
        self.learns_start = any(x in lowered.initial.nodes for x in wanted)
        self.states, tidy = lowered.step.states, Tidy(lowered.step.graph)
        self.backward = tidy.program(adjoint(lowered.step, wanted, guards=False))
        tangents = with_tangents(lowered, [direction], outputs=True)
        self.tangents, self.starts = tidy.program(tangents.step), tidy.program(tangents.initial)
        self.variables, self.aliases = tidy.values(lowered.variables), tidy.values(lowered.aliases)
        # For the value of each `grad`: the scalar, and what it is differentiated by.
        self.inner = {tidy(node): tuple(map(tidy, given)) for node, given in lowering.gradients.items()}

        values = self._of_names(Mark.VALUE, {node: node for node in self._below(self.variables.values())})
        values += self._starts(Mark.VALUE)
        gradients = self._of_names(Mark.COTANGENT, self.backward.derivatives)[::-1]
        gradients += self._results(tidy.program(adjoint(lowered.initial, wanted, guards=False)))
        online = self._of_names(Mark.TANGENT, self.tangents.derivatives)
        online += self._carried() + self._starts(Mark.TANGENT)
        self.symbols: dict[Node, Symbol] = {}
        for line in [*values, *gradients, *online]:
            timed_alike = (line.node.variability == STEP) == (line.symbol.step is not None)
            if timed_alike and not _is_given(line.node) and constant_value(line.node) is None:
                self.symbols.setdefault(line.node, line.symbol)
        self._name_the_rest([line.node for line in [*values, *gradients, *online]])

        known = set(self._below(line.node for line in values))
        self.forward = self._complete(values, set())
        self.gradients = self._complete(gradients + self._state_gradients(), known)
        self.online = self._complete(online, known)

    def symbol_of(self, node: Node) -> Symbol | None:
        """What a node is written as, unless it is written out."""
        if isinstance(node, Source) and node.collection == "d_state":
            return Symbol(self.names.get(node, f"{self.spelled[node.name]}_start"), Mark.COTANGENT)
        if isinstance(node, Source):
            return self._symbol(
                node.name, Mark.GIVEN if node.collection == "d_outputs" else Mark.VALUE, node.variability
            )
        if isinstance(node, Delay) and not node.reverse:
            return self._delayed(node, Mark.VALUE)
        return self.symbols.get(node) or self.window(node)

    def window(self, node: Node) -> Symbol | None:
        """Consecutive steps of one signal, along the first axis."""
        if isinstance(node, Tap):
            oldest = self.symbol_of(node.operands[0])
            assert oldest and oldest.step is not None
            return replace(oldest, step=oldest.step + first_row(node.operands[1]), count=node.shape[0])
        if not isinstance(node, Concat) or node.axis:
            return None
        joined = None
        for part in node.operands:
            row = isinstance(part, Arrange) and part.shape == (1, *part.operands[0].shape)
            row = row and part is self.backward.graph.reshape(part.operands[0], part.shape)
            steps = self.symbol_of(part.operands[0]) if row else self.window(part)
            if not steps or steps.step is None or steps.count != part.shape[0]:
                return None
            if joined and replace(steps, step=steps.step - joined.count, count=joined.count) != joined:
                return None
            joined = replace(joined, count=joined.count + steps.count) if joined else steps
        return joined

    def parts(self, node: Node) -> Sequence[Node]:
        """What a node's formula is made of. A cotangent from a later step is the formula of that step."""
        return [self.backward.feeds[node]] if isinstance(node, Delay) and node.reverse else node.operands

    def uses(self) -> set[str]:
        """Which of the notations that need explaining its lines have."""
        nodes = ancestors(line.node for line in self.forward)
        found = {
            "indices": any(type(x) in (Gather, Scatter) and not is_natural(x.operands[1]) for x in nodes),
            "windows": any(isinstance(x, Tap) for x in nodes),
            "gradients": self.inner,
            "parts": self.paper.parts,
        }
        return {name for name, used in found.items() if used}

    def _below(self, roots: Iterable[Node]) -> list[Node]:
        """All that has to be written for these to be."""
        below = ancestors(roots)
        return (
            ancestors([*(x for node in below for x in (*self.inner.get(node, ()), node))])
            if self.inner
            else below
        )

    def _symbol(self, name: str, mark: Mark, variability: Variability, step: int = 0) -> Symbol:
        if name in self.tangent_of:
            name, mark = self.tangent_of[name], Mark.TANGENT
        return Symbol(self.spelled[name], mark, step if variability == STEP else None)

    def _offset(self, name: str) -> int:
        return self.spec.offset(self.tangent_of.get(name, name))

    def _newest(self, name: str, mark: Mark, lag: int = 0) -> Symbol:
        return self._symbol(name, mark, STEP, self._offset(name) - lag)

    def _delayed(self, delay: Delay, mark: Mark) -> Symbol:
        return self._newest(delay.state.name, mark, lag=delay.state.depth - delay.start)

    def _of_names(self, mark: Mark, derivatives: dict[Node, Node]) -> list[Line]:
        """A line for each Var, and for each of the spec's other names, that has such a derivative."""
        lines = []
        for name, origin in self.variables.items():
            node, symbol = derivatives.get(origin), self._newest(name, mark)
            if (
                mark == Mark.COTANGENT
                and isinstance(node, Delay)
                and not _overlaps(self.backward.feeds[node])
            ):
                symbol, node = self._newest(name, mark, lag=node.length), self.backward.feeds[node]
            if node and (mark != Mark.COTANGENT or (node.variability == STEP and not _is_given(node))):
                lines.append(Line(symbol, node))
        taken = {line.node for line in lines}
        for alias, origin in self.aliases.items():
            node = derivatives.get(origin)
            if node and node.operands and node not in taken and alias not in self.spec.declarations:
                lines.append(Line(self._symbol(alias, mark, node.variability), node))
                taken.add(node)
        return lines

    def _results(self, initial: Program) -> list[Line]:
        """The gradients, with what flows through the initial values from the starting state's gradient."""
        graph = self.backward.graph

        def from_state(node: Node, _: list[Node]) -> Node | None:
            if isinstance(node, Source) and node.collection == "d_outputs":
                return graph.make(Source, node.shape, SEQUENCE, (), "d_state", node.name)
            return None

        by_start = initial.rewrite(from_state).results
        return [
            Line(
                self._symbol(result.name, Mark.COTANGENT, result.variability),
                graph.add([node, by_start[result]]),
            )
            for result, node in self.backward.results.items()
        ]

    def _state_gradients(self) -> list[Line]:
        return [
            Line(symbol, feed, ("<", delay.length) if delay.length > 1 else ("=", 0))
            for delay, feed in self.backward.feeds.items()
            if (symbol := self._delayed(delay, Mark.COTANGENT)) != self.symbol_of(feed)
        ]

    def _carried(self) -> list[Line]:
        """The tangents of the states and the outputs, which need a line even if they are a seed, or 0."""
        step = self.tangents
        fed = [(x.state.name, feed) for x, feed in step.feeds.items() if x.start + x.length == x.state.depth]
        given = [
            (x.name, y)
            for x, y in step.results.items()
            if not self._offset(x.name) or constant_value(y) is not None
        ]
        return [Line(self._newest(name, Mark.VALUE), x) for name, x in fed + given if name in self.tangent_of]

    def _starts(self, mark: Mark) -> list[Line]:
        return [
            Line(symbol, node, ("<", self._offset(result.name)))
            for result, node in self.starts.results.items()
            if (symbol := self._symbol(result.name, Mark.VALUE, STEP)).mark == mark
        ]

    def _name_the_rest(self, roots: list[Node]) -> None:
        """A long cotangent is named after its value, which then needs a name too."""
        nodes = self._below([*roots, *self.backward.feeds.values()])
        unwieldy = self._unwieldy(nodes, roots)
        values_of, tangents_of = _origins(self.backward), _origins(self.tangents)
        unwieldy |= {values_of[node] for node in unwieldy if node in values_of}
        activations = {x.operands: name for name, x in self.variables.items() if isinstance(x, Map)}
        numbers, used = count(1), set(self.symbols.values())
        for node in (x for x in nodes if x in unwieldy and x not in self.symbols):
            mark = Mark.COTANGENT if node in values_of else Mark.TANGENT
            origin = self.symbols.get(values_of.get(node) or tangents_of.get(node, node))
            step = 0 if node.variability == STEP else None
            symbol = origin and replace(origin, mark=mark, step=None if step is None else origin.step or 0)
            if symbol is None or symbol in used:
                activation = activations.get((node,))
                hint = f"{self.spelled[activation]}_pre" if activation else f"u_{next(numbers)}"
                symbol = Symbol(self.names.get(node, hint), Mark.VALUE, step)
            used.add(self.symbols.setdefault(node, symbol))

    def _unwieldy(self, nodes: list[Node], roots: list[Node]) -> set[Node]:
        """What is too long, or used too often, to write in place."""
        inner = {x: [part for part in self.parts(x) if not self.symbol_of(part)] for x in nodes}
        order = list(TopologicalSorter(inner).static_order())
        unnamed = [x for x in order if not self.symbol_of(x) and constant_value(x) is None]
        # These are written as their operands are.
        silent: set[Node] = {x for x in unnamed if isinstance(x, Arrange | Delay) or _overlaps(x)}
        counts: set[Node] = set()
        for node in nodes:
            if counts.issuperset(node.operands) and follows_position(node):
                counts.add(node)
        uses = Counter(roots)
        for node in reversed(order):
            for part, mentions in self._mentions(node):
                uses[part] += max(uses[node], 1) if node in silent else mentions
        rearranged = {part for x in nodes if isinstance(x, Concat | Reshape) for part in x.operands}
        # Only a whole array can be indexed from its end, and a gradient is of a name by a name.
        tables = (x.operands[0] for x in nodes if type(x) is Gather)
        required = {x.operands[0] if isinstance(x, Arrange) else x for x in tables}
        required.update(x for node in nodes if node in self.inner for x in (node, *self.inner[node]))

        unwieldy, indexed, lengths = set[Node](), set[Node](), dict[Node, int]()
        for node in unnamed:
            length = sum(lengths.get(part, 1) * mentions for part, mentions in self._mentions(node))
            length += not isinstance(node, View | Delay)
            length = 1 if node in counts else length
            by_index = needs_indices(node) or not indexed.isdisjoint(self.parts(node))
            too_long = length > (_LONG if uses[node] == 1 else _SHORT) and node not in silent
            if too_long or node in required or (by_index and node in rearranged):
                unwieldy.add(node)
                continue
            lengths[node] = length
            if by_index:
                indexed.add(node)
        return unwieldy

    def _mentions(self, node: Node) -> list[tuple[Node, int]]:
        if isinstance(node, Map):
            return [(x, node.expr.count(slot(position))) for position, x in enumerate(node.operands)]
        return [(part, 1) for part in self.parts(node) if constant_value(part) != 1]

    def _complete(self, lines: Iterable[Line], known: set[Node]) -> list[Line]:
        """These lines, each after a line for every symbol that it uses at its own step."""
        done: dict[tuple[Symbol, tuple[str, int] | None], Line] = {}
        seen = set(known)
        for line in lines:
            for node in self._below([line.node]):
                if node in self.symbols and node not in seen:
                    seen.add(node)
                    done.setdefault((self.symbols[node], None), Line(self.symbols[node], node))
            done.setdefault((line.symbol, line.condition), line)
        return list(done.values())


def _is_given(node: Node) -> bool:
    return isinstance(node, Source) or (isinstance(node, Delay) and not node.reverse)


def _overlaps(node: Node) -> bool:
    """Whether it adds up earlier steps' windows. It can have no symbol, which is zero past the last step."""
    return any(isinstance(x, Overlap) for x in (node, *node.operands))


def _origins(derived: Program) -> dict[Node, Node]:
    """For each derivative, the first computed value that it was found to be the derivative of."""
    return {
        derivative: origin for origin, derivative in reversed(derived.derivatives.items()) if origin.operands
    }
