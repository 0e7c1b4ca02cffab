"""A partition of a loop among blocks, each of which takes one shard of every job that it can.

The indices along one axis of a job are the units that the shards divide. Every block repeats a job that has
no such axis.

A job that reads only its own shard's units needs nothing from other blocks. That is so for heads, for the
units of an element-wise recurrence and for RTRL's parameters. A job that reads all the units, as a product
with a dense matrix does, has to gather them from global memory in every step, after a grid barrier. So
does a Gather along the axis that the shards divide, and a sum over it, unless only what comes after the loop
reads that sum. The shards then leave their totals in global memory, to be added up for all steps at once.

Windows and fixed-point sums have no copy on the chip, so their Refs are direct. They need grid barriers too,
unless all the jobs that use one divide it alike.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from srngen.backends.affine import Affine
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.hazards import hazards
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import DeviceBuffer, Ref
from srngen.ir.axes import Axis, Division
from srngen.ir.nodes import STEP, Node


class Origin(Enum):
    """How a block comes by a value."""

    MADE = auto()  # The block computes it.
    GATHERED = auto()  # The blocks compute it between them.
    STREAMED = auto()  # It is fetched some steps ahead.
    FIXED = auto()  # It is the same at all steps.
    PREPARED = auto()  # A thread works it out ahead, from what is streamed or fixed.


class Replica(NamedTuple):
    """A block's copy of a buffer's rows, or of its own units of them: in shared memory, or in registers."""

    buffer: DeviceBuffer
    origin: Origin
    sharding: Axis | None = None
    shift: int | Affine = 0


@dataclass
class Gathering:
    """Any values to fetch from all shards, and whether a grid barrier must come first."""

    replicas: list[Replica] = field(default_factory=list)
    grid_barrier: bool = False


def sums_units(job: Job) -> bool:
    """Whether the axis that the shards divide is one that the job sums over."""
    return job.unit is not None and job.roles[job.unit] == "j"


def sharding_of(job: Job, ref: Ref) -> Axis | None:
    """The Axis of a buffer's rows along which each unit of a job touches only its own, if there is one."""
    if ref.shard_stride:
        return Axis(ref.shard_stride, ref.buffer.size // ref.shard_stride)
    return None if job.unit is None else job.loop.axis_of(ref.walk, Division(job.unit, job.sizes[job.unit]))


@dataclass(frozen=True, eq=False)
class Partition:
    """A loop's jobs. Every block repeats one with no `unit`. All that write a buffer shard it alike."""

    jobs: list[Job]
    # The second halves of the sums over the units that the loop itself does not read.
    afterwards: list[Job] = field(default_factory=list)

    @cached_property
    def shardings(self) -> dict[DeviceBuffer, Axis | None]:
        """How each buffer that the loop writes is divided. None means that every block has all of it."""
        writes = ((job, ref) for job in self.jobs for ref in job.writes.values() if not ref.direct)
        return {ref.buffer: sharding_of(job, ref) for job, ref in writes}

    @cached_property
    def direct(self) -> set[DeviceBuffer]:
        """The buffers that the loop writes and that stay in global memory."""
        return {ref.buffer for job in self.jobs for ref in job.direct_refs if ref.buffer in self.shifts}

    @cached_property
    def shifts(self) -> dict[DeviceBuffer, int | Affine]:
        """For each buffer that the loop writes, how many rows past its own number a step writes."""
        return {ref.buffer: ref.shift for job in self.jobs for ref in job.writes.values()}

    @cached_property
    def carried(self) -> list[DeviceBuffer]:
        """The histories that take a value from one step to a later one."""
        refs = (ref for job in self.jobs for ref in job.refs if not ref.direct)
        return list({ref.buffer: None for ref in refs if ref.shift != self.shifts.get(ref.buffer, ref.shift)})

    @cached_property
    def replicas(self) -> list[Replica]:
        read = [replica for job in self.jobs for _, replica in self.inputs(job)]
        return list(dict.fromkeys([*map(self.made, self.carried), *read]))

    @cached_property
    def gatherings(self) -> dict[Job, Gathering]:
        """The gatherings of a step, by the job that each comes before.

        A value joins an earlier gathering if it is ready by then. Two steps are then played through, and a
        job gets a grid barrier if it fetches something that has been written since the last one, or if it has
        to wait for what other blocks have done in global memory since then.
        """
        found: dict[Job, Gathering] = {}
        latest, since = None, set[DeviceBuffer]()
        for job in self.jobs:
            taken = [replica for each in found.values() for replica in each.replicas]
            wanted = (x for _, x in self.inputs(job) if x.origin == Origin.GATHERED and x not in taken)
            if replicas := list(dict.fromkeys(wanted)):
                if latest is None or not since.isdisjoint(replica.buffer for replica in replicas):
                    found[job] = latest = Gathering()
                    since = set()
                latest.replicas += replicas
            since.update(ref.buffer for ref in job.writes.values())
        unseen, running = set[DeviceBuffer](), list[Job]()
        for job in self.jobs * 2:
            each = found.get(job, Gathering())
            waits = any(map(self._crosses_blocks, hazards(job, running)))
            if each.grid_barrier or waits or any(x.buffer in unseen for x in each.replicas):
                each.grid_barrier, found[job], unseen, running = True, each, set(), []
            unseen.update(ref.buffer for ref in job.writes.values())
            running.append(job)
        return found

    def _crosses_blocks(self, buffer: DeviceBuffer) -> bool:
        """Whether several blocks may use one element of a direct buffer."""
        uses = ((job, ref) for job in self.jobs for ref in (*job.direct_refs, *job.writes.values()))
        shardings = {sharding_of(job, ref) for job, ref in uses if ref.buffer is buffer}
        return any(job.unit is not None for job in self.jobs) and (len(shardings) > 1 or None in shardings)

    def among(self, shards: int, spelling: Spelling) -> "Partition":
        """The partition for so many shards, in which each sum over the units has become two jobs."""
        if not any(map(sums_units, self.jobs)):
            return self
        jobs: list[Job] = []
        afterwards: list[Job] = []
        for job in self.jobs:
            first, *second = _across_shards(job, shards, spelling) if sums_units(job) else [job]
            jobs.append(first)
            (jobs if job in self.awaited else afterwards).extend(second)
        return Partition(jobs, afterwards)

    @cached_property
    def awaited(self) -> set[Job]:
        """The sums over the units that the loop reads."""
        needed = {ref.buffer for job in self.jobs for ref in job.needs}
        sums = filter(sums_units, self.jobs)
        return {job for job in sums if any(job.writes[x].buffer in needed for x in job.totals)}

    @cached_property
    def left_over(self) -> list[DeviceBuffer]:
        """The buffers in which the shards leave their totals for afterwards."""
        return list({ref.buffer: None for job in self.afterwards for ref in job.inputs})

    def made(self, buffer: DeviceBuffer) -> Replica:
        return Replica(buffer, Origin.MADE, self.shardings[buffer])

    def lags(self, replica: Replica) -> int:
        """How many earlier steps of a value a block keeps."""
        history = replica.origin == Origin.MADE and replica.buffer in self.carried
        return replica.buffer.extra if history or replica.origin == Origin.PREPARED else 0

    def replica(self, job: Job, ref: Ref) -> Replica:
        """The replica from which a job reads a value."""
        buffer, sharding = ref.buffer, sharding_of(job, ref)
        if buffer not in self.shardings:
            return Replica(
                buffer, Origin.STREAMED if buffer.variability == STEP else Origin.FIXED, sharding, ref.shift
            )
        return (
            self.made(buffer)
            if self.shardings[buffer] in (None, sharding)
            else Replica(buffer, Origin.GATHERED, None, ref.shift)
        )

    def inputs(self, job: Job) -> list[tuple[Ref, Replica]]:
        """What a job reads on the chip: all but weights, direct Refs, and tables from outside the loop."""
        refs = (ref.symbol or ref for ref in list(job.reads.values())[: 1 if job.is_product else None])
        return [
            (ref, self.replica(job, ref))
            for ref in refs
            if not ref.direct and (not ref.pick or ref.buffer in self.shardings)
        ]


def _across_shards(job: Job, shards: int, spelling: Spelling) -> list[Job]:
    """A sum over the units as two jobs: each shard writes its own totals, and every block adds those up."""
    size, pitch = job.count("i"), len(job.totals) * job.count("i")
    buffer = spelling.partial_sums(job.totals[0], "shard", shards * pitch)
    own: dict[Node, Ref] = {
        node: Ref(buffer, job.writes[node].strides, number * size, shard_stride=pitch)
        for number, node in enumerate(job.totals)
    }
    second = spelling.second_half(
        job, {node: Ref(buffer, (*ref.strides, pitch), ref.offset) for node, ref in own.items()}
    )
    kept = (count if role == "i" else 1 for count, role in zip(job.sizes, job.roles, strict=True))
    return [
        replace(job, writes=job.writes | own),
        replace(second, sizes=(*kept, shards), roles=job.roles + "j", unit=None),
    ]
