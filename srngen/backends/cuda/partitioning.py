"""The search for ways to partition a loop among blocks.

A partition is grown from a seed, which is one axis of one job. The indices along that axis are the units that
the shards divide. The division spreads from there, as ir/axes.py says. A job that it does not reach is
repeated whole by every block. Last, any jobs that disagree about a buffer which they both write are made
whole again. The planner tries a few seeds.
"""

from collections.abc import Iterator
from dataclasses import replace

from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import DeviceBuffer, Ref
from srngen.backends.cuda.partition import Origin, Partition, Replica, sharding_of, sums_units
from srngen.ir.axes import Division, Loop, spread

# Only so many axes are tried, those of the largest jobs first.
_MAX_SEEDS = 6


def partitions(jobs: list[Job]) -> Iterator[tuple[Partition, int]]:
    """The partitions worth trying, each with its number of units. The first divides nothing."""
    yield Partition(jobs), 1
    # A map's axes come first, since a product's often stack several gates of one unit.
    order = sorted(jobs, key=lambda job: (job.is_product, -job.count("gmni")))
    seeds = [(job, axis) for job in order for axis in _axes(job, "igmn")]
    tried: list[dict[Loop, Division]] = []
    for job, axis in seeds:
        seed = Division(axis, job.sizes[axis])
        if len(tried) == _MAX_SEEDS or any(each.get(job.loop) == seed for each in tried):
            continue
        tried.append(divided := _spread(jobs, {job.loop: seed}, "igmn"))
        # Sums over the units can be divided too, at the price of a grid barrier for each that the loop reads.
        options = [_spread(jobs, divided, "igmnj"), _filled(jobs, divided, seeds)]
        for each in [divided, *(more for more in options if len(more) > len(divided))]:
            yield _settled(jobs, {x: _along(x, *each[x.loop]) for x in jobs if x.loop in each}), seed.units


def _spread(jobs: list[Job], divided: dict[Loop, Division], roles: str) -> dict[Loop, Division]:
    axes = {job.loop: _axes(job, roles) for job in jobs}
    return spread(list(axes), divided, axes.__getitem__)


def _filled(
    jobs: list[Job], divided: dict[Loop, Division], seeds: list[tuple[Job, int]]
) -> dict[Loop, Division]:
    """Divide each job that the seed has not reached, such as another layer's, along its own longest axis."""
    for job, axis in seeds:
        if job.loop not in divided and job.sizes[axis] == max(job.sizes[i] for i in _axes(job, "igmn")):
            divided = _spread(jobs, divided | {job.loop: Division(axis, job.sizes[axis])}, "igmn")
    return divided


def _axes(job: Job, roles: str) -> list[int]:
    return [axis for axis, role in enumerate(job.roles) if role in roles and job.sizes[axis] > 1]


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
