"""The kinds of node. Nodes compare by identity; `Graph` makes equal ones the same object."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property

import sympy

Shape = tuple[int, ...]
Labels = tuple[int, ...]


class Variability(IntEnum):
    """How often a value changes. It is also the number of leading axes of its array: none, B, or T and B."""

    CONSTANT = 0
    SEQUENCE = 1
    STEP = 2


CONSTANT, SEQUENCE, STEP = Variability


@cache
def slot(position: int) -> sympy.Symbol:
    """What stands for an operand in a Map's expression."""
    return sympy.Symbol(f"a{position}", real=True)


def position_of(symbol: sympy.Symbol) -> int:
    return int(symbol.name[1:])


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    shape: Shape
    variability: Variability
    operands: tuple["Node", ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def extent(self) -> Variability:
        """The leading axes that computing it runs over. It sums over those that it does not have itself."""
        return max([self.variability, *(operand.variability for operand in self.operands)])

    @property
    def accumulates(self) -> bool:
        return self.variability < self.extent

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.variability.name} {self.shape}>"


@dataclass(frozen=True, eq=False, repr=False)
class Source(Node):
    """`collection[name]` among a call's arrays: "params", "inputs", "d_outputs" or "tape".

    In a Delay's history on the tape, step t is row `t + shift`.
    """

    collection: str
    name: str
    shift: int = 0


@dataclass(frozen=True)
class State:
    """An array of the state: `depth` values of a signal, oldest first."""

    name: str
    shape: Shape
    depth: int
    stacked: bool

    def array_shape(self, batch: int) -> Shape:
        return (self.depth, batch, *self.shape) if self.stacked else (batch, *self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Delay(Node):
    """The value that its feed had `length` steps ago. It starts from, and ends in, rows `start:` of a State.

    Its history has `length + T` rows. Going forward, the first `length` are given, step t reads row t and
    the feed writes row `t + length`. In reverse the last are given, and the two rows change places.
    """

    state: State
    start: int
    length: int
    reverse: bool
    # If it holds only one index along the last axis of its State, that index.
    plane: int | None = None
    # If its axes are in another order than its State's, which of the State's each is.
    order: Labels = ()


@dataclass(frozen=True, eq=False, repr=False)
class Index(Node):
    """0, 1, 2, ... along its one axis."""


@dataclass(frozen=True, eq=False, repr=False)
class Map(Node):
    """A scalar expression of `slot(0)`, `slot(1)`, ..., element by element. All operands have its shape."""

    expr: sympy.Expr


@dataclass(frozen=True, eq=False, repr=False)
class Contract(Node):
    """An einsum, with integers for letters."""

    inputs: tuple[Labels, ...]
    output: Labels

    @property
    def sizes(self) -> dict[int, int]:
        pairs = zip(self.inputs, self.operands, strict=True)
        return {label: size for labels, x in pairs for label, size in zip(labels, x.shape, strict=True)}


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """The "sum" or the "max" over some axes. A max has no derivative; `amax` borrows one."""

    operation: str
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Node):
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """Operands (table, index): each element is the table's at the same place, but at `index` along `axis`.

    The index has the result's shape, and holds whole numbers that are in range.
    """

    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Node):
    """Operands (values, index): a table of zeros, with each value added where a Gather would have read it.

    The index has the shape of the values. In a Lookup's adjoint it is a scalar, and they are one row.
    """

    axis: int = 0

    @property
    def by_rows(self) -> bool:
        return len(self.operands[0].shape) < len(self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Tap(Gather):
    """A Gather along axis 0 from the rows of a history that lie inside its delay: a window.

    The first operand is a Delay or its history on the tape, and index i at step t is row `t + i`.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Deposit(Node):
    """Operands (values, index, own): the adjoint of a delay's Taps, and the feed of its reverse twin.

    At step t it writes `own` to row t of the delay's history, and then adds each value to row `t + index`.
    """

    delay: Delay


@dataclass(frozen=True, eq=False, repr=False)
class Copy(Node):
    """Its operand, in storage of its own. It may be repeated for each sequence or step."""


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    """Elements of its first operand, which a backend reads where they are."""


@dataclass(frozen=True, eq=False, repr=False)
class Slice(View):
    axis: int
    start: int


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(View):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Arrange(View):
    """Transposes and broadcasts: each axis is that axis of the operand, or None. Axes of size 1 are None."""

    axes: tuple[int | None, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(View):
    """Operands (table, symbol): a Gather of the one row `symbol` of a constant table, read in place."""


def base_of(node: Node) -> Node:
    """The node whose elements a view shows."""
    while isinstance(node, View):
        node = node.operands[0]
    return node


def constant_value(node: Node) -> sympy.Expr | None:
    """The number that fills a node, if one does."""
    base = base_of(node)
    return base.expr if isinstance(base, Map) and not base.operands else None


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def row_major(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
