"""Forward mode: the Program that carries tangents along with the state, for `jvp` and for RTRL."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from srngen.derive.activity import dependents, differentiable
from srngen.derive.slopes import chain
from srngen.ir.graph import EQUAL, Term
from srngen.ir.lifting import lifted
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Arrange,
    Contract,
    Delay,
    Gather,
    Labels,
    Map,
    Node,
    Shape,
    Slice,
    Source,
    State,
    base_of,
    constant_value,
    resized,
)
from srngen.ir.program import Lowered, Program, Result, ancestors

# The axes that an Arrange drops have size 1, and one label serves for all of them.
_DROPPED = -1000


@dataclass(frozen=True)
class Direction:
    """A change of some of a call's arrays.

    For RTRL, along a weight's `rows` axes the change is a Static, its seed. Along each of its other axes, the
    columns, every unit change is followed at once. A tangent has the columns in front of its value's shape.
    """

    name: str
    # Each weight's name, with its row axes.
    rows: tuple[tuple[str, Labels], ...] = ()
    columns: Shape = ()
    # For `jvp`: the Params, Inputs and Statics whose seeds are arrays like themselves. Every state then has a
    # tangent too, and the tangents can be differentiated in their turn.
    seeded: frozenset[str] | None = None

    def of(self, name: str) -> str:
        """What the seed of an array, or the tangent of a state or an output, is called."""
        return f"<d {name} / d {self.name}>"


def moved_by(lowered: Lowered, origins: Iterable[Node]) -> set[Node]:
    """The nodes of the step and of the initial values that have a derivative by these."""
    at_start = dependents(lowered.initial, origins)
    learned = {result.name for result, node in lowered.initial.results.items() if node in at_start}
    delays = [delay for delay in lowered.step.feeds if delay.state.name in learned]
    return dependents(lowered.step, [*at_start, *delays])


def with_tangents(lowered: Lowered, directions: Iterable[Direction], outputs: bool = False) -> Lowered:
    """The same recurrence, with a state for each tangent of a state. It has no outputs unless asked."""
    step, initial, graph = lowered.step, lowered.initial, lowered.step.graph
    feeds, starts, results = dict(step.feeds), dict(initial.results), dict(step.results) if outputs else {}
    derivatives: dict[Node, Node] = {}
    declared = lowered.declared
    for direction in directions:
        tangent = _Tangent(lowered, direction)
        declared += tuple(tangent.seeds.values())
        wanted = [
            *step.feeds.values(),
            *initial.results.values(),
            *(step.results.values() if outputs else ()),
        ]
        tangent.derive([*step.feeds, *wanted])
        moved = [delay for delay in step.feeds if delay in tangent.active]
        for delay in moved:
            name, carried = delay.state.name, tangent.of(delay)
            assert isinstance(carried, Delay)
            feeds[carried] = tangent.of(step.feeds[delay])
            start = initial.results[Result("outputs", name, STEP)]
            starts[Result("outputs", direction.of(name), STEP)] = tangent.of(start)
        derivatives |= tangent.whole
        if outputs:
            results |= {replace(x, name=direction.of(x.name)): tangent.of(y) for x, y in step.results.items()}
    step = Program(graph, results, feeds, derivatives).checked()
    return Lowered(step, Program(graph, starts).checked(), declared, lowered.constants)


@dataclass(frozen=True)
class _Factored:
    """A tangent of a weight, or of what is derived from weights: `scale` times a seed and identities.

    It is never multiplied out, since a product that uses it only has to pick elements of its other operands.
    Among the factors' labels, those from 0 up are the value's axes, and those from -1 down the columns.
    """

    scale: Node
    factors: list[Term]


class _Tangent:
    def __init__(self, lowered: Lowered, direction: Direction) -> None:
        self.graph, self.direction, self.columns = lowered.step.graph, direction, direction.columns
        self.column_labels = tuple(-1 - column for column in range(len(self.columns)))
        self.rows = dict(direction.rows)
        sources = [x for x in (*lowered.step.nodes, *lowered.initial.nodes) if isinstance(x, Source)]
        self.smooth = direction.seeded is not None
        self.seeds: dict[Node, Source] = {
            x: self.graph.make(Source, x.shape, x.variability, (), x.collection, direction.of(x.name))
            for x in lowered.declared
            if x.name in (direction.seeded or ())
        }
        weights = [x for x in sources if x.collection == "params" and x.name in self.rows]
        self.active = moved_by(lowered, [*self.seeds, *lowered.step.feeds] if self.smooth else weights)
        self.factored: dict[Node, list[_Factored]] = {}
        self.whole: dict[Node, Node] = {}

    def derive(self, roots: list[Node]) -> None:
        for node in filter(self.active.__contains__, ancestors(roots)):
            positions = [i for i in differentiable(node) if node.operands[i] in self.active]
            if node in self.seeds:
                self.whole[node] = self._named(self.seeds[node], node)
            elif isinstance(node, Source):
                self.factored[node] = [self._seeded(node)]
            elif self._stays_factored(node, positions):
                terms = [(i, term) for i in positions for term in self.factored[node.operands[i]]]
                self.factored[node] = [self._carry(node, position, term) for position, term in terms]
            else:
                self.whole[node] = self._named(self._push(node, positions), node)

    def of(self, node: Node) -> Node:
        if node in self.factored:
            axes = tuple(range(len(node.shape)))
            return self.graph.add([self._product(term, axes, [], axes) for term in self.factored[node]])
        return self.whole.get(node) or self.graph.constant(0, self.columns + node.shape)

    def _named(self, tangent: Node, node: Node) -> Node:
        name = self.graph.names.get(node)
        return self.graph.serves(
            self.graph.name(tangent, name and f"{name}_dot"), self.graph.equations.get(node)
        )

    def _seeded(self, weight: Source) -> _Factored:
        graph, rows = self.graph, self.rows[weight.name]
        shape = tuple(weight.shape[axis] for axis in rows)
        seed = graph.make(Source, shape, SEQUENCE, (), "inputs", self.direction.of(weight.name))
        others = [axis for axis in range(len(weight.shape)) if axis not in rows]
        pairs = zip(others, self.column_labels, strict=True)
        identities = [(graph.identity(weight.shape[axis]), (axis, column)) for axis, column in pairs]
        return _Factored(graph.constant(1, weight.shape), [(self._named(seed, weight), rows), *identities])

    def _stays_factored(self, node: Node, positions: list[int]) -> bool:
        in_place = bool(self.columns) and isinstance(node, Map | Slice | Arrange)
        return (
            in_place
            and node.variability == CONSTANT
            and all(node.operands[i] in self.factored for i in positions)
        )

    def _carry(self, node: Node, position: int, term: _Factored) -> _Factored:
        graph = self.graph
        if isinstance(node, Map):
            return replace(term, scale=chain(graph, node, position, term.scale))
        if isinstance(node, Slice):
            cut, ends = node.axis, (node.start, node.start + node.shape[node.axis])
            factors = [
                (graph.slice(x, own.index(cut), *ends) if cut in own else x, own) for x, own in term.factors
            ]
        else:
            assert isinstance(node, Arrange)
            moved = dict.fromkeys(range(len(term.scale.shape)), _DROPPED)
            moved |= {old: new for new, old in enumerate(node.axes) if old is not None}
            factors = _relabelled(term.factors, moved)
        return _Factored(graph.rebuild(node, [term.scale]), factors)

    def _push(self, node: Node, positions: list[int]) -> Node:
        graph, shape = self.graph, self.columns + node.shape
        if isinstance(node, Delay):
            state = node.state
            carried = State(self.direction.of(state.name), shape, state.depth, state.stacked)
            return graph.make(Delay, shape, STEP, (), carried, node.start, node.length, False)
        if isinstance(node, Contract):
            return graph.add([term for position in positions for term in self._contracted(node, position)])
        if isinstance(node, Gather) and (taken := self._taken(node)):
            return taken
        if isinstance(node, Map):
            terms = [chain(graph, node, i, self.of(node.operands[i]), smooth=self.smooth) for i in positions]
            return graph.broadcast(graph.add(terms), shape)
        # Any other operation is linear in all its operands but an index.
        linear = differentiable(node)
        return lifted(
            graph, node, [self.of(x) if i in linear else x for i, x in enumerate(node.operands)], self.columns
        )

    def _contracted(self, node: Contract, position: int) -> list[Node]:
        """The terms of a product's tangent that come through one operand."""
        others = list(zip(node.operands, node.inputs, strict=True))
        x, labels = others.pop(position)
        if x in self.factored:
            return [self._product(term, labels, others, node.output) for term in self.factored[x]]
        others.insert(position, (self.of(x), self.column_labels + labels))
        return [self.graph.contract(others, self.column_labels + node.output)]

    def _taken(self, node: Gather) -> Node | None:
        """Some rows of a weight, as a product with one-hot vectors, if those are smaller than its tangent."""
        graph, (table, index), axes = self.graph, node.operands, tuple(range(len(node.shape)))
        # A scale may be infinite in a row that is not taken.
        if table not in self.factored or any(constant_value(x.scale) is None for x in self.factored[table]):
            return None
        chosen = graph.map(
            EQUAL, graph.reshape(index, (*index.shape, 1)), graph.index(table.shape[node.axis])
        )
        if base_of(chosen).size >= math.prod(self.columns) * table.size:
            return None
        labels, others = resized(axes, node.axis, len(axes)), [(chosen, (*axes, len(axes)))]
        return graph.add([self._product(term, labels, others, axes) for term in self.factored[table]])

    def _product(self, term: _Factored, labels: Labels, others: list[Term], output: Labels) -> Node:
        """An einsum of a factored tangent. A sum over an identity only renames its label."""
        graph = self.graph
        factors, renamed = [], dict[int, int]()
        for x, each in _relabelled(term.factors, dict(enumerate(labels))):
            summed = len(each) == 2 and each[0] in labels and each[0] not in (*output, *renamed)
            if summed and x is graph.identity(x.shape[1]):
                renamed[each[0]] = each[1]
            else:
                factors.append((x, each))
        terms = _relabelled([*factors, (term.scale, labels), *others], renamed)
        return graph.contract(terms, self.column_labels + output)


def _relabelled(terms: list[Term], new: Mapping[int, int]) -> list[Term]:
    return [(x, tuple(new.get(label, label) for label in labels)) for x, labels in terms]
