"""The choice of a strategy for each loop, from the device's limits and an estimate of each layout's time.

A loop runs as one kernel whose blocks have nothing to exchange (resident), as one cooperative kernel whose
blocks exchange values at grid barriers (grid), or as launches in every step (stepwise). The planner lists the
shapes that a single kernel could have. A shape is a partition, a number of shards and a size of block. It
sorts them by a quick, optimistic guess at their time, and lays out only the most promising in full, with
every thread assignment. Of the layouts that fit in registers and shared memory, the one with the lowest
estimate wins; the score is a weighted geometric mean over a few batch sizes. Resident shapes are searched
first, and a grid has to beat their best. Once both are pipelined, the grid must also gain more at a small
batch than it loses at a large one. If nothing fits, the loop is stepwise. A grid that wins gets the batch
size past which stepwise launches are expected to be faster.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from srngen.backends.cuda.assignment import Block, assignments
from srngen.backends.cuda.device import REGISTERS, WARP, Device, ceil_div, next_power_of_two, powers_of_two
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.estimates import on_chip_cycles, rough_cycles, stepwise_cycles
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.partition import Origin, Partition
from srngen.backends.cuda.partitioning import partitions
from srngen.backends.cuda.pipelining import pipelined
from srngen.backends.cuda.tasks import block_share
from srngen.errors import InputError

# With no more threads than this, each may have all the registers that a thread can address.
_MAX_THREADS = 256
# One layout serves every batch size, so it is judged at these, each with a weight.
_BATCHES = {1: 0.5, 16: 1, 128: 0.25, 2048: 0.05}
_SMALL_BATCH, _LARGE_BATCH = 1, 128
_MAX_SHARDS, _MAX_SHAPES = 4096, 24
# A thread takes at least so many terms of a product, and no more rows than this while others have none.
_MIN_DEPTH, _MAX_ROWS = 8, 16
# Grid gives way to stepwise at one of these batch sizes, if it is slower there by this factor.
_SWITCHES, _MARGIN = powers_of_two(1, 4096), 1.2


class _Shape(NamedTuple):
    partition: Partition
    shards: int
    block: Block


@dataclass(frozen=True)
class Choice:
    strategy: str
    reason: str
    layout: Layout | None = None
    # Past this many sequences, stepwise is expected to be faster.
    largest_batch: int | None = None


FASTER_THAN_GRID = Choice("stepwise", "it is estimated to be faster than grid")


def choose(jobs: list[Job], device: Device, spelling: Spelling, forced: str | None) -> Choice:
    """The best strategy for a loop's jobs, or the best layout under the one that is `forced`."""
    if forced == "stepwise":
        return Choice(forced, "it was asked for")
    itemsize = spelling.printer.dtype.itemsize
    weights = itemsize * sum(job.count("gnk") for job in jobs if job.is_product)
    needs = f"the loop's values and its {ceil_div(weights, 1024):,} KiB of weights"
    stepwise = {
        batch: math.inf if forced else stepwise_cycles(jobs, batch, device, itemsize) for batch in _SWITCHES
    }

    def score(cycles: Callable[[int], float], cooperative: bool) -> float:
        """Lower is better. A grid is charged the stepwise time at a batch where it would give way."""
        return math.prod(
            min(cycles(B), stepwise[B] if cooperative else math.inf) ** x for B, x in _BATCHES.items()
        )

    def search(cooperative: bool, to_beat: float) -> tuple[float, Layout | None]:
        """Shapes are laid out in the order of a guess at their time, until the rest look hopeless."""
        guesses = {
            shape: score(rough_cycles(*shape, device, itemsize), cooperative)
            for shape in shapes
            if bool(shape.partition.gatherings) == cooperative
        }
        fitting = (
            _layouts(x, device, spelling)
            for x in sorted(guesses, key=guesses.__getitem__)
            if guesses[x] < to_beat
        )
        best = None
        for layouts in islice(filter(None, fitting), _MAX_SHAPES):
            for layout in layouts:
                if (time := score(partial(on_chip_cycles, layout), cooperative)) < to_beat:
                    to_beat, best = time, layout
        return to_beat, best and pipelined(best, spelling)

    shapes = list(_shapes(jobs, device, spelling))
    time, resident = search(False, math.inf)
    grid = None if forced == "resident" else search(True, math.inf if forced else time)[1]
    if grid and resident and not forced and _loses_more_than_it_gains(grid, resident):
        grid = None
    # A loop that has nothing to exchange runs alike under both names.
    if not (best := grid or resident):
        room = "one SM" if forced == "resident" else f"the {device.sms} SMs"
        reason = f"{needs} do not fit in the registers and shared memory of {room} of this {device.arch}"
        if forced:
            raise InputError(
                f"The {forced} strategy is impossible here: {reason}. Leave the choice to srngen."
            )
        return Choice("stepwise", reason)

    if not best.cooperative:
        reason = f"{needs} fit on the chip, and blocks have nothing to exchange"
        return Choice("resident", "it was asked for" if forced == "resident" else reason, best)
    slower = next((B for B in _SWITCHES if on_chip_cycles(best, B) > _MARGIN * stepwise[B]), None)
    if slower == 1:
        return FASTER_THAN_GRID
    reason = "it is estimated to be faster than resident" if resident else f"{needs} exceed one SM"
    return Choice("grid", "it was asked for" if forced else reason, best, slower and slower // 2)


def _loses_more_than_it_gains(grid: Layout, resident: Layout) -> bool:
    """A grid takes several SMs for each group, and pipelining can leave it no registers for large groups."""
    gain = on_chip_cycles(resident, _SMALL_BATCH) / on_chip_cycles(grid, _SMALL_BATCH)
    return on_chip_cycles(grid, _LARGE_BATCH) > gain * on_chip_cycles(resident, _LARGE_BATCH)


def _shapes(jobs: list[Job], device: Device, spelling: Spelling) -> Iterator[_Shape]:
    """Every partition, number of shards and block for which a shard could fit on one SM."""
    itemsize = spelling.printer.dtype.itemsize
    room = (4 * REGISTERS + device.shared_bytes) // itemsize
    distinct = {
        (units, tuple((x.unit, x.sizes) for x in each.jobs)): each for each, units in partitions(jobs)
    }
    for (units, _), partition in distinct.items():
        # So many units to a block make whole warps, or else leave room for a round number of groups.
        shares = {1 << power for power in range(units.bit_length())}
        shares |= {ceil_div(units, max(device.sms // groups, 1)) for groups in powers_of_two(1, 32)}
        divided = any(job.unit is not None for job in partition.jobs)
        exchanges = partition.gatherings or partition.awaited
        for shards in sorted({ceil_div(units, share) for share in shares}):
            if divided == (shards > 1) and shards <= (device.sms if exchanges else _MAX_SHARDS):
                among = partition.among(shards, spelling)
                sizes = {
                    job: ceil_div(job.count(job.roles), 1 if job.unit is None else shards)
                    for job in among.jobs
                }
                weights = sum(size // job.count("m") for job, size in sizes.items() if job.is_product)
                if weights <= room and itemsize * _fetched(among, shards) <= device.shared_bytes:
                    yield from (_Shape(among, shards, block) for block in _blocks(sizes))


def _fetched(partition: Partition, shards: int) -> int:
    """The elements that a block fetches for one sequence. No thread assignment takes less shared memory."""
    fetched = (replica for replica in partition.replicas if replica.origin != Origin.MADE)
    return sum(replica.buffer.size // (shards if replica.sharding else 1) for replica in fetched)


def _layouts(shape: _Shape, device: Device, spelling: Spelling) -> list[Layout]:
    """The layouts of a shape, one for each thread assignment, that fit on the device."""
    tasks = [block_share(job, shape.partition, shape.shards) for job in shape.partition.jobs]
    itemsize = spelling.printer.dtype.itemsize
    layouts = (
        Layout.of(*shape, dealt, device, itemsize) for dealt in assignments(tasks, shape.block, spelling)
    )
    return [layout for layout in layouts if layout.variants]


def _blocks(sizes: dict[Job, int]) -> Iterator[Block]:
    """The blocks that leave neither most threads idle nor a few overloaded, given each job's terms in one."""
    elements = next_power_of_two(max(ceil_div(size, job.count("k")) for job, size in sizes.items()))
    work = max(elements, max(sizes.values()) // _MIN_DEPTH)
    for threads in powers_of_two(WARP, min(max(work, WARP), _MAX_THREADS)):
        idle = min(max(threads // elements, 1), WARP)
        # Lanes that share a product's depth are not idle, and with more of them the rows divide more evenly.
        for lanes in powers_of_two(idle, WARP if any(job.is_product for job in sizes) else idle):
            if lanes == idle or elements * lanes <= _MAX_ROWS * threads:
                yield Block(threads, lanes)
