"""A whole loop as one kernel, whose weights and state stay on the chip: the resident and grid strategies."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from srngen.backends.cuda.division import Chip, Origin
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.kernel import Kernel
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.memory import Buffer, Ref
from srngen.backends.cuda.thread_code import Storage, ThreadCode, rows_in
from srngen.backends.statements import plus, times
from srngen.ir.nodes import CONSTANT


@dataclass(frozen=True)
class Carry:
    """A history that the kernel carries, with the rows of the state that it starts from and ends in."""

    history: Buffer
    given: Ref
    returned: Ref


class LoopKernel(Kernel):
    """Of what it computes, only the `public` buffers, and those that blocks exchange, reach device memory."""

    kind = "loop"

    def __init__(
        self, name: str, layout: Layout, carries: list[Carry], public: Collection[Buffer], spelling: Spelling
    ) -> None:
        super().__init__(name)
        self.layout, self.division, self.carries = layout, layout.division, carries
        self.saved = {*public, *(chip.buffer for chip in self.chips("GATHERED"))}
        self.storage = Storage(self.layout, self.saved, spelling)

    def accesses(self) -> Iterator[tuple[Buffer, bool]]:
        for carry in self.carries:
            yield from [(carry.given.buffer, False), (carry.returned.buffer, True)]
        for ref in (ref for job in self.division.jobs for ref in job.refs):
            if ref.buffer not in self.division.cuts or ref.buffer in self.saved:
                yield ref.buffer, ref.buffer in self.division.cuts

    @property
    def saves(self) -> bool:
        return not self.saved.isdisjoint(self.division.cuts)

    def chips(self, origin: str, variability: int | None = None) -> list[Chip]:
        return [
            x
            for x in self.layout.shared
            if x.origin == Origin[origin] and variability in (None, x.buffer.variability)
        ]

    def chip_type(self, chip: Chip) -> str:
        slots = "2 * CHUNK" if chip.origin == Origin.STREAMED else self.layout.slots(chip)
        shape = [chip.buffer.size]
        if cut := chip.cut:
            shape += [cut.stride * cut.units, cut.stride * self.layout.each(cut.units)]
        holder = "Constant" if chip.buffer.variability == CONSTANT else "Sequences"
        return f"Chip<{holder}, {slots}, {', '.join(map(str, shape))}>"

    def by_variant(self, value: Callable[[int], int]) -> str:
        """A constant that depends on how many sequences a group has."""
        values = [value(count) for count in self.layout.variants]
        return f"Sequences::choose({', '.join(map(str, values))})" if len(set(values)) > 1 else str(values[0])

    def rows(self, buffer: Buffer, step: int | str) -> str:
        """A pointer to the first row of a step."""
        return plus(buffer.name, self.start(buffer, step))

    def start(self, buffer: Buffer, step: int | str) -> str:
        return times(rows_in(step), buffer.size)

    def fetch(self, chip: Chip) -> str:
        """A caller's array need not be aligned to more than an element."""
        alignment = "UNALIGNED" if chip.buffer.is_callers else "ALIGNED"
        return f"{self.storage.shared(chip)}.fetch<{alignment}{', CHUNK' * (chip.origin == Origin.STREAMED)}>"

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
        held = [chip for chip in layout.carried if chip in layout.registers.chips]
        held = [chip for chip in held if inward or not self.storage.is_written(chip)]
        writers = [(task, ref) for task in layout.tasks for ref in task.writes.values() if ref.chip in held]
        return [
            line for task, ref in writers for line in ThreadCode(task, self.storage).transfer(ref, inward)
        ]

    def advance(self, origin: str) -> list[str]:
        """Let the values in registers grow a step older."""
        chips = (
            x
            for x in self.layout.registers.chips
            if x.origin == Origin[origin] and self.layout.division.lags(x)
        )
        return [f"{self.storage.private(chip)}.advance();" for chip in chips]

    def step(self) -> list[str]:
        step, lines = self.layout.step, []
        for number, stage in enumerate(step.stages):
            lines += ["meeting.wait();"] * stage.meeting + ["group.sync();"] * stage.barrier
            # The next step's preparation can fill any stall from the last barrier to the end of this one.
            if number == step.last_barrier and self.layout.preparing:
                lines.append("prepare(first_slot + least(step + 1, steps.count - 1));")
            for chip in stage.gathers:
                rows = self.rows(chip.buffer, chip.shift)
                lines.append(f"{self.fetch(chip)}(group, {rows}, {{row - group.first, 0, 1}});")
            lines += ThreadCode(stage.task, self.storage).lines() if stage.task else ["await_copies();"]
        turning = (
            chip
            for chip in self.chips("MADE")
            if self.layout.slots(chip) > 1 and self.storage.is_written(chip)
        )
        lines += [f"{self.storage.shared(chip)}.advance();" for chip in turning]
        return lines + self.advance("MADE") + self.advance("PREPARED")
