"""How an entry point divides a call: into groups of sequences and chunks of steps, and among threads."""

from typing import NamedTuple

from srngen.backends.cpu.buffers import Buffers, HostBuffer, Place, at
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.turned_loops import TURNED_ROWS
from srngen.ir.nodes import Node
from srngen.schedule.checkpoints import CHECKPOINT_STEPS

# The bytes that a group's step, and a chunk's steps, may take where the weights are too few to ask for more.
_STEP_BYTES, _CHUNK_BYTES = 32 << 10, 192 << 10
_MAX_GROUP, _MAX_ROWS, _MIN_ROWS = 64, 256, 24
# Where products take one sequence at a time: the largest group, and the rows that each product should have.
_MAX_GROUP_APART, _STEPS_APART = 8, 64
# Threads that share a product each need this much of its weight, to outweigh the wait for one another.
_TEAM_BYTES = 384 << 10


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
        team_by_work: int,
        itemsize: int,
    ) -> None:
        """`own` are the buffers that each thread has for its sequences."""
        self.buffers, self.plan, self.program = buffers, buffers.plan, buffers.plan.program
        self.own, self.products, self.team_by_work, self.itemsize = own, products, team_by_work, itemsize

    @property
    def limits(self) -> Limits:
        return Limits(self._max_group(), self._team_by_weights(), self.team_by_work)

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
        fewest = TURNED_ROWS if at(self.own, Place.TURNED) else -(-_MIN_ROWS // height)
        return min(max(rows, fewest), _MAX_ROWS)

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
        """A sequence with many rows of its own uses the weights well enough by itself."""
        wide = [x.k * x.n for x in self.products.values() if x.packed.size and x.is_wide and x.m < _MIN_ROWS]
        return max(max(wide, default=0) * self.itemsize // _TEAM_BYTES, 1)

    def _elements(self, place: Place) -> int:
        return sum(buffer.size for buffer in at(self.own, place))

    def _products(self, in_loop: bool) -> list[ProductWriter]:
        return [x for node, x in self.products.items() if self.plan.section_of[node].loop == in_loop]
