"""The search for ways to partition a loop among blocks.

A partition is grown from a seed, which is one axis of one job. The indices along that axis are the units that
the shards divide. The seed fixes which unit each element of the job's buffers belongs to. Every other job
that reads or writes one of those buffers is then given the axis that divides the buffer in the same way, if
it has one, and so on outwards. A job that is not reached is repeated whole by every block. Last, any jobs
that disagree about a buffer which they both write are made whole again. The planner tries a few seeds.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import DeviceBuffer, Ref
from srngen.backends.cuda.partition import Origin, Partition, Replica, Sharding, sharding_of, sums_units

# Only so many axes are tried, those of the largest jobs first.
_MAX_SEEDS = 6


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
                if ref.direct:
                    continue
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
