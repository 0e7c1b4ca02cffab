"""An entry point as the parts of a C function: its memory, its sections, and how it divides the work."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from srngen.backends.affine import Affine, variable
from srngen.backends.arena import Arena
from srngen.backends.cpu.buffers import (
    B,
    Buffers,
    HostBuffer,
    Place,
    T,
    TapeLayout,
    at,
    b0,
    batch,
    chunk,
    group,
    nb,
    t,
)
from srngen.backends.cpu.copies import Strided, turning_copy
from srngen.backends.cpu.fused_loops import FusedLoopWriter, tile_offset
from srngen.backends.cpu.loops import branches, counting, nested
from srngen.backends.cpu.operations import Operation, Operations
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.sums import Sums
from srngen.backends.cpu.target import Target
from srngen.backends.names import Names, comment
from srngen.backends.printer import CPrinter
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Copy, Delay, Lookup, Node, Source, row_major
from srngen.schedule.checkpoints import CHECKPOINT_STEPS
from srngen.schedule.module import EntryPoint
from srngen.schedule.plan import Section
from srngen.schedule.products import Product
from srngen.schedule.stages import FusedLoop
from srngen.schedule.tiles import Nest

# The bytes that a group's step, and a chunk's steps, may take where the weights are too few to ask for more.
_STEP_BYTES, _CHUNK_BYTES = 32 << 10, 192 << 10
_MAX_GROUP, _MAX_ROWS, _MIN_ROWS = 64, 256, 24
# Where products take one sequence at a time: the largest group, and the rows that each product should have.
_MAX_GROUP_APART, _STEPS_APART = 8, 64
# Threads that share a product each need this much of its weight, to outweigh the wait for one another.
_TEAM_BYTES = 384 << 10
# Each thread packs its own weights if they are this small: fetching them from another core takes longer.
_OWN_WEIGHTS_BYTES = 1536 << 10
# Laying out one row of a table by itself takes about as long as this many rows take when all are done.
_ROW_ALONE = 8


@dataclass(frozen=True)
class Scope:
    """The statements of one C function, by the point at which they run, and the buffers they use."""

    code: dict[str, list[str]]
    buffers: list[HostBuffer]

    def at(self, *places: str) -> list[HostBuffer]:
        return at(self.buffers, *(Place[place] for place in places))


class Function:
    """The calling thread runs `call`, and in the middle of it every thread runs `thread` on its sequences."""

    def __init__(self, entry: EntryPoint, tape: TapeLayout, target: Target, dtype: np.dtype) -> None:
        self.entry, self.tape, self.itemsize, self.lanes = entry, tape, dtype.itemsize, target.lanes(dtype)
        self.program, self.plan = entry.program, entry.plan
        self.names, self.printer = Names(entry.annotations.names, suffix="_"), CPrinter(dtype)
        self.operations = Operations(entry.plan)
        self.buffers = Buffers(entry, self.operations.overwritten(self.lanes), tape, self.names, self.lanes)
        self.products = {
            x.node: ProductWriter(x, self.buffers, target)
            for x in self.operations.all
            if isinstance(x, Product)
        }
        self.weights = {writer.packed: writer for writer in self.products.values() if writer.packed.size}
        packed = at(self.weights, Place.SHARED)
        self.packs_in_threads = sum(x.size for x in packed) * self.itemsize <= _OWN_WEIGHTS_BYTES
        self.sums = Sums(self.buffers)
        self.call, self.thread = self._call(), self._thread()

        used = self.call.buffers + self.thread.buffers
        shared = [x for x in at(used, Place.SHARED) if not (self.packs_in_threads and x in packed)]
        # The sums come first, since they are added up over the threads as one array.
        own = (
            at(used, Place.SUM, Place.THREAD, Place.GROUP, Place.TILE, Place.CHUNK)
            + packed * self.packs_in_threads
        )
        self.shared, self.own = (Arena(each, self.lanes, chunk, group) for each in (shared, own))

    @property
    def arguments(self) -> set[tuple[str, str]]:
        """The collection and the name of each of the caller's arrays that it uses."""
        used = at(self.call.buffers + self.thread.buffers, Place.CALLER)
        return {(x.assigned.collection, x.assigned.key) for x in used if x.assigned}

    @property
    def summed(self) -> int:
        return self._elements(Place.SUM)

    @property
    def max_group(self) -> int:
        """Enough sequences to share each pass over the loops' weights, but few enough to stay in cache."""
        looped = sum(x.size for x in at((x.packed for x in self._products(in_loop=True)), Place.SHARED))
        histories = [delay for delay in self.program.feeds if self.buffers.of(delay).extra]
        # What only the work around the loops reads for each sequence may leave the cache while they run.
        apart = [x for x in self._products(in_loop=False) if x.per_sequence]
        idle = {x.packed if x.packed.size else self.buffers.of(x.product.node) for x in apart}
        idle -= {x.packed for x in self._products(in_loop=True)}
        held = sum(x.size for x in at(self.own.starts, Place.GROUP) if x not in idle)
        held += 2 * sum(delay.size for delay in histories)
        fitting = max(_STEP_BYTES // self.itemsize, looped // 2) // max(held, 1)
        return min(max(fitting, 1), _MAX_GROUP_APART if apart else _MAX_GROUP)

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
        return min(max(rows, _MIN_ROWS if outside else 4), _MAX_ROWS)

    @property
    def max_team(self) -> int:
        """How many threads can usefully share the products of one group."""
        wide = [writer.k * writer.n for writer in self.weights.values() if writer.is_wide]
        return max(max(wide, default=0) * self.itemsize // _TEAM_BYTES, 1)

    def pointer(self, buffer: HostBuffer) -> Affine:
        """The address of a buffer on the tape or in working memory."""
        if buffer.place == Place.TAPE:
            return variable("kept") + self.tape.start(buffer)
        if buffer in self.own.starts:
            return variable("share->own") + self.own.starts[buffer]
        return variable("share->shared") + self.shared.starts[buffer]

    def _elements(self, place: Place) -> int:
        return sum(buffer.size for buffer in at(self.own.starts, place))

    def _products(self, in_loop: bool) -> list[ProductWriter]:
        return [x for node, x in self.products.items() if self.plan.section_of[node].loop == in_loop]

    def _call(self) -> Scope:
        before = self._phase("setup") + ([] if self.packs_in_threads else self._packing(Place.SHARED))
        return Scope({"before": before, "after": self._phase("wrap_up")}, self.buffers.take_used())

    def _thread(self) -> Scope:
        sums, program = self.sums, self.program
        delays = [x for x in program.feeds if x.reverse == program.reverse]
        saves = [] if program.reverse else list(map(self._checkpoint, program.checkpoints))
        code = {
            "before": (self._packing(Place.SHARED) if self.packs_in_threads else []) + sums.cleared(CONSTANT),
            "before_group": [
                *sums.cleared(SEQUENCE),
                *(line for delay in delays for line in self._transfer(delay, inward=True)),
                *self._phase("start"),
                *self._packing(Place.GROUP),
            ],
            "chunk": saves + self._phase("steps") + sums.after_chunk(),
            "after_group": [
                *sums.restored(SEQUENCE),
                *(line for delay in delays for line in self._transfer(delay, inward=False)),
                *self._phase("finish"),
            ],
            "after": sums.restored(CONSTANT),
        }
        return Scope(code, self.buffers.take_used())

    def _packing(self, place: Place) -> list[str]:
        return [line for packed in at(self.weights, place) for line in self.weights[packed].packing()]

    def _transfer(self, delay: Delay, inward: bool) -> list[str]:
        """Copy a delay's part of the state into its history, or the last of its history out."""
        use, history, size = self.buffers.use, self.buffers.of(delay), delay.size
        state, first = self.entry.buffers.state(delay, written=not inward)
        start = use(self.buffers.placed(state)) + (B * first + b0) * state.size + (delay.plane or 0)
        given = (start, B * state.size, state.size, state.size // size)
        lanes, last = (
            self.entry.batch_lanes,
            T * nb * history.size if history.place == Place.TAPE and not inward else 0,
        )
        own = (use(history) + last, nb * history.size, history.size)
        if lanes > 1:
            start = use(self.buffers.placed(state)) + batch * first * (size // lanes) + b0 * size
            rows = f"{delay.length}, min_of(nb * LANES, batch - b0 * LANES), {size // lanes}"
            return [f"{'' if inward else 'un'}fold_rows({', '.join(map(str, own))}, {start}, batch, {rows});"]
        if delay.order:
            strides = row_major(delay.state.shape)
            inside = Strided(own[0], (*own[1:], *row_major(delay.shape)))
            outside = Strided(start, (*given[1:3], *(strides[axis] for axis in delay.order)))
            sizes: list[Affine | int] = [delay.length, nb, *delay.shape]
            return turning_copy(sizes, inside, outside) if inward else turning_copy(sizes, outside, inside)
        ends = (*own, 1, *given) if inward else (*given, *own, 1)
        return [f"copy_rows({', '.join(map(str, ends))}, {delay.length}, nb, {size});"]

    def _checkpoint(self, delay: Delay, nest: Nest | None = None) -> str:
        """Save a state at the start of a chunk or, within its nest, fetch the current tile of it."""
        saved = self.buffers.placed(self.entry.buffers.tape[self.program.checkpoints[delay]])
        self.buffers.use(saved)
        if nest is None:
            history = f"{self.buffers.start(delay, 0, 0)}, 0, {self.buffers.of(delay).size}, 1"
            return f"copy_rows({saved.row(0, 0)}, 0, {saved.size}, 1, {history}, 1, nb, {delay.size});"
        offset = tile_offset(nest, row_major(delay.shape))
        target = self.buffers.start(delay, 0) + (0 if self.buffers.of(delay).place == Place.TILE else offset)
        return f"copy({target}, {saved.row() + offset}, {delay.size // math.prod(nest.counts)});"

    def _phase(self, phase: str) -> list[str]:
        lines = []
        sections = [
            (x, operations) for x, operations in self.operations.sections if x.phase == phase and operations
        ]
        for nest, run in groupby(sections, key=lambda each: each[0].nest):
            body = [line for section, operations in run for line in self._section(section, operations)]
            lines += self._by_tile(nest, body) if nest else body
        return lines

    def _section(self, section: Section, operations: list[Operation]) -> list[str]:
        body = [line for each in operations for line in self._lines(section, each)]
        loops = [counting("t", "steps", reverse=self._runs_back(section))] * section.loop
        return [f"// ---- {self.plan.when(section).capitalize()}", *nested(loops, body)]

    def _runs_back(self, section: Section) -> bool:
        return self.program.reverse and not section.replays

    def _by_tile(self, nest: Nest, body: list[str]) -> list[str]:
        sums = [x for x in nest.nodes if nest.sums_tiles(x) and not x.accumulates]
        cleared = [f"clear({self.buffers.address(x)}, {x.size});" for x in sums]
        replayed = [x for x in self.program.checkpoints if self.program.reverse and x in nest.nodes]
        tiles = [counting(f"tile{axis}", count) for axis, count in enumerate(nest.counts) if count > 1]
        body = nested(tiles, [*(self._checkpoint(x, nest) for x in replayed), *body])
        return nested(
            [counting("b", "nb")], (nested([counting("t", "steps")], cleared) if sums else []) + body
        )

    def _lines(self, section: Section, operation: Operation) -> list[str]:
        whole_chunk = section.extent == STEP and not section.loop
        sequences = [counting("b", "nb")] * (section.extent != CONSTANT and not section.nest)
        rows = [counting("t", "steps")] * whole_chunk + sequences
        if isinstance(operation, Product):
            product = self.products[operation.node].lines(rows, whole_chunk, section.loop)
            return [f"// {comment(self.entry.annotations.names[operation.node])}", *product]
        writer: Callable[[], FusedLoopWriter] = partial(
            FusedLoopWriter, operation, self.buffers, self.printer, self.entry.annotations, section.nest
        )
        lines = writer().lines(rows, t - 1 if section.loop and self._runs_back(section) else t + 1)
        if tables := [node for node in operation.nodes if node in self.sums.tables]:
            lines += nested(rows, list(map(self.sums.after_row, tables)))
        if (symbol := self._sole_symbol(operation)) and writer().sizes[:-1][:1] == [operation.shape[0]]:
            count = T * B if symbol.variability == STEP else B
            few = f"{count * _ROW_ALONE} <= {operation.shape[0]}"
            return branches(few, writer().looked_up_rows(symbol, count), lines)
        return lines

    def _sole_symbol(self, loop: FusedLoop) -> Node | None:
        """The call's symbols, if the loop lays out a weight that is only looked up by them."""
        table, *others = loop.nodes
        of_weight = isinstance(table, Copy) and table.variability == CONSTANT
        if others or not of_weight or table in self.program.roots:
            return None
        symbols = {x.operands[1] if isinstance(x, Lookup) else None for x in self.program.users[table]}
        symbol = symbols.pop() if len(symbols) == 1 else None
        return symbol if isinstance(symbol, Source) and symbol.collection == "inputs" else None
