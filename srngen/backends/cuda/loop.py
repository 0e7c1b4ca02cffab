"""A whole loop as one kernel, whose weights and state stay on the chip: the resident and grid strategies."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

from srngen.backends.cuda.barriers import Turn, chip_index, make_turns
from srngen.backends.cuda.division import Chip, Origin, sums_units
from srngen.backends.cuda.elements import Element, Spelling, call_with, counters
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.kernel import Kernel
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.memory import Buffer, Ref
from srngen.backends.statements import indented, plus, times
from srngen.ir.nodes import Rank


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
        self.layout, self.division, self.carries, self.spelling = layout, layout.division, carries, spelling
        self.saved = {*public, *(chip.buffer for chip in self.chips("GATHERED"))}
        self.turns = make_turns(layout)

    def accesses(self) -> Iterator[tuple[Buffer, bool]]:
        for carry in self.carries:
            yield from [(carry.given.buffer, False), (carry.returned.buffer, True)]
        for ref in (ref for job in self.division.jobs for ref in job.refs):
            if ref.buffer not in self.division.cuts or ref.buffer in self.saved:
                yield ref.buffer, ref.buffer in self.division.cuts

    @property
    def saves(self) -> bool:
        return not self.saved.isdisjoint(self.division.cuts)

    def chips(self, origin: str, rank: int | None = None) -> list[Chip]:
        return [
            x for x in self.division.chips if x.origin == Origin[origin] and rank in (None, x.buffer.rank)
        ]

    def chip_name(self, chip: Chip) -> str:
        stem = re.sub(r"_(kept|buffer_|history_)?$", "", chip.buffer.name)
        return self.spelling.names.get(chip, f"{stem} {'all' if chip.origin == Origin.GATHERED else 'near'}")

    def chip_type(self, chip: Chip) -> str:
        slots = "2 * CHUNK" if chip.origin == Origin.STREAMED else self.layout.slots(chip)
        shape = [chip.buffer.size]
        if cut := chip.cut:
            shape += [cut.stride * cut.units, cut.stride * self.layout.each(cut.units)]
        holder = "Constant" if chip.buffer.rank == Rank.CONSTANT else "Sequences"
        return f"Chip<{holder}, {slots}, {', '.join(map(str, shape))}>"

    def rows(self, buffer: Buffer, *steps: int | str) -> str:
        """A pointer to the first row of a step."""
        return plus(buffer.name, times(_rows_in(plus(*steps)), buffer.size))

    def fetch(self, chip: Chip) -> str:
        """A caller's array need not be aligned to more than an element."""
        return f"{self.chip_name(chip)}.fetch<{'UNALIGNED' if chip.buffer.is_callers else 'ALIGNED'}>"

    def weights(self) -> list[str]:
        lines = []
        for job, tiling in self.layout.tilings.items():
            share, (_, weight) = self.layout.shares[job], job.reads.values()
            shape = (*map(share.count, "gnk"), tiling.height, tiling.lanes, tiling.run, self.layout.held[job])
            value = self._guarded_value(job, "gn", self._far(job, weight), "0")
            opening = f"Weights<Sequences, {', '.join(map(str, shape))}> {self._weights_name(job)}(room"
            lines += call_with(opening, (counters("gnk"), [f"return {value};"]))
        return lines

    def step(self) -> list[str]:
        lines = []
        for turn in self.turns:
            lines += ["meeting.wait();"] * turn.meeting + ["group.sync();"] * turn.barrier
            for chip in turn.gathers:
                lines.append(f"{self.fetch(chip)}(group, {self.rows(chip.buffer, 't', chip.shift)});")
            lines += self._turn(turn) if turn.jobs else ["await_copies();"]
        return lines

    def _turn(self, turn: Turn) -> list[str]:
        job, *followers = turn.jobs
        share, element = self.layout.shares[job], self._element(job)
        after = []
        for follower in followers:
            statements = self._element(follower).statements()
            after += self._guarded(follower, statements) if self._guard(follower) else _braced(statements)
        if job.is_product:
            (vectors, _), (result,) = job.reads.values(), job.writes.values()
            # A unit that does not exist reads any numbers, since its sums are dropped.
            anywhere = f"{self.chip_name(self.division.chip(job, vectors))}(0)"
            address = self._guarded_value(job, "gm", f"&{self._read(job, vectors)}", anywhere)
            shape = f"{share.count('m')}, {self.layout.tilings[job].widest}"
            return self.spelling.note(job.nodes[0]) + call_with(
                f"{self._weights_name(job)}.multiply<{shape}>(group",
                (counters("sgmk"), [f"return {address};"]),
                (f"{counters('si')}, real sum", self._guarded(job, self._write(job, result, "sum")) + after),
            )
        statements = self._guarded(job, element.statements())
        if job.totals:
            shape = f"{element.totals_type}, {share.count('i')}, {share.count('j')}, {self.layout.lanes(job)}"
            # A block with none of the units still has to say that its share of a sum over them is nothing.
            totals = element.stored_totals()
            totals = totals if sums_units(job) else self._guarded(job, totals)
            return call_with(
                f"reduce<{shape}>(group",
                (f"{counters('sij')}, auto& totals", statements),
                (f"{counters('si')}, auto& totals", totals + after),
            )
        return call_with(f"sweep<{share.count('i')}>(group", (counters("si"), statements))

    def _element(self, job: Job) -> Element:
        return Element(job, self.spelling, partial(self._read, job), partial(self._write, job))

    def _weights_name(self, job: Job) -> str:
        return self.spelling.names.get(job, f"{self.spelling.names.hint(list(job.reads)[1])} held")

    def _read(self, job: Job, ref: Ref) -> str:
        return self._far(job, ref) if ref.symbol else self._near(job, ref, self.division.chip(job, ref))

    def _write(self, job: Job, ref: Ref, value: str) -> list[str]:
        chip = self.division.made(ref.buffer)
        repeated = "if (part == 0) " * (self.layout.parts > 1 and job.unit is None)
        lines = [f"{self._near(job, ref, chip)} = {value};"] if chip in self.division.chips else []
        return lines + [f"{repeated}{self._far(job, ref)} = {value};"] * (ref.buffer in self.saved)

    def _near(self, job: Job, ref: Ref, chip: Chip) -> str:
        step = (
            "t, "
            if chip.origin == Origin.STREAMED
            else f"{plus('t', ref.shift)}, " * (self.layout.slots(chip) > 1)
        )
        return f"{self.chip_name(chip)}({step}s)[{chip_index(self.layout, job, ref, chip)}]"

    def _far(self, job: Job, ref: Ref) -> str:
        row = plus("row", "s", _rows_in(ref.shift)) if ref.buffer.rank == Rank.STEP else 0
        symbol = times(f"int({self._read(job, ref.symbol)})", ref.symbol_stride) if ref.symbol else 0
        index = chip_index(self.layout, job, ref, None)
        return f"{ref.buffer.name}[{plus(times(row, ref.buffer.size), symbol, index)}]"

    def _guard(self, job: Job, roles: str | None = None) -> str:
        """The test that an element's unit exists, where the blocks' shares add up to more than there are."""
        if job.unit is None or job.sizes[job.unit] % self.layout.parts == 0:
            return ""
        share = self.layout.shares[job]
        if roles is None:
            share = replace(share, roles="".join(role if role in "jk" else "i" for role in job.roles))
        elif job.roles[job.unit] not in roles:
            return ""
        unit = share.index(tuple(int(axis == job.unit) for axis in range(len(job.sizes))))
        return f"{plus(times('part', share.sizes[job.unit]), unit)} < {job.sizes[job.unit]}"

    def _guarded(self, job: Job, statements: list[str]) -> list[str]:
        return _braced(statements, f"if ({guard}) ") if (guard := self._guard(job)) else statements

    def _guarded_value(self, job: Job, roles: str, value: str, otherwise: str) -> str:
        return f"{guard} ? {value} : {otherwise}" if (guard := self._guard(job, roles)) else value


def _rows_in(steps: int | str) -> str:
    return "B" if str(steps) == "1" else times(steps, "B")


def _braced(statements: list[str], opening: str = "") -> list[str]:
    return [f"{opening}{{", *indented(statements), "}"]
