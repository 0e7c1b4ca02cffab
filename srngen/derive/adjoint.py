"""Reverse mode: the Program that carries cotangents backwards in time."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from srngen.derive.activity import dependents, differentiable
from srngen.derive.guards import Guards
from srngen.derive.slopes import chain
from srngen.ir.descriptions import describe
from srngen.ir.graph import Graph, part_ranges
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Arrange,
    Concat,
    Contract,
    Copy,
    Delay,
    Deposit,
    Gather,
    Lookup,
    Map,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Slice,
    Source,
    Tap,
    Variability,
    constant_value,
    resized,
)
from srngen.ir.program import Program, Result


def adjoint(forward: Program, wanted: Collection[Source], guards: bool = True) -> Program:
    """The gradients of these sources and of the state. It refers to the forward nodes that it needs.

    Where a wanted Static has the name of a Param, that Param gets a gradient for each sequence.
    Without `guards`, which keep 0 * NaN at zero, it reads as it would on paper.
    """
    graph = forward.graph
    origins = {x: held_as(forward, x) or x for x in wanted}
    separate = [origin for x, origin in origins.items() if origin is not x]
    cotangents = _Cotangents(
        forward, [*origins.values(), *forward.feeds], Guards(forward) if guards else None, separate
    )
    for result, node in forward.results.items():
        given = graph.make(Source, node.shape, STEP, (), "d_outputs", result.name)
        cotangents.add(node, graph.name(given, f"d_{result.name}_out"))
    delays = {}
    for delay, feed in forward.feeds.items():
        back = graph.replace(replace(delay, reverse=True), [])
        fed = graph.names.get(feed) if isinstance(feed, Delay) else None
        delays[delay] = graph.name(back, f"d_{fed or delay.state.name}_next")
        cotangents.add(feed, back)
    cotangents.propagate(prefix="d")
    results = {Result(f"d_{x.collection}", x.name, x.variability): cotangents.of(origins[x]) for x in wanted}
    feeds = {back: cotangents.feed(delay, back) for delay, back in delays.items()}
    return Program(graph, results, feeds, cotangents.totals).checked()


def held_as(program: Program, wanted: Source) -> Source | None:
    """The source of that name, if the Program reads it."""
    return next((x for x in program.nodes if isinstance(x, Source) and x.name == wanted.name), None)


def inner_gradient(graph: Graph, scalar: Node, variable: Copy, guards: bool = True) -> Node:
    """Within one step, the gradient of a scalar by a value, as nodes that can be differentiated in turn.

    The scalar was computed from a Copy of the value, which tells it from an equal one that is held fixed.
    """
    result = Result("outputs", "gradient", STEP)
    forward = Program(graph, {result: scalar})
    cotangents = _Cotangents(
        forward, [variable], Guards(forward, smooth=True) if guards else None, smooth=True
    )
    cotangents.add(scalar, graph.constant(1, scalar.shape))
    cotangents.propagate(prefix="grad")
    gradient = Program(graph, {result: cotangents.of(variable)})
    return gradient.rewrite(lambda node, operands: operands[0] if node is variable else None).results[result]


class _Cotangents:
    """The cotangent of each node that depends on some origins: the sum of the terms from its users."""

    def __init__(
        self,
        forward: Program,
        origins: Collection[Node],
        guards: Guards | None,
        separate: Collection[Node] = (),
        smooth: bool = False,
    ) -> None:
        """The cotangents of the `separate` origins are not summed over the batch."""
        self.forward, self.graph, self.guards, self.smooth = forward, forward.graph, guards, smooth
        self.separate = dependents(forward, separate) if separate else set()
        self.active = dependents(forward, origins)
        self.totals: dict[Node, Node] = {}
        self.terms: dict[Node, list[Node]] = defaultdict(list)
        # The cotangents of a node's slices along each axis, with their starts; and those of a delay's Taps.
        self.slices: dict[Node, dict[int, list[tuple[int, Node]]]] = defaultdict(lambda: defaultdict(list))
        self.taps: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
        # The named values of whose cotangent a node is a slice.
        self.wholes: dict[Node, list[Node]] = defaultdict(list)

    def add(self, node: Node, cotangent: Node, equation: str | None = None) -> None:
        if node in self.active and constant_value(cotangent) != 0:
            self.terms[node].append(
                self.graph.serves(self._sum_to(cotangent, self._variability(node)), equation)
            )

    def propagate(self, prefix: str) -> None:
        graph, names = self.graph, self.graph.names
        # A value keeps these words where the adjoint computes it again.
        words = describe(self.forward)
        for node, text in words.items():
            graph.describe(node, text)
        for node in reversed(self.forward.nodes):
            if (total := self._total(node, prefix)) is not None:
                self.totals[node] = graph.name(total, f"{prefix}_{names[node]}" if node in names else None)
                graph.describe(total, f"{prefix}_{words[node]}")
                if node in graph.wholes:
                    self.wholes[total].append(graph.wholes[node])
                self._propagate(node, total)

    def of(self, node: Node) -> Node:
        return self.totals.get(node) or self.graph.constant(0, node.shape)

    def feed(self, delay: Delay, back: Delay) -> Node:
        """What feeds the reverse twin of a delay."""
        if not (taps := self.taps[delay]):
            return self.of(delay)
        values, index = (self.graph.concat(parts, 0) for parts in zip(*taps, strict=True))
        return self.graph.make(Deposit, delay.shape, STEP, (values, index, self.of(delay)), back)

    def _variability(self, node: Node) -> Variability:
        """That of a node's cotangent."""
        return max(node.variability, SEQUENCE) if node in self.separate else node.variability

    def _sum_to(self, cotangent: Node, variability: Variability) -> Node:
        labels = tuple(range(len(cotangent.shape)))
        return (
            self.graph.contract([(cotangent, labels)], labels, variability)
            if cotangent.variability > variability
            else cotangent
        )

    def _total(self, node: Node, prefix: str) -> Node | None:
        graph, terms = self.graph, self.terms[node]
        # A source or a delay has no equation of its own, so it goes with those that read it.
        equations = {graph.equations.get(x) for x in ([node] if node.operands else terms)} - {None}
        if len(equations) > 1:
            equations = {f"The sum over the equations that read {graph.names.get(node, 'it')}."}
        equation = next(iter(equations), None)
        terms = terms + [self._join(node, axis, each, prefix) for axis, each in self.slices[node].items()]
        return graph.serves(graph.add(terms), equation) if terms else None

    def _join(self, node: Node, axis: int, slices: list[tuple[int, Node]], prefix: str) -> Node:
        """The cotangents of slices, side by side."""
        graph = self.graph
        edges = {edge for start, part in slices for edge in (start, start + part.shape[axis])}
        parts = []
        for low, high in pairwise(sorted({0, node.shape[axis], *edges})):
            covering = [
                graph.slice(part, axis, low - start, high - start)
                for start, part in slices
                if start <= low < start + part.shape[axis]
            ]
            zeros = graph.constant(0, resized(node.shape, axis, high - low))
            parts.append(graph.add([*covering, zeros]))
        joined = graph.concat(parts, axis)
        for whole in self.wholes[parts[0]]:
            if whole.shape == joined.shape and all(whole in self.wholes[part] for part in parts):
                graph.name(joined, f"{prefix}_{graph.names[whole]}")
        return joined

    def _propagate(self, node: Node, d: Node) -> None:
        for position in differentiable(node):
            if (x := node.operands[position]) not in self.active:
                continue
            if isinstance(node, Slice):
                self.slices[x][node.axis].append((node.start, d))
            elif isinstance(node, Tap):
                self.taps[x].append((d, node.operands[1]))
            else:
                self.add(x, self._transpose(node, position, d), self.graph.equations.get(node))

    def _transpose(self, node: Node, position: int, d: Node) -> Node:
        graph, x = self.graph, node.operands[position]
        axes = tuple(range(len(x.shape)))
        match node:
            case Map():
                guard = self.guards is not None and self.guards.cover(node)
                return chain(graph, node, position, d, guard, plain=self.guards is None, smooth=self.smooth)
            case Contract():
                terms = [(d, node.output), *zip(node.operands, node.inputs, strict=True)]
                del terms[1 + position]
                if self.guards is not None:
                    terms = self.guards.product(node, terms)
                return graph.contract(terms, node.inputs[position], self._variability(x))
            case Reduce():
                kept = tuple(axis for axis in axes if axis not in node.axes)
                return graph.align(d, kept, axes, dict(enumerate(x.shape)))
            case Concat():
                _, start, stop = part_ranges(node)[position]
                return graph.slice(d, node.axis, start, stop)
            case Reshape():
                return graph.reshape(d, x.shape)
            case Arrange():
                labels = tuple(-1 - i if axis is None else axis for i, axis in enumerate(node.axes))
                summed = graph.contract([(d, labels)], tuple(axis for axis in axes if axis in labels))
                return graph.reshape(summed, x.shape)
            case Gather():
                return graph.scatter(d, node.operands[1], node.axis, x.shape[node.axis], self._variability(x))
            case Scatter():
                return graph.gather(d, node.operands[1], node.axis)
            case Lookup() if x in self.separate:
                row = graph.reshape(d, (1, *d.shape))
                return graph.scatter(
                    row, graph.broadcast(node.operands[1], row.shape), 0, x.shape[0], SEQUENCE
                )
            case Lookup():
                return graph.make(Scatter, x.shape, CONSTANT, (d, node.operands[1]))
        raise AssertionError(node)
