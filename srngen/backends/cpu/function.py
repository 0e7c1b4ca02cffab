"""An entry point as the parts of a C function: its memory, and what runs before and after its sections."""

from functools import cached_property

import numpy as np

from srngen.backends.affine import Affine, variable
from srngen.backends.arena import Arena
from srngen.backends.cpu.blocking import Blocking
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
)
from srngen.backends.cpu.copies import Strided, transposing_copy
from srngen.backends.cpu.operations import Operations
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.sections import SectionWriter
from srngen.backends.cpu.sums import Sums
from srngen.backends.cpu.target import Target
from srngen.backends.names import Names
from srngen.backends.printer import CPrinter
from srngen.ir.nodes import CONSTANT, SEQUENCE, Delay, Node, row_major
from srngen.schedule.module import EntryPoint
from srngen.schedule.products import Product

# Each thread packs its own weights if they are this small: fetching them from another core takes longer.
_OWN_WEIGHTS_BYTES = 1536 << 10


class Function:
    """The calling thread runs `call`, and in the middle of it every thread runs `thread` on its sequences."""

    def __init__(self, entry: EntryPoint, tape: TapeLayout, target: Target, dtype: np.dtype) -> None:
        self.entry, self.tape, self.itemsize, self.lanes = entry, tape, dtype.itemsize, target.lanes(dtype)
        self.program, self.plan = entry.program, entry.plan
        self.names, self.printer = Names(entry.annotations.names, suffix="_"), CPrinter(dtype)
        self.operations = Operations(entry)
        self.buffers = Buffers(entry, self.operations.overwritten(self.lanes), tape, self.names, self.lanes)
        self.products: dict[Node, ProductWriter] = {
            x.node: ProductWriter(x, self.buffers, target)
            for x in self.operations.all
            if isinstance(x, Product)
        }
        self.weights = {writer.packed: writer for writer in self.products.values() if writer.packed.size}
        packed = at(self.weights, Place.SHARED)
        self.packs_in_threads = sum(x.size for x in packed) * self.itemsize <= _OWN_WEIGHTS_BYTES
        self.sums = Sums(self.buffers)
        self.sections = SectionWriter(
            entry, self.operations, self.buffers, self.products, self.sums, self.printer
        )
        self.thread, self.jobs = self.buffers.scope(self._thread), self.sections.jobs
        # The sums come first, since they are added up over the threads as one array.
        sums = at(map(self.buffers.of, self.sums.nodes), Place.SUM)
        self.summed = Arena(sorted(sums, key=lambda x: x.is_result), self.lanes, chunk, group)
        self.call = self.buffers.scope(self._call)

        self.used = [
            x for scope in (self.call, self.thread, *(job.scope for job in self.jobs)) for x in scope.buffers
        ]
        shared = [x for x in at(self.used, Place.SHARED) if not (self.packs_in_threads and x in packed)]
        own = [
            *self.summed.starts,
            *at(self.used, Place.THREAD, Place.GROUP, Place.CHUNK, Place.TURNED),
            *packed * self.packs_in_threads,
        ]
        self.shared, self.own = (Arena(each, self.lanes, chunk, group) for each in (shared, own))
        self.tiles = Arena(at(self.used, Place.TILE, Place.MEMBER), self.lanes, chunk, group)
        self.blocking = Blocking(
            self.buffers, own, self.products, self.sections.sharing.max_team, self.itemsize
        )

    @cached_property
    def arguments(self) -> set[tuple[str, str]]:
        """The collection and the name of each of the caller's arrays that it uses."""
        return {(x.assigned.collection, x.assigned.key) for x in self.used if x.assigned}

    def pointer(self, buffer: HostBuffer) -> Affine:
        """The address of a buffer on the tape or in working memory."""
        if buffer.place == Place.TAPE:
            return variable("kept") + self.tape.start(buffer)
        if buffer in self.tiles.starts:
            return variable("tiles") + self.tiles.starts[buffer]
        if buffer in self.own.starts:
            return variable("share->own") + self.own.starts[buffer]
        return variable("share->shared") + self.shared.starts[buffer]

    def _call(self) -> dict[str, list[str]]:
        before = self.sections.phase("setup") + ([] if self.packs_in_threads else self._packing(Place.SHARED))
        others = sum(x.size for x in self.summed.starts if not x.is_result)
        totals = [f"add_shares(share, share->own, 0, {others});"] * bool(others)
        totals += [
            f"add_shares(share, {self.buffers.use(x)}, {start}, {x.assigned.size});"
            for x, start in self.summed.starts.items()
            if x.assigned
        ]
        return {"before": before, "after": totals + self.sections.phase("wrap_up")}

    def _thread(self) -> dict[str, list[str]]:
        sums, program = self.sums, self.program
        delays = [x for x in program.feeds if x.reverse == program.reverse]
        saves = [] if program.reverse else list(map(self.sections.checkpoint, program.checkpoints))
        return {
            "before": (self._packing(Place.SHARED) if self.packs_in_threads else []) + sums.cleared(CONSTANT),
            "before_group": [
                *sums.cleared(SEQUENCE),
                *(line for delay in delays for line in self._transfer(delay, inward=True)),
                *self.sections.phase("start"),
                *self._packing(Place.GROUP),
            ],
            "chunk": saves + self.sections.phase("steps") + sums.after_chunk(),
            "after_group": [
                *sums.restored(SEQUENCE),
                *(line for delay in delays for line in self._transfer(delay, inward=False)),
                *self.sections.phase("finish"),
            ],
            "after": sums.restored(CONSTANT),
        }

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
            return (
                transposing_copy(sizes, inside, outside)
                if inward
                else transposing_copy(sizes, outside, inside)
            )
        ends = (*own, 1, *given) if inward else (*given, *own, 1)
        return [f"copy_rows({', '.join(map(str, ends))}, {delay.length}, nb, {size});"]
