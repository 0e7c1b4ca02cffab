"""The sections of a Plan as C statements, with the long ones as jobs that a team can share."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby

from srngen.backends.affine import Affine
from srngen.backends.cpu.buffers import (
    B,
    Buffers,
    HostBuffer,
    Place,
    Scope,
    T,
    nb,
    steps,
    t,
)
from srngen.backends.cpu.fused_loops import FusedLoopWriter
from srngen.backends.cpu.loop_nests import spread_strides, tile_offset
from srngen.backends.cpu.loops import Loop, branches, counting, members_part, nested, part_start
from srngen.backends.cpu.operations import Operation, Operations, nodes_of
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.sharing import Sharing, divided_axis
from srngen.backends.cpu.sums import Sums
from srngen.backends.cpu.turned_loops import MIN_TURNED_ROWS, TurnedLoopWriter
from srngen.backends.names import comment
from srngen.backends.printer import CPrinter
from srngen.ir.nodes import CONSTANT, STEP, Copy, Delay, Lookup, Node, Reduce, Source, row_major
from srngen.schedule.module import EntryPoint
from srngen.schedule.plan import Section
from srngen.schedule.products import Product
from srngen.schedule.stages import FusedLoop
from srngen.schedule.tiles import Nest

# Laying out one row of a table by itself takes about as long as this many rows take when all are done.
_ROW_ALONE = 8
# A compiler's time grows faster than a function's length. So in a Program of more nodes each section has a
# function of its own, and so has each run of a section's operations with about so many.
_LONG = 600
# Who does a job: the share's team if it has one, or this thread alone.
_TEAM, _ALONE = "share->team", "0"


@dataclass(frozen=True)
class Job:
    """A C function that does one member's part of some loops."""

    name: str
    scope: Scope
    # Whether it is called at each step.
    in_loop: bool
    # The sums over the tiles, of which each member but the leader has a copy of its own.
    sums: Mapping[HostBuffer, HostBuffer]

    @property
    def histories(self) -> list[HostBuffer]:
        """Those that move, and so have to be handed to it."""
        return [x for x in self.scope.buffers if x.slides]


