"""About how many cycles one step of a whole batch takes. The planner uses these only to rank its options."""

from collections.abc import Callable, Iterable

from srngen.backends.cuda.assignment import Block
from srngen.backends.cuda.costs import SCHEDULERS, Cost, element_cost
from srngen.backends.cuda.device import WARP, Device, ceil_div
from srngen.backends.cuda.fusion import in_levels
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import MAX_REPEATS, Layout
from srngen.backends.cuda.partition import Origin, Partition, Replica
from srngen.schedule.buffers import WORK

# Cycles, after published figures for Hopper: a read from L2, a grid barrier, and a launch.
_L2_READ, _GRID_BARRIER, _LAUNCH = 300, 1200, 15_000
# The bytes that an SM gets in a cycle from L2 and from device memory, and that cuBLAS multiplies.
_L2_BYTES, _MEMORY_BYTES, _PRODUCT_BYTES = 32, 12, 360
_CACHE_LINE, _SECTOR = 128, 32
# A table this small stays in L1, unless grid barriers keep emptying that.
_CACHED_BYTES = 64 << 10


def on_chip_cycles(layout: Layout, batch: int) -> float:
    """For a loop kernel: its work and exchanges, or its traffic to global memory if that takes longer."""
    # The generated module picks its variant in the same way.
    wanted = (
        (x, max(layout.device.sms * layout.blocks_wanted(x) // layout.shards, 1)) for x in layout.variants
    )
    sequences = next((count for count, groups in wanted if count * groups >= batch), layout.variants[-1])
    places = layout.device.sms * layout.blocks_per_sm(sequences)
    at_once = max(places // layout.shards, 1)
    groups = ceil_div(batch, sequences)
    rounds = ceil_div(groups, at_once) * ceil_div(layout.shards, places)
    blocks = ceil_div(min(groups * layout.shards, places), layout.device.sms)

    def fetching(replicas: Iterable[Replica]) -> float:
        each = sum(max(layout.pitch(replica) * layout.itemsize, _CACHE_LINE) for replica in replicas)
        return blocks * sequences * each / _L2_BYTES

    partition = layout.partition
    gatherings = partition.gatherings.values()
    exchange = sum(
        _GRID_BARRIER * each.grid_barrier + _L2_READ + fetching(each.replicas) for each in gatherings
    )
    work = _step_cost(layout, sequences).cycles(layout.threads // WARP, blocks)
    made = [partition.made(buffer) for buffer in partition.shardings if buffer.collection != WORK]
    streams = [*made, *(replica for replica in partition.replicas if replica.origin == Origin.STREAMED)]
    # The shards' totals are written, and then read again after the loop.
    streams += 2 * list(map(partition.made, partition.left_over))
    moved = batch * layout.itemsize * sum(replica.buffer.size for replica in streams)
    return max(rounds * max(work + exchange, fetching(streams)), moved / _MEMORY_BYTES / layout.device.sms)


def rough_cycles(
    partition: Partition, shards: int, block: Block, device: Device, itemsize: int
) -> Callable[[int], float]:
    """A quick and hopeful guess at `on_chip_cycles`, for any layout of this shape, by batch."""
    gatherings, alone, in_all = partition.gatherings.values(), Cost(), 0.0
    for job in partition.jobs:
        elements = ceil_div(job.count(job.roles), 1 if job.unit is None else shards)
        each = element_cost(job)
        alone = alone.plus(each.times(ceil_div(elements, block.threads if job.is_product else block.places)))
        in_all += each.instructions * elements / WARP
    waiting = sum(_GRID_BARRIER * each.grid_barrier + _L2_READ for each in gatherings)
    fetching = (
        sum(replica.buffer.size for each in gatherings for replica in each.replicas) * itemsize / _L2_BYTES
    )

    def cycles(batch: int) -> float:
        load = max(1, batch * shards / device.sms)
        rounds = ceil_div(int(load), block.sequence_lanes * MAX_REPEATS)
        return (
            rounds * waiting
            + load * fetching
            + max(alone.cycles(block.threads // WARP), load * in_all / SCHEDULERS)
        )

    return cycles


def stepwise_cycles(jobs: list[Job], batch: int, device: Device, itemsize: int) -> float:
    """The host's time to launch one step, or the GPU's to run it, whichever is longer."""
    products = [job for job in jobs if job.is_product]
    launching = (len(in_levels(jobs)) + len(products)) * _LAUNCH
    moved = sum(job.count("gnk") for job in products)
    moved += sum(batch * job.count("ij") * len(job.refs) for job in jobs)
    multiply_adds = sum(batch * job.count("gmnk") for job in products)
    running = itemsize * (moved / _MEMORY_BYTES + multiply_adds / _PRODUCT_BYTES) / device.sms
    return max(launching, launching / 3 + running)


def _step_cost(layout: Layout, sequences: int) -> Cost:
    repeats, held = layout.repeats(sequences), layout.held(sequences)
    total = layout.cost.times(repeats)
    cached = 0 if layout.cooperative else _CACHED_BYTES // layout.itemsize
    for task in layout.tasks:
        if tiling := layout.tilings.get(task):
            vectors = min(sequences, layout.block.sequence_lanes, tiling.lanes) * repeats
            once = tiling.cost(vectors, tiling.runs - held[task])
            total = total.plus(Cost(*(task.trips("um") * each for each in once)))
        for ref in (ref for ref in task.unreplicated if ref.direct or ref.buffer.size > cached):
            # Each fixed-point sum fills several words, and an index can send each thread to another sector.
            scattered = ref.pick is not None and 1 not in ref.strides
            each = _SECTOR if scattered or ref.buffer.terms else layout.itemsize
            fetched = sequences * task.count(task.roles) * each / _L2_BYTES
            total = total.plus(Cost(_L2_READ, 0, fetched * WARP / layout.threads))
    return total
