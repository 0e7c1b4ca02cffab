"""What the pipeline has to know of a backend, and what it hands to one."""

from dataclasses import dataclass
from typing import NamedTuple

from srngen.ir.annotations import Annotations
from srngen.ir.program import Program
from srngen.ir.signature import Signature
from srngen.schedule.buffers import BufferAssignment
from srngen.schedule.plan import Plan


class Capabilities(NamedTuple):
    # It fuses maps into kernels of its own. Otherwise it calls a library of array operations for each.
    fuses: bool = False
    # It takes a few steps at a time through all sections, so what one hands to the next is still in cache.
    chunks_time: bool = False
    # Its loops keep their values on the chip, where only what the loop itself computes can be written.
    resident_loops: bool = False
    # If its vector lanes are to run along the batch, how many there are.
    batch_lanes: int = 1
    # Its chunks are single steps of one sequence.
    single_steps: bool = False

    @property
    def tiles(self) -> bool:
        """Whether it takes a large state through a chunk one tile at a time."""
        return self.chunks_time and self.batch_lanes == 1


@dataclass(frozen=True)
class EntryPoint:
    """One function of the generated code. A backend renders it, and `explain` prints it."""

    name: str
    signature: Signature
    plan: Plan
    buffers: BufferAssignment
    annotations: Annotations
    # How many of the caller's sequences each of the Program's stands for. See lanes.py.
    batch_lanes: int = 1

    @property
    def program(self) -> Program:
        return self.plan.program

    @property
    def uses_tape(self) -> bool:
        return self.signature.reads_tape or self.signature.writes_tape


@dataclass(frozen=True)
class Module:
    """The entry points of one network. Those that use a tape share it."""

    name: str
    doc: str
    entry_points: dict[str, EntryPoint]
