"""One Program as the parts of a C function: its buffers, its sections, and how it divides the work."""

from dataclasses import dataclass, replace

import numpy as np

from srngen.backends.cpu.buffers import Buffer, Buffers, Place, TapeLayout, plus, times
from srngen.backends.cpu.products import ProductWriter, weight_blocks
from srngen.backends.cpu.sweeps import SweepWriter, counting
from srngen.backends.cpu.target import Target
from srngen.backends.names import Names
from srngen.backends.printer import CPrinter
from srngen.ir.nodes import Concat, Contract, Delay, Node, Rank, Source
from srngen.ir.program import Program
from srngen.schedule.plan import Section, make_plan
from srngen.schedule.products import Product, lower_products, product_of
from srngen.schedule.stages import Sweep, make_stages
from srngen.schedule.storage import claim_homes, place_parts

# The bytes that a group's step, and a chunk's steps, may take where the weights are too few to ask for more.
_STEP_BYTES, _CHUNK_BYTES = 32 << 10, 192 << 10
_LARGEST_GROUP, _MOST_ROWS, _FEWEST_ROWS = 64, 256, 24


@dataclass(frozen=True)
class Code:
    loop: bool
    lines: list[str]


class Function:
    def __init__(
        self, name: str, program: Program, tape: TapeLayout, target: Target, dtype: np.dtype
    ) -> None:
        self.name, self.tape, self.itemsize = name, tape, dtype.itemsize
        self.lanes = target.vector_bytes // dtype.itemsize
        # Products read and write only the function's own buffers, whose rows are evenly spaced.
        program = lower_products(
            program, lambda x: isinstance(x, Source) and x.group != "tape" and x.rank > 0
        )
        self.program = place_parts(claim_homes(program, copied=lambda result: result.group != "tape"))
        self.plan = make_plan(self.program, fused=True)
        self.names, self.printer = Names(program.graph.names, suffix="_"), CPrinter(dtype)

        self._unmade = self._weights_read_in_parts()
        steps = [(section, self._steps(section)) for section in self.plan.sections]
        stored = [
            x
            for _, each in steps
            for step in each
            for x in (step.stored if isinstance(step, Sweep) else [step.node])
        ]
        stored += [x for x in self.program.nodes if isinstance(x, Concat) and x not in self._unmade]
        self.buffers = Buffers(self.plan, stored, tape, self.names, self.lanes)
        self.products = {
            step.node: ProductWriter(step, self.buffers, self.names(step.node, "weights"), target, self.lanes)
            for _, each in steps
            for step in each
            if isinstance(step, Product)
        }
        self.weights = [writer for writer in self.products.values() if writer.packed_size]

        self.code: dict[str, list[Code]] = {
            part: [] for part in ("setup", "start", "phases", "finish", "wrap_up")
        }
        for section, each in steps:
            lines = [line for step in each for line in self._lines(section, step)]
            self.code[section.part].append(Code(section.loop, lines))

    @property
    def arguments(self) -> list[tuple[str, str]]:
        """The keys of the arrays that it takes: those it reads, and then those it writes."""
        group = "d_state" if self.program.reverse else "state"
        sources = [
            (x.group, x.name) for x in self.program.nodes if isinstance(x, Source) and x.group != "tape"
        ]
        results = [(result.group, result.name) for result in self.program.results if result.group != "tape"]
        states = [state.name for state in self.program.states]
        tape = [("tape", "")] * (self.name != "infer")
        return [
            *sources,
            *((group, x) for x in states),
            *results,
            *((f"new_{group}", x) for x in states),
            *tape,
        ]

    def at(self, *places: str) -> list[Buffer]:
        return self.buffers.at(*(Place[place] for place in places))

    def size(self, *places: str) -> int:
        return sum(buffer.pitch for buffer in self.at(*places))

    @property
    def group_size(self) -> int:
        """The elements that each sequence of a group takes, however short the chunk."""
        return self.size("GROUP") + sum(history.extra * history.pitch for history in self.sliding)

    @property
    def longest_delay(self) -> int:
        return max((delay.length for delay in self.program.feeds), default=0)

    @property
    def largest_group(self) -> int:
        """Enough sequences to share each pass over the loops' weights, but few enough to stay in cache."""
        looped = sum(
            writer.packed_size for writer in self.weights if self.plan.section_of[writer.product.node].loop
        )
        held = self.size("GROUP") + 2 * sum(delay.size for delay in self.program.feeds)
        return min(max(max(_STEP_BYTES // self.itemsize, looped // 2) // max(held, 1), 1), _LARGEST_GROUP)

    @property
    def chunk_rows(self) -> int:
        """The same for the rows, steps times sequences, that the work around the loops takes at once."""
        outside = [
            writer for writer in self.products.values() if not self.plan.section_of[writer.product.node].loop
        ]
        matrices = sum(writer.packed_size or writer.product.node.size for writer in outside)
        rows = max(_CHUNK_BYTES // self.itemsize, matrices // 2) // max(self.size("CHUNK"), 1)
        return min(max(rows, _FEWEST_ROWS if outside else 4), _MOST_ROWS)

    def transfer(self, delay: Delay, inward: bool) -> str:
        """Copy a delay's part of the state into its history, or the last of its history out."""
        history = replace(self.buffers.of[delay], shift=0)
        group = "d_state" if delay.reverse else "state"
        array = (
            f"job->arrays[{self.arguments.index((group if inward else f'new_{group}', delay.state.name))}]"
        )
        given = (
            plus(array, times(plus(times("B", delay.start), "b0"), delay.size)),
            f"B * {delay.size}",
            delay.size,
        )
        last = times("T * nb", history.pitch) if history.place == Place.TAPE and not inward else 0
        own = (plus(history.name, last), f"nb * {history.pitch}", history.pitch)
        ends = (*own, *given) if inward else (*given, *own)
        return f"copy_rows({', '.join(map(str, ends))}, {delay.length}, nb, {delay.size});"

    @property
    def sliding(self) -> list[Buffer]:
        """The histories that hold only one chunk."""
        return [buffer for buffer in self.at("CHUNK") if buffer.extra]

    @property
    def sequence_sums(self) -> list[Buffer]:
        return [
            buffer
            for node, buffer in self.buffers.of.items()
            if node.accumulates and node.rank == Rank.SEQUENCE
        ]

    def _weights_read_in_parts(self) -> set[Node]:
        def in_parts(weight: Node, user: Node) -> bool:
            product = product_of(user) if isinstance(user, Contract) else None
            return bool(
                product and product.has_weight and product.right is weight and len(weight_blocks(product)) > 1
            )

        concats = [x for x in self.program.nodes if isinstance(x, Concat) and x not in self.program.roots]
        unmade = [x for x in concats if all(in_parts(x, user) for user in self.program.users[x])]
        return {node for concat in unmade for node in (concat, *concat.operands)}

    def _steps(self, section: Section) -> list[Product | Sweep]:
        made = replace(section, nodes=[node for node in section.nodes if node not in self._unmade])
        return [step for stage in make_stages(self.plan, made) for step in stage]

    def _lines(self, section: Section, step: Product | Sweep) -> list[str]:
        whole_chunk = section.extent == Rank.STEP and not section.loop
        rows = [counting("t", "steps")] * whole_chunk + [counting("b", "nb")] * (
            section.extent != Rank.CONSTANT
        )
        if isinstance(step, Sweep):
            return SweepWriter(step, rows, self.buffers, self.names, self.printer, self.program.graph).lines()
        return self.products[step.node].lines(
            rows, "steps * nb" if whole_chunk else "nb", "t" if section.loop else "0"
        )
