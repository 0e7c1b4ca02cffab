"""About how many cycles one step of a whole batch takes. The planner uses these only to rank its options."""

from collections.abc import Callable, Iterable

from srngen.backends.cuda.assignment import Block
from srngen.backends.cuda.bundles import in_levels
from srngen.backends.cuda.costs import SCHEDULERS, Cost, element_cost
from srngen.backends.cuda.device import WARP, Device, ceil_div
from srngen.backends.cuda.division import Chip, Division, Origin
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import MOST_REPEATS, Layout
from srngen.backends.cuda.memory import WORK

# Cycles, after published figures for Hopper: a read from L2, a meeting of blocks there, and a launch.
_FAR_READ, _MEETING, _LAUNCH = 300, 1200, 15_000
# The bytes that a processor gets in a cycle from L2 and from device memory, and that cuBLAS multiplies.
_FAR_BYTES, _MEMORY_BYTES, _PRODUCT_BYTES = 32, 12, 360
_CACHE_LINE = 128
# A table this small stays in L1, unless meetings keep emptying that.
_CACHED_BYTES = 64 << 10


def on_chip_cycles(layout: Layout, batch: int) -> float:
    # The generated module picks its variant in the same way.
    places = layout.device.processors * layout.blocks_per_processor
    at_once = max(places // layout.parts, 1)
    sequences = next((count for count in layout.variants if count * at_once >= batch), layout.variants[-1])
    groups = ceil_div(batch, sequences)
    rounds = ceil_div(groups, at_once) * ceil_div(layout.parts, places)
    blocks = ceil_div(min(groups * layout.parts, places), layout.device.processors)

    def fetching(chips: Iterable[Chip]) -> float:
        each = sum(max(layout.pitch(chip) * layout.itemsize, _CACHE_LINE) for chip in chips)
        return blocks * sequences * each / _FAR_BYTES

    division = layout.division
    gatherings = division.gatherings.values()
    exchange = sum(_MEETING * each.meeting + _FAR_READ + fetching(each.chips) for each in gatherings)
    work = _step_cost(layout, sequences).cycles(layout.threads // WARP, blocks)
    made = [division.made(buffer) for buffer in division.cuts if buffer.collection != WORK]
    streams = [*made, *(chip for chip in division.chips if chip.origin == Origin.STREAMED)]
    moved = batch * layout.itemsize * sum(chip.buffer.size for chip in streams)
    return max(
        rounds * max(work + exchange, fetching(streams)), moved / _MEMORY_BYTES / layout.device.processors
    )


def rough_cycles(
    division: Division, parts: int, block: Block, device: Device, itemsize: int
) -> Callable[[int], float]:
    """A quick and hopeful guess at `on_chip_cycles`, for any layout of this shape, by batch."""
    gatherings, alone, in_all = division.gatherings.values(), Cost(), 0.0
    for job in division.jobs:
        elements = ceil_div(job.count(job.roles), 1 if job.unit is None else parts)
        each = element_cost(job)
        alone = alone.plus(each.times(ceil_div(elements, block.threads if job.is_product else block.places)))
        in_all += each.instructions * elements / WARP
    waiting = sum(_MEETING * each.meeting + _FAR_READ for each in gatherings)
    fetching = sum(chip.buffer.size for each in gatherings for chip in each.chips) * itemsize / _FAR_BYTES

    def cycles(batch: int) -> float:
        load = max(1, batch * parts / device.processors)
        rounds = ceil_div(int(load), block.sequence_lanes * MOST_REPEATS)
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
    running = itemsize * (moved / _MEMORY_BYTES + multiply_adds / _PRODUCT_BYTES) / device.processors
    return max(launching, launching / 3 + running)


def _step_cost(layout: Layout, sequences: int) -> Cost:
    repeats, held = layout.repeats(sequences), layout.held(sequences)
    total = layout.cost.times(repeats)
    cached = 0 if layout.cooperative else _CACHED_BYTES // layout.itemsize
    for task in layout.tasks:
        if tiling := layout.tilings.get(task):
            vectors = min(sequences, layout.block.sequence_lanes, tiling.lanes) * repeats
            once = tiling.cost(vectors, tiling.runs - held[task])
            total = total.plus(Cost(*(task.passes("um") * each for each in once)))
        tables = sum(ref.buffer.size > cached for ref in task.reads.values() if ref.symbol)
        fetched = sequences * task.count(task.roles) * layout.itemsize / _FAR_BYTES
        total = total.plus(Cost(tables * _FAR_READ, 0, tables * fetched * WARP / layout.threads))
    return total
