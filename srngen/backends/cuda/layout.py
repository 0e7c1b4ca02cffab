"""One way to run a loop in a single kernel: the registers and shared memory that it takes."""

from dataclasses import dataclass, field
from functools import cached_property, partial

from srngen.backends.cuda.assignment import Block
from srngen.backends.cuda.barriers import Step, make_step
from srngen.backends.cuda.costs import ARITHMETIC, BARRIER, SCHEDULERS, Cost, task_cost
from srngen.backends.cuda.device import REGISTERS, THREAD_REGISTERS, WARP, Device, ceil_div, powers_of_two
from srngen.backends.cuda.partition import Origin, Partition, Replica
from srngen.backends.cuda.registers import Registers
from srngen.backends.cuda.tasks import Task
from srngen.backends.cuda.tiling import SUMS, Tiling, tiling_of
from srngen.ir.nodes import CONSTANT

# Of a group: its sequences, and those of them that one thread takes in turn to make more use of its weights.
_MAX_SEQUENCES, MAX_REPEATS = 16, 4
# Streams are fetched up to so many steps ahead, into so many bytes for each warp and each 16 sequences.
_MAX_AHEAD, _STREAM_BYTES = 16, 16 << 10
# Steps are unrolled up to about so many instructions.
_UNROLLED, _MAX_UNROLLED_STEPS = 256, 4
# On an SM of any architecture.
_MAX_BLOCKS = 16
# Found by trial: with these, ptxas spills in none of the bundled specs.
_SPARE_REGISTERS, _SUM_REGISTERS, _GATHER_REGISTERS = 40, 28, 12
# For a store's addresses in shared and global memory, and its condition.
_ADDRESS_REGISTERS = 4
_MANY_LOADS, _LONG_SUM_REGISTERS = 64, 24
# The most registers for a thread's values: those that it makes, and those that it has ahead.
VALUE_REGISTERS = 64


