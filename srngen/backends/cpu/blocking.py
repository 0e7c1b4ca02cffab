"""How an entry point divides a call: into groups of sequences and chunks of steps, and among threads."""

from typing import NamedTuple

from srngen.backends.cpu.buffers import Buffers, HostBuffer, Place, at
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.sections import JOB_COST, Job
from srngen.ir.nodes import STEP, Node
from srngen.schedule.checkpoints import CHECKPOINT_STEPS
from srngen.schedule.costs import loop_cost

# The bytes that a group's step, and a chunk's steps, may take where the weights are too few to ask for more.
_STEP_BYTES, _CHUNK_BYTES = 32 << 10, 192 << 10
_MAX_GROUP, _MAX_ROWS, _MIN_ROWS = 64, 256, 24
# Where products take one sequence at a time: the largest group, and the rows that each product should have.
_MAX_GROUP_APART, _STEPS_APART = 8, 64
# Threads that share a product each need this much of its weight, to outweigh the wait for one another.
_TEAM_BYTES = 384 << 10
# The share of a step's work that has to be in jobs, for a team to be worth its waiting.
_IN_JOBS = 0.5
# A product hands more values from core to core than a loop does, so it has to be this many times as long.
_PRODUCT_SHARE = 2


class Limits(NamedTuple):
    """The most sequences in a group, and the most threads that its weights and its other jobs keep busy."""

    group: int
    team_by_weights: int
    team_by_work: int


class Blocking:
    def __init__(
        self,
        buffers: Buffers,
        own: list[HostBuffer],
        products: dict[Node, ProductWriter],
        jobs: list[Job],
        itemsize: int,
    ) -> None:
        """`own` are the buffers that each thread has for its sequences."""
        self.buffers, self.plan, self.program = buffers, buffers.plan, buffers.plan.program
        self.own, self.products, self.jobs, self.itemsize = own, products, jobs, itemsize

    @property
    def limits(self) -> Limits:
        return Limits(self._max_group(), self._team_by_weights(), self._team_by_work())

    @property
    def min_steps(self) -> int:
        """Checkpoints fix the length of a chunk.

        Otherwise a product that takes one sequence at a time needs many of its steps, to use a matrix well.
        """
        if self.program.checkpoints:
            return CHECKPOINT_STEPS
        rows = [x.k if x.product.node.accumulates else x.m for x in self._products(False) if x.per_sequence]
        return -(-_STEPS_APART // min(rows, default=_STEPS_APART))

    @property
    def chunk_rows(self) -> int:
        """Enough rows (steps times sequences) to reuse the other weights, but few enough to stay in cache."""
        if self.program.checkpoints:
            return 1
        outside = self._products(in_loop=False)
        matrices = sum(writer.packed.size or writer.product.node.size for writer in outside)
        rows = max(_CHUNK_BYTES // self.itemsize, matrices // 2) // max(self._elements(Place.CHUNK), 1)
        # Where a sequence's value is a matrix, that has rows of its own.
        height = min((x.k if x.product.node.accumulates else x.m for x in outside), default=_MIN_ROWS // 4)
        return min(max(rows, -(-_MIN_ROWS // height)), _MAX_ROWS)

    def _max_group(self) -> int:
        """Enough sequences to share each pass over the loops' weights, but few enough to stay in cache."""
        looped = sum(x.size for x in at((x.packed for x in self._products(in_loop=True)), Place.SHARED))
        histories = [delay for delay in self.program.feeds if self.buffers.of(delay).extra]
        # What only the work around the loops reads for each sequence may leave the cache while they run.
        apart = [x for x in self._products(in_loop=False) if x.per_sequence]
        idle = {x.packed if x.packed.size else self.buffers.of(x.product.node) for x in apart}
        idle -= {x.packed for x in self._products(in_loop=True)}
        held = sum(x.size for x in at(self.own, Place.GROUP) if x not in idle)
        held += 2 * sum(delay.size for delay in histories)
        fitting = max(_STEP_BYTES // self.itemsize, looped // 2) // max(held, 1)
        return min(max(fitting, 1), _MAX_GROUP_APART if apart else _MAX_GROUP)

    def _team_by_weights(self) -> int:
        wide = [x.k * x.n for x in self.products.values() if x.packed.size and x.is_wide]
        return max(max(wide, default=0) * self.itemsize // _TEAM_BYTES, 1)

    def _team_by_work(self) -> int:
        lanes, stepwise = self.buffers.lanes, {x for x in self.program.nodes if x.extent == STEP}
        shared = {x: job.cost for job in self.jobs for x in job.nodes if x in stepwise}
        for node, writer in self.products.items():
            rows = (
                1 if self.plan.section_of[node].loop or writer.m >= _MIN_ROWS <= writer.k else self.chunk_rows
            )
            cost = rows * writer.m * writer.k * writer.n / lanes / _PRODUCT_SHARE
            if node in stepwise and writer.is_shared and cost >= JOB_COST:
                shared[node] = cost
        in_jobs, total = (sum(loop_cost(x, lanes) for x in each) for each in (shared, stepwise))
        return int(2 * max(shared.values()) / JOB_COST) if in_jobs > _IN_JOBS * total else 1

    def _elements(self, place: Place) -> int:
        return sum(buffer.size for buffer in at(self.own, place))

    def _products(self, in_loop: bool) -> list[ProductWriter]:
        return [x for node, x in self.products.items() if self.plan.section_of[node].loop == in_loop]
