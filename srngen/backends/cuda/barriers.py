"""The order of work within one step of a loop kernel, with only the barriers that it needs."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from srngen.backends.cuda.device import WARP
from srngen.backends.cuda.division import Chip, Origin, sums_units
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.memory import Ref
from srngen.backends.statements import plus, times


class _Touch(NamedTuple):
    """A use of shared memory. Uses with the same `owner` reach each element from one and the same thread."""

    place: Hashable
    writes: bool
    owner: Hashable | None = None
    # In a history: 1 for the value that this step makes, and 0 for the one that it is given.
    newer: int | None = None


@dataclass
class Turn:
    """A job, and the maps that its threads go on to apply to its results; or else values to gather."""

    jobs: list[Job] = field(default_factory=list)
    gathers: list[Chip] = field(default_factory=list)
    # What comes first: a meeting of the group's blocks, or a barrier for this block's threads.
    meeting: bool = False
    barrier: bool = False


def chip_index(layout: Layout, job: Job, ref: Ref, chip: Chip | None) -> str:
    """The place of a block's element in a row of a chip or, given none, in a row in device memory."""
    share = layout.shares[job]
    if job.is_product and ref in job.writes.values():
        share = replace(share, roles="".join("k" if role == "k" else "i" for role in job.roles))
    if chip is None or chip.cut is None:
        skipped = ref.strides[job.unit] * share.sizes[job.unit] if job.unit and any(ref.strides) else 0
        return plus(ref.offset, times("part", skipped + ref.part_stride), share.index(ref.strides))
    period, run = (chip.cut.stride * units for units in (chip.cut.units, layout.each(chip.cut.units)))
    offset, *strides = (step // period * run + step % period for step in (ref.offset, *ref.strides))
    return plus(offset, share.index(tuple(strides)))


def make_turns(layout: Layout) -> list[Turn]:
    turns: list[Turn] = []
    for job in layout.division.jobs:
        if gathering := layout.division.gatherings.get(job):
            turns.append(Turn(gathers=gathering.chips, meeting=gathering.meeting))
        source = next((turn for turn in reversed(turns) if turn.gathers or _feeds(turn, job)), None)
        if source and _can_follow(layout, source, job):
            source.jobs.append(job)
        else:
            turns.append(Turn([job]))
    _place_barriers(layout, turns)
    return turns


def _feeds(turn: Turn, job: Job) -> bool:
    made = {(ref.buffer, ref.shift) for each in turn.jobs for ref in each.writes.values()}
    return any((ref.buffer, ref.shift) in made for ref in job.inputs)


def _can_follow(layout: Layout, turn: Turn, job: Job) -> bool:
    """Whether a map needs nothing of a turn but the result that the same thread has just made."""
    if not turn.jobs or job.is_product or job.totals or sums_units(turn.jobs[0]):
        return False
    host = turn.jobs[0]
    if not (host.is_product or host.totals) or layout.shares[host].count("gmni") != layout.shares[job].count(
        "i"
    ):
        return False
    before = _touches(layout, turn)
    return not _clash(before, _touches(layout, Turn([*turn.jobs, job]))[len(before) :])


def _place_barriers(layout: Layout, turns: list[Turn]) -> None:
    """Play three steps, in which each history has two slots that change places, and part all that clashes."""
    touches = [_touches(layout, turn) for turn in turns]
    pending: list[_Touch] = []
    for step, (turn, each) in product(range(3), zip(turns, touches, strict=True)):
        now = [x if x.newer is None else x._replace(newer=(x.newer + step) % 2) for x in each]
        turn.barrier |= not turn.meeting and _clash(pending, now)
        pending = now if turn.meeting or turn.barrier else pending + now


def _clash(earlier: Iterable[_Touch], later: Iterable[_Touch]) -> bool:
    """Two writes never clash: they are to different parts of a Concat, or the same write a step apart."""
    return any(
        (one.place, one.newer) == (other.place, other.newer)
        and one.writes != other.writes
        and (one.owner is None or one.owner != other.owner)
        for one, other in product(earlier, later)
    )


def _touches(layout: Layout, turn: Turn) -> list[_Touch]:
    if turn.gathers:
        return [_Touch(chip, writes=True) for chip in turn.gathers]
    division, host = layout.division, turn.jobs[0]
    feeds = {ref.buffer: ref.shift for job in division.jobs for ref in job.writes.values()}
    # Equal descriptions deal the elements, and the results, to the threads in the same way.
    shape = tuple(map(layout.shares[host].count, "gmnij"))
    results = (shape, layout.tilings.get(host), layout.lanes(host) if host.totals else 0)
    elements = None if host.is_product else (results, "terms") if host.totals else results

    def touch(job: Job, ref: Ref, chip: Chip, writes: bool, dealt: Hashable | None) -> _Touch:
        newer = int(ref.shift == feeds[ref.buffer]) if layout.slots(chip) > 1 else None
        return _Touch(chip, writes, dealt and (dealt, chip_index(layout, job, ref, chip)), newer)

    touches = [
        _Touch("scratch", writes) for writes in (True, False) if host.totals and layout.lanes(host) > WARP
    ]
    for job in turn.jobs:
        dealt = elements if job is host else results
        changing = [(ref, x) for ref, x in division.inputs(job) if x.origin in (Origin.MADE, Origin.GATHERED)]
        touches += [touch(job, ref, chip, False, dealt) for ref, chip in changing]
        for node, ref in job.writes.items():
            is_result = job.is_product or node in job.totals
            touches.append(touch(job, ref, division.made(ref.buffer), True, results if is_result else dealt))
    return touches
