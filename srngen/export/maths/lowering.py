"""Equations on paper as Programs, which are only for reading: no backend could run them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import sympy

from srngen.export.maths.paper import Along, Spread
from srngen.export.maths.positions import first_row, is_natural
from srngen.ir.graph import EQUAL, Graph, a, b, part_ranges
from srngen.ir.nodes import STEP, Arrange, Concat, Copy, Deposit, Index, Map, Node, resized
from srngen.ir.program import Program, ancestors
from srngen.language import tensors
from srngen.language.recurrence import Recurrence
from srngen.lowering.equations import Lowering, concrete_shape
from srngen.scalars import Surrogate

K = TypeVar("K")


class StandIn(Surrogate):
    """A Surrogate that the spec did not write. It is dropped once the calculus is done."""


@dataclass(frozen=True, eq=False, repr=False)
class Overlap(Node):
    """A window's adjoint: the sum over k of its operand's row k, at step `t - first - k` if there is one."""

    first: int


class PaperLowering(Lowering):
    """No index is checked and nothing is guarded. A Reduce may be a "min", an "argmax" or a "logsumexp"."""

    guards = False

    def __init__(self, spec: Recurrence, sizes: Mapping[str, int]) -> None:
        super().__init__(spec, sizes, ())
        # For each outermost `grad`: the scalar, and what it is differentiated by.
        self.gradients: dict[Node, tuple[Node, Node]] = {}

    def _tensor(self, tensor: tensors.Tensor) -> Node:
        if isinstance(tensor, tensors.Gradient) and not self.variables:
            scalar, variable = map(self._whole, tensor.operands)
            self.gradients[node := super()._tensor(tensor)] = scalar, variable
            return node
        if not isinstance(tensor, Along | Spread | tensors.Gather | tensors.ScatterAdd):
            return super()._tensor(tensor)
        graph, shape = self.graph, concrete_shape(tensor, self.sizes)
        if isinstance(tensor, Along):
            return graph.reshape(
                self._along(tensor.function, self.value(*tensor.operands), tensor.axes), shape
            )
        x, index = map(self.value, tensor.operands)
        if isinstance(tensor, tensors.ScatterAdd):
            return graph.scatter(x, graph.arrange(index, (0, *[None] * len(shape[1:])), x.shape), 0, shape[0])
        axis = tensor.axis
        if isinstance(tensor, Spread):
            x, index = (graph.broadcast(each, resized(shape, axis, index.shape[axis])) for each in (x, index))
            return graph.scatter(x, index, axis, shape[axis])
        if isinstance(x, Index) and not is_natural(index):
            return graph.map(sympy.Mod(a, x.size), index)
        return graph.gather(
            graph.broadcast(x, resized(shape, axis, x.shape[axis])), graph.broadcast(index, shape), axis
        )

    def _along(self, function: str, v: Node, axes: tuple[int, ...]) -> Node:
        """Each has the slope of a sum with the weights that a textbook gives."""
        graph, sizes = self.graph, dict(enumerate(v.shape))

        def spread(reduced: Node) -> Node:
            return graph.align(reduced, tuple(i for i in sizes if i not in axes), tuple(sizes), sizes)

        def fixed(x: Node) -> Node:
            return graph.map(StandIn(a, 0), x)

        def total(x: Node) -> Node:
            return graph.reduce("sum", x, axes)

        operation = {"amax": "max", "amin": "min", "argmax": "argmax"}.get(function, "logsumexp")
        value = graph.reduce(operation, fixed(v), axes)
        if value.size == v.size:
            number = {"argmax": 0, "log_softmax": 0, "softmax": 1}.get(function)
            return v if number is None else graph.constant(number, v.shape)
        if function == "argmax":
            return value
        if operation != "logsumexp":
            reaches = graph.map(EQUAL, fixed(v), spread(value))
            weights = graph.map(a / b, reaches, spread(total(reaches)))
            result = graph.map(StandIn(a, b), value, total(graph.map(a * b, weights, v)))
        elif self.variables:
            # Inside `grad` the weights have a slope of their own.
            result = graph.map(
                StandIn(a, b), value, graph.map(sympy.log(a), total(graph.map(sympy.exp(a), v)))
            )
        else:
            weights = graph.map(sympy.exp(a), graph.map(a - b, fixed(v), spread(value)))
            result = graph.map(StandIn(a, b), value, total(graph.map(a * b, weights, v)))
        if function not in ("softmax", "log_softmax"):
            return result
        logarithm = graph.map(a - b, v, spread(result))
        return graph.map(sympy.exp(a), logarithm) if function == "softmax" else logarithm


class Tidy:
    """Takes out of derived Programs what served only the calculus or the kernels."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._done = graph, dict[Node, Node]()

    def __call__(self, node: Node) -> Node:
        for each in ancestors([node], lambda x: () if x in self._done else x.operands):
            if each not in self._done:
                self._done[each] = self._made(each, [self._done[x] for x in each.operands])
        return self._done[node]

    def values(self, nodes: Mapping[K, Node]) -> dict[K, Node]:
        return {key: self(node) for key, node in nodes.items()}

    def program(self, program: Program) -> Program:
        derivatives = {self(origin): self(node) for origin, node in program.derivatives.items()}
        results, feeds = self.values(program.results), self.values(program.feeds)
        return replace(program, results=results, feeds=feeds, derivatives=derivatives)

    def _made(self, node: Node, operands: list[Node]) -> Node:
        graph = self.graph
        if isinstance(node, Copy):
            # It keeps a value that is only compared, so the stop_gradient under it says nothing.
            (x,) = operands
            return graph.rebuild(x, x.operands[0].operands) if isinstance(x, Arrange) else x.operands[0]
        if isinstance(node, Map) and isinstance(node.expr, StandIn):
            return graph.broadcast(graph.map(node.expr.args[0], *operands), node.shape)
        if not isinstance(node, Deposit):
            return graph.rebuild(node, operands)
        values, index, own = operands
        windows = part_ranges(index) if isinstance(index, Concat) else [(index, 0, index.shape[0])]
        sums = [
            graph.make(Overlap, node.shape, STEP, (graph.slice(values, 0, start, stop),), first_row(rows))
            for rows, start, stop in windows
        ]
        return graph.add([*sums, own])
