"""The statements by which one thread does its part of a task.

They have no branches, so that the assembler can fill the stalls of one task with the work of another. A
thread with no element of its own repeats another's, and only its stores and its terms of a sum are left out.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from srngen.backends.cuda.division import Chip, Origin, sums_units
from srngen.backends.cuda.elements import Element, Spelling, call_with, counters
from srngen.backends.cuda.jobs import position
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.memory import Buffer, Ref
from srngen.backends.cuda.registers import can_unroll, register_strides
from srngen.backends.cuda.tasks import LocalRef, Task
from srngen.backends.statements import indented, plus, times

_FEW_PASSES = 16


@dataclass(frozen=True)
class Storage:
    """Where a kernel keeps its values, and what it calls those places."""

    layout: Layout
    # The buffers that reach device memory.
    saved: Collection[Buffer]
    spelling: Spelling

    def shared(self, chip: Chip) -> str:
        return self._name(chip, "all" if chip.origin == Origin.GATHERED else "shared")

    def private(self, chip: Chip) -> str:
        return chip.buffer.name if chip.origin == Origin.PREPARED else self._name(chip, "own")

    def is_written(self, chip: Chip) -> bool:
        """Whether the steps write a value to shared memory."""
        layout = self.layout
        return chip in layout.step.exchanged or (
            chip in layout.carried and chip not in layout.registers.chips
        )

    def _name(self, chip: Chip, place: str) -> str:
        stem = re.sub(r"_(kept|buffer_|history_)?$", "", chip.buffer.name)
        return self.spelling.names.get((chip, place), f"{stem} {place}")


class ThreadCode:
    def __init__(self, task: Task, storage: Storage) -> None:
        self.task, self.storage, self.layout, self.spelling = task, storage, storage.layout, storage.spelling

    def lines(self) -> list[str]:
        task = self.task
        if task.is_product:
            return self._product()
        summed = [role for role in task.loops if role in task.summed]
        counted = self._exists(summed, bounded=sums_units(task.job))
        element = Element(task, self.spelling, self._read, self._write, " && ".join(counted))
        if not task.totals:
            return self._nest(["s", *task.loops], element.statements())
        # One chain of additions would stall at every term.
        chains = min(4, max(1, task.passes(summed) // 2))
        lines = [f"{element.totals_type(chains)} totals;", *self._nest(summed, element.statements())]
        lines += [f"totals.join_lanes<{task.shuffled_bits}>();", *element.stored_totals()]
        return self._nest(["s", *(role for role in task.loops if role not in summed)], lines)

    def weights(self, held: str) -> list[str]:
        """The declaration of a product's weights, which loads them."""
        task, tiling, (_, weight) = self.task, self.layout.tilings[self.task], self.task.reads.values()
        shape = (self._range("v"), task.count("n"), task.count("k"), tiling.lanes, tiling.run, held)
        matrix = [f"const auto u = {self._range('u')}();"] * ("u" in task.varying(weight))
        opening = f"Weights<Sequences, {', '.join(map(str, shape))}> {self._weights_name}(room"
        element, runs = self._read(weight), task.runs("k", weight.strides)
        value = ["k += ahead;", f"return {element};"]
        if len(runs) == 1:
            # With an address for each of its weights at once, a thread would run out of registers.
            value = [f"return settled(&{element})[{times('ahead', runs[0][1])}];"]
        return call_with(opening, (counters(["v", "n", "k", "ahead"]), matrix + value))

    def transfer(self, ref: LocalRef, inward: bool) -> list[str]:
        """Copy each lag of a history that this task writes between shared memory and registers."""
        assert ref.chip is not None
        lags, name = self.layout.division.lags(ref.chip), self.storage.shared(ref.chip)
        shared = f"{name}({name}.slot_of(lag), s)[{self._index(ref)}]"
        private = f"{self.storage.private(ref.chip)}(lag, s)[{self._register(ref)}]"
        line = (
            f"{private} = {shared};"
            if inward
            else f"store_shared({self._stores(ref)}, &{shared}, {private});"
        )
        return self._nest(
            ["s", *self.task.varying(ref)], [f"UNROLLED for (int lag = 0; lag < {lags}; ++lag) {line}"]
        )

    def _product(self) -> list[str]:
        task, tiling = self.task, self.layout.tilings[self.task]
        (vectors, _), (result,) = task.reads.values(), task.writes.values()
        rows = [role for role in task.loops if role in "vn"]
        row = plus(times("v.pass", task.count("n")) if "v" in rows else 0, "n" if "n" in rows else 0)
        lines = call_with(
            f"auto sums = {self._weights_name}.multiply<{tiling.widest}>(group",
            (counters("sk"), [f"return &{self._read(vectors)};"]),
        )
        lines += self._nest(["s", *rows], self._write(result, f"sums(s)[{row}]"), unrolled=True)
        return self.spelling.note(task.nodes[0]) + self._nest(
            [x for x in task.loops if x in "um"], lines, scoped=True
        )

    @property
    def _weights_name(self) -> str:
        names = self.spelling.names
        return names.get(self.task.job, f"{names.hint(list(self.task.reads)[1])} held")

    def _range(self, role: str) -> str:
        if role == "s":
            return "Sequences::Members"
        return f"Deal<{', '.join(map(str, [self.task.count(role), *self.task.deals.get(role, ())]))}>"

    def _nest(
        self, roles: list[str], body: list[str], unrolled: bool = False, scoped: bool = False
    ) -> list[str]:
        """Loops over what a thread has of these roles."""
        if not roles:
            return ["{", *indented(body), "}"] if scoped else body
        task = self.task
        # Only constants can index registers. Without those, a long loop that is unrolled only crowds them.
        refs = [*task.chip_reads, *task.writes.values()]
        indexes = any(ref.chip in self.layout.registers.chips for ref in refs)
        unrolled |= can_unroll(task) and (indexes or task.passes(task.loops) <= _FEW_PASSES)
        pragmas = {
            role: "UNROLLED" if unrolled else "PARTLY_UNROLLED" if [role] == task.loops[-1:] else "ROLLED"
            for role in roles
        }
        *outer, inner = (f"{pragmas[role]} for (const auto {role} : {self._range(role)}())" for role in roles)
        return [*outer, f"{inner} {{", *indented(body), "}"]

    def _read(self, ref: Ref) -> str:
        assert isinstance(ref, LocalRef)
        if ref.chip is None:
            return self._weight(ref)
        if self.layout.registers.holds(self.task, ref):
            return self._private(ref)
        return self._shared(ref)

    def _write(self, ref: Ref, value: str) -> list[str]:
        assert isinstance(ref, LocalRef) and ref.chip is not None
        layout, lines = self.layout, []
        if ref.chip in layout.registers.chips:
            lines.append(f"{self._private(ref)} = {value};")
        if self.storage.is_written(ref.chip):
            lines.append(f"store_shared({self._stores(ref)}, &{self._shared(ref)}, {value});")
        if ref.buffer in self.storage.saved:
            repeated = " && part == 0" * (layout.parts > 1 and self.task.job.unit is None)
            lines.append(f"store_global({self._stores(ref)}{repeated}, {self._target(ref)}, {value});")
        return lines

    def _row(self, ref: LocalRef) -> str:
        """What picks a sequence's row in a chip: of the value that this step makes, or that it is given."""
        assert ref.chip is not None
        if ref.chip.origin == Origin.STREAMED:
            return "(slot, s)" if self.task in self.layout.preparing else "(first_slot + step, s)"
        made = (
            ref.buffer.extra
            if ref.chip.origin == Origin.PREPARED
            else self.layout.division.shifts.get(ref.buffer)
        )
        return ".given(s)" if self.layout.division.lags(ref.chip) and ref.shift != made else "(s)"

    def _register(self, ref: LocalRef) -> str:
        offset, runs = register_strides(self.task, ref)
        return plus(
            offset, *(position(f"{x}.pass", each) for x, each in runs.items() if self.task.passes(x) > 1)
        )

    def _private(self, ref: LocalRef) -> str:
        assert ref.chip is not None
        return f"{self.storage.private(ref.chip)}{self._row(ref)}[{self._register(ref)}]"

    def _shared(self, ref: LocalRef) -> str:
        assert ref.chip is not None
        index = _within(self._index(ref), self._exists([], bounded=ref.part_stride > 0))
        return f"{self.storage.shared(ref.chip)}{self._row(ref)}[{index}]"

    def _weight(self, ref: LocalRef) -> str:
        """An element of a product's weight, or of a table's row, in device memory."""
        symbol = times(f"int({self._read(ref.symbol)})", ref.symbol_stride) if ref.symbol else 0
        exists = ["group.has(s)"] * bool(ref.symbol) + self._exists([], bounded=ref.part_stride > 0)
        return f"{ref.buffer.name}[{_within(plus(symbol, self._index(ref)), exists)}]"

    def _target(self, ref: LocalRef) -> str:
        """The address of a result in device memory. A thread's passes share one, and add constants to it."""
        task, far = self.task, ref.far
        assert far is not None
        starts: list[str | int] = [
            times(plus("row", "s", rows_in(far.shift)), far.buffer.size),
            far.offset,
            times("part", far.part_stride),
        ]
        steps = []
        for role in task.varying(far):
            runs = task.runs(role, far.strides)
            if task.passes(role) == 1 or role in task.uneven(ref):
                starts.append(position(role, runs))
            elif role in task.deals:
                starts.append(position(f"{role}.first()", runs))
                steps.append(times(f"{role}.pass", task.deals[role].threads * runs[0][1]))
            else:
                steps.append(position(role, runs))
        address = f"&{far.buffer.name}[{plus(*starts)}]"
        return plus(f"settled({address})", *steps) if steps else address

    def _index(self, ref: Ref) -> str:
        return plus(ref.offset, times("part", ref.part_stride), self.task.index(ref.strides))

    def _exists(self, roles: Iterable[str], bounded: bool) -> list[str]:
        """Tests that the indices along these roles, and if `bounded` the block's unit, are in range."""
        task, bound = self.task, self.task.bound
        tests = [f"{x}.exists()" for x in roles if x in task.deals and task.count(x) % task.deals[x].threads]
        if bound and bounded:
            unit = task.index(tuple(int(axis == bound.axis) for axis in range(len(task.shape))))
            tests.append(f"{plus(times('part', bound.each), unit)} < {bound.units}")
        return tests

    def _stores(self, ref: LocalRef) -> str:
        """The test that picks one of the threads that have a value."""
        task, varying = self.task, self.task.varying(ref)
        repeating = (self.layout.threads - self.layout.block.sequence_lanes) & ~task.bits(varying)
        # A block with none of the units still has to say that its share of a sum over them is nothing.
        bounded = task.bound is not None and ref.strides[task.bound.axis] > 0
        return " && ".join(
            [f"group.leads(s{f', {repeating}' * bool(repeating)})", *self._exists(varying, bounded)]
        )


def rows_in(steps: int | str) -> str:
    return "B" if str(steps) == "1" else times(steps, "B")


def _within(index: str, tests: list[str]) -> str:
    """Where an element does not exist, any one that does is read instead."""
    return f"{' && '.join(tests)} ? {index} : 0" if tests else index
