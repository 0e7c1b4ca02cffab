"""The values of a loop that a thread keeps in its registers, and the work that it does ahead of a step."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from srngen.backends.cuda.division import Chip, Origin
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.memory import Buffer
from srngen.backends.cuda.tasks import LocalRef, Ownership, Task
from srngen.backends.statements import loaded_by
from srngen.ir.nodes import Map, Node, Rank

# Registers cannot be indexed, so a task that uses them is unrolled. This bounds its instructions.
_MOST_UNROLLED = 1200


class Ahead(Enum):
    """How far ahead of its use a value is put in a register, with a word for its name."""

    GROUP = "fixed"
    # With all the maps that need nothing else.
    STEP = "ready"
    TASK = "loaded"


class Private(NamedTuple):
    """Each thread's own elements of a chip, for one sequence and one step."""

    ownership: Ownership
    size: int


def can_unroll(task: Task) -> bool:
    # A product's own loop is over vectors, each of which takes as long as a large map.
    return (
        task.passes(task.loops) * task.instructions <= _MOST_UNROLLED
        and task.passes("um" * task.is_product) <= 4
    )


def register_strides(task: Task, ref: LocalRef) -> tuple[int, dict[str, list[tuple[int, int]]]]:
    """Where a thread keeps a Ref's elements: an offset, and the sizes and strides along each of its loops."""
    dealt = task.dealt(ref)
    removed = sorted((run for role in dealt for run in task.runs(role, ref.strides)), key=lambda run: -run[1])

    def packed(place: int) -> int:
        for size, stride in removed:
            place = place // (size * stride) * stride + place % (size * stride)
        return place * task.passes(dealt)

    own = (role for role in task.loops if role not in task.deals)
    runs = {role: [(size, packed(step)) for size, step in task.runs(role, ref.strides)] for role in own}
    runs |= {role: [(task.passes(role), task.passes(dealt[:n]))] for n, role in enumerate(dealt)}
    return packed(ref.offset), runs


def _private(writers: list[tuple[Task, LocalRef]]) -> Private | None:
    """None unless all that write a chip deal it alike."""
    ownerships = {task.ownership(ref) if can_unroll(task) else None for task, ref in writers}
    if (ownership := ownerships.pop()) is None or ownerships:
        return None
    places = (register_strides(task, ref) for task, ref in writers)
    ends = (start + sum((n - 1) * step for x in runs.values() for n, step in x) for start, runs in places)
    return Private(ownership, max(ends) + 1)


class Registers:
    """Of the values that a thread both makes and uses, the smallest ones, up to `budget` elements in all."""

    def __init__(self, tasks: list[Task], lags: Callable[[Chip], int], budget: int) -> None:
        self.lags, self.chips = lags, dict[Chip, Private]()
        writers, readers = defaultdict(list), defaultdict(list)
        for task in tasks:
            for ref in task.writes.values():
                writers[ref.chip].append((task, ref))
            for ref in task.chip_reads:
                readers[ref.chip].append((task, ref))
        useful = {
            chip: private
            for chip, each in writers.items()
            if chip and (private := _private(each)) and any(_owns(*x, private) for x in readers[chip])
        }
        for chip in sorted(useful, key=lambda chip: self._count(chip, useful[chip])):
            if self.elements + self._count(chip, useful[chip]) <= budget:
                self.chips[chip] = useful[chip]

    @property
    def elements(self) -> int:
        return sum(self._count(*each) for each in self.chips.items())

    def _count(self, chip: Chip, private: Private) -> int:
        """A history's newest value can take the register of its oldest."""
        return (self.lags(chip) or 1) * private.size

    def holds(self, task: Task, ref: LocalRef) -> bool:
        """Whether a task reads a value from its thread's registers."""
        return ref.chip in self.chips and _owns(task, ref, self.chips[ref.chip])

    def hoist(
        self, task: Task, reads: Collection[Node], kind: Ahead, budget: int, spelling: Spelling
    ) -> tuple[Task, Task] | None:
        """A task that makes some of another's reads ahead of it, into registers, and the other's rest.

        None if there is nothing to read, or no room for it.
        """
        if not reads or task.is_product or not can_unroll(task):
            return None
        first, second = _hoisted(task, reads, kind, spelling)
        chips = {
            ref.chip: private
            for ref in first.writes.values()
            if ref.chip and (private := _private([(first, ref)]))
        }
        if len(chips) < len(first.writes) or self.elements + sum(x.size for x in chips.values()) > budget:
            return None
        self.chips |= chips
        return first, second


def _owns(task: Task, ref: LocalRef, private: Private) -> bool:
    return not task.is_product and can_unroll(task) and task.ownership(ref) == private.ownership


def _hoisted(task: Task, reads: Collection[Node], kind: Ahead, spelling: Spelling) -> tuple[Task, Task]:
    """The first task hands its results to the second through new chips."""
    early, lag = {*reads}, int(kind == Ahead.STEP)
    fixed = task.reads_of(Origin.FIXED)
    axes = {node: {axis for axis, step in enumerate(ref.strides) if step} for node, ref in task.reads.items()}
    for node in task.nodes if lag else []:
        # An operand that is neither read nor computed here is a number.
        varying = [x for x in node.operands if x in task.reads or x in task.nodes]
        if isinstance(node, Map) and all(x in early or x in fixed for x in varying):
            early.add(node)
            axes[node] = {axis for x in varying for axis in axes[x]}

    stores = {node: spelling.graph.copy(node) if node in early else node for node in task.writes}
    late = [node for node in task.nodes if node not in early]
    late += [copy for node, copy in stores.items() if copy is not node]
    handed = {}
    for node in (node for node in loaded_by(late) if node in early):
        strides, size = task.dense_strides(axes[node])
        buffer = Buffer(spelling.names(node, kind.value), size, Rank.STEP, extra=lag)
        handed[node] = LocalRef(buffer, strides, chip=Chip(buffer, Origin.PREPARED))
    copies = {spelling.graph.copy(node): replace(ref, shift=lag) for node, ref in handed.items()}
    ahead = [*(node for node in task.nodes if node in early), *copies]
    first = replace(task, nodes=ahead, reads=_reads(task.reads, ahead), writes=copies)
    writes = {stores[node]: ref for node, ref in task.writes.items()}
    return first, replace(task, nodes=late, reads=_reads(task.reads | handed, late), writes=writes)


def _reads(refs: dict[Node, LocalRef], nodes: Iterable[Node]) -> dict[Node, LocalRef]:
    return {node: refs[node] for node in loaded_by(list(nodes)) if node in refs}
