"""The ways to partition a loop among blocks, each of which takes one shard of every job that it can.

A partition is grown from a seed, which is one axis of one job. The indices along that axis are the units that
the shards divide. The seed fixes which unit each element of the job's buffers belongs to. Every other job
that reads or writes one of those buffers is then given the axis that divides the buffer in the same way, if
it has one, and so on outwards. A job that is not reached is repeated whole by every block. Last, any jobs
that disagree about a buffer which they both write are made whole again. The planner tries a few seeds.

A job that reads only its own shard's units needs nothing from other blocks. That is so for heads, for the
units of an element-wise recurrence and for RTRL's parameters. A job that reads all the units, as a product
with a dense matrix does, has to gather them from global memory in every step, after a grid barrier.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from srngen.backends.affine import Affine
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import DeviceBuffer, Ref
from srngen.ir.nodes import STEP, Node

# Only so many axes are tried, those of the largest jobs first.
_MAX_SEEDS = 6


class Sharding(NamedTuple):
    """How a buffer is divided: element e of a row belongs to unit `e // stride % units`."""

    stride: int
    units: int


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
    sharding: Sharding | None = None
    shift: int | Affine = 0


@dataclass
class Gathering:
    """Values to fetch from all shards, and whether some are so new that a grid barrier must come first."""

    replicas: list[Replica] = field(default_factory=list)
    grid_barrier: bool = False


def sums_units(job: Job) -> bool:
    """Whether the axis that the shards divide is one that the job sums over."""
    return job.unit is not None and job.roles[job.unit] == "j"


def sharding_of(job: Job, ref: Ref) -> Sharding | None:
    """The sharding under which each unit of a job touches only that unit's elements, if there is one."""
    if ref.shard_stride:
        return Sharding(ref.shard_stride, ref.buffer.size // ref.shard_stride)
    if job.unit is None or ref.symbol or not any(ref.strides) or not (stride := ref.strides[job.unit]):
        return None
    units, axes = job.sizes[job.unit], list(zip(job.sizes, ref.strides, strict=True))
    whole = ref.buffer.size % (stride * units) == 0
    return Sharding(stride, units) if whole and is_digit((units, stride), axes, ref.offset) else None


def is_digit(axis: tuple[int, int], axes: Sequence[tuple[int, int]], offset: int) -> bool:
    """Whether `place // stride % size` is the index along one of some axes, each a size and a stride."""
    size, stride = axis
    if not stride:
        return False
    reach = offset % (size * stride) + sum(
        (count - 1) * other for count, other in axes if other % (size * stride)
    )
    return reach < size * stride


@dataclass(frozen=True, eq=False)
class Partition:
    """A loop's jobs. Every block repeats one with no `unit`. All that write a buffer shard it alike."""

    jobs: list[Job]

    @cached_property
    def shardings(self) -> dict[DeviceBuffer, Sharding | None]:
        """How each buffer that the loop writes is divided. None means that every block has all of it."""
        return {ref.buffer: sharding_of(job, ref) for job in self.jobs for ref in job.writes.values()}

    @cached_property
    def shifts(self) -> dict[DeviceBuffer, int | Affine]:
        """For each buffer that the loop writes, how many rows past its own number a step writes."""
        return {ref.buffer: ref.shift for job in self.jobs for ref in job.writes.values()}

    @cached_property
    def carried(self) -> list[DeviceBuffer]:
        """The histories that take a value from one step to a later one."""
        refs = (ref for job in self.jobs for ref in job.refs)
        return list({ref.buffer: None for ref in refs if ref.shift != self.shifts.get(ref.buffer, ref.shift)})

    @cached_property
    def replicas(self) -> list[Replica]:
        read = [replica for job in self.jobs for _, replica in self.inputs(job)]
        return list(dict.fromkeys([*map(self.made, self.carried), *read]))

    @cached_property
    def gatherings(self) -> dict[Job, Gathering]:
        """The gatherings of a step, by the job that each comes before.

        A value joins an earlier gathering if it is ready by then. Two steps are then played through, and a
        gathering gets a grid barrier if it fetches something that has been written since the last one.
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
        unseen: set[DeviceBuffer] = set()
        for job in self.jobs * 2:
            if (each := found.get(job)) and (
                each.grid_barrier or any(x.buffer in unseen for x in each.replicas)
            ):
                each.grid_barrier, unseen = True, set()
            unseen.update(ref.buffer for ref in job.writes.values())
        return found

    def among(self, shards: int, spelling: Spelling) -> "Partition":
        """The partition for so many shards, in which each sum over the units has become two jobs."""
        if not any(map(sums_units, self.jobs)):
            return self
        halves = (_across_shards(job, shards, spelling) if sums_units(job) else [job] for job in self.jobs)
        return Partition([job for each in halves for job in each])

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
        """What a job reads from shared memory: all but its weights, and the tables that it looks up."""
        refs = list(job.reads.values())[: 1 if job.is_product else None]
        return [(ref.symbol or ref, self.replica(job, ref.symbol or ref)) for ref in refs]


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


def partitions(jobs: list[Job]) -> Iterator[tuple[Partition, int]]:
    """The partitions worth trying, each with its number of units. The first divides nothing."""
    yield Partition(jobs), 1
    # A map's axes come first, since a product's often stack several gates of one unit.
    order = sorted(jobs, key=lambda job: (job.is_product, -job.count("gmni")))
    seeds = [(job, axis) for job in order for axis in _axes(job, "igmn")]
    tried: list[dict[Job, Job]] = []
    for job, axis in seeds:
        seed = _along(job, axis, job.sizes[axis], 1)
        if len(tried) == _MAX_SEEDS or any(job in each and _alike(each[job], seed) for each in tried):
            continue
        tried.append(sharded := _spread(jobs, {job: seed}, "igmn"))
        # Sums over the units can be divided too, at the price of a grid barrier for each.
        options = [sharded, _spread(jobs, sharded, "igmnj"), _filled(jobs, sharded, seeds)]
        for each in [sharded, *(more for more in options if len(more) > len(sharded))]:
            yield _settled(jobs, each), job.sizes[axis]


def _filled(jobs: list[Job], sharded: dict[Job, Job], seeds: list[tuple[Job, int]]) -> dict[Job, Job]:
    """Divide each job that the seed has not reached, such as another layer's, along its own longest axis."""
    for job, axis in seeds:
        if job not in sharded and job.sizes[axis] == max(job.sizes[i] for i in _axes(job, "igmn")):
            sharded = _spread(jobs, sharded | {job: _along(job, axis, job.sizes[axis], 1)}, "igmn")
    return sharded


def _axes(job: Job, roles: str) -> list[int]:
    return [axis for axis, role in enumerate(job.roles) if role in roles and job.sizes[axis] > 1]


def _alike(one: Job, other: Job) -> bool:
    return (one.unit, one.sizes) == (other.unit, other.sizes)


def _along(job: Job, axis: int, units: int, inner: int) -> Job:
    """The job with one axis as three, of which the middle one counts units."""

    def widened(ref: Ref) -> Ref:
        stride = ref.strides[axis]
        three = (stride * inner * units, stride * inner, stride)
        return replace(ref, strides=(*ref.strides[:axis], *three, *ref.strides[axis + 1 :]))

    return replace(
        job,
        sizes=(*job.sizes[:axis], job.sizes[axis] // (units * inner), units, inner, *job.sizes[axis + 1 :]),
        roles=job.roles[:axis] + job.roles[axis] * 2 + job.roles[axis:],
        reads={node: widened(ref) for node, ref in job.reads.items()},
        writes={node: widened(ref) for node, ref in job.writes.items()},
        unit=axis + 1,
    )


def _matching(job: Job, position: int, sharding: Sharding, roles: str) -> Job | None:
    """The job, divided so that its Ref at this position has this sharding, if it can be."""
    strides = job.refs[position].strides
    for axis in _axes(job, roles) if any(strides) else []:
        inner, rest = divmod(sharding.stride, strides[axis]) if strides[axis] else (0, 1)
        if not rest and job.sizes[axis] % (inner * sharding.units) == 0:
            divided = _along(job, axis, sharding.units, inner)
            if sharding_of(divided, divided.refs[position]) == sharding:
                return divided
    return None


def _spread(jobs: list[Job], sharded: dict[Job, Job], roles: str) -> dict[Job, Job]:
    """Divide alike, along an axis of these roles, every job that hands values to or from a divided one."""
    users = defaultdict(list)
    for job in jobs:
        for position, ref in enumerate(job.refs):
            users[ref.buffer].append((job, position))
    written = {ref.buffer for job in jobs for ref in job.writes.values()}
    sharded, waiting = dict(sharded), list(sharded.values())
    while waiting:
        divided = waiting.pop()
        for ref in divided.refs:
            if ref.buffer in written and (sharding := sharding_of(divided, ref)):
                for job, position in users[ref.buffer]:
                    if job not in sharded and (match := _matching(job, position, sharding, roles)):
                        sharded[job] = match
                        waiting.append(match)
    return sharded


def _settled(jobs: list[Job], sharded: dict[Job, Job]) -> Partition:
    """Make whole again the jobs that disagree about a buffer, or that write to one after it is gathered."""
    while True:
        partition = Partition([sharded.get(job, job) for job in jobs])
        gathered, spoiled = set[Replica](), set[DeviceBuffer]()
        for job in partition.jobs:
            gathered.update(replica for _, replica in partition.inputs(job))
            for node, ref in job.writes.items():
                sharding, whole = (
                    sharding_of(job, ref),
                    job.unit is None or (sums_units(job) and node in job.totals),
                )
                late = Replica(ref.buffer, Origin.GATHERED, None, ref.shift) in gathered
                if late or sharding != partition.shardings[ref.buffer] or (sharding is None and not whole):
                    spoiled.add(ref.buffer)
        if not spoiled:
            return partition
        sharded = {
            job: divided
            for job, divided in sharded.items()
            if not any(ref.buffer in spoiled for ref in job.writes.values())
        }
