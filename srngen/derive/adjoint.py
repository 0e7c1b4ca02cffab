"""Reverse mode: the Program that carries cotangents backwards in time."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

from srngen.derive.activity import dependents
from srngen.derive.guards import Guards
from srngen.derive.slopes import chain
from srngen.ir.descriptions import describe
from srngen.ir.graph import spans
from srngen.ir.nodes import (
    CONSTANT,
    STEP,
    Arrange,
    Concat,
    Contract,
    Delay,
    Lookup,
    Map,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Slice,
    Source,
    Variability,
    constant_value,
)
from srngen.ir.program import Program, Result


def adjoint(forward: Program, wanted: Collection[Source], guards: bool = True) -> Program:
    """The gradients of these sources and of the state. It refers to the forward nodes that it needs.

    Without `guards`, which keep 0 * NaN at zero, it reads as it would on paper.
    """
    return _Adjoint(forward, wanted, guards).run()


class _Adjoint:
    def __init__(self, forward: Program, wanted: Collection[Source], guards: bool) -> None:
        self.forward, self.wanted, self.graph = forward, wanted, forward.graph
        self.guards = Guards(forward) if guards else None
        self.active = dependents(forward, [*wanted, *forward.feeds])
        self.terms: dict[Node, list[Node]] = defaultdict(list)
        self.slices: dict[Node, dict[int, list[tuple[int, Node]]]] = defaultdict(lambda: defaultdict(list))

    def run(self) -> Program:
        graph = self.graph
        for result, node in self.forward.results.items():
            given = graph.make(Source, node.shape, STEP, (), "d_outputs", result.name)
            self._add(node, graph.name(given, f"d_{result.name}_out"))
        delays = {}
        for delay, feed in self.forward.feeds.items():
            back = graph.make(Delay, delay.shape, STEP, (), delay.state, delay.start, delay.length, True)
            delays[delay] = graph.name(back, f"d_{delay.state.name}_next")
            self._add(feed, back)

        totals: dict[Node, Node] = {}
        # A value keeps these words where the adjoint computes it again.
        words = describe(self.forward)
        for node, text in words.items():
            graph.describe(node, text)
        for node in reversed(self.forward.nodes):
            if (total := self._total(node)) is not None:
                totals[node] = graph.name(total, f"d_{graph.names[node]}" if node in graph.names else None)
                graph.describe(total, f"d_{words[node]}")
                self._propagate(node, total)

        def gradient(node: Node) -> Node:
            return totals.get(node) or graph.constant(0, node.shape)

        results = {Result(f"d_{x.collection}", x.name, x.variability): gradient(x) for x in self.wanted}
        feeds = {back: gradient(delay) for delay, back in delays.items()}
        return Program(graph, results, feeds, totals).checked()

    def _add(self, node: Node, cotangent: Node, equation: str | None = None) -> None:
        if node in self.active and constant_value(cotangent) != 0:
            self.terms[node].append(self.graph.serves(self._sum_to(cotangent, node.variability), equation))

    def _sum_to(self, cotangent: Node, variability: Variability) -> Node:
        labels = tuple(range(len(cotangent.shape)))
        return (
            self.graph.contract([(cotangent, labels)], labels, variability)
            if cotangent.variability > variability
            else cotangent
        )

    def _total(self, node: Node) -> Node | None:
        graph, terms = self.graph, self.terms[node]
        # A source or a delay has no equation of its own, so it goes with the last one that read it.
        equation = graph.equations.get(node if node.operands or not terms else terms[-1])
        terms = terms + [self._join(node, axis, each) for axis, each in self.slices[node].items()]
        return graph.serves(graph.add(terms), equation) if terms else None

    def _join(self, node: Node, axis: int, slices: list[tuple[int, Node]]) -> Node:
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
            zeros = graph.constant(0, (*node.shape[:axis], high - low, *node.shape[axis + 1 :]))
            parts.append(graph.add([*covering, zeros]))
        return graph.concat(parts, axis)

    def _propagate(self, node: Node, d: Node) -> None:
        for position, x in enumerate(node.operands):
            if x not in self.active:
                continue
            if isinstance(node, Slice):
                self.slices[x][node.axis].append((node.start, d))
            else:
                self._add(x, self._transpose(node, position, d), self.graph.equations.get(node))

    def _transpose(self, node: Node, position: int, d: Node) -> Node:
        graph, x = self.graph, node.operands[position]
        axes = tuple(range(len(x.shape)))
        match node:
            case Map():
                guard = self.guards is not None and self.guards.cover(node)
                return chain(graph, node, position, d, guard, plain=self.guards is None)
            case Contract():
                terms = [(d, node.output), *zip(node.operands, node.inputs, strict=True)]
                del terms[1 + position]
                if self.guards is not None:
                    terms = self.guards.product(node, terms)
                return graph.contract(terms, node.inputs[position], x.variability)
            case Reduce():
                kept = tuple(axis for axis in axes if axis not in node.axes)
                return graph.align(d, kept, axes, dict(enumerate(x.shape)))
            case Concat():
                _, start, stop = spans(node)[position]
                return graph.slice(d, node.axis, start, stop)
            case Reshape():
                return graph.reshape(d, x.shape)
            case Arrange():
                labels = tuple(-1 - i if axis is None else axis for i, axis in enumerate(node.axes))
                summed = graph.contract([(d, labels)], tuple(axis for axis in axes if axis in labels))
                return graph.reshape(summed, x.shape)
            case Lookup():
                return graph.make(Scatter, x.shape, CONSTANT, (d, node.operands[1]))
        raise AssertionError(node)
