"""The choice of a strategy for each loop, from the device's limits and an estimate of each layout's time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from srngen.backends.cuda.device import WARP, Device, ceil_div, powers_of_two
from srngen.backends.cuda.division import divisions, sums_units
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.estimates import on_chip_cycles, stepwise_cycles
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import Layout
from srngen.errors import InputError

# With no more threads than this, each may have all the registers that a thread can address.
_MOST_THREADS = 256
# One layout serves every batch size, so it is judged at these.
_BATCHES = (1, 16, 256)
_MOST_PARTS = 4096
# Grid gives way to stepwise at one of these batch sizes, if it is slower there by this factor.
_SWITCHES, _MARGIN = powers_of_two(1, 4096), 1.2


@dataclass(frozen=True)
class Choice:
    strategy: str
    reason: str
    layout: Layout | None = None
    # Past this many sequences, stepwise is expected to be faster.
    largest_batch: int | None = None


def choose(jobs: list[Job], device: Device, spelling: Spelling, forced: str | None) -> Choice:
    if forced == "stepwise":
        return Choice(forced, "it was asked for")
    itemsize = spelling.printer.dtype.itemsize
    layouts = [layout for layout in _layouts(jobs, device, spelling) if layout.variants]
    resident = [layout for layout in layouts if not layout.cooperative]
    grid = [layout for layout in layouts if layout.cooperative]
    weights = itemsize * sum(job.count("gnk") for job in jobs if job.is_product)
    needs = f"the loop's values and its {ceil_div(weights, 1024):,} KiB of weights"
    # A loop that has nothing to exchange runs alike under both names.
    allowed = {None: layouts, "resident": resident, "grid": grid or resident}[forced]
    if not allowed:
        room = "one processor" if forced == "resident" else f"the {device.processors} processors"
        reason = f"{needs} do not fit in the registers and shared memory of {room} of this {device.arch}"
        if forced:
            raise InputError(
                f"The {forced} strategy is impossible here: {reason}. Leave the choice to srngen."
            )
        return Choice("stepwise", reason)

    stepwise = {
        batch: math.inf if forced else stepwise_cycles(jobs, batch, device, itemsize) for batch in _SWITCHES
    }

    def cycles(layout: Layout, batch: int) -> float:
        return min(on_chip_cycles(layout, batch), stepwise[batch] if layout.cooperative else math.inf)

    best = min(allowed, key=lambda layout: math.prod(cycles(layout, batch) for batch in _BATCHES))
    if not best.cooperative:
        reason = f"{needs} fit on the chip, and blocks have nothing to exchange"
        return Choice("resident", "it was asked for" if forced == "resident" else reason, best)
    slower = next((B for B in _SWITCHES if on_chip_cycles(best, B) > _MARGIN * stepwise[B]), None)
    if slower == 1:
        return Choice("stepwise", "it is estimated to be faster than grid")
    reason = "it is estimated to be faster than resident" if resident else f"{needs} exceed one processor"
    return Choice("grid", "it was asked for" if forced else reason, best, slower and slower // 2)


def _layouts(jobs: list[Job], device: Device, spelling: Spelling) -> Iterator[Layout]:
    for division, units in divisions(jobs):
        # So many units to a block make whole warps, or else leave room for a round number of groups.
        shares = {1 << power for power in range(units.bit_length())}
        shares |= {ceil_div(units, max(device.processors // groups, 1)) for groups in powers_of_two(1, 32)}
        divided = any(job.unit is not None for job in division.jobs)
        exchanges = division.gatherings or any(map(sums_units, division.jobs))
        for parts in sorted({ceil_div(units, share) for share in shares}):
            if divided == (parts > 1) and parts <= (device.processors if exchanges else _MOST_PARTS):
                among = division.among(parts, spelling)
                for threads in powers_of_two(WARP, _MOST_THREADS):
                    yield Layout(among, parts, threads, device, spelling.printer.dtype.itemsize)
