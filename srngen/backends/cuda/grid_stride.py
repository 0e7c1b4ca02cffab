"""Grid-stride kernels, which spread jobs over the whole GPU: all work outside a loop, and stepwise stages."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from srngen.backends.affine import Affine, variable
from srngen.backends.cuda.device import WARP, Device, ceil_div, next_power_of_two
from srngen.backends.cuda.elements import Element, Spelling, call_with, counters, value_in
from srngen.backends.cuda.fusion import TILE, FusionGroup
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.launch import Launch
from srngen.backends.cuda.memory import B, DeviceBuffer, Ref
from srngen.ir.nodes import CONSTANT, SEQUENCE, Scatter, row_major

# A block's threads, and the fewest rows in a split.
THREADS, _MIN_SPLIT = 256, 64
# A tile takes a slab of each operand into shared memory: so many rows, padded to spread them over the banks.
_SLAB, _PITCH = 16, TILE + 4
# What the templates are told of these.
CONSTANTS = {"THREADS": THREADS, "MIN_SPLIT": _MIN_SPLIT, "TILE": TILE, "SLAB": _SLAB, "PITCH": _PITCH}
# The threads that keep one SM busy.
_BUSY = 1024
# Unrolling a sum lets its loads overlap, but each of them takes registers.
_LOADS_AT_ONCE = 32
_ROW = "long long row"


def with_partial_sums(job: Job, device: Device, spelling: Spelling) -> list[Job]:
    """A sum over all rows as two jobs: one sums each split of the rows, and one adds the splits in order.

    Atomic additions would need only one, but their order, and so the result, would vary from run to run.
    """
    sums = {
        node: ref for node, ref in job.writes.items() if node.accumulates and node.variability == CONSTANT
    }
    # A table's entries have to be cleared in each split, however few of them are used.
    entries = max((node.size // 16 for node in sums if isinstance(node, Scatter)), default=1)
    splits = device.sms * _BUSY // max(_threads_per_row(job), entries, THREADS * 2)
    if not sums or splits <= 1:
        return [job]
    partial, totals = dict(job.writes), []
    for node, ref in sums.items():
        buffer, strides = spelling.partial_sums(node, "split", node.size, splits), row_major(node.shape)
        partial[node] = replace(ref, buffer=buffer)
        whole = Job(
            node.shape, "i" * len(strides), [], {}, {node: Ref(ref.buffer, strides)}, CONSTANT, job.rows
        )
        totals.append(spelling.second_half(whole, {node: Ref(buffer, strides)}))
    return [replace(job, writes=partial), *totals]


class GridStrideKernel(Launch):
    """Each fusion group has a row of the grid. A `stepwise` kernel does the rows of the one step `t`."""

    kind = "grid_stride"

    def __init__(
        self, name: str, fusions: list[FusionGroup], spelling: Spelling, device: Device, stepwise: bool
    ) -> None:
        super().__init__(name)
        self.fusions, self.stepwise = fusions, stepwise
        self.jobs = {job: _GridStrideJob(job, spelling, device, stepwise) for x in fusions for job in x.jobs}

    def accesses(self) -> Iterator[tuple[DeviceBuffer, bool]]:
        return (access for job in self.jobs for access in job.accesses)

    @property
    def headers(self) -> set[str]:
        products = {"products" for job in self.jobs if job.is_product}
        scatter = {"scatter" for job in self.jobs if job.scatters_rows}
        return {"fused_loops", *products, *scatter, *super().headers}

    def lines(self, fusion: FusionGroup) -> list[str]:
        first, *rest = (self.jobs[job] for job in fusion.jobs)
        if not rest:
            return first.lines(f"all_rows({first.row_range})")
        lines = [
            f"const RowRange rows = own_rows({first.row_range}, {fusion.rows_per_block});",
            *first.lines("rows"),
        ]
        return lines + [line for each in rest for line in ("__syncthreads();", *each.lines("rows"))]

    @property
    def shared_elements(self) -> int:
        return max(each.shared_elements for each in self.jobs.values())

    @property
    def blocks(self) -> str:
        """The grid's width, in Python: a block for each row range of a chain, or what other jobs can use."""
        threads: dict[str, int] = defaultdict(int)
        terms = []
        for fusion in self.fusions:
            first = self.jobs[fusion.jobs[0]]
            if len(fusion.jobs) > 1:
                terms.append(f"ceil_div({first.rows}, {fusion.rows_per_block})")
            else:
                for rows, count in first.threads:
                    threads[rows] = max(threads[rows], count)
        if counts := [str(count) if rows == "1" else f"{rows} * {count}" for rows, count in threads.items()]:
            terms.append(f"launch.blocks_for({', '.join(counts)})")
        return f"max({', '.join(dict.fromkeys(terms))})" if len(set(terms)) > 1 else terms[0]


