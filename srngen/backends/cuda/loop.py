"""A whole loop as one kernel, whose weights and state stay on the chip: the resident and grid strategies."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from srngen.backends.affine import Affine, variable
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.launch import Launch
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.memory import B, DeviceBuffer, Ref, T
from srngen.backends.cuda.partition import Origin, Replica
from srngen.backends.cuda.thread_code import Storage, ThreadCode
from srngen.ir.nodes import CONSTANT, STEP


@dataclass(frozen=True)
class Carry:
    """A history that the kernel carries, with the rows of the state that it starts from and ends in."""

    history: DeviceBuffer
    given: Ref
    returned: Ref


class LoopKernel(Launch):
    """Of what it computes, only the `public` buffers, and those that blocks exchange, reach global memory."""

    kind = "loop"

    def __init__(
        self,
        name: str,
        layout: Layout,
        carries: list[Carry],
        public: Collection[DeviceBuffer],
        spelling: Spelling,
    ) -> None:
        super().__init__(name)
        self.layout, self.partition, self.carries = layout, layout.partition, carries
        self.saved = {
            *public,
            *self.partition.direct,
            *self.partition.left_over,
            *(replica.buffer for replica in self.replicas("GATHERED")),
        }
        self.storage = Storage(self.layout, self.saved, spelling)

    def accesses(self) -> Iterator[tuple[DeviceBuffer, bool]]:
        for carry in self.carries:
            yield from [(carry.given.buffer, False), (carry.returned.buffer, True)]
        for ref in (ref for job in self.partition.jobs for ref in job.refs):
            if ref.buffer not in self.partition.shifts or ref.buffer in self.saved:
                yield ref.buffer, ref.buffer in self.partition.shifts

    @property
    def headers(self) -> set[str]:
        optional = {"weights": bool(self.layout.tilings), "grid_barrier": self.layout.cooperative}
        return {"fused_loops", "time_loops", *(x for x, used in optional.items() if used), *super().headers}

    @property
    def uses_row(self) -> bool:
        """Whether a step reaches its own rows in global memory."""
        unreplicated = (ref for task in self.layout.tasks for ref in task.unreplicated)
        saves = not self.saved.isdisjoint(self.partition.shardings)
        return saves or any(ref.buffer.variability == STEP for ref in unreplicated)

    def replicas(self, origin: str, variability: int | None = None) -> list[Replica]:
        return [
            x
            for x in self.layout.shared
            if x.origin == Origin[origin] and variability in (None, x.buffer.variability)
        ]

    def replica_type(self, replica: Replica) -> str:
        slots = "2 * CHUNK" if replica.origin == Origin.STREAMED else self.layout.slots(replica)
        shape = [replica.buffer.size]
        if sharding := replica.sharding:
            shape += [sharding.stride * sharding.units, sharding.stride * self.layout.each(sharding.units)]
        holder = "Constant" if replica.buffer.variability == CONSTANT else "Sequences"
        pitch = self.by_variant(lambda sequences: self.layout.pitch(replica, sequences))
        return f"SharedRows<{holder}, {slots}, {pitch}, {', '.join(map(str, shape))}>"

    def by_variant(self, value: Callable[[int], int]) -> str:
        """A constant that depends on how many sequences a group has."""
        values = [value(count) for count in self.layout.variants]
        return f"Sequences::choose({', '.join(map(str, values))})" if len(set(values)) > 1 else str(values[0])

    def rows(self, buffer: DeviceBuffer, step: int | Affine) -> Affine:
        """A pointer to the first row of a step."""
        return variable(buffer.name) + self.start(buffer, step)

    def start(self, buffer: DeviceBuffer, step: int | Affine) -> Affine:
        return step * B * buffer.size

    def first_rows(self, history: DeviceBuffer, reverse: bool) -> Affine:
        """A pointer to the rows of a history that hold the state which the loop starts from."""
        return self.rows(history, T if reverse else 0)

    def fetch(self, replica: Replica) -> str:
        """The method that fills a replica. A caller's array need not be aligned to more than an element."""
        alignment = "UNALIGNED" if replica.buffer.is_callers else "ALIGNED"
        steps = ", CHUNK" * (replica.origin == Origin.STREAMED)
        return f"{self.storage.shared(replica)}.fetch<{alignment}{steps}>"

    def weights(self) -> list[str]:
        lines = []
        for task in self.layout.tilings:
            held = self.by_variant(lambda count, task=task: self.layout.held(count)[task])  # type: ignore[misc]
            lines += ThreadCode(task, self.storage).weights(held)
        return lines

    def loading(self) -> list[str]:
        return [line for task in self.layout.loading for line in ThreadCode(task, self.storage).lines()]

    def preparing(self) -> list[str]:
        return [line for task in self.layout.preparing for line in ThreadCode(task, self.storage).lines()]

    def transfers(self, inward: bool) -> list[str]:
        """Copy the state that registers hold from or to shared memory."""
        layout = self.layout
        held = [replica for replica in layout.carried if replica in layout.registers.replicas]
        held = [replica for replica in held if inward or not self.storage.is_written(replica)]
        writers = [
            (task, ref) for task in layout.tasks for ref in task.writes.values() if ref.replica in held
        ]
        return [
            line for task, ref in writers for line in ThreadCode(task, self.storage).transfer(ref, inward)
        ]

    def advance(self, origin: str) -> list[str]:
        """Let the values in registers grow a step older."""
        replicas = (
            x
            for x in self.layout.registers.replicas
            if x.origin == Origin[origin] and self.layout.partition.lags(x)
        )
        return [f"{self.storage.private(replica)}.advance();" for replica in replicas]

    def step(self) -> list[str]:
        """The statements of one step, with their barriers."""
        step, lines = self.layout.step, []
        for number, action in enumerate(step.actions):
            lines += ["grid_barrier.wait();"] * action.grid_barrier + ["group.sync();"] * action.barrier
            # The next step's preparation can fill any stall from the last barrier to the end of this one.
            if number == step.last_barrier and self.layout.preparing:
                lines.append("prepare(first_slot + min_of(step + 1, steps.count - 1));")
            lines += ["// Gather the values that the other shards have made."] * bool(action.gathers)
            for replica in action.gathers:
                rows = self.rows(replica.buffer, replica.shift)
                lines.append(f"{self.fetch(replica)}(group, {rows}, {{row - group.first, 0, 1}});")
            lines += ["await_copies();"] * bool(action.gathers)
            lines += ThreadCode(action.task, self.storage).lines() if action.task else []
        turning = (
            replica
            for replica in self.replicas("MADE")
            if self.layout.slots(replica) > 1 and self.storage.is_written(replica)
        )
        aging = [f"{self.storage.shared(replica)}.advance();" for replica in turning]
        aging += self.advance("MADE") + self.advance("PREPARED")
        return lines + ["// What this step has made becomes what the next is given."] * bool(aging) + aging
