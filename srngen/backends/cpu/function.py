"""One Program as the parts of a C function: its buffers, its sections, and how it divides the work."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from srngen.backends.cpu.buffers import Buffer, Buffers, Place, TapeLayout, busy_rows
from srngen.backends.cpu.loops import Loop, counting, nest
from srngen.backends.cpu.products import ProductWriter
from srngen.backends.cpu.steps import Step, Steps
from srngen.backends.cpu.sweeps import FusedLoopWriter
from srngen.backends.cpu.target import Target
from srngen.backends.names import Names
from srngen.backends.printer import CPrinter
from srngen.backends.statements import plus, times
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Copy, Delay, Lookup, Node, Scatter, Source
from srngen.schedule.module import EntryPoint
from srngen.schedule.plan import Section
from srngen.schedule.products import Product
from srngen.schedule.stages import FusedLoop

# The bytes that a group's step, and a chunk's steps, may take where the weights are too few to ask for more.
_STEP_BYTES, _CHUNK_BYTES = 32 << 10, 192 << 10
_LARGEST_GROUP, _MOST_ROWS, _FEWEST_ROWS = 64, 256, 24
# Threads that share a product each need this much of its weight, to outweigh the wait for one another.
_CREW_BYTES = 384 << 10
# Each thread packs its own weights if they are this small: fetching them from another core takes longer.
_OWN_WEIGHTS_BYTES = 1536 << 10
# Laying out one row of a table by itself takes about as long as this many rows take when all are done.
_ROW_ALONE = 8


@dataclass(frozen=True)
class Code:
    loop: bool
    lines: list[str]


class Function:
    def __init__(self, entry: EntryPoint, tape: TapeLayout, target: Target, dtype: np.dtype) -> None:
        self.name, self.tape, self.itemsize, self.lanes = entry.name, tape, dtype.itemsize, tape.lanes
        steps = Steps(entry.plan)
        self.annotations = entry.annotations
        self.program, self.plan = steps.program, steps.plan
        self.names, self.printer = Names(entry.annotations.names, suffix="_"), CPrinter(dtype)
        self.buffers = Buffers(self.plan, steps.stored, steps.overwritten(self.lanes), tape, self.names)
        self.products = {
            step.node: ProductWriter(step, self.buffers, self.names(step.node, "weights"), target, self.lanes)
            for step in steps.all
            if isinstance(step, Product)
        }
        self.weights = [writer for writer in self.products.values() if writer.packed_size]
        self.code: dict[str, list[Code]] = defaultdict(list)
        for section, each in steps.sections:
            lines = [line for step in each for line in self._lines(section, step)]
            self.code[section.phase].append(Code(section.loop, lines))

    @property
    def arguments(self) -> list[tuple[str, str]]:
        """The keys of the arrays that it takes: those it reads, and then those it writes."""
        program, group = self.program, "d_state" if self.program.reverse else "state"
        read = [
            (x.collection, x.name) for x in program.nodes if isinstance(x, Source) and x.collection != "tape"
        ]
        read += [(group, state.name) for state in program.states]
        written = [
            (result.collection, result.name) for result in program.results if result.collection != "tape"
        ]
        written += [(f"new_{group}", state.name) for state in program.states]
        return read + written + [("tape", "")] * (self.name != "infer")

    def at(self, *places: str) -> list[Buffer]:
        return self.buffers.at(*(Place[place] for place in places))

    def size(self, *places: str) -> int:
        return sum(buffer.pitch for buffer in self.at(*places))

    @property
    def sliding(self) -> list[Buffer]:
        """The histories that hold only one chunk."""
        return [buffer for buffer in self.at("CHUNK") if buffer.extra]

    @property
    def sequence_sums(self) -> list[tuple[Buffer, Buffer]]:
        """Each sum over one sequence's steps, and where it is set aside."""
        return [
            (self.buffers.of[node], x) for node, x in self.buffers.totals.items() if x.variability == SEQUENCE
        ]

    @property
    def tables(self) -> dict[Node, str]:
        """Each Scatter, as a `Table` in C."""
        tables: dict[Node, str] = {}
        for node, counts in self.buffers.counts.items():
            assert isinstance(node, Scatter)
            arrays = (
                f"{self.buffers.of[node].name}, {self.buffers.totals[node].name}, (counter *){counts.name}"
            )
            tables[node] = f"(Table){{{arrays}, {node.shape[0]}, {node.operands[0].size}, {busy_rows(node)}}}"
        return tables

    @property
    def group_size(self) -> int:
        """The elements that each sequence of a group takes, however short the chunk."""
        return self.size("GROUP") + sum(history.extra * history.pitch for history in self.sliding)

    @property
    def thread_size(self) -> int:
        """Those that a thread takes for sums and for alignment. Tallies have a total and a chunk's part."""
        padding = self.lanes * (len(self.at("GROUP", "CHUNK")) + 1)
        return self.size("TALLY", "SUM", "SPILL") + self.size("TALLY") + padding

    @property
    def extra_steps(self) -> int:
        """What a chunk is lengthened by, so that sliding a long history is a small part of its work."""
        return max((delay.length for delay in self.program.feeds), default=0) // 8

    @property
    def largest_group(self) -> int:
        """Enough sequences to share each pass over the loops' weights, but few enough to stay in cache."""
        looped = sum(writer.packed_size for writer in self._products(in_loop=True))
        histories = [delay for delay in self.program.feeds if self.buffers.of[delay].extra]
        held = self.size("GROUP") + 2 * sum(delay.size for delay in histories)
        return min(max(max(_STEP_BYTES // self.itemsize, looped // 2) // max(held, 1), 1), _LARGEST_GROUP)

    @property
    def chunk_rows(self) -> int:
        """The same for the rows, steps times sequences, that the work around the loops takes at once."""
        outside = self._products(in_loop=False)
        matrices = sum(writer.packed_size or writer.product.node.size for writer in outside)
        rows = max(_CHUNK_BYTES // self.itemsize, matrices // 2) // max(self.size("CHUNK"), 1)
        return min(max(rows, _FEWEST_ROWS if outside else 4), _MOST_ROWS)

    @property
    def packs_in_threads(self) -> bool:
        return sum(writer.packed_size for writer in self.weights) * self.itemsize <= _OWN_WEIGHTS_BYTES

    @property
    def largest_crew(self) -> int:
        """How many threads can usefully share the products of one group."""
        wide = [writer.k * writer.n for writer in self.weights if writer.is_wide]
        return max(max(wide, default=0) * self.itemsize // _CREW_BYTES, 1)

    def transfer(self, delay: Delay, inward: bool) -> str:
        """Copy a delay's part of the state into its history, or the last of its history out."""
        history, size = self.buffers.of[delay], delay.size
        group = ("" if inward else "new_") + ("d_state" if delay.reverse else "state")
        array = f"job->arrays[{self.arguments.index((group, delay.state.name))}]"
        given = (plus(array, times(plus(times("B", delay.start), "b0"), size)), f"B * {size}", size)
        last = times("T * nb", history.pitch) if history.place == Place.TAPE and not inward else 0
        own = (plus(history.name, last), f"nb * {history.pitch}", history.pitch)
        ends = (*own, *given) if inward else (*given, *own)
        return f"copy_rows({', '.join(map(str, ends))}, {delay.length}, nb, {size});"

    def _products(self, in_loop: bool) -> list[ProductWriter]:
        return [
            writer for node, writer in self.products.items() if self.plan.section_of[node].loop == in_loop
        ]

    def _lines(self, section: Section, step: Step) -> list[str]:
        whole_chunk = section.extent == STEP and not section.loop
        rows = [counting("t", "steps")] if whole_chunk else []
        rows += [counting("b", "nb")] if section.extent != CONSTANT else []
        if isinstance(step, Product):
            count, t = "steps * nb" if whole_chunk else "nb", "t" if section.loop else "0"
            return self.products[step.node].lines(rows, count, t)
        writer = partial(FusedLoopWriter, step, self.buffers, self.names, self.printer, self.annotations)
        lines = writer().lines(rows, "t - 1" if section.loop and self.program.reverse else "t + 1")
        if tables := [node for node in step.nodes if node in self.buffers.counts]:
            lines += nest(
                rows, [f"count_row({self.tables[x]}, {self.buffers.symbol(x.operands[1])});" for x in tables]
            )
        if (symbol := self._sole_symbol(step)) and writer().sizes[:-1][:1] == [step.shape[0]]:
            count = "T * B" if symbol.variability == STEP else "B"
            few = Loop(f"if ({count} * {_ROW_ALONE} <= {step.shape[0]})")
            return [*nest([few], writer().looked_up_rows(symbol, count))[:-1], *nest([Loop("} else")], lines)]
        return lines

    def _sole_symbol(self, sweep: FusedLoop) -> Node | None:
        """The call's symbols, if the sweep lays out a weight that is only looked up by them."""
        table, *others = sweep.nodes
        of_weight = isinstance(table, Copy) and table.variability == CONSTANT
        if others or not of_weight or table in self.program.roots:
            return None
        symbols = {x.operands[1] if isinstance(x, Lookup) else None for x in self.program.users[table]}
        symbol = symbols.pop() if len(symbols) == 1 else None
        return symbol if isinstance(symbol, Source) and symbol.collection == "inputs" else None
