"""Where each value of a Program lives in device memory: in a caller's array, on the tape, or in `work`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from srngen.backends.names import Names
from srngen.backends.statements import plus, times
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Delay, Node, Shape, Source, Variability
from srngen.ir.program import Program
from srngen.schedule.access import access, placements

TAPE, WORK = "tape", "work"
# (c, s, r) stands for c + s * B + r * T * B elements.
Extent = tuple[int, int, int]


@dataclass(eq=False)
class Buffer:
    """Rows of `size` elements: one, one for each sequence, or one for each step of each sequence."""

    name: str
    size: int
    variability: Variability
    # TAPE, WORK, or the dict of the caller's that has it under `key`.
    collection: str = WORK
    key: str = ""
    # A history's further steps.
    extra: int = 0
    # For partial sums, the number of rows.
    chunks: int = 0

    @property
    def is_callers(self) -> bool:
        return self.collection not in (TAPE, WORK)

    @property
    def is_optional(self) -> bool:
        """Whether the caller may leave it out, for zeros. The kernel then gets a null pointer."""
        return self.collection in ("state", "d_state")

    @property
    def extent(self) -> Extent:
        if self.chunks or self.variability == CONSTANT:
            return self.size * (self.chunks or 1), 0, 0
        return (0, self.size, 0) if self.variability == SEQUENCE else (0, self.extra * self.size, self.size)


@dataclass(frozen=True)
class Ref:
    """A value's elements: `offset + sum(index * strides)` in a row of a buffer, `shift` steps on."""

    buffer: Buffer
    strides: Shape
    offset: int = 0
    shift: int | str = 0
    # A look-up adds `symbol * symbol_stride`.
    symbol: "Ref | None" = None
    symbol_stride: int = 0
    # Each of a loop's blocks has a place of its own, so far from the next one's.
    part_stride: int = 0


class Arena:
    """Buffers end to end in one flat array, ordered so that each is as aligned as its rows are."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.starts: dict[Buffer, Extent] = {}
        self.extent: Extent = (0, 0, 0)
        for buffer in sorted(dict.fromkeys(buffers), key=lambda each: -math.gcd(each.size, 32)):
            self.starts[buffer] = self.extent
            constant, per_sequence, per_row = map(sum, zip(self.extent, buffer.extent, strict=True))
            self.extent = (constant, per_sequence, per_row)


def elements(extent: Extent) -> str:
    """An expression that C and Python read alike."""
    return plus(extent[0], times("B", extent[1]), times("T * B", extent[2]))


def tape_of(forward: Program) -> dict[str, Buffer]:
    """The tape's entries, which the forward and backward passes share."""
    names = Names({}, suffix="_kept")
    return {
        result.name: Buffer(
            names.get(result, result.name.removesuffix(" history")),
            node.size,
            result.variability,
            TAPE,
            extra=node.length if isinstance(node, Delay) else 0,
        )
        for result, node in forward.results.items()
        if result.collection == TAPE
    }


class Memory:
    def __init__(self, program: Program, tape: dict[str, Buffer], names: Names) -> None:
        self.tape, self.names, self.homes = tape, names, placements(program)
        self._callers: dict[tuple[str, str], Buffer] = {}
        # For each node that is no view: its buffer, and the step at which its own step 0 lies.
        self._places: dict[Node, tuple[Buffer, int]] = {}
        for result, node in program.results.items():
            self._places[node] = self.given(result.collection, result.name, node.size, result.variability), 0
        for delay, feed in program.feeds.items():
            own = Buffer(names(delay, "history"), delay.size, STEP, extra=delay.length)
            history, _ = self._places.get(delay, (own, 0))
            early, late = (feed, delay) if delay.reverse else (delay, feed)
            self._places |= {early: (history, 0), late: (history, delay.length)}
        for node in program.nodes:
            if isinstance(node, Source):
                self._places[node] = (
                    self.given(node.collection, node.name, node.size, node.variability),
                    node.shift,
                )

    def given(self, group: str, key: str, size: int, variability: Variability) -> Buffer:
        if group == TAPE:
            return self.tape[key]
        name = self.names.get((group, key), key if group in ("params", "inputs") else f"{group} {key}")
        return self._callers.setdefault((group, key), Buffer(name, size, variability, group, key))

    def ref(self, node: Node) -> Ref:
        found = access(node, self.homes)
        base = found.base
        if base not in self._places:
            self._places[base] = Buffer(self.names(base, "buffer"), base.size, base.variability), 0
        buffer, shift = self._places[base]
        symbol = self.ref(found.symbol) if found.symbol else None
        return Ref(buffer, found.strides, found.offset, shift, symbol, found.symbol_stride)
