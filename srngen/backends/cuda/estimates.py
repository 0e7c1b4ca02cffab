"""About how many cycles one step of a whole batch takes. The planner uses these only to rank its options."""

import math
from collections.abc import Iterable

from srngen.backends.cuda.bundles import in_levels
from srngen.backends.cuda.device import WARP, Device, ceil_div
from srngen.backends.cuda.division import Chip, Origin
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.tiling import SHUFFLE_CYCLES

# Cycles, after published figures for Hopper: a stage's first load and last store, a block's barrier, a read
# from L2, a meeting of blocks there, and a launch from Python.
_STAGE, _BARRIER, _FAR_READ, _MEETING, _LAUNCH = 50, 30, 300, 1200, 15_000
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

    gatherings = layout.division.gatherings.values()
    exchange = sum(_MEETING * each.meeting + _FAR_READ + fetching(each.chips) for each in gatherings)
    work = sum(_job_cycles(layout, job, sequences, blocks) for job in layout.division.jobs)
    streams = fetching(chip for chip in layout.division.chips if chip.origin == Origin.STREAMED)
    return rounds * max(work + exchange, streams)


def stepwise_cycles(jobs: list[Job], batch: int, device: Device, itemsize: int) -> float:
    """The host's time to launch one step, or the GPU's to run it, whichever is longer."""
    products = [job for job in jobs if job.is_product]
    launching = (len(in_levels(jobs)) + len(products)) * _LAUNCH
    moved = sum(job.count("gnk") for job in products)
    moved += sum(batch * job.count("ij") * len(job.refs) for job in jobs)
    multiply_adds = sum(batch * job.count("gmnk") for job in products)
    running = itemsize * (moved / _MEMORY_BYTES + multiply_adds / _PRODUCT_BYTES) / device.processors
    return max(launching, launching / 3 + running)


def _job_cycles(layout: Layout, job: Job, sequences: int, blocks: int) -> float:
    """With so many sequences to a block, and blocks to a processor."""
    share, latency = layout.shares[job], _STAGE + _BARRIER * (layout.threads > WARP)
    if tiling := layout.tilings.get(job):
        return latency + tiling.cycles(sequences * share.count("m"), tiling.runs - layout.held[job], blocks)
    lanes = layout.lanes(job) if job.totals else 1
    busy = sequences * share.count("i") * lanes
    # One warp alone issues an instruction every other cycle at best; a processor issues four a cycle.
    pace = max(2, blocks * ceil_div(min(busy, layout.threads), WARP) / 4)
    one_pass = pace * job.instructions * ceil_div(share.count("j"), lanes) + SHUFFLE_CYCLES * math.log2(lanes)
    cached = 0 if layout.cooperative else _CACHED_BYTES // layout.itemsize
    tables = sum(ref.buffer.size > cached for ref in job.reads.values() if ref.symbol)
    look_up = _FAR_READ + blocks * sequences * share.count("ij") * layout.itemsize / _FAR_BYTES
    return latency + ceil_div(busy, layout.threads) * one_pass + tables * look_up
