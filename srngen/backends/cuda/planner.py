"""The choice of a strategy for each loop, from the device's limits and an estimate of each layout's time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from srngen.backends.cuda.device import WARP, Device, ceil_div, powers_of_two
from srngen.backends.cuda.division import divisions
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import Layout
from srngen.errors import InputError

STRATEGIES = ("resident", "grid", "stepwise")
# With no more threads than this, each may have all the registers that a thread can address.
_MOST_THREADS = 256
# One layout serves every batch size, so it is judged at these.
_BATCHES = (1, 16, 256)
_MOST_PARTS = 4096


@dataclass(frozen=True)
class Choice:
    strategy: str
    reason: str
    layout: Layout | None = None


def choose(jobs: list[Job], device: Device, itemsize: int, forced: str | None) -> Choice:
    if forced == "stepwise":
        return Choice(forced, "it was asked for")
    layouts = [layout for layout in _layouts(jobs, device, itemsize) if layout.variants]
    resident = [layout for layout in layouts if not layout.cooperative]
    grid = [layout for layout in layouts if layout.cooperative]
    weights = _kibibytes(itemsize * sum(job.count("gnk") for job in jobs if job.is_product))
    needs = f"the loop's {weights} of weights and its values"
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

    best = min(allowed, key=lambda layout: math.prod(map(layout.cycles, _BATCHES)))
    if best.cooperative:
        reason = "it is estimated to be faster than resident" if resident else f"{needs} exceed one processor"
        return Choice("grid", "it was asked for" if forced else reason, best)
    reason = f"{needs} fit on the chip, and blocks have nothing to exchange"
    return Choice("resident", "it was asked for" if forced == "resident" else reason, best)


def _layouts(jobs: list[Job], device: Device, itemsize: int) -> Iterator[Layout]:
    for division, units in divisions(jobs):
        shares = {1 << power for power in range(units.bit_length())}
        shares |= {ceil_div(units, ceil_div(device.processors, groups)) for groups in (1, 2, 4)}
        shares |= {ceil_div(units, max(device.processors // groups, 1)) for groups in powers_of_two(1, 32)}
        divided = any(job.unit is not None for job in division.jobs)
        most = device.processors if division.exchanges else _MOST_PARTS
        for parts in sorted({ceil_div(units, share) for share in shares}):
            if divided == (parts > 1) and parts <= most:
                for threads in powers_of_two(WARP, _MOST_THREADS):
                    yield Layout(division, parts, threads, device, itemsize)


def _kibibytes(count: int) -> str:
    return f"{ceil_div(count, 1024):,} KiB"