@dataclass(frozen=True, eq=False)
class Layout:
    """`shards` blocks take a group of sequences through all its steps, by these tasks."""

    partition: Partition
    shards: int
    block: Block
    device: Device
    itemsize: int
    tasks: list[Task]
    registers: Registers
    tilings: dict[Task, Tiling]
    # What a thread needs for its sums, and for the addresses and passing values of the tasks.
    spare_registers: int
    # The tasks that run once for a group, and those that run a step early.
    loading: list[Task] = field(default_factory=list)
    preparing: list[Task] = field(default_factory=list)

    @staticmethod
    def of(
        partition: Partition, shards: int, block: Block, tasks: list[Task], device: Device, itemsize: int
    ) -> "Layout":
        """The values that a thread makes have the first claim on its registers, and weights the next."""
        spare = _spare_registers(partition, tasks, itemsize)
        free = (THREAD_REGISTERS - spare) * 4 // itemsize
        registers = Registers.of(tasks, partition, min(VALUE_REGISTERS * 4 // itemsize, free))
        products = [task for task in tasks if task.is_product]
        room = (free - registers.elements) // max(len(products), 1)
        tilings = {task: tiling_of(task, *block, 16 // itemsize, room) for task in products}
        return Layout(partition, shards, block, device, itemsize, tasks, registers, tilings, spare)

    @property
    def threads(self) -> int:
        return self.block.threads

    @property
    def cooperative(self) -> bool:
        return bool(self.partition.gatherings)

    @cached_property
    def carried(self) -> list[Replica]:
        return [self.partition.made(history) for history in self.partition.carried]

    @cached_property
    def step(self) -> Step:
        return make_step(self.tasks, self.partition.gatherings, self.registers.holds, self.carried)

    @cached_property
    def shared(self) -> list[Replica]:
        """The replicas in shared memory. The state goes in and out that way even if registers hold it."""
        tasks = [*self.loading, *self.preparing, *self.tasks]
        refs = (ref for task in tasks for ref in task.replica_reads if not self.registers.holds(task, ref))
        return list(dict.fromkeys([*self.carried, *(ref.replica for ref in refs if ref.replica)]))

    @cached_property
    def cost(self) -> Cost:
        """The cost of a step for one sequence, without the products' multiplications."""
        total, made = Cost(), dict[Replica | None, float]()
        for task in [*self.preparing, *self.tasks]:
            cost = task_cost(task, partial(self.registers.holds, task))
            # Tasks that do not wait for one another stall at the same time.
            done = cost.stalls + max((made.get(ref.replica, 0) for ref in task.replica_reads), default=0)
            made |= {ref.replica: done for ref in task.writes.values()}
            total = total.plus(cost)._replace(stalls=max(total.stalls, done))
        barriers = sum(action.barrier for action in self.step.actions)
        waits = barriers * (BARRIER if self.threads > WARP else ARITHMETIC)
        # Outside a product, one warp issues an instruction only every other cycle or so.
        return total.plus(Cost(waits + total.instructions))

    @property
    def unrolling(self) -> int:
        """The steps in one turn of the compiled loop. A short one spends much of its time on the jump."""
        instructions = self.cost.instructions + sum(x.runs * x.run for x in self.tilings.values())
        return powers_of_two(1, max(1, min(_UNROLLED // int(instructions), _MAX_UNROLLED_STEPS)))[-1]

    def each(self, units: int) -> int:
        """How many of so many units one shard has."""
        return ceil_div(units, self.shards)

    def slots(self, replica: Replica) -> int:
        """For all but a stream, the steps that shared memory holds."""
        return self.partition.lags(replica) + 1 + (replica in self.step.doubled)

    def pitch(self, replica: Replica, sequences: int = 1) -> int:
        """The distance between two sequences' rows, padded to spread them over the banks."""
        size, sharding, lanes = replica.buffer.size, replica.sharding, self.block.sequence_lanes
        own = size // sharding.units * self.each(sharding.units) if sharding else size
        if min(sequences, lanes) == 1 or replica.buffer.variability == CONSTANT:
            return 4 * ceil_div(own, 4)
        # Rows of an odd length spread over the banks as they are. Four of them keep the next replica aligned.
        if lanes == WARP and own % 2 and sequences >= 4 and not self.tilings:
            return own
        return (skew := max(4, WARP // lanes)) * (ceil_div(own, skew) | 1)

    def repeats(self, sequences: int) -> int:
        """How many of a group's sequences one thread takes."""
        return ceil_div(sequences, self.block.sequence_lanes)

    def held(self, sequences: int) -> dict[Task, int]:
        """The runs of each weight that a thread keeps in registers."""
        room, held = self.elements_in(THREAD_REGISTERS - self._unweighted_registers(sequences)), {}
        for task, tiling in self.tilings.items():
            held[task] = max(0, min(tiling.runs, room // tiling.run))
            room -= held[task] * tiling.run
        return held

    def register_count(self, sequences: int) -> int:
        """About how many registers a thread uses."""
        weights = sum(runs * self.tilings[task].run for task, runs in self.held(sequences).items())
        return self._unweighted_registers(sequences) + weights * self.itemsize // 4

    def ahead(self, sequences: int) -> int:
        """The steps in a chunk, which are fetched at once."""
        settled, per_step = self._shared_elements(sequences)
        warps = self.threads // WARP * ceil_div(sequences, _MAX_SEQUENCES)
        room = min(self.device.shared_bytes - self.itemsize * settled, _STREAM_BYTES * warps)
        return powers_of_two(1, max(1, min(room // (self.itemsize * per_step or 1), _MAX_AHEAD)))[-1]

    def shared_bytes(self, sequences: int) -> int:
        settled, per_step = self._shared_elements(sequences)
        return self.itemsize * (settled + self.ahead(sequences) * per_step)

    @cached_property
    def variants(self) -> list[int]:
        """The numbers of sequences in a group that fit; none if the layout is impossible."""
        if self.cooperative and self.shards > self.device.sms:
            return []
        lanes = self.block.sequence_lanes
        max_sequences = (
            min(_MAX_SEQUENCES, lanes * MAX_REPEATS) if self.tilings or self.cooperative else lanes
        )
        fitting = (
            count
            for count in powers_of_two(1, max_sequences)
            if self.register_count(count) <= THREAD_REGISTERS
            and self.shared_bytes(count) <= self.device.shared_bytes
        )
        return [count for number, count in enumerate(fitting) if count == 1 << number]

    def blocks_per_sm(self, sequences: int) -> int:
        """The blocks that one SM runs at once. Of a cooperative kernel, only one is sure to fit."""
        if self.cooperative:
            return 1
        by_memory = self.device.shared_bytes // (self.shared_bytes(sequences) + 1024)
        by_registers = REGISTERS // (self.threads * self.register_count(sequences))
        return max(1, min(by_memory, by_registers, _MAX_BLOCKS))

    def blocks_wanted(self, sequences: int) -> int:
        """The most blocks to an SM before larger groups, if there are any, do better. Idle lanes are free,
        but a scheduler that has two warps gives each only half its turns."""
        idle = sequences < min(self.block.sequence_lanes, self.variants[-1]) and not self.tilings
        fitting = self.blocks_per_sm(sequences)
        return min(fitting, max(SCHEDULERS * WARP // self.threads, 1)) if idle else fitting

    def elements_in(self, registers: int) -> int:
        return registers * 4 // self.itemsize

    def _shared_elements(self, sequences: int) -> tuple[int, int]:
        """The elements of shared memory for all but the streams, and those for each step of a chunk."""
        held = self.held(sequences)
        settled = self.threads * sum(
            (tiling.runs - held[task]) * tiling.run for task, tiling in self.tilings.items()
        )
        per_step = 0
        for replica in self.shared:
            rows = self.pitch(replica, sequences) * (
                1 if replica.buffer.variability == CONSTANT else sequences
            )
            if replica.origin == Origin.STREAMED:
                per_step += 2 * rows
            else:
                settled += self.slots(replica) * rows
        return settled, per_step

    def _unweighted_registers(self, sequences: int) -> int:
        tallest = max((tiling.height for tiling in self.tilings.values()), default=0)
        results = max((task.trips("vn") for task in self.tilings), default=0)
        repeats = self.repeats(sequences)
        elements = (
            2 * max(tallest - SUMS // 2, 0) + repeats * self.registers.elements + (repeats - 1) * results
        )
        return self.spare_registers + elements * self.itemsize // 4


def _spare_registers(partition: Partition, tasks: list[Task], itemsize: int) -> int:
    refs = sum(len(job.refs) for job in partition.jobs)
    uneven = sum(task.trips(task.uneven(ref)) - 1 for task in tasks for ref in task.writes.values())
    uneven += sum(min(task.trips(task.deals) - 1, 6) for task in tasks if task.bound and task.totals)
    more_products = max(sum(task.is_product for task in tasks) - 1, 0)
    addresses = _ADDRESS_REGISTERS * (uneven + 2 * more_products)
    addresses += _GATHER_REGISTERS * bool(partition.gatherings)
    # The assembler starts the loads of an unrolled sum all at once, which shows only if there are many.
    loads = max((task.trips(task.loops) * len(task.reads) for task in tasks if task.totals), default=0)
    values = _SUM_REGISTERS + min(refs // 2, 44) + _LONG_SUM_REGISTERS * (loads > _MANY_LOADS)
    return _SPARE_REGISTERS + addresses + values * itemsize // 4
