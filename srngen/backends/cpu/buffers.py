"""Where each value of a Plan lives in a C function, and the address of one row of it.

A thread works on a group of `nb` sequences from `b0` on, and on `steps` steps from `t0` on. `b` and `t` count
within those.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from srngen.backends.names import Names
from srngen.backends.statements import plus, times
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Delay, Node, Reduce, Scatter, Source, Variability
from srngen.ir.program import Program
from srngen.schedule.access import access, placements
from srngen.schedule.plan import Plan


class Place(Enum):
    CALLER = auto()  # An array that is passed in or returned.
    TAPE = auto()  # Laid out group by group, so that a chunk's rows are adjacent.
    SHARED = auto()  # Constants that all threads read.
    SUM = auto()  # A thread's share of a sum over all sequences.
    TALLY = auto()  # Such a sum that grows row by row. It is kept apart for each chunk, to round less.
    SPILL = auto()  # Where the busy rows of a table of sums set their sums aside. It is never cleared.
    GROUP = auto()  # A row for each sequence of the group.
    CHUNK = auto()  # A row for each step of the chunk, too.


@dataclass(frozen=True)
class Buffer:
    name: str
    place: Place
    variability: Variability
    # The distance between rows.
    pitch: int
    # A history's further steps, and the row at which this value's step 0 is.
    extra: int = 0
    shift: int = 0
    # Its key among the caller's arrays, or on the tape.
    key: tuple[str, str] = ("", "")

    def row(self, t: str = "t", b: str = "b") -> str:
        if self.variability == CONSTANT:
            return self.name
        if self.place == Place.CALLER:
            index = plus(times(plus("t0", t), "B") if self.variability == STEP else 0, "b0", b)
        elif self.place == Place.GROUP:
            index = b
        else:
            index = plus(times(plus("t0" if self.place == Place.TAPE else 0, t, self.shift), "nb"), b)
        return plus(self.name, times(index, self.pitch))


def whole_vectors(size: int, lanes: int) -> int:
    return -(-size // lanes) * lanes


def busy_rows(table: Scatter) -> int:
    """How many rows may set their sums aside. Room for all would double a large table's memory."""
    return min(table.shape[0], 256)


def pitch_of(size: int, lanes: int) -> int:
    """Rows start on a vector's boundary, but not at large powers of two, which share cache sets."""
    if size <= lanes // 2:
        return 1 << (size - 1).bit_length()
    padded = whole_vectors(size, lanes)
    return padded + lanes * (padded % 256 == 0)


@dataclass(frozen=True)
class TapeLayout:
    """A header with the size of a group and the room skipped for alignment, the parameters, and the rest."""

    entries: dict[str, Buffer]
    lanes: int

    @staticmethod
    def of(forward: Program, lanes: int) -> "TapeLayout":
        entries = {}
        for result, node in sorted(forward.results.items(), key=lambda item: item[0].variability):
            if result.collection == "tape":
                pitch = pitch_of(node.size if result.variability == STEP else max(node.size, lanes), lanes)
                extra, key = node.length if isinstance(node, Delay) else 0, ("tape", result.name)
                entries[result.name] = Buffer("", Place.TAPE, result.variability, pitch, extra, key=key)
        # Narrow entries go last, where they cannot put the wide ones off their alignment.
        return TapeLayout(dict(sorted(entries.items(), key=lambda item: item[1].pitch < lanes)), lanes)

    def coefficients(self, before: str | None = None) -> tuple[int, int, int]:
        """(c, s, r): the entries, or those before one, take `c + s * B + r * T * B` elements."""
        names = list(self.entries)
        earlier = [self.entries[name] for name in names[: None if before is None else names.index(before)]]
        constant = sum(each.pitch for each in earlier if each.variability == CONSTANT)
        stepwise = [each for each in earlier if each.variability == STEP]
        constant += 2 * self.lanes if before is None else 0
        return constant, sum(x.extra * x.pitch for x in stepwise), sum(x.pitch for x in stepwise)

    def address(self, buffer: Buffer) -> str:
        constant, per_sequence, per_step = self.coefficients(before=buffer.key[1])
        own = times(f"b0 * ({plus('T', buffer.extra)})", buffer.pitch) if buffer.variability == STEP else 0
        return plus("tape", constant, times("B", per_sequence), times("T * B", per_step), own)