class SectionWriter:
    def __init__(
        self,
        entry: EntryPoint,
        operations: Operations,
        buffers: Buffers,
        products: dict[Node, ProductWriter],
        sums: Sums,
        printer: CPrinter,
    ) -> None:
        self.entry, self.program, self.plan, self.operations = entry, entry.program, entry.plan, operations
        self.buffers, self.products, self.sums, self.printer = buffers, products, sums, printer
        self.sharing = Sharing(operations, products, self._is_divisible, buffers.lanes)
        self.jobs: list[Job] = []

    def phase(self, phase: str) -> list[str]:
        lines = []
        sections = [(x, each) for x, each in self.operations.sections if x.phase == phase and each]
        for nest, grouped in groupby(sections, key=lambda each: each[0].nest):
            run = list(grouped)
            lines += self._by_tile(nest, run) if nest else self._sections(run)
        return lines

    def checkpoint(self, delay: Delay, nest: Nest | None = None) -> str:
        """Save a state at the start of a chunk or, within its nest, fetch the current tile of it."""
        saved = self.buffers.placed(self.entry.buffers.tape[self.program.checkpoints[delay]])
        self.buffers.use(saved)
        if nest is None:
            history = f"{self.buffers.start(delay, 0, 0)}, 0, {self.buffers.of(delay).size}, 1"
            return f"copy_rows({saved.row(0, 0)}, 0, {saved.size}, 1, {history}, 1, nb, {delay.size});"
        offset = tile_offset(nest, row_major(delay.shape))
        target = self.buffers.start(delay, 0) + (0 if self.buffers.of(delay).place == Place.TILE else offset)
        return f"copy({target}, {saved.row() + offset}, {delay.size // math.prod(nest.counts)});"

    def _sections(self, sections: Iterable[tuple[Section, list[Operation]]]) -> list[str]:
        lines = []
        for section, operations in sections:
            write = partial(self._section, section, operations)
            is_apart = len(self.program.nodes) > _LONG and not section.nest
            lines += [self._job(section, write, _ALONE, in_loop=False)] if is_apart else write()
        return lines

    def _body(self, section: Section, operations: list[Operation]) -> list[str]:
        """A long section calls a function for each run of its operations."""

        def write(run: list[Operation]) -> list[str]:
            return [line for each in run for line in self._lines(section, each)]

        ends = accumulate(len(nodes_of(each)) for each in operations)
        numbered = groupby(zip(ends, operations, strict=True), key=lambda x: (x[0] - 1) // _LONG)
        runs = [[each for _, each in run] for _, run in numbered]
        if len(runs) == 1 or section.nest:
            return write(operations)
        return [self._job(section, partial(write, run), _ALONE, section.loop) for run in runs]

    def _section(self, section: Section, operations: list[Operation]) -> list[str]:
        body = self._body(section, operations)
        loops = [counting("t", "steps", reverse=self._runs_back(section))] * section.loop
        lines, (only, *others) = nested(loops, body), operations
        if loops and not (others or section.nest) and isinstance(only, FusedLoop) and not self._tables(only):
            writer, first = self._writer(only), steps - 1 if self._runs_back(section) else Affine()
            if writer.carried:
                lines = branches(
                    "nb == 1", writer.steps_in_registers(loops[0], first, self._ahead(section)), lines
                )
        return [f"// ---- {self.plan.when(section).capitalize()}", *lines]

    def _ahead(self, section: Section) -> Affine:
        return t - 1 if section.loop and self._runs_back(section) else t + 1

    def _tables(self, loop: FusedLoop) -> list[Node]:
        return [node for node in loop.nodes if node in self.sums.tables]

    def _runs_back(self, section: Section) -> bool:
        return self.program.reverse and not section.replays

    def _by_tile(self, nest: Nest, sections: list[tuple[Section, list[Operation]]]) -> list[str]:
        sums = [x for x in nest.nodes if isinstance(x, Reduce) and nest.sums_tiles(x) and not x.accumulates]
        replayed = [x for x in self.program.checkpoints if self.program.reverse and x in nest.nodes]
        tiles = {axis: counting(f"tile{axis}", count) for axis, count in enumerate(nest.counts) if count > 1}
        firsts = dict.fromkeys(tiles, "0")

        def body() -> list[str]:
            lines = [line for x in sums for line in self._cleared(x, nest, firsts)]
            lines += [*(self.checkpoint(x, nest) for x in replayed), *self._sections(sections)]
            return nested([counting("b", "nb"), *tiles.values()], lines)

        axis = divided_axis(nest)
        across = [self.buffers.of(x) for x in sums if axis in x.axes]
        if (
            axis is None
            or not self.sharing.is_job(nest)
            or any(x.place != Place.CHUNK or x.extra for x in across)
        ):
            return body()
        tiles[axis], firsts[axis] = (
            members_part(f"tile{axis}", nest.counts[axis]),
            part_start(nest.counts[axis]),
        )
        names = self.buffers.names
        copies = {x: replace(x, name=names.get((x, nest), "copies"), place=Place.MEMBER) for x in across}
        lines, use = [self._job(sections[0][0], body, _TEAM, False, copies)], self.buffers.use
        for total, copy in copies.items():
            sizes = f"{steps * nb * total.size}, {nest.counts[axis]}"
            lines.append(f"add_members(share, {use(total)}, {use(copy)}, {sizes});")
        return lines

    def _cleared(self, node: Reduce, nest: Nest, firsts: dict[int, str]) -> list[str]:
        """The first of the tiles that add to the same elements of a sum clears those."""
        is_first = " && ".join(
            f"tile{axis} == {first}" for axis, first in firsts.items() if axis in node.axes
        )
        start = self.buffers.address(node) + tile_offset(
            nest, spread_strides(node, self.buffers.strides(node))
        )
        size = node.size // math.prod(nest.counts[axis] for axis in firsts if axis not in node.axes)
        return nested([Loop(f"if ({is_first})"), counting("t", "steps")], [f"clear({start}, {size});"])

    def _lines(self, section: Section, operation: Operation) -> list[str]:
        whole_chunk = section.extent == STEP and not section.loop
        sequences = [counting("b", "nb")] * (section.extent != CONSTANT and not section.nest)
        rows = [counting("t", "steps")] * whole_chunk + sequences
        if isinstance(operation, Product):
            product = self.products[operation.node].lines(rows, whole_chunk, section.loop)
            return [f"// {comment(self.entry.annotations.names[operation.node])}", *product]
        writer = partial(self._writer, operation, section.nest)
        ahead = self._ahead(section)
        if self.sharing.is_job(operation):
            lines = [self._job(section, lambda: writer().divided().lines(rows, ahead), _TEAM, section.loop)]
        else:
            lines = writer().lines(rows, ahead)
        if whole_chunk and (turned := self._turned(operation)).pays:
            return branches(f"{steps * nb} >= {MIN_TURNED_ROWS}", turned.turned_lines(), lines)
        if tables := self._tables(operation):
            lines += nested(rows, list(map(self.sums.after_row, tables)))
        if (symbol := self._sole_symbol(operation)) and writer().sizes[:-1][:1] == [operation.shape[0]]:
            count = T * B if symbol.variability == STEP else B
            few = f"{count * _ROW_ALONE} <= {operation.shape[0]}"
            return branches(few, writer().looked_up_rows(symbol, count), lines)
        return lines

    def _is_divisible(self, loop: FusedLoop) -> bool:
        section = self.plan.section_of[loop.nodes[0]]
        is_turned = section.extent == STEP and not section.loop and self._turned(loop).pays
        return not is_turned and self._writer(loop).is_divisible

    def _writer(self, loop: FusedLoop, nest: Nest | None = None) -> FusedLoopWriter:
        return FusedLoopWriter(loop, self.buffers, self.printer, self.entry.annotations, nest)

    def _turned(self, loop: FusedLoop) -> TurnedLoopWriter:
        return TurnedLoopWriter(loop, self.buffers, self.printer, self.entry.annotations)

    def _job(
        self,
        section: Section,
        write: Callable[[], list[str]],
        team: str,
        in_loop: bool,
        sums: Mapping[HostBuffer, HostBuffer] = {},
    ) -> str:
        """Makes a job of some statements, and returns the one that hands it out."""
        scope = self.buffers.scope(lambda: {"body": write()})
        name = f"{self.entry.name}_job_{len(self.jobs) + 1}"
        self.jobs.append(job := Job(name, scope, in_loop, sums))
        known = ("share", "b0", "nb", "t0", "steps", "t")[: 1 + 2 * section.extent + in_loop]
        fields = [f".{x} = {x}" for x in known]
        if histories := [str(self.buffers.use(x)) for x in job.histories]:
            fields.append(f".histories = (real *[]){{{', '.join(histories)}}}")
        return f"share_out({team}, {name}, &(Position){{{', '.join(fields)}}});"

    def _sole_symbol(self, loop: FusedLoop) -> Node | None:
        """The call's symbols, if the loop lays out a weight that is only looked up by them."""
        table, *others = loop.nodes
        of_weight = isinstance(table, Copy) and table.variability == CONSTANT
        if others or not of_weight or table in self.program.roots:
            return None
        symbols = {x.operands[1] if isinstance(x, Lookup) else None for x in self.program.users[table]}
        symbol = symbols.pop() if len(symbols) == 1 else None
        return symbol if isinstance(symbol, Source) and symbol.collection == "inputs" else None
