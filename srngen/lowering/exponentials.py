"""Logarithms and quotients of exponentials, computed without the exponentials that would overflow."""

from functools import cache
from typing import NamedTuple

import sympy

from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import Arrange, Map, Node, Reduce, Reshape, Slice, base_of, slot
from srngen.scalars import Sigmoid, Softplus, Surrogate, Where, is_finite

# How many operations below a logarithm or a division an exponential is looked for.
_DEPTH = 16


class Scaled(NamedTuple):
    """`mantissa * exp(exponent)`, where the mantissa is positive and of ordinary size."""

    mantissa: Node
    exponent: Node
    # It is at most about 1, as a probability is, so it can only underflow.
    bounded: bool = False


class Exponentials:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.scaled, self.divided = cache(self._scaled), cache(self._divided)

    def log(self, x: Node) -> Node:
        graph = self.graph
        if found := self.scaled(x, _DEPTH):
            return graph.map(a + b, found.exponent, graph.map(sympy.log(a), found.mantissa))
        return graph.map(sympy.log(a), x)

    def quotient(self, above: Node, below: Node) -> tuple[Node, Node] | None:
        """Both divided by the scale of the second, where that can overflow."""
        bottom = self.scaled(below, _DEPTH)
        if not bottom or bottom.bounded or not (top := self.divided(above, bottom.exponent, _DEPTH)):
            return None
        return top, bottom.mantissa

    def _divided(self, node: Node, exponent: Node, depth: int) -> Node | None:
        """`node / exp(exponent)`, if there are exponentials in it that can take the division."""
        graph = self.graph
        if (found := self.scaled(node, depth)) or not depth:
            return self._rescaled(found, exponent) if found and not found.bounded else None
        if isinstance(node, Reduce) and node.operation == "sum" and exponent.shape == node.shape:
            sizes = dict(enumerate(node.operands[0].shape))
            spread = graph.align(exponent, tuple(i for i in sizes if i not in node.axes), tuple(sizes), sizes)
            summed = self.divided(node.operands[0], spread, depth - 1)
            return summed and graph.rebuild(node, [summed])
        if not isinstance(node, Map) or node.expr.func not in (sympy.Add, sympy.Mul):
            return None
        parts = [self.divided(x, exponent, depth - 1) for x in node.operands]
        if node.expr.is_Mul:
            i = next((i for i, part in enumerate(parts) if part and slot(i) in node.expr.args), None)
            operands = [part if j == i and part else node.operands[j] for j, part in enumerate(parts)]
            return None if i is None else graph.map(node.expr, *operands)
        if not any(parts):
            return None
        scale = graph.map(sympy.exp(a), negative(graph, exponent))
        constant, rest = node.expr.as_independent(*node.expr.free_symbols, as_Add=True)
        terms = [part or graph.map(a * b, x, scale) for part, x in zip(parts, node.operands, strict=True)]
        return graph.map(rest + constant * slot(len(terms)), *terms, scale)

    def _rescaled(self, x: Scaled, exponent: Node) -> Node:
        graph = self.graph
        return graph.map(a * b, x.mantissa, graph.map(sympy.exp(a), graph.map(a - b, x.exponent, exponent)))

    def _scaled(self, node: Node, depth: int) -> Scaled | None:
        graph, one = self.graph, self.graph.constant(1, node.shape)
        if applies(node, sympy.exp(a)):
            return Scaled(one, node.operands[0])
        if applies(node, Sigmoid(a)):
            return Scaled(one, log_sigmoid(graph, node.operands[0]), bounded=True)
        if is_complement_of_sigmoid(node):
            return Scaled(
                one, log_sigmoid(graph, negative(graph, node.operands[0].operands[0])), bounded=True
            )
        sums = isinstance(node, Reduce) and node.operation == "sum"
        arithmetic = isinstance(node, Map) and node.operands and node.expr.func in (sympy.Add, sympy.Mul)
        if not depth or not (sums or arithmetic or isinstance(node, Arrange | Reshape | Slice)):
            return None
        parts = [part for x in node.operands if (part := self.scaled(x, depth - 1))]
        if len(parts) < len(node.operands):
            return None
        if isinstance(node, Reduce):
            return self._total(node, parts[0])
        if isinstance(node, Map):
            return self._sum(node, parts) if node.expr.is_Add else self._product(node, parts)
        mantissa, exponent, bounded = parts[0]
        return Scaled(graph.rebuild(node, [mantissa]), graph.rebuild(node, [exponent]), bounded)

    def _product(self, node: Map, parts: list[Scaled]) -> Scaled | None:
        coefficient, rest = node.expr.as_independent(*node.expr.free_symbols, as_Add=False)
        powers = rest.as_powers_dict()
        if not coefficient.is_positive:
            return None
        exponent = sympy.Add(*(power * base for base, power in powers.items()))
        return Scaled(
            self.graph.map(node.expr, *(part.mantissa for part in parts)),
            self.graph.map(exponent, *(part.exponent for part in parts)),
            all(part.bounded for part in parts) or min(powers.values()) < 0,
        )

    def _sum(self, node: Map, parts: list[Scaled]) -> Scaled | None:
        graph, slots = self.graph, list(map(slot, range(len(parts))))
        constant, bounded = node.expr - sympy.Add(*slots), all(part.bounded for part in parts)
        if constant.is_number and constant.is_positive and not bounded:
            parts = [*parts, Scaled(graph.constant(1), graph.constant(sympy.log(constant)))]
        elif constant != 0:
            return None
        exponents = [part.exponent for part in parts]
        largest = graph.map(sympy.Max(*map(slot, range(len(parts)))), *exponents)
        peak = self._finite(graph.map(Surrogate(a, 0), largest))
        return Scaled(graph.add([self._rescaled(part, peak) for part in parts]), peak, bounded)

    def _total(self, node: Reduce, terms: Scaled) -> Scaled:
        graph, exponent = self.graph, terms.exponent
        if is_less_its_peak(exponent):
            return Scaled(node, graph.constant(0, node.shape), bounded=True)
        # The backends take a maximum over trailing axes.
        axes, sizes = tuple(range(len(exponent.shape))), dict(enumerate(exponent.shape))
        kept = tuple(axis for axis in axes if axis not in node.axes)
        moved = graph.align(exponent, axes, kept + node.axes, sizes)
        peak = self._finite(graph.reduce("max", moved, axes[len(kept) :]))
        mass = graph.reduce("sum", self._rescaled(terms, graph.align(peak, kept, axes, sizes)), node.axes)
        return Scaled(mass, peak, terms.bounded)

    def _finite(self, peak: Node) -> Node:
        return self.graph.map(Where(is_finite(a), a, 0), peak)


