"""The values of a loop that a thread keeps in its registers."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from srngen.backends.cuda.partition import Partition, Replica
from srngen.backends.cuda.tasks import LocalRef, Ownership, Task

# Registers cannot be indexed, so a task that uses them is unrolled. This bounds its instructions.
_MAX_UNROLLED = 1200
# Each of a product's vectors takes as long as a large map.
_MAX_VECTORS = 4


class Private(NamedTuple):
    """Each thread's own elements of a replica, for one sequence and one step."""

    ownership: Ownership
    size: int


def can_unroll(task: Task) -> bool:
    vectors = task.trips("um") if task.is_product else 1
    return task.trips(task.loops) * task.instructions <= _MAX_UNROLLED and vectors <= _MAX_VECTORS


def register_strides(task: Task, ref: LocalRef) -> tuple[int, dict[str, list[tuple[int, int]]]]:
    """Where a thread keeps a Ref's elements: an offset, and the sizes and strides along each of its loops."""
    dealt = task.dealt(ref)
    removed = sorted((run for role in dealt for run in task.runs(role, ref.strides)), key=lambda run: -run[1])

    def packed(place: int) -> int:
        for size, stride in removed:
            place = place // (size * stride) * stride + place % (size * stride)
        return place * task.trips(dealt)

    own = (role for role in task.loops if role not in task.deals)
    runs = {role: [(size, packed(spacing)) for size, spacing in task.runs(role, ref.strides)] for role in own}
    runs |= {role: [(task.trips(role), task.trips(dealt[:n]))] for n, role in enumerate(dealt)}
    return packed(ref.offset), runs


def _private(writers: list[tuple[Task, LocalRef]]) -> Private | None:
    """What each thread would hold of a replica, or None unless all its writers deal it alike."""
    ownerships = {task.ownership(ref) if can_unroll(task) else None for task, ref in writers}
    if (ownership := ownerships.pop()) is None or ownerships:
        return None
    places = (register_strides(task, ref) for task, ref in writers)
    ends = (
        start + sum((n - 1) * spacing for x in runs.values() for n, spacing in x) for start, runs in places
    )
    return Private(ownership, max(ends) + 1)


@dataclass(frozen=True)
class Registers:
    partition: Partition
    replicas: dict[Replica, Private]

    @staticmethod
    def of(tasks: list[Task], partition: Partition, budget: int) -> "Registers":
        """Of the values that a thread both makes and uses, the smallest, up to `budget` elements in all."""
        writers, readers = defaultdict(list), defaultdict(list)
        for task in tasks:
            for ref in task.writes.values():
                writers[ref.replica].append((task, ref))
            for ref in task.replica_reads:
                readers[ref.replica].append((task, ref))
        useful = [
            Registers(partition, {replica: private})
            for replica, each in writers.items()
            if replica and (private := _private(each)) and any(_owns(*x, private) for x in readers[replica])
        ]
        replicas: dict[Replica, Private] = {}
        for each in sorted(useful, key=lambda each: each.elements):
            if (budget := budget - each.elements) >= 0:
                replicas |= each.replicas
        return Registers(partition, replicas)

    @property
    def elements(self) -> int:
        """A history's newest value can take the register of its oldest."""
        return sum(
            (self.partition.lags(replica) or 1) * private.size for replica, private in self.replicas.items()
        )

    def holds(self, task: Task, ref: LocalRef) -> bool:
        """Whether a task reads a value from its thread's registers."""
        return ref.replica in self.replicas and _owns(task, ref, self.replicas[ref.replica])

    def handing_on(self, first: Task, second: Task) -> "Registers | None":
        """These registers and all that one task writes for another to read, if registers can hold that."""
        replicas = {
            ref.replica: private
            for ref in first.writes.values()
            if ref.replica and (private := _private([(first, ref)]))
        }
        possible = len(replicas) == len(first.writes) and can_unroll(second)
        return Registers(self.partition, self.replicas | replicas) if possible else None


def _owns(task: Task, ref: LocalRef, private: Private) -> bool:
    return not task.is_product and can_unroll(task) and task.ownership(ref) == private.ownership
