"""The order of work within one step of a loop kernel, with only the block barriers that it needs.

When one thread reads from shared memory what another has written, a barrier has to stand between the write
and the read, and another between that read and the next write to the same place. Each task is first given a
level, which is the number of such exchanges that lead up to it. Sorting by level lets independent tasks share
a barrier. Three steps are then played through, so that clashes between one step and the next show too, and a
barrier goes before each task that would clash with an access made since the last barrier. Finally, if a
barrier is there only to protect a value from its own next write, the value is double-buffered instead: it
gets a second slot, and the steps use the two in turn. What stays in global memory takes barriers in the same
way, but has no second slot. The partition has already placed the grid barriers.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from srngen.backends.affine import Affine
from srngen.backends.cuda.hazards import hazards
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.partition import Gathering, Origin, Replica
from srngen.backends.cuda.tasks import LocalRef, Task

# Whether a task reads a value from its thread's registers.
Holds = Callable[[Task, LocalRef], bool]


class _Touch(NamedTuple):
    """A read or a write of shared memory."""

    replica: Replica
    writes: bool
    # Whether it is to the value that the step is given, rather than the one that it makes.
    older: bool = False


class _Barriers(NamedTuple):
    # Whether a barrier comes before each action.
    before: list[bool]
    # For a value with two slots, the numbers of the actions that would clash if the two were one.
    relying: dict[Replica, list[int]]


@dataclass
class Action:
    """A task, or else values to gather from other blocks."""

    task: Task | None = None
    gathers: list[Replica] = field(default_factory=list)
    # What comes first: a grid barrier of the group's blocks, or a barrier for this block's threads.
    grid_barrier: bool = False
    barrier: bool = False


class Step(NamedTuple):
    """What a block does in one step of time."""

    actions: list[Action]
    # The values that pass between threads, and those of them that have a second slot for the barriers' sake.
    exchanged: set[Replica]
    doubled: set[Replica]

    @property
    def last_barrier(self) -> int:
        """The number of the action that follows the step's last barrier, or 0 if it has none."""
        return max((number for number, action in enumerate(self.actions) if action.barrier), default=0)


def make_step(
    tasks: list[Task], gatherings: Mapping[Job, Gathering], holds: Holds, carried: Collection[Replica]
) -> Step:
    shifts = {ref.replica: ref.shift for task in tasks for ref in task.writes.values()}
    reads = {
        task: {
            _Touch(ref.replica, False, ref.shift != shifts.get(ref.replica, ref.shift))
            for ref in task.replica_reads
            if ref.replica and ref.replica.origin in (Origin.MADE, Origin.GATHERED) and not holds(task, ref)
        }
        for task in tasks
    }
    exchanged = {touch.replica for each in reads.values() for touch in each}
    actions = _in_order(tasks, gatherings, reads)

    def touches(action: Action) -> set[_Touch]:
        written = [ref.replica for ref in action.task.writes.values()] if action.task else action.gathers
        return {_Touch(replica, True) for replica in written if replica in exchanged} | (
            reads[action.task] if action.task else set()
        )

    each = [touches(action) for action in actions]
    fewest, relying = _barriers(actions, each, exchanged)

    def needs_second_slot(replica: Replica) -> bool:
        """Whether some action would take a barrier of its own, if only this value had a single slot."""
        # Most values are settled here, without playing the steps through again.
        if not all(fewest[number] for number in relying[replica]):
            return True
        return _barriers(actions, each, exchanged - {replica}).before != fewest

    doubled = {x for x in relying if x.origin == Origin.MADE and x not in carried and needs_second_slot(x)}
    for action, barrier in zip(actions, _barriers(actions, each, {*carried, *doubled}).before, strict=True):
        action.barrier = barrier
    return Step(actions, exchanged, doubled)


def _in_order(
    tasks: list[Task], gatherings: Mapping[Job, Gathering], reads: Mapping[Task, set[_Touch]]
) -> list[Action]:
    """The tasks and gatherings, sorted by level. No task moves past a gathering."""
    waiting, actions = dict(gatherings), list[tuple[int, Action]]()
    floor, made = 0, dict[tuple[Replica | None, int | Affine], int]()
    for task in tasks:
        if gathering := waiting.pop(task.job, None):
            floor = max((level for level, _ in actions), default=0) + 1
            actions.append((floor, Action(gathers=gathering.replicas, grid_barrier=gathering.grid_barrier)))
        shared = {touch.replica for touch in reads[task]}
        needs = ((ref.replica, ref.shift) for ref in task.replica_reads)
        level = max([floor, *(made[need] + (need[0] in shared) for need in needs if need in made)])
        if task.direct_refs:
            level = max([level, *(after + 1 for after, x in actions if x.task and hazards(task, [x.task]))])
        for ref in task.writes.values():
            made[ref.replica, ref.shift] = max(level, made.get((ref.replica, ref.shift), 0))
        actions.append((level, Action(task)))
    return [action for _, action in sorted(actions, key=lambda pair: pair[0])]


def _barriers(actions: list[Action], touches: list[set[_Touch]], slotted: Collection[Replica]) -> _Barriers:
    """The barriers that the actions need if the `slotted` values have two slots.

    Two writes never clash: they are to different parts of a Concat, or the same write a step apart.
    """
    barriers, pending = [False] * len(actions), set[tuple[Replica, int, bool]]()
    running: list[Task] = []
    relying: dict[Replica, list[int]] = defaultdict(list)
    for step, (number, action) in product(range(3), enumerate(actions)):
        now = {(x.replica, (step - x.older) % 2 * (x.replica in slotted), x.writes) for x in touches[number]}
        clashes = any((replica, slot, not writes) in pending for replica, slot, writes in now)
        waits = action.task is not None and bool(hazards(action.task, running))
        barriers[number] |= not action.grid_barrier and (clashes or waits)
        if action.grid_barrier or barriers[number]:
            pending, running = set(), []
        for replica, slot, writes in now:
            if (replica, 1 - slot, not writes) in pending:
                relying[replica].append(number)
        pending |= now
        running += [action.task] if action.task else []
    return _Barriers(barriers, relying)
