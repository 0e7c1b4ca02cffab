"""Where the buffers of an entry point lie in a C function, and the address of one row of each.

A thread works on a group of `nb` sequences from `b0` on, and on a chunk of `steps` steps from `t0` on.
`b` and `t` count within those. A group has at most `group` sequences, and a chunk at most `chunk` steps.
Where the lanes run along the batch, all of these count vectors of sequences, of which the caller has `batch`.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from srngen.backends.affine import Affine, variable, variables
from srngen.backends.arena import Arena
from srngen.backends.names import Names
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Concat, Delay, Node, Variability
from srngen.ir.program import TAPE
from srngen.schedule.buffers import Buffer
from srngen.schedule.checkpoints import CHECKPOINT_STEPS
from srngen.schedule.costs import WIDEST
from srngen.schedule.footprint import Footprint
from srngen.schedule.module import EntryPoint

T, B, batch, t, b, t0, b0, nb, steps, group, chunk = variables("T B batch t b t0 b0 nb steps group chunk")
Index = Affine | int


class Place(Enum):
    CALLER = auto()  # An array that is passed in or returned.
    TAPE = auto()  # Laid out group by group, so that a chunk's rows are adjacent.
    SHARED = auto()  # Constants that all threads read.
    SUM = auto()  # A thread's share of a sum over all sequences.
    THREAD = auto()  # Any other constant of which each thread has its own.
    GROUP = auto()  # A row for each sequence of the group.
    TILE = auto()  # One tile of a value that stays within its nest, at one step or at each of a chunk's.
    CHUNK = auto()  # A row for each step of the chunk, too.
    TURNED = auto()  # The rows of a chunk, turned so that they lie along memory.
    MEMBER = auto()  # A chunk's rows, of which each member of a team has its own.


@dataclass(frozen=True)
class HostBuffer:
    name: str
    place: Place
    variability: Variability
    # The distance between rows.
    size: int
    # The rows that a history has for each sequence, beyond one for each step.
    extra: int = 0
    # The schedule's buffer, unless the backend has added this one.
    assigned: Buffer | None = None
    # In the caller's array, how many of its `batch` sequences make one row.
    batch_lanes: int = 1
    # For a tile, the most rows that it has. For checkpoints, how many steps lie between two.
    steps: int = 1

    @property
    def slides(self) -> bool:
        """Whether it is a history that holds just one chunk, and moves on through its room after each."""
        return self.place == Place.CHUNK and self.extra > 0

    @property
    def is_result(self) -> bool:
        """Whether it is a sum that the first thread takes in the caller's array."""
        return self.place == Place.SUM and self.assigned is not None

    @property
    def footprint(self) -> Footprint:
        if self.place == Place.GROUP:
            return Footprint(per_sequence=self.size)
        if self.place == Place.TURNED:
            return Footprint(3 * WIDEST * self.size, self.extra * self.size, self.size)
        if self.place == Place.TILE:
            return Footprint(self.size, 0, self.size * (self.steps > 1))
        if self.steps > 1:
            return Footprint(0, self.size, whole_vectors(-(-self.size // self.steps), WIDEST))
        # With twice the room, a history is copied back to the start only once in `extra` steps.
        extra = 2 * self.extra - 1 if self.slides else self.extra
        return Footprint.total([Footprint.of(self.size, self.variability), Footprint(0, extra * self.size)])

    @property
    def step_stride(self) -> Affine | int:
        """The distance from a sequence's row to its next."""
        return (B if self.place == Place.CALLER else nb) * self.size if self.variability == STEP else 0

    def row(self, step: Index = t, sequence: Index = b) -> Affine:
        index: Index = sequence
        if self.variability == CONSTANT:
            index = 0
        elif self.place == Place.TILE:
            index = step if self.steps > 1 else 0
        elif self.steps > 1:
            index = t0 // self.steps * nb + sequence
        elif self.batch_lanes > 1:
            earlier = (t0 + step) * batch if self.variability == STEP else 0
            return (
                variable(self.name) + earlier * (self.size // self.batch_lanes) + (b0 + sequence) * self.size
            )
        elif self.place == Place.CALLER:
            index = ((t0 + step) * B if self.variability == STEP else 0) + b0 + sequence
        elif self.variability == STEP and self.place != Place.GROUP:
            index = (t0 + step if self.place == Place.TAPE else step) * nb + sequence
        return variable(self.name) + index * self.size


def whole_vectors(size: int, lanes: int) -> int:
    return -(-size // lanes) * lanes


def pitch_of(size: int, variability: Variability, lanes: int) -> int:
    """Rows start on a vector's boundary, but not at large powers of two, which share cache sets."""
    padded = whole_vectors(size, lanes)
    if variability == CONSTANT:
        return padded
    return 1 << (size - 1).bit_length() if size <= lanes // 2 else padded + lanes * (padded % 256 == 0)


class TapeLayout:
    """A header with the size of a group and the room skipped for alignment, and then the buffers."""

    def __init__(self, entry: EntryPoint, lanes: int) -> None:
        names = Names({}, suffix="_kept")
        self.buffers = {
            x: HostBuffer(
                names.get(x, x.key),
                Place.TAPE,
                x.variability,
                pitch_of(x.size, x.variability, lanes),
                x.extra,
                steps=x.interval,
            )
            for x in entry.buffers.tape.values()
        }
        self.arena = Arena(self.buffers.values(), lanes, T, B)
        self.footprint = Footprint.total([self.arena.footprint, Footprint(2 * lanes)])
        constant, *each = self.footprint
        self.for_caller = Footprint(constant, *(size // entry.batch_lanes for size in each))
        self.size = self.arena.size + 2 * lanes

    def start(self, buffer: HostBuffer) -> Affine:
        """Where the current group's rows start, from the end of the header."""
        rows = {CONSTANT: Affine(), SEQUENCE: b0, STEP: b0 * (T + buffer.extra)}[buffer.variability]
        if buffer.steps > 1:
            rows = b0 * ((T + (buffer.steps - 1)) // buffer.steps)
        return self.arena.starts[buffer] + rows * buffer.size


@dataclass(frozen=True)
class Scope:
    """The statements of one C function, by the point at which they run, and the buffers they use."""

    code: dict[str, list[str]]
    buffers: list[HostBuffer]

    def at(self, *places: str) -> list[HostBuffer]:
        return at(self.buffers, *(Place[place] for place in places))

    @property
    def reads_arguments(self) -> bool:
        return any(x.place in (Place.CALLER, Place.TAPE) or x.is_result for x in self.buffers)


class Buffers:
    """Gives each buffer of the schedule's assignment a place, and notes those that the code refers to."""

    def __init__(
        self, entry: EntryPoint, overwritten: Collection[Delay], tape: TapeLayout, names: Names, lanes: int
    ) -> None:
        """The `overwritten` delays need no history: each step's value replaces the one before."""
        self.plan, self.assignment, self.overwritten = entry.plan, entry.buffers, overwritten
        self.names, self.lanes, self.batch_lanes = names, lanes, entry.batch_lanes
        self._placed = dict(tape.buffers)
        self._used: dict[HostBuffer, None] = {}
        results = entry.program.results.values()
        self._summed_results = {
            entry.buffers.rows(x).buffer for x in results if x.accumulates and x.variability == CONSTANT
        }

    def scope(self, write: Callable[[], dict[str, list[str]]]) -> Scope:
        """A function of its own, which may be written in the middle of another."""
        outer, self._used = self._used, {}
        code = write()
        used, self._used = list(self._used), outer
        return Scope(code, used)

    def use(self, buffer: HostBuffer) -> Affine:
        self._used[buffer] = None
        return variable(buffer.name)

    def of(self, node: Node) -> HostBuffer:
        return self.placed(self.assignment.rows(node).buffer)

    def placed(self, buffer: Buffer) -> HostBuffer:
        if buffer not in self._placed:
            self._placed[buffer] = self._place(buffer)
        return self._placed[buffer]

    def strides(self, node: Node) -> tuple[int, ...]:
        return self.assignment.access(node).strides

    def start(self, node: Node, step: Index = t, sequence: Index = b) -> Affine:
        """The address of a value's first element in one row; for a look-up, that of the table's."""
        self.use(buffer := self.of(node))
        row = buffer.row(step + self.assignment.rows(node).shift, sequence)
        return row + self.assignment.access(node).offset

    def address(self, node: Node, step: Index = t, sequence: Index = b) -> Affine:
        found = self.assignment.access(node)
        row = self.symbol(found.symbol, step, sequence) * found.symbol_stride if found.symbol else 0
        return self.start(node, step, sequence) + row

    def symbol(self, symbol: Node, step: Index = t, sequence: Index = b) -> Affine:
        return variable(f"(long)*({self.address(symbol, step, sequence)})")

    def _place(self, buffer: Buffer) -> HostBuffer:
        variability, owner = buffer.variability, buffer.owner
        if owner is None:
            assert buffer.collection != TAPE
            name = self.names.get(buffer, f"{buffer.collection} {buffer.key}")
            if buffer in self._summed_results:
                return HostBuffer(
                    name, Place.SUM, CONSTANT, whole_vectors(buffer.size, self.lanes), 0, buffer
                )
            lanes = 1 if variability == CONSTANT else self.batch_lanes
            return HostBuffer(name, Place.CALLER, variability, buffer.size, 0, buffer, lanes)
        extra = 0 if owner in self.overwritten else buffer.extra
        if tile := self._as_tile(owner):
            return tile
        if variability == CONSTANT:
            place = Place.SUM if owner.accumulates else Place.SHARED
        elif isinstance(owner, Delay):
            place = Place.CHUNK if extra else Place.GROUP
        else:
            place = Place.CHUNK if variability == STEP and not self.plan.is_local(owner) else Place.GROUP
        if isinstance(owner, Delay):
            role = "history" if extra else "carried"
            name = self.names.get(buffer, f"{self.names.hint(self.plan.program.feeds[owner])} {role}")
        else:
            name = self.names(owner, "buffer")
        return HostBuffer(name, place, variability, pitch_of(buffer.size, variability, self.lanes), extra)

    def _as_tile(self, owner: Node) -> HostBuffer | None:
        """A value that only its own nest reads needs room for one tile of one sequence."""
        plan, program = self.plan, self.plan.program
        replayed = program.reverse and owner in program.checkpoints
        value = program.feeds[owner] if replayed and isinstance(owner, Delay) else owner
        if (
            not (section := plan.section_of.get(value))
            or not (nest := section.nest)
            or owner.variability != STEP
        ):
            return None
        parts = value.operands if isinstance(value, Concat) else ()
        sharers = [*parts, *(x for each in (owner, value, *parts) for x in plan.readers[each])]
        sections = [plan.section_of[x] for x in sharers]
        if any(x.nest is not nest for x in sections) or nest.sums_tiles(value):
            return None
        rows = CHECKPOINT_STEPS + 1 if replayed or any(x is not section for x in sections) else 1
        size = whole_vectors(owner.size // math.prod(nest.counts), self.lanes)
        return HostBuffer(self.names(value, "tile"), Place.TILE, STEP, size, steps=rows)


def at(buffers: Iterable[HostBuffer], *places: Place) -> list[HostBuffer]:
    """The buffers that lie in any of these places, in the order of the places."""
    distinct = dict.fromkeys(buffers)
    return [buffer for place in places for buffer in distinct if buffer.place == place]
