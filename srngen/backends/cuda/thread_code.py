"""The statements by which one thread does its share of a task.

They have no branches, so that the assembler can fill the stalls of one task with the work of another. A
thread with no element of its own repeats another's, and only its stores and its terms of a sum are left out.
The exceptions are what it reads and updates by an index in global memory, since its index may be garbage.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from srngen.backends.affine import Affine, variable, variables
from srngen.backends.cuda.elements import Element, Spelling, call_with, counters, value_in
from srngen.backends.cuda.jobs import Update, position
from srngen.backends.cuda.layout import Layout
from srngen.backends.cuda.memory import B, DeviceBuffer, Ref, pinned
from srngen.backends.cuda.partition import Origin, Replica, sums_units
from srngen.backends.cuda.registers import can_unroll, register_strides
from srngen.backends.cuda.tasks import LocalRef, Task
from srngen.backends.statements import indented
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP

_FEW_TRIPS = 16
# In a loop kernel: the block's shard, its group's first sequence, that one's row in this step, and one of
# the group's sequences.
_SHARD, _FIRST, _ROW, _SEQUENCE = variables("shard group.first row s")


@dataclass(frozen=True)
class Storage:
    """Where a kernel keeps its values, and what it calls those places."""

    layout: Layout
    # The buffers that reach global memory.
    saved: Collection[DeviceBuffer]
    spelling: Spelling

    def shared(self, replica: Replica) -> str:
        return self._name(replica, "all" if replica.origin == Origin.GATHERED else "shared")

    def private(self, replica: Replica) -> str:
        return replica.buffer.name if replica.origin == Origin.PREPARED else self._name(replica, "own")

    def is_written(self, replica: Replica) -> bool:
        """Whether the steps write a value to shared memory."""
        layout = self.layout
        return replica in layout.step.exchanged or (
            replica in layout.carried and replica not in layout.registers.replicas
        )

    def _name(self, replica: Replica, place: str) -> str:
        return self.spelling.names.get((replica, place), f"{replica.buffer.hint} {place}")


class ThreadCode:
    def __init__(self, task: Task, storage: Storage) -> None:
        self.task, self.storage, self.layout, self.spelling = task, storage, storage.layout, storage.spelling

    def lines(self) -> list[str]:
        task = self.task
        if task.is_product:
            return self._product()
        summed = [role for role in task.loops if role in task.summed]
        counted = self._exists(summed, bounded=sums_units(task.job))
        if isinstance(task.nodes[-1], Update):
            counted = [self._leads(task.loops, bounded=True), *self._first_shard]
        element = Element(task, self.spelling, self, " && ".join(counted))
        if not task.totals:
            return self._nest(["s", *task.loops], element.statements())
        # One chain of additions would stall at every term.
        chains = min(4, max(1, task.trips(summed) // 2))
        lines = [f"{element.totals_type(chains)} totals;", *self._nest(summed, element.statements())]
        lines += [f"totals.join_lanes<{task.shuffled_bits}>();", *element.stored_totals()]
        return self._nest(["s", *(role for role in task.loops if role not in summed)], lines)

    def weights(self, held: str) -> list[str]:
        """The declaration of a product's weights, which loads them."""
        task, tiling, (_, weight) = self.task, self.layout.tilings[self.task], self.task.reads.values()
        shape = (self._range("v"), task.count("n"), task.count("k"), tiling.lanes, tiling.run, held)
        matrix = [f"const auto u = {self._range('u')}();"] * ("u" in task.varying(weight))
        opening = f"Weights<Sequences, {', '.join(map(str, shape))}> {self._weights_name}(room"
        element, runs = self.read(weight), task.runs("k", weight.strides)
        value = ["k += ahead;", f"return {element};"]
        if len(runs) == 1:
            # With an address for each of its weights at once, a thread would run out of registers.
            value = [f"return settled(&{element})[{variable('ahead') * runs[0][1]}];"]
        return call_with(opening, (counters(["v", "n", "k", "ahead"]), matrix + value))

    def transfer(self, ref: LocalRef, inward: bool) -> list[str]:
        """Copy each lag of a history that this task writes between shared memory and registers."""
        assert ref.replica is not None
        lags, name = self.layout.partition.lags(ref.replica), self.storage.shared(ref.replica)
        shared = f"{name}({name}.slot_of(lag), s)[{self._index(ref)}]"
        private = f"{self.storage.private(ref.replica)}(lag, s)[{self._register(ref)}]"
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
        row = variable("v.trip") * task.count("n") * ("v" in rows) + variable("n") * ("n" in rows)
        lines = call_with(
            f"auto sums = {self._weights_name}.multiply<{tiling.widest}>(group",
            (counters("sk"), [f"return &{self.read(vectors)};"]),
        )
        lines += self._nest(["s", *rows], self.write(result, f"sums(s)[{row}]"), unrolled=True)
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
        refs = [*task.replica_reads, *task.writes.values()]
        indexes = any(ref.replica in self.layout.registers.replicas for ref in refs)
        unrolled |= can_unroll(task) and (indexes or task.trips(task.loops) <= _FEW_TRIPS)
        pragmas = {
            role: "UNROLLED" if unrolled else "PARTLY_UNROLLED" if [role] == task.loops[-1:] else "ROLLED"
            for role in roles
        }
        *outer, inner = (f"{pragmas[role]} for (const auto {role} : {self._range(role)}())" for role in roles)
        return [*outer, f"{inner} {{", *indented(body), "}"]

    def read(self, ref: Ref, index: str = "") -> str:
        assert isinstance(ref, LocalRef)
        if ref.replica:
            held = self.layout.registers.holds(self.task, ref)
            return self._private(ref) if held else self._shared(ref, index)
        if ref.pick or ref.direct:
            return f"{' && '.join(self._is_real)} ? {value_in(ref.buffer, self.in_global(ref, index))} : 0"
        return self._weight(ref)

    def in_global(self, ref: Ref, index: str = "") -> str:
        start = self._global_row(ref) * ref.buffer.size + self._looked_up(ref) + ref.picked(index)
        return f"{ref.buffer.name}[{start + self._index(ref)}]"

    def write(self, ref: Ref, value: str) -> list[str]:
        assert isinstance(ref, LocalRef)
        layout, lines = self.layout, []
        if ref.replica in layout.registers.replicas:
            lines.append(f"{self._private(ref)} = {value};")
        if ref.replica and self.storage.is_written(ref.replica):
            lines.append(f"store_shared({self._stores(ref)}, &{self._shared(ref)}, {value});")
        if ref.buffer in self.storage.saved:
            test = " && ".join([self._stores(ref), *self._first_shard])
            lines.append(f"store_global({test}, {self._target(ref)}, {value});")
        return lines

    @property
    def _first_shard(self) -> list[str]:
        """If every block repeats the task, the test that picks one of them."""
        return ["shard == 0"] * (self.layout.shards > 1 and self.task.job.unit is None)

    @property
    def _is_real(self) -> list[str]:
        """Tests that this sequence and this unit exist. Where they do not, an index may be any number."""
        return ["group.has(s)", *self._exists([], bounded=True)]

    def _global_row(self, ref: Ref) -> Affine:
        rows = {CONSTANT: Affine(), SEQUENCE: _FIRST + _SEQUENCE, STEP: _ROW + _SEQUENCE + ref.shift * B}
        return rows[ref.buffer.variability]

    def _looked_up(self, ref: Ref) -> Affine:
        return variable(f"int({self.read(ref.symbol)})") * ref.symbol_stride if ref.symbol else Affine()

    def _row(self, ref: LocalRef) -> str:
        """What picks a sequence's row in a replica: of the value that this step makes or is given."""
        assert ref.replica is not None
        if ref.replica.origin == Origin.STREAMED:
            return "(slot, s)" if self.task in self.layout.preparing else "(first_slot + step, s)"
        made = (
            ref.buffer.extra
            if ref.replica.origin == Origin.PREPARED
            else self.layout.partition.shifts.get(ref.buffer)
        )
        return ".given(s)" if self.layout.partition.lags(ref.replica) and ref.shift != made else "(s)"

    def _register(self, ref: LocalRef) -> Affine:
        offset, runs = register_strides(self.task, ref)
        terms = (position(f"{role}.trip", each) for role, each in runs.items() if self.task.trips(role) > 1)
        return sum(terms, Affine()) + offset

    def _private(self, ref: LocalRef) -> str:
        assert ref.replica is not None
        return f"{self.storage.private(ref.replica)}{self._row(ref)}[{self._register(ref)}]"

    def _shared(self, ref: LocalRef, index: str = "") -> str:
        assert ref.replica is not None
        exists = self._is_real if ref.pick else self._exists([], bounded=ref.shard_stride > 0)
        place = _within(ref.picked(index) + self._index(ref), exists)
        return f"{self.storage.shared(ref.replica)}{self._row(ref)}[{place}]"

    def _weight(self, ref: LocalRef) -> str:
        """An element of a product's weight, or of a table's row, in global memory."""
        exists = ["group.has(s)"] * bool(ref.symbol) + self._exists([], bounded=ref.shard_stride > 0)
        return f"{ref.buffer.name}[{_within(self._looked_up(ref) + self._index(ref), exists)}]"

    def _target(self, ref: LocalRef) -> str:
        """The address of a result in global memory. A thread's trips share one, and add constants to it."""
        task, target = self.task, ref.in_global
        assert target is not None
        start = self._global_row(target) * target.buffer.size
        start += pinned(target.offset) + _SHARD * target.shard_stride
        constants = []
        for role in task.varying(target):
            runs = task.runs(role, target.strides)
            if task.trips(role) == 1 or role in task.uneven(ref):
                start += position(role, runs)
            elif role in task.deals:
                start += position(f"{role}.first()", runs)
                constants.append(variable(f"{role}.trip") * task.deals[role].threads * runs[0][1])
            else:
                constants.append(position(role, runs))
        address = f"&{target.buffer.name}[{start}]"
        return str(sum(constants, variable(f"settled({address})"))) if constants else address

    def _index(self, ref: Ref) -> Affine:
        return ref.offset + _SHARD * ref.shard_stride + self.task.index(ref.strides)

    def _exists(self, roles: Iterable[str], bounded: bool) -> list[str]:
        """Tests that the indices along these roles, and if `bounded` the block's unit, are in range."""
        task, bound = self.task, self.task.bound
        tests = [f"{x}.exists()" for x in roles if x in task.deals and task.count(x) % task.deals[x].threads]
        if bound and bounded:
            unit = task.index(tuple(int(axis == bound.axis) for axis in range(len(task.shape))))
            tests.append(f"{_SHARD * bound.each + unit} < {bound.units}")
        return tests

    def _stores(self, ref: LocalRef) -> str:
        """The test that picks one of the threads that have a value."""
        bound = self.task.bound
        # A block with none of the units still has to say that its share of a sum over them is nothing.
        return self._leads(self.task.varying(ref), bound is not None and ref.strides[bound.axis] > 0)

    def _leads(self, varying: list[str], bounded: bool) -> str:
        """The test that picks one of the threads that are at the same place along these roles."""
        repeating = (self.layout.threads - self.layout.block.sequence_lanes) & ~self.task.bits(varying)
        return " && ".join(
            [f"group.leads(s{f', {repeating}' * bool(repeating)})", *self._exists(varying, bounded)]
        )


def _within(index: Affine, tests: list[str]) -> str:
    """Where an element does not exist, any one that does is read instead."""
    return f"{' && '.join(tests)} ? {index} : 0" if tests else str(index)