def applies(node: Node, expr: sympy.Expr) -> bool:
    return isinstance(node, Map) and node.expr == expr


def is_complement_of_sigmoid(node: Node) -> bool:
    return (applies(node, 1 - a) or applies(node, 1.0 - a)) and applies(node.operands[0], Sigmoid(a))


def is_less_its_peak(node: Node) -> bool:
    """Whether it is `v - max(v)`, with its operands in either order."""
    if not (applies(node, a - b) or applies(node, b - a)):
        return False
    value, peak = map(base_of, node.operands[:: 1 if applies(node, a - b) else -1])
    peak = base_of(peak.operands[0]) if applies(peak, Surrogate(a, b)) else peak
    return isinstance(peak, Reduce) and peak.operation == "max" and base_of(peak.operands[0]) is value


def negative(graph: Graph, node: Node) -> Node:
    return node.operands[0] if applies(node, -a) else graph.map(-a, node)


def log_sigmoid(graph: Graph, node: Node) -> Node:
    return graph.map(-a, graph.map(Softplus(a), negative(graph, node)))


def extreme_of(node: Node) -> Node | None:
    """What a node holds the largest or the smallest elements of, apart from signs."""
    reduced = False
    while True:
        node = base_of(node)
        if isinstance(node, Reduce) and node.operation == "max":
            reduced = True
        elif not (applies(node, -a) or applies(node, Surrogate(a, b))):
            return node if reduced else None
        node = node.operands[0]
