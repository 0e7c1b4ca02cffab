"""For compiled backends: each Contract becomes a strided matrix product, or else a map and a sum."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Arrange,
    Contract,
    Labels,
    Lookup,
    Map,
    Node,
    Reshape,
    Source,
    Variability,
    base_of,
    row_major,
)
from srngen.ir.program import TAPE, Program
from srngen.schedule.access import access, is_dense, joint_stride
from srngen.schedule.tiles import MIN_TILE

# With fewer columns than this, dot products fill a vector or a warp better than a matrix product does.
_NARROW = 4


@dataclass(frozen=True)
class Product:
    """`out[g, m, n] = sum over k of left[g, m, k] * right[g, k, n]`, in each row.

    A Contract that accumulates sums over the rows too. `right` has unit stride along n, unless it is a
    weight: a constant that meets a varying `left`, and that a backend lays out as it likes.
    """

    node: Contract
    g: Labels
    m: Labels
    n: Labels
    k: Labels

    @property
    def left(self) -> Node:
        return self.node.operands[0]

    @property
    def right(self) -> Node:
        return self.node.operands[1]

    @property
    def has_weight(self) -> bool:
        return self.right.variability == CONSTANT < self.left.variability

    @property
    def reuses_right(self) -> bool:
        """Whether `right` is a weight, or else a matrix that one sequence keeps through all its steps."""
        return self.right.variability < self.left.variability

    def size(self, axes: Labels) -> int:
        return math.prod(self.node.sizes[label] for label in axes)

    def stride(self, side: int, axes: Labels) -> int:
        """The stride of some axes, taken as one, in `left` (side 0), `right` (1) or the result (2)."""
        labels = (*self.node.inputs, self.node.output)[side]
        strides = access(self.node.operands[side]).strides if side < 2 else row_major(self.node.shape)
        stride = _stride_of(labels, strides, axes, self.node.sizes)
        assert stride is not None
        return stride


def product_of(node: Contract) -> Product:
    """The geometry of a Contract that `lower_products` has left."""
    left, right = node.inputs
    return Product(node, *_roles(node.operands[0], left, right, node.output))


def _roles(x: Node, left: Labels, right: Labels, output: Labels) -> tuple[Labels, Labels, Labels, Labels]:
    return (
        tuple(i for i in output if i in left and i in right),
        tuple(i for i in output if i not in right),
        tuple(i for i in output if i not in left),
        _as_stored(x, left, tuple(i for i in left if i not in output)),
    )


def _as_stored(x: Node, labels: Labels, axes: Labels) -> Labels:
    return tuple(sorted(axes, key=lambda label: -access(x).strides[labels.index(label)]))


def _stride_of(labels: Labels, strides: Labels, axes: Labels, sizes: dict[int, int]) -> int | None:
    return joint_stride([sizes[i] for i in axes], [strides[labels.index(i)] for i in axes])


def lower_products(program: Program, chunked: bool = False) -> Program:
    """Also copies what a Reshape or a Lookup needs dense.

    A `chunked` backend runs a product over many steps of a few sequences. It needs their rows evenly spaced,
    so operands in the caller's arrays are copied, and it can treat one sequence's own matrix as a weight.
    """
    graph = program.graph
    copies: dict[Node, Node] = {}

    def dense(x: Node) -> Node:
        """The same values, row-major. Rows of a table are laid out once, rather than at each look-up."""
        if (lookup := _lookup_under(x)) and x.size == lookup.size:
            return graph.lookup(dense(_table_view(graph, x)), lookup.operands[1])
        return copies.get(x) or copies.setdefault(x, graph.copy(x))

    def along_lanes(x: Node) -> Node:
        """A weight that a step would read with a stride is laid out once."""
        strides = access(x).strides
        if max(strides[-1:], default=0) <= 1 or access(x).symbol:
            return x
        varying = [axis for axis, stride in enumerate(strides) if stride]
        compact = dense(graph.arrange(x, varying, tuple(x.shape[axis] for axis in varying)))
        return graph.align(compact, tuple(varying), tuple(range(len(x.shape))), dict(enumerate(x.shape)))

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Reshape | Lookup) and not is_dense(operands[0]):
            return graph.rebuild(node, [dense(operands[0]), *operands[1:]])
        if isinstance(node, Map) and node.variability == STEP and chunked:
            return graph.replace(node, [along_lanes(x) if x.variability < STEP else x for x in operands])
        if isinstance(node, Contract):
            return _lower(graph, node, operands, dense, chunked)
        return None

    return program.rewrite(visit)


def _lookup_under(x: Node) -> Lookup | None:
    while isinstance(x, Arrange | Reshape):
        x = x.operands[0]
    return x if isinstance(x, Lookup) else None


def _table_view(graph: Graph, x: Node) -> Node:
    """The table whose rows are this transposed or reshaped look-up."""
    if isinstance(x, Lookup):
        return x.operands[0]
    table = _table_view(graph, x.operands[0])
    shape = (table.shape[0], *x.shape)
    if isinstance(x, Arrange):
        return graph.arrange(table, [0, *(None if axis is None else axis + 1 for axis in x.axes)], shape)
    return graph.reshape(table, shape)


def _lower(
    graph: Graph,
    node: Contract,
    operands: list[Node],
    dense: Callable[[Node], Node],
    chunked: bool,
) -> Node:
    # The most that a weight, or a sum of products over many rows, may vary.
    fixed = SEQUENCE if chunked and node.extent == STEP else CONSTANT
    sizes, side = node.sizes, _right_side(node, fixed)
    # A vector times a large state is best taken in the loop that makes the state, as a map and a sum.
    smaller, larger = sorted(operands, key=lambda x: x.size)
    shrinks = larger.variability == smaller.variability == STEP and larger.size == math.prod(sizes.values())
    if side is None or (chunked and shrinks and not node.accumulates and larger.size >= MIN_TILE):
        return _as_sum(graph, node, operands, dense)

    left, right = node.inputs[1 - side], node.inputs[side]
    weighted = operands[side].variability <= fixed < operands[1 - side].variability

    def laid_out(x: Node, labels: Labels, roles: list[Labels], unit: bool) -> tuple[Node, Labels]:
        strides = [_stride_of(labels, access(x).strides, axes, sizes) for axes in roles]
        order = sum(roles, ())
        # A product over many rows needs them evenly spaced, which looked-up rows are not.
        if access(x).symbol and (weighted or node.accumulates):
            return graph.copy(graph.align(x, labels, order, sizes)), order
        base, is_weight = base_of(x), weighted and x is operands[side]
        given = isinstance(base, Source) and base.collection != TAPE and base.variability != CONSTANT
        if None in strides or (unit and strides[-1] != 1) or (chunked and given and not is_weight):
            return dense(graph.align(x, labels, order, sizes)), order
        return x, labels

    g, m, n, k = _roles(operands[1 - side], left, right, node.output)
    if node.accumulates:
        # The one result is cheaper to transpose than an operand of every row.
        m, n = _as_stored(operands[1 - side], left, m), _as_stored(operands[side], right, n)
    first, left = laid_out(operands[1 - side], left, [g, m, k], unit=False)
    second, right = laid_out(operands[side], right, [g, k, n], unit=not weighted)
    shape = tuple(sizes[label] for label in g + m + n)
    product = graph.make(Contract, shape, node.variability, (first, second), (left, right), g + m + n)
    return graph.align(graph.name(product, graph.names.get(node)), g + m + n, node.output, sizes)


def _as_sum(graph: Graph, node: Contract, operands: list[Node], dense: Callable[[Node], Node]) -> Node:
    """The largest operand that varies is read in order. A weight is laid out to follow it."""
    sizes, terms = node.sizes, list(zip(operands, node.inputs, strict=True))
    (_, first), (other, second) = sorted(
        terms, key=lambda term: (term[0].variability == CONSTANT, -term[0].size)
    )
    labels = (*(label for label in second if label not in first), *first)
    if other.variability == CONSTANT:
        order = tuple(label for label in labels if label in second)
        weight = graph.align(other, second, order, sizes)
        terms[terms.index((other, second))] = weight if is_dense(weight) else dense(weight), order
    product = graph.map(a * b, *(graph.align(x, each, labels, sizes) for x, each in terms))
    summed = [axis for axis, label in enumerate(labels) if label not in node.output]
    total = graph.reduce("sum", product, summed, node.variability)
    return graph.align(total, tuple(i for i in labels if i in node.output), node.output, sizes)


def _right_side(node: Contract, fixed: Variability) -> int | None:
    """Which operand's own axes should run along the lanes of a matrix product; None if neither's should."""
    own = [tuple(i for i in node.output if i not in node.inputs[1 - side]) for side in range(2)]
    widths = [math.prod(node.sizes[label] for label in labels) for labels in own]
    if node.accumulates:
        # The result is transposed only once, so the wider side can go along the lanes.
        natural = int(node.output[-1:] == own[1][-1:])
        side = natural if widths[natural] >= min(widths[1 - natural], 16 * _NARROW) else 1 - natural
        over_rows = node.variability <= fixed and node.operands[0].variability == node.operands[1].variability
        return side if over_rows and widths[side] > 1 else None
    side = next((side for side in range(2) if own[side] and own[side][-1] == node.output[-1]), -1)
    if side < 0 or widths[side] < _NARROW:
        return None
    x, labels = node.operands[side], node.inputs[side]
    # A matrix that varies is not worth transposing for a single vector.
    in_place = access(x).strides[labels.index(own[side][-1])] == 1
    movable = base_of(x).variability <= fixed or widths[1 - side] >= _NARROW
    return side if in_place or movable else None
