"""The order of work within one step of a loop kernel, with only the barriers that it needs.

A barrier has to stand between a write to shared memory and a read of it, and between that read and the next
write to the same place. Tasks are first sorted by how many such exchanges lead up to them, so that
independent ones share a barrier. Three steps are then played through, and a barrier goes before each task
that would clash with what has happened since the last one. A value whose next write is all that asks for a
barrier gets a second slot instead, and the steps use the two in stage.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from srngen.backends.cuda.division import Chip, Gathering, Origin
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.tasks import LocalRef, Task

# Whether a task reads a value from its thread's registers.
Holds = Callable[[Task, LocalRef], bool]


class _Touch(NamedTuple):
    chip: Chip
    writes: bool
    # Whether it is to the value that the step is given, rather than the one that it makes.
    older: bool = False


@dataclass
class Stage:
    """A task, or else values to gather from other blocks."""

    task: Task | None = None
    gathers: list[Chip] = field(default_factory=list)
    # What comes first: a meeting of the group's blocks, or a barrier for this block's threads.
    meeting: bool = False
    barrier: bool = False


class Step(NamedTuple):
    stages: list[Stage]
    # The values that pass between threads, and those of them that have a second slot for the barriers' sake.
    exchanged: set[Chip]
    doubled: set[Chip]

    @property
    def last_barrier(self) -> int:
        """The number of the stage that follows it, or else of the first."""
        return max((number for number, stage in enumerate(self.stages) if stage.barrier), default=0)


def make_step(
    tasks: list[Task], gatherings: Mapping[Job, Gathering], holds: Holds, carried: Collection[Chip]
) -> Step:
    shifts = {ref.chip: ref.shift for task in tasks for ref in task.writes.values()}
    reads = {
        task: {
            _Touch(ref.chip, False, ref.shift != shifts.get(ref.chip, ref.shift))
            for ref in task.chip_reads
            if ref.chip and ref.chip.origin in (Origin.MADE, Origin.GATHERED) and not holds(task, ref)
        }
        for task in tasks
    }
    exchanged = {touch.chip for each in reads.values() for touch in each}
    stages = _in_order(tasks, gatherings, reads)

    def touches(stage: Stage) -> set[_Touch]:
        written = [ref.chip for ref in stage.task.writes.values()] if stage.task else stage.gathers
        return {_Touch(chip, True) for chip in written if chip in exchanged} | (
            reads[stage.task] if stage.task else set()
        )

    each = [touches(stage) for stage in stages]
    fewest = _barriers(stages, each, exchanged)
    doubled = {chip for chip in exchanged if chip.origin == Origin.MADE and chip not in carried}
    doubled = {chip for chip in doubled if _barriers(stages, each, exchanged - {chip}) != fewest}
    for stage, barrier in zip(stages, _barriers(stages, each, {*carried, *doubled}), strict=True):
        stage.barrier = barrier
    return Step(stages, exchanged, doubled)


def _in_order(
    tasks: list[Task], gatherings: Mapping[Job, Gathering], reads: Mapping[Task, set[_Touch]]
) -> list[Stage]:
    """No task moves past a gathering."""
    waiting, stages = dict(gatherings), list[tuple[int, Stage]]()
    floor, made = 0, dict[tuple[Chip | None, int | str], int]()
    for task in tasks:
        if gathering := waiting.pop(task.job, None):
            floor = max((level for level, _ in stages), default=0) + 1
            stages.append((floor, Stage(gathers=gathering.chips, meeting=gathering.meeting)))
        shared = {touch.chip for touch in reads[task]}
        needs = ((ref.chip, ref.shift) for ref in task.chip_reads)
        level = max([floor, *(made[need] + (need[0] in shared) for need in needs if need in made)])
        for ref in task.writes.values():
            made[ref.chip, ref.shift] = max(level, made.get((ref.chip, ref.shift), 0))
        stages.append((level, Stage(task)))
    return [stage for _, stage in sorted(stages, key=lambda pair: pair[0])]


def _barriers(stages: list[Stage], touches: list[set[_Touch]], slotted: Collection[Chip]) -> list[bool]:
    """Two writes never clash: they are to different parts of a Concat, or the same write a step apart."""
    barriers, pending = [False] * len(stages), set[tuple[Chip, int, bool]]()
    for step, (number, stage) in product(range(3), enumerate(stages)):
        now = {(x.chip, (step - x.older) % 2 * (x.chip in slotted), x.writes) for x in touches[number]}
        barriers[number] |= not stage.meeting and any(
            (chip, slot, not writes) in pending for chip, slot, writes in now
        )
        pending = now if stage.meeting or barriers[number] else pending | now
    return barriers