class _GridStrideJob:
    """The text of one job, and the threads and shared memory that it takes."""

    def __init__(self, job: Job, spelling: Spelling, device: Device, stepwise: bool) -> None:
        self.job, self.spelling, self.device = job, spelling, device
        self.element = Element(job, spelling, self)
        last, result = list(job.writes.items())[-1]
        taken = max((ref.buffer.splits for ref in job.reads.values()), default=0)
        # The rows of the result, in CUDA and about in Python, and which rows add up to each of them.
        self.rows = str(B if stepwise else job.rows)
        self.row_range, self.summands = f"0, {self.rows}", "same_row()"
        if stepwise:
            self.row_range = "t * B, B"
        elif taken:
            self.rows, self.row_range = "1", "0, 1"
            self.summands = f"all_of(split_count({job.rows}, {taken}))"
        elif last.accumulates and last.variability == SEQUENCE:
            self.rows, self.row_range, self.summands = "B", "0, B", "all_steps(T, B)"
        elif last.accumulates:
            max_splits = result.buffer.splits or 1
            self.rows = f"min({job.rows} // {_MIN_SPLIT} + 1, {max_splits})"
            self.row_range = f"0, split_count({job.rows}, {max_splits})"
            self.summands = f"in_splits({job.rows}, {max_splits})"
        self.splits = result.buffer.splits or 1

    @property
    def threads(self) -> list[tuple[str, int]]:
        """Numbers of rows, each with the threads that one of them takes."""
        job = self.job
        if self._stacks_rows:
            across = job.count("g") * ceil_div(job.count("n"), TILE) * THREADS
            return [("1", across), (self.rows, job.count("m") * across // TILE)]
        return [(self.rows, _threads_per_row(job) * self._owners)]

    @property
    def shared_elements(self) -> int:
        return 2 * _SLAB * _PITCH if self.job.is_product else THREADS // WARP * len(self.job.totals)

    def lines(self, row_range: str) -> list[str]:
        job, element, size = self.job, self.element, self.job.count("i")
        item, last = f"{_ROW}, {counters('i')}", job.nodes[-1]
        if job.is_product:
            return self.spelling.note(last) + self._product(row_range)
        if job.scatters_rows:
            table = job.writes[last].buffer.name
            return call_with(
                f"scatter<{last.shape[0]}, {size}, {self._owners}>({row_range}, {self.summands}, {table}",
                (_ROW, [f"return {self.read(job.reads[last.operands[1]])};"]),
                (item, element.statements()),
            )
        if job.totals:
            unroll = max(1, min(_LOADS_AT_ONCE // len(job.refs), 4))
            shape = f"{element.totals_type()}, {size}, {job.count('j')}, {_lanes(job)}, {unroll}"
            return call_with(
                f"reduce<{shape}>({row_range}, {self.summands}",
                (f"{_ROW}, {counters('ij')}, auto& totals", element.statements()),
                (f"{item}, auto& totals", element.stored_totals()),
            )
        return call_with(f"fused_loop<{size}>({row_range}", (item, element.statements()))

    @property
    def _stacks_rows(self) -> bool:
        """Whether all rows meet the same right operand, and so make one tall matrix."""
        return self.job.is_product and self.job.nodes[0].operands[1].variability == CONSTANT

    @property
    def _owners(self) -> int:
        """Among how many threads a Scatter divides each column of its table."""
        last = self.job.nodes[-1]
        wanted = self.device.sms * _BUSY // (self.splits * self.job.count("i"))
        return max(1, min(wanted, last.shape[0])) if self.job.scatters_rows else 1

    def _product(self, row_range: str) -> list[str]:
        job = self.job
        (left, right), (result,) = job.reads.values(), job.writes.values()
        along_depth = [
            str(any(stride == 1 for _, stride in job.runs("k", x.strides))).lower() for x in (left, right)
        ]
        shape = ", ".join([*(str(job.count(role)) for role in "gmnk"), *along_depth])
        name, rows = (
            ("stacked", row_range) if self._stacks_rows else ("summed", f"{row_range}, {self.summands}")
        )
        return call_with(
            f"multiply_{name}<{shape}>({rows}",
            (f"{_ROW}, {counters('gmk')}", [f"return {self.read(left)};"]),
            (f"{_ROW}, {counters('gnk')}", [f"return {self.read(right)};"]),
            (f"{_ROW}, {counters('gmn')}, real sum", self.write(result, "sum")),
        )

    def read(self, ref: Ref, index: str = "") -> str:
        value = value_in(ref.buffer, self.in_global(ref, index))
        return f"{ref.buffer.name} ? {value} : 0" if ref.buffer.is_optional else value

    def write(self, ref: Ref, value: str) -> list[str]:
        return [f"{self.in_global(ref)} = {value};"]

    def in_global(self, ref: Ref, index: str = "") -> str:
        buffer = ref.buffer
        row = variable("row") + ref.shift * B
        if buffer.variability == CONSTANT:
            row = Affine()
        elif buffer.variability < self.job.extent:
            row = variable("row") % B
        symbol = variable(f"int({self.read(ref.symbol)})") * ref.symbol_stride if ref.symbol else 0
        start = row * buffer.size + symbol + ref.picked(index)
        return f"{buffer.name}[{start + ref.offset + self.job.index(ref.strides)}]"


def _lanes(job: Job) -> int:
    """The threads that share one total. They read neighbours in memory where the sum allows it."""
    depth = job.count("j")
    if job.sums_neighbours:
        return THREADS if depth >= 8 * THREADS else min(WARP, next_power_of_two(depth))
    return 4 if job.mixes_rows or depth >= _MIN_SPLIT else 1


def _threads_per_row(job: Job) -> int:
    if job.is_product:
        return job.count("g") * math.prod(ceil_div(job.count(role), TILE) for role in "mn") * THREADS
    return job.count("i") * (_lanes(job) if job.totals else 1)
