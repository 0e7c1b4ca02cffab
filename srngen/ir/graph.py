"""The only maker of nodes. It shares equal ones and keeps each in a normal form."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, count
from typing import Any, TypeVar

import numpy as np
import sympy

from srngen.ir.nodes import (
    CONSTANT,
    STEP,
    Arrange,
    Concat,
    Contract,
    Copy,
    Gather,
    Index,
    Labels,
    Lookup,
    Map,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Shape,
    Slice,
    Source,
    Tap,
    Variability,
    constant_value,
    position_of,
    resized,
    slot,
)
from srngen.scalars import Where

N = TypeVar("N", bound=Node)
Term = tuple[Node, Labels]

a, b = slot(0), slot(1)
EQUAL = Where(sympy.Eq(a, b), 1, 0)


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Any] = {}
        # For readers of generated code: the spec's name for a node or its derivative, words for a node that
        # has been differentiated or is a derivative, and the equation that a node serves. See annotations.py.
        self.names: dict[Node, str] = {}
        self.descriptions: dict[Node, str] = {}
        self.equations: dict[Node, str] = {}
        # For a node that is computed in place of a slice of a named value: that value.
        self.wholes: dict[Node, Node] = {}
        self.symbols: dict[Node, Node] = {}

    def fork(self) -> "Graph":
        """One with the same nodes and names, to which neither adds for the other."""
        twin = Graph()
        vars(twin).update({name: dict(table) for name, table in vars(self).items()})
        return twin

    def make(self, kind: type[N], *fields: Any) -> N:
        if (node := self._nodes.get(key := (kind, *fields))) is None:
            node = self._nodes[key] = kind(*fields)
        return node

    def name(self, node: N, name: str | None) -> N:
        if name and constant_value(node) is None:
            self.names.setdefault(node, name)
        return node

    def describe(self, node: N, words: str | None) -> N:
        if words and node.operands:
            self.descriptions.setdefault(node, words)
        return node

    def serves(self, node: N, equation: str | None) -> N:
        if equation and node.operands:
            self.equations.setdefault(node, equation)
        return node

    def like(self, node: N, original: Node) -> N:
        """Give a node the name and the equation of the one that it stands for."""
        self.describe(self.name(node, self.names.get(original)), self.descriptions.get(original))
        return self.serves(node, self.equations.get(original))

    def source(self, collection: str, name: str, shape: Shape, variability: Variability) -> Source:
        return self.name(self.make(Source, shape, variability, (), collection, name), name)

    def constant(self, value: Any, shape: Shape = ()) -> Node:
        return self.broadcast(self.make(Map, (), CONSTANT, (), sympy.sympify(value)), shape)

    def index(self, size: int) -> Node:
        return self.make(Index, (size,), CONSTANT, ())

    def one_hot(self, symbol: Node, size: int) -> Node:
        node = self.map(EQUAL, symbol, self.index(size))
        self.symbols[node] = symbol
        return node

    def identity(self, size: int) -> Node:
        return self.map(EQUAL, self.arrange(self.index(size), (0, None), (size, size)), self.index(size))

    def copy(self, x: Node, variability: Variability | None = None) -> Node:
        node = Copy(x.shape, x.variability if variability is None else variability, (x,))
        return self.like(node, x)

    def map(self, expr: sympy.Expr, *operands: Node) -> Node:
        """Apply an expression of slots, with NumPy's broadcasting."""
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        expr, used = _substitute(expr, tuple(constant_value(x) for x in operands))
        wide = [self.broadcast(operands[position], shape) for position in used]
        if not wide:
            return self.constant(expr, shape)
        if expr == a:
            return wide[0]
        # Compute once along any axis over which every operand is only repeated.
        varying = [
            axis
            for axis, size in enumerate(shape)
            if size == 1 or any(not isinstance(x, Arrange) or x.axes[axis] is not None for x in wide)
        ]
        small = tuple(shape[axis] for axis in varying)
        narrow = tuple(self.arrange(x, varying, small) for x in wide)
        node = self.make(Map, small, max(x.variability for x in narrow), narrow, expr)
        return self.arrange(node, [_find(varying, axis) for axis in range(len(shape))], shape)

    def add(self, terms: Sequence[Node]) -> Node:
        return self.map(sympy.Add(*map(slot, range(len(terms)))), *terms)

    def where(self, flag: Node, then: Node, otherwise: Node) -> Node:
        return self.map(Where(sympy.Ne(a, 0), b, slot(2)), flag, then, otherwise)

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return self.arrange(x, [None] * (len(shape) - len(x.shape)) + list(range(len(x.shape))), shape)

    def arrange(self, x: Node, axes: Iterable[int | None], shape: Shape) -> Node:
        axes = tuple(None if axis is None or x.shape[axis] == 1 else axis for axis in axes)
        if isinstance(x, Arrange):
            return self.arrange(x.operands[0], [None if i is None else x.axes[i] for i in axes], shape)
        if shape == x.shape and all(axis == i or shape[i] == 1 for i, axis in enumerate(axes)):
            return x
        return self.make(Arrange, shape, x.variability, (x,), axes)

    def align(self, x: Node, labels: Labels, wanted: Labels, sizes: dict[int, int]) -> Node:
        """Arrange a value whose axes have these labels so that they have the wanted ones."""
        return self.arrange(x, [_find(labels, label) for label in wanted], tuple(sizes[i] for i in wanted))

    def reshape(self, x: Node, shape: Shape) -> Node:
        if isinstance(x, Reshape):
            return self.reshape(x.operands[0], shape)
        if (value := constant_value(x)) is not None:
            return self.constant(value, shape)
        long = [axis for axis, size in enumerate(x.shape) if size != 1]
        if [x.shape[axis] for axis in long] == [size for size in shape if size != 1]:
            return self.arrange(x, [None if size == 1 else long.pop(0) for size in shape], shape)
        return self.make(Reshape, shape, x.variability, (x,))

    def slice(self, x: Node, axis: int, start: int, stop: int) -> Node:
        shape = resized(x.shape, axis, stop - start)
        if shape == x.shape:
            return x
        if isinstance(x, Slice) and x.axis == axis:
            return self.slice(x.operands[0], axis, x.start + start, x.start + stop)
        if isinstance(x, Arrange):
            inner, source = x.axes[axis], x.operands[0]
            return self.arrange(
                source if inner is None else self.slice(source, inner, start, stop), x.axes, shape
            )
        if isinstance(x, Tap) and axis == 0:
            return self.tap(x.operands[0], self.slice(x.operands[1], 0, start, stop))
        if isinstance(x, Concat) and x.axis == axis:
            overlaps = [
                (part, max(start - low, 0), min(stop, high) - low) for part, low, high in part_ranges(x)
            ]
            return self.concat([self.slice(part, axis, i, j) for part, i, j in overlaps if i < j], axis)
        return self.make(Slice, shape, x.variability, (x,), axis, start)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        flat = [p for x in parts for p in (x.operands if isinstance(x, Concat) and x.axis == axis else [x])]
        if len(flat) == 1:
            return flat[0]
        shape = resized(flat[0].shape, axis, sum(x.shape[axis] for x in flat))
        return self.make(Concat, shape, max(x.variability for x in flat), tuple(flat), axis)

    def gather(self, table: Node, index: Node, axis: int) -> Node:
        if (value := constant_value(table)) is not None:
            return self.constant(value, index.shape)
        if table.shape[axis] == 1:
            return self.broadcast(table, index.shape)
        if isinstance(table, Index):
            return index
        if _repeats(index, axis):
            return self.broadcast(self.gather(table, self.slice(index, axis, 0, 1), axis), index.shape)
        return self.make(Gather, index.shape, max(table.variability, index.variability), (table, index), axis)

    def tap(self, history: Node, index: Node) -> Node:
        if _repeats(index, 0):
            return self.broadcast(self.tap(history, self.slice(index, 0, 0, 1)), index.shape)
        return self.make(Tap, index.shape, STEP, (history, index), 0)

    def scatter(
        self, values: Node, index: Node, axis: int, length: int, variability: Variability | None = None
    ) -> Node:
        """Like a contraction, it may sum over the steps, or the batch too."""
        shape, extent = resized(values.shape, axis, length), max(values.variability, index.variability)
        if constant_value(values) == 0:
            return self.constant(0, shape)
        variability = extent if variability is None else min(variability, extent)
        return self.make(Scatter, shape, variability, (values, index), axis)

    def lookup(self, table: Node, symbol: Node) -> Node:
        return self.make(Lookup, table.shape[1:], symbol.variability, (table, symbol))

    def reduce(
        self, operation: str, x: Node, axes: Iterable[int], variability: Variability | None = None
    ) -> Node:
        axes, variability = (
            tuple(sorted(axes)),
            x.variability if variability is None else min(variability, x.variability),
        )
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        if variability == x.variability and math.prod(shape) == x.size:
            return self.reshape(x, shape)
        if isinstance(x, Reduce) and x.operation == operation and not axes:
            return self.reduce(operation, x.operands[0], x.axes, variability)
        return self.make(Reduce, shape, variability, (x,), operation, axes)

    def contract(self, terms: Sequence[Term], output: Labels, variability: Variability | None = None) -> Node:
        """An einsum. It sums over the steps, or the batch too, if it is to vary less than its operands."""
        sizes = {label: size for x, labels in terms for label, size in zip(labels, x.shape, strict=True)}
        terms = self._plain_terms(terms, sizes)
        present = [label for _, labels in terms for label in labels]
        extent = max(x.variability for x, _ in terms)
        variability = extent if variability is None else min(variability, extent)

        # Sum first over what only one operand has.
        for position, (x, labels) in enumerate(terms):
            lone = [axis for axis, i in enumerate(labels) if present.count(i) == 1 and i not in output]
            others = [other.variability for other, _ in terms[:position] + terms[position + 1 :]]
            kept = tuple(label for axis, label in enumerate(labels) if axis not in lone)
            terms[position] = (self.reduce("sum", x, lone, max([variability, *others])), kept)

        found = tuple(label for label in output if label in present and sizes[label] != 1)
        product = self._product(self._plain_terms(terms, sizes), found, variability, sizes)
        repeats = math.prod(size for i, size in sizes.items() if i not in present and i not in output)
        return self.align(self.map(repeats * a, product), found, output, sizes)

    def _plain_terms(self, terms: Sequence[Term], sizes: dict[int, int]) -> list[Term]:
        """Without transposition, broadcasting, axes of size 1, or a label twice on one operand."""
        plain: list[Term] = []
        for x, labels in terms:
            x = self.reshape(x, tuple(size for size in x.shape if size != 1))
            labels = tuple(label for label in labels if sizes[label] != 1)
            if isinstance(x, Arrange):
                kept = sorted((axis, i) for axis, i in zip(x.axes, labels, strict=True) if axis is not None)
                labels = tuple(label for _, label in kept)
                x = self.reshape(x.operands[0], tuple(sizes[label] for label in labels))
            distinct: list[int] = []
            for label in labels:
                if label in distinct:
                    sizes[twin := max(sizes) + 1] = sizes[label]
                    plain.append((self.identity(sizes[label]), (label, twin)))
                distinct.append(twin if label in distinct else label)
            plain.append((x, tuple(distinct)))
        return plain

    def _product(
        self, terms: list[Term], output: Labels, variability: Variability, sizes: dict[int, int]
    ) -> Node:
        summed = any(label not in output for _, labels in terms for label in labels)
        extent = max(x.variability for x, _ in terms)
        outer = variability < extent and all(len(labels) < len(output) for _, labels in terms)
        if len(terms) == 1 or (len(terms) == 2 and not summed and not outer):
            factors = [self.align(x, labels, output, sizes) for x, labels in terms]
            return self.reduce(
                "sum", self.map(a * b, *factors) if factors[1:] else factors[0], (), variability
            )
        fresh = count()
        relabel = {i: next(fresh) for i in dict.fromkeys(output + sum((labels for _, labels in terms), ()))}
        inputs = tuple(tuple(relabel[i] for i in labels) for _, labels in terms)
        shape, operands = tuple(sizes[i] for i in output), tuple(x for x, _ in terms)
        return self.make(Contract, shape, variability, operands, inputs, tuple(range(len(output))))

    def rebuild(self, node: Node, operands: Sequence[Node]) -> Node:
        """The same operation on other operands."""
        if tuple(operands) == node.operands:
            return node
        variability = node.variability if node.accumulates else None
        match node:
            case Map():
                return self.map(node.expr, *operands)
            case Contract():
                return self.contract(list(zip(operands, node.inputs, strict=True)), node.output, variability)
            case Reduce():
                return self.reduce(node.operation, operands[0], node.axes, variability)
            case Concat():
                return self.concat(operands, node.axis)
            case Slice():
                return self.slice(operands[0], node.axis, node.start, node.start + node.shape[node.axis])
            case Reshape():
                return self.reshape(operands[0], node.shape)
            case Arrange():
                return self.arrange(operands[0], node.axes, node.shape)
            case Tap():
                return self.tap(*operands)
            case Gather():
                return self.gather(operands[0], operands[1], node.axis)
            case Scatter() if not node.by_rows:
                return self.scatter(operands[0], operands[1], node.axis, node.shape[node.axis], variability)
            case Copy():
                return self.copy(operands[0], node.variability)
        return self.replace(node, operands)

    def replace(self, node: N, operands: Sequence[Node]) -> N:
        """`rebuild` with no simplification, for operands of the same shapes and variabilities."""
        fields = [getattr(node, field.name) for field in dataclasses.fields(node)]
        return self.make(type(node), node.shape, node.variability, tuple(operands), *fields[3:])


def part_ranges(concat: Concat) -> list[tuple[Node, int, int]]:
    """Each part, with where it starts and stops."""
    stops = list(accumulate(part.shape[concat.axis] for part in concat.operands))
    return list(zip(concat.operands, [0, *stops], stops, strict=False))


def _repeats(x: Node, axis: int) -> bool:
    return isinstance(x, Arrange) and x.axes[axis] is None and x.shape[axis] > 1


def _find(items: Sequence[int], item: int) -> int | None:
    return items.index(item) if item in items else None


@lru_cache(maxsize=4096)
def _substitute(expr: sympy.Expr, values: tuple[sympy.Expr | None, ...]) -> tuple[sympy.Expr, list[int]]:
    """Write known operands into an expression, and number those that it still uses from 0."""
    known = {slot(position): value for position, value in enumerate(values) if value is not None}
    expr = sympy.sympify(expr).xreplace(known)
    used = sorted(position_of(symbol) for symbol in expr.free_symbols)
    return expr.xreplace({slot(old): slot(new) for new, old in enumerate(used) if old != new}), used
