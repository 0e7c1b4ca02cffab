"""Which loops and nests are jobs for a team of threads, and how many threads those can keep busy.

A value that one core has written is slow for another to read. So a team pays only if each member can keep its
own units through most of a step, and then even short loops are shared, since the leader would otherwise draw
their values to itself.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from srngen.backends.cpu.operations import Operations
from srngen.backends.cpu.products import ProductWriter
from srngen.ir.nodes import STEP, Contract, Delay, Gather, Node, Reduce, base_of
from srngen.schedule.costs import loop_cost
from srngen.schedule.plan import Section, reads
from srngen.schedule.stages import FusedLoop
from srngen.schedule.tiles import Nest

# In vector operations: handing out a job and waiting for it, and moving one element from core to core.
_HANDOVER, _MOVE = 4000, 4
# The same for a value that members write side by side, since the hardware fetches past the end of a part.
_EDGE = 300
# How many times as slowly a table moves, since the hardware cannot fetch ahead for a gather.
_SCATTERED = 3
# The rows that a chunk is taken to have, and the fewest elements of a loop that is shared.
_CHUNK_ROWS, _MIN_ELEMENTS = 24, 128
# The share of a step's time that a second thread has to save.
_SAVING = 0.2


class _Task(NamedTuple):
    work: FusedLoop | Nest | None
    nodes: list[Node]
    # How many steps it takes at a time.
    rows: int
    # In vector operations, for one step of one sequence.
    cost: float


class Sharing:
    def __init__(
        self,
        operations: Operations,
        products: Mapping[Node, ProductWriter],
        is_divisible: Callable[[FusedLoop], bool],
        lanes: int,
    ) -> None:
        self.program, self.lanes = operations.program, lanes
        tasks: dict[object, _Task] = {}
        for section, each in ((x, each) for x, listed in operations.sections for each in listed):
            if nest := section.nest:
                if divided_axis(nest) is not None and nest not in tasks:
                    tasks[nest] = self._task(nest, [x for x in nest.nodes if x.operands], _CHUNK_ROWS)
            elif isinstance(each, FusedLoop):
                if math.prod(each.shape) >= _MIN_ELEMENTS and is_divisible(each):
                    tasks[id(each)] = self._task(each, each.nodes, _rows(section))
            elif products[each.node].is_shared:
                tasks[each.node] = self._task(None, [each.node], _rows(section))
        stepwise = [x for x in tasks.values() if x.nodes[-1].extent == STEP]
        pays = self._saved(stepwise) > _SAVING * self._cost(
            [x for x in self.program.nodes if x.extent == STEP]
        )
        self.max_team = max([2, *(int(x.cost * x.rows / _HANDOVER) for x in stepwise)]) if pays else 1
        # Whatever a team is there for, it may as well share a long loop.
        long = [x for x in tasks.values() if x.cost * x.rows >= 8 * _HANDOVER]
        self._jobs = {id(x.work) for x in long + stepwise * pays}

    def is_job(self, work: FusedLoop | Nest) -> bool:
        return id(work) in self._jobs

    def _task(self, work: FusedLoop | Nest | None, nodes: list[Node], rows: int) -> _Task:
        return _Task(work, nodes, rows, self._cost(nodes))

    def _cost(self, nodes: list[Node]) -> float:
        return sum(loop_cost(x, self.lanes) for x in nodes)

    def _saved(self, tasks: list[_Task]) -> float:
        """By a second thread, at each step."""
        shared, feeds = {x for task in tasks for x in task.nodes}, self.program.feeds
        moved: dict[Node, int] = {}
        for node in (x for x in self.program.nodes if x.extent == STEP and base_of(x) is x):
            # Every member may read any element of these.
            whole = node.operands[:1] if isinstance(node, Gather | Contract) and not node.accumulates else ()
            for read in reads(node):
                made = feeds[read] if isinstance(read, Delay) else read
                crosses = (made in shared) != (node in shared) or read in map(base_of, whole)
                if crosses and made.variability == STEP and made.operands and shared & {made, node}:
                    moved[made] = max(
                        moved.get(made, 0), made.size * (_SCATTERED if isinstance(node, Gather) else 1)
                    )
        written = sum(len(x.work.stored) if isinstance(x.work, FusedLoop) else 1 for x in tasks)
        lost = _EDGE * written + _MOVE * sum(moved.values()) / 2
        return sum(x.cost / 2 - _HANDOVER / x.rows for x in tasks) - lost


def divided_axis(nest: Nest) -> int | None:
    """The axis along which members take their own tiles. None may share a sum over the steps with another."""
    sums = [x for x in nest.nodes if isinstance(x, Reduce)]
    axes = [
        axis
        for axis, count in enumerate(nest.counts)
        if count > 1 and not any(axis in x.axes and x.accumulates for x in sums)
    ]
    return min(axes, key=lambda axis: sum(x.size for x in sums if axis in x.axes), default=None)


def _rows(section: Section) -> int:
    return _CHUNK_ROWS if section.extent == STEP and not section.loop else 1
