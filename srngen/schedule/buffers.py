"""Buffer assignment: which buffer holds each value of a Program. A backend only lays the buffers out."""

from dataclasses import dataclass
from typing import NamedTuple

from srngen.ir.nodes import CONSTANT, STEP, Delay, Node, Source, Variability, View, row_major
from srngen.ir.program import TAPE, Program
from srngen.ir.signature import Signature
from srngen.schedule.access import Access, access, placements
from srngen.schedule.checkpoints import CHECKPOINT_STEPS
from srngen.schedule.footprint import Footprint

# The collection of the buffers that last only as long as one run of a kernel.
WORK = "work"


@dataclass(frozen=True, eq=False)
class Buffer:
    """Rows of `size` elements: one, one for each sequence, or one for each step of each sequence."""

    size: int
    variability: Variability
    # WORK, TAPE, or the caller's collection that has it under `key`.
    collection: str = WORK
    key: str = ""
    # A delay's history has this many more rows than there are steps.
    extra: int = 0
    # In WORK, the value or the Delay that it is for.
    owner: Node | None = None
    # Checkpoints have a row only for every so many steps.
    interval: int = 1

    @property
    def is_callers(self) -> bool:
        return self.collection not in (TAPE, WORK)

    @property
    def footprint(self) -> Footprint:
        history = Footprint(per_sequence=self.extra * self.size)
        return Footprint.total([Footprint.of(self.size, self.variability), history])


class Rows(NamedTuple):
    """Step t of a value is row `t + shift` of a buffer."""

    buffer: Buffer
    shift: int = 0


TapeBuffers = dict[str, Buffer]


def tape_of(forward: Program) -> TapeBuffers:
    """The buffers that one entry point writes and another reads."""
    checkpoints = {
        name: Buffer(delay.size, STEP, TAPE, name, interval=CHECKPOINT_STEPS)
        for delay, name in forward.checkpoints.items()
    }
    return checkpoints | {
        result.name: Buffer(
            node.size, result.variability, TAPE, result.name, node.length if isinstance(node, Delay) else 0
        )
        for result, node in forward.results.items()
        if result.collection == TAPE
    }


class BufferAssignment:
    """Every value has a buffer, though a backend need not allocate one that it keeps in registers.

    Sources and results lie in the caller's arrays or on the tape. A delay and its feed share a history, in
    which one runs `length` rows ahead of the other. A view has no buffer, and with `in_place` the parts of a
    Concat are computed straight into it.
    """

    def __init__(
        self, program: Program, signature: Signature, tape: TapeBuffers, in_place: bool, batch_lanes: int = 1
    ) -> None:
        self.signature, self.tape = signature, tape
        self._parts = placements(program) if in_place else {}
        self._callers: dict[tuple[str, str], Buffer] = {}
        self._rows: dict[Node, Rows] = {}
        for result, node in program.results.items():
            self._rows[node] = Rows(
                self._given(result.collection, result.name, node.size, result.variability)
            )
            if batch_lanes > 1 and result.collection != TAPE and result.variability != CONSTANT:
                # The caller's array has each lane's elements together.
                self._parts[node] = Access(node, 0, (*row_major(node.shape[:-1]), node.size // batch_lanes))
        for delay, feed in program.feeds.items():
            own = Buffer(delay.size, STEP, extra=delay.length, owner=delay)
            history = self._rows.get(delay, Rows(own)).buffer
            early, late = (feed, delay) if delay.reverse else (delay, feed)
            self._rows |= {early: Rows(history), late: Rows(history, delay.length)}
        for node in program.nodes:
            if isinstance(node, Source):
                buffer = self._given(node.collection, node.name, node.size, node.variability)
                self._rows[node] = Rows(buffer, node.shift)
            elif not isinstance(node, View) and node not in self._parts:
                self._rows.setdefault(node, Rows(Buffer(node.size, node.variability, owner=node)))

    def access(self, node: Node) -> Access:
        """Where a value's elements are, within one row of its buffer."""
        return access(node, self._parts)

    def rows(self, node: Node) -> Rows:
        return self._rows[self.access(node).base]

    def state(self, delay: Delay, written: bool) -> Rows:
        """The `length` rows of the caller's state that a delay starts from, or those that it ends in."""
        collection = self.signature.state(written).name
        size = delay.size * (1 if delay.plane is None else delay.state.shape[-1])
        return Rows(self._given(collection, delay.state.name, size, STEP), delay.start)

    def _given(self, collection: str, key: str, size: int, variability: Variability) -> Buffer:
        if collection == TAPE:
            return self.tape[key]
        return self._callers.setdefault((collection, key), Buffer(size, variability, collection, key))