class Buffers:
    def __init__(
        self,
        plan: Plan,
        stored: Iterable[Node],
        overwritten: Collection[Delay],
        tape: TapeLayout,
        names: Names,
    ) -> None:
        """The `overwritten` delays need no history: each step's value replaces the one before."""
        self.plan, self.tape, self.names, self.lanes = plan, tape, names, tape.lanes
        program = plan.program
        self.homes = placements(program)
        self.of = {
            node: self._given(node, x.collection, x.name, x.variability)
            for x, node in program.results.items()
        }
        for delay, feed in program.feeds.items():
            pitch = pitch_of(delay.size, self.lanes)
            if delay in overwritten:
                self.of[delay] = self.of[feed] = Buffer(names(feed, "buffer"), Place.GROUP, STEP, pitch)
                continue
            own = Buffer(names(delay, "history"), Place.CHUNK, STEP, pitch, delay.length)
            early = self.of.get(delay, own)
            late = replace(early, shift=delay.length)
            self.of[delay], self.of[feed] = (late, early) if delay.reverse else (early, late)
        for node in program.nodes:
            if isinstance(node, Source):
                self.of[node] = replace(
                    self._given(node, node.collection, node.name, node.variability), shift=node.shift
                )
        self.of |= {
            node: self._own(node) for node in stored if node not in self.of and node not in self.homes
        }
        # A running sum loses digits, so a long one is set aside every so often, and started again from 0.
        self.totals: dict[Node, Buffer] = {}
        self.counts: dict[Node, Buffer] = {}
        for node, buffer in self.of.items():
            if isinstance(node, Scatter):
                room = whole_vectors(busy_rows(node) * node.operands[0].size, self.lanes)
                self.totals[node] = Buffer(names(node, "totals"), Place.SPILL, node.variability, room)
                room = whole_vectors(node.shape[0] + 1, self.lanes)
                self.counts[node] = Buffer(names(node, "counts"), Place.SUM, node.variability, room)
            elif node.accumulates and node.variability == SEQUENCE:
                self.totals[node] = replace(buffer, name=names(node, "total"))

    def _given(self, node: Node, group: str, name: str, variability: Variability) -> Buffer:
        identifier = self.names.get(
            (group, name), name if group in ("params", "inputs") else f"{group} {name}"
        )
        if group == "tape":
            return replace(self.tape.entries[name], name=identifier)
        return Buffer(identifier, Place.CALLER, variability, node.size, key=(group, name))

    def _own(self, node: Node) -> Buffer:
        name = self.names(node, "buffer")
        if node.variability == CONSTANT:
            summed = Place.TALLY if isinstance(node, Reduce) else Place.SUM
            place = summed if node.accumulates else Place.SHARED
            return Buffer(name, place, node.variability, whole_vectors(node.size, self.lanes))
        stepwise = node.variability == STEP and not self.plan.is_local(node)
        return Buffer(
            name, Place.CHUNK if stepwise else Place.GROUP, node.variability, pitch_of(node.size, self.lanes)
        )

    def at(self, *places: Place) -> list[Buffer]:
        buffers = [*self.of.values(), *self.totals.values(), *self.counts.values()]
        return list({buffer.name: buffer for buffer in buffers if buffer.place in places}.values())

    def base(self, node: Node) -> Buffer:
        return self.of[access(node, self.homes).base]

    def strides(self, node: Node) -> tuple[int, ...]:
        return access(node, self.homes).strides

    def start(self, node: Node, t: str = "t", b: str = "b") -> str:
        """The address of a value's first element in one row; for a look-up, that of the table's."""
        found = access(node, self.homes)
        return plus(self.of[found.base].row(t, b), found.offset)

    def address(self, node: Node, t: str = "t", b: str = "b") -> str:
        found = access(node)
        row = times(self.symbol(found.symbol, t, b), found.symbol_stride) if found.symbol else 0
        return plus(self.start(node, t, b), row)

    def symbol(self, symbol: Node, t: str = "t", b: str = "b") -> str:
        return f"(long)*({self.start(symbol, t, b)})"
