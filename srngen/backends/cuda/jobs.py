"""Jobs: the units of work that every kind of kernel is made of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, lru_cache

from srngen.backends.affine import Affine, affine, variable
from srngen.backends.cuda.memory import B, DeviceBuffer, Ref, T
from srngen.ir.axes import Loop, Run
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Contract,
    Node,
    Reduce,
    Scatter,
    Shape,
    Variability,
)
from srngen.schedule.access import joined

ROWS = {CONSTANT: affine(1), SEQUENCE: B, STEP: T * B}


class Phase(Enum):
    """What an Update does at each entry: one phase of a sum in fixed point, or else a plain addition."""

    CLEAR = auto()
    SCALE = auto()
    ADD = auto()
    FLUSH = auto()
    DIRECT = auto()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Update(Scatter):
    """A share of the work of a Scatter or a Deposit: each value changes the entry that its index picks."""

    phase: Phase
    # Whether several rows share a table.
    mixes_rows: bool


@dataclass(frozen=True, eq=False)
class Job:
    """Work over some axes, in each of some rows. Every Ref has a stride along each of those axes.

    Each axis has a role, which is also the variable that counts through all axes of that role: "i" if it is
    kept and "j" if it is summed, or "g", "m", "n" and "k" in a matrix product. A Gather's table is among the
    `reads`, under the Gather itself.
    """

    sizes: Shape
    roles: str
    nodes: list[Node]
    reads: dict[Node, Ref]
    writes: dict[Node, Ref]
    extent: Variability
    rows: Affine
    # The axis that a loop divides among blocks.
    unit: int | None = None

    @property
    def is_product(self) -> bool:
        return isinstance(self.nodes[0], Contract)

    @property
    def scatters_rows(self) -> bool:
        return isinstance(last := self.nodes[-1], Scatter) and last.by_rows

    @cached_property
    def totals(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @cached_property
    def inputs(self) -> list[Ref]:
        return [*self.reads.values(), *(ref.symbol for ref in self.reads.values() if ref.symbol)]

    @cached_property
    def refs(self) -> list[Ref]:
        return [*self.inputs, *self.writes.values()]

    @cached_property
    def loop(self) -> Loop:
        return Loop(self.sizes, [ref.walk for ref in self.inputs], [ref.walk for ref in self.writes.values()])

    @cached_property
    def direct_refs(self) -> list[Ref]:
        return [ref for ref in self.refs if ref.direct]

    @cached_property
    def needs(self) -> list[Ref]:
        """What has to have been written before it runs: its inputs, and the tables that it updates."""
        return [*self.inputs, *(ref for ref in self.writes.values() if ref.pick)]

    @property
    def accesses(self) -> list[tuple[DeviceBuffer, bool]]:
        """Each buffer that it uses, with whether it writes to it."""
        return [(ref.buffer, number >= len(self.inputs)) for number, ref in enumerate(self.refs)]

    @property
    def mixes_rows(self) -> bool:
        """Whether a row of its result depends on other rows than the same one of its operands."""
        last = self.nodes[-1]
        sums_rows = last.mixes_rows if isinstance(last, Update) else last.accumulates
        return sums_rows or any(ref.buffer.splits for ref in self.inputs)

    @cached_property
    def sums_neighbours(self) -> bool:
        """Whether threads that each took a whole total would read far apart, where a team would not."""

        def spacing(role: str, ref: Ref) -> float:
            return next((stride for _, stride in self.runs(role, ref.strides)), math.inf)

        return any(0 < spacing("j", ref) < spacing("i", ref) for ref in self.reads.values())

    @property
    def instructions(self) -> int:
        """About how many instructions one element takes."""
        return 3 * len(self.nodes) + 2 * len(self.refs)

    def count(self, roles: str) -> int:
        return _count(self.sizes, self.roles, roles)

    def runs(self, role: str, strides: Shape) -> list[Run]:
        axes = zip(self.sizes, self.roles, strides, strict=False)
        return joined((size, stride) for size, each, stride in axes if each == role)

    def index(self, strides: Shape) -> Affine:
        """`sum(index * strides)`, in the variables of the roles."""
        return sum((position(x, self.runs(x, strides)) for x in dict.fromkeys(self.roles)), Affine())

    def moved(self, buffers: Mapping[DeviceBuffer, DeviceBuffer]) -> "Job":
        """The same work, with some of its buffers replaced by others."""

        def move(ref: Ref) -> Ref:
            symbol = ref.symbol and move(ref.symbol)
            return replace(ref, buffer=buffers.get(ref.buffer, ref.buffer), symbol=symbol)

        reads, writes = ({node: move(ref) for node, ref in x.items()} for x in (self.reads, self.writes))
        return replace(self, reads=reads, writes=writes)


@lru_cache(maxsize=1 << 14)
def _count(sizes: Shape, roles: str, counted: str) -> int:
    return math.prod(size for size, role in zip(sizes, roles, strict=True) if role in counted)


def position(counter: str, runs: list[Run]) -> Affine:
    """Where a variable that counts through some runs has got to. The innermost run is the first."""
    total, inner = Affine(), 1
    for number, (size, stride) in enumerate(runs, start=1):
        digit = variable(counter) // inner
        total = (digit % size if number < len(runs) else digit) * stride + total
        inner *= size
    return total
