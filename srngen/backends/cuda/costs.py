"""About what one task costs a warp. The planner uses these figures only to rank its options."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import sympy

from srngen.backends.cuda.device import WARP, ceil_div
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.tasks import LocalRef, Ownership, Task
from srngen.ir.nodes import Map
from srngen.primitives import entry_of
from srngen.scalars import Where
from srngen.schedule.buffers import WORK

# Cycles, after published figures for Hopper: an arithmetic instruction, a load from shared memory, a shuffle
# with its addition, a library function such as tanh, and a barrier with the stores before it.
ARITHMETIC, LOAD, SHUFFLE, FUNCTION, BARRIER = 4, 30, 30, 50, 50
# The instructions of a library function, and of a load or store with its address.
_FUNCTION_INSTRUCTIONS, _ACCESS = 10, 1.5
SCHEDULERS, _SECTOR = 4, 8


class Cost(NamedTuple):
    # Cycles in which the warp has nothing to issue.
    stalls: float = 0
    instructions: float = 0
    # Turns at the port of shared memory and L1, which serves one warp of an SM at a time.
    wavefronts: float = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*(x + y for x, y in zip(self, other, strict=True)))

    def times(self, repeats: int) -> "Cost":
        """The cost of so many independent copies, which stall together."""
        return Cost(self.stalls, repeats * self.instructions, repeats * self.wavefronts)

    def cycles(self, warps: int, blocks: int = 1) -> float:
        """A block's warps stall together. Other blocks on the SM can fill those stalls."""

        def busy(warps: int) -> float:
            loads = sorted([self.instructions * ceil_div(warps, SCHEDULERS), self.wavefronts * warps])
            # Arithmetic and memory overlap, though never fully.
            return loads[1] + loads[0] / 4

        return max(self.stalls + busy(warps), busy(warps * blocks) + self.stalls / blocks)


def element_cost(job: Job) -> Cost:
    """The cost of the arithmetic for one element, or for one term of a product."""
    functions = sum(_functions(node.expr) for node in job.nodes if isinstance(node, Map))
    stalls = FUNCTION * min(functions, 2) + ARITHMETIC * min(len(job.nodes), 4)
    return Cost(stalls, len(job.nodes) + _FUNCTION_INSTRUCTIONS * functions)


def task_cost(task: Task, at_hand: Callable[[LocalRef], bool] = lambda ref: False) -> Cost:
    """The cost for one sequence, without a product's multiplication. What is `at_hand` is in a register."""
    stalls, instructions, wavefronts = element_cost(task).times(task.trips(task.loops))
    reads = [] if task.is_product else [ref for ref in task.replica_reads if not at_hand(ref)]
    for ref in reads:
        # One instruction loads four neighbours that are all a thread's own.
        neighbours = any(task.runs(role, ref.strides)[:1] == [(task.count(role), 1)] for role in "ij")
        count = ceil_div(task.trips(task.varying(ref)), 4 if neighbours else 1)
        instructions += _ACCESS * count
        wavefronts += count * (each := _wavefronts(_dealt_runs(task, ref))[0])
        stalls += count * (each - 1) * SCHEDULERS
    for ref in (ref for ref in task.writes.values() if ref.buffer.collection != WORK or not at_hand(ref)):
        # Most values that leave a thread go to global memory too, where scattered ones fill many sectors.
        count = task.trips(task.varying(ref))
        instructions += 2 * _ACCESS * count
        wavefronts += count * _wavefronts(_dealt_runs(task, ref))[1]
    if task.totals:
        levels = (task.shuffled_bits % WARP).bit_count()
        totals = len(task.totals) * task.trips(role for role in task.loops if role not in task.summed)
        instructions += 4 * levels * totals
        wavefronts += levels * totals
        stalls += SHUFFLE * levels + (BARRIER + LOAD) * (task.shuffled_bits >= WARP)
    return Cost(stalls + LOAD * bool(reads), instructions, wavefronts)


@lru_cache(maxsize=4096)
def _functions(expr: sympy.Expr) -> int:
    """The calls and quotients in a formula that take more than an instruction or two."""
    calls = (x for x in expr.atoms(sympy.Function) if not (isinstance(x, Where) or entry_of(x).cheap))
    return len(list(calls)) + sum(not (x.exp.is_Integer and x.exp > 0) for x in expr.atoms(sympy.Pow))


def _dealt_runs(task: Task, ref: LocalRef) -> tuple:
    return tuple((deal, tuple(task.runs(role, ref.strides))) for role, deal in task.deals.items())


@lru_cache(maxsize=4096)
def _wavefronts(deals: Ownership) -> tuple[int, int]:
    """The turns that a warp's access takes: in shared memory, a word from each bank, and in global memory."""

    def place(lane: int) -> int:
        total = 0
        for deal, runs in deals:
            index = lane // deal.stride % deal.threads
            for size, stride in runs:
                index, digit = divmod(index, size)
                total += digit * stride
        return total

    places = set(map(place, range(WARP)))
    conflicts = max(Counter(place % WARP for place in places).values())
    return conflicts, max(conflicts, ceil_div(len({place // _SECTOR for place in places}), 4))
