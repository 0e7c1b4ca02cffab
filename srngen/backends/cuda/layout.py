"""One way to run a loop in a single kernel: the registers and shared memory that it takes."""

from dataclasses import replace
from functools import cached_property

from srngen.backends.cuda.device import (
    REGISTERS,
    THREAD_REGISTERS,
    WARP,
    Device,
    ceil_div,
    next_power_of_two,
    powers_of_two,
)
from srngen.backends.cuda.division import Chip, Division, Origin
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.tiling import SUMS, Tiling, best_tiling
from srngen.ir.nodes import Rank

# Warps share a sum, at the price of a barrier, only if one alone would take more instructions than this.
_LONG_SUM = 60
_MOST_SEQUENCES, _MOST_AHEAD, _STREAM_BYTES = 16, 16, 64 << 10
# On a processor of any architecture.
_MOST_BLOCKS = 16
# Found by trial: with these, ptxas spills in none of the bundled specs.
_SPARE_REGISTERS, _SUM_REGISTERS = 40, 28


class Layout:
    """`parts` blocks of `threads` threads take a group of sequences through all its steps."""

    def __init__(self, division: Division, parts: int, threads: int, device: Device, itemsize: int) -> None:
        self.division, self.parts, self.threads = division, parts, threads
        self.device, self.itemsize = device, itemsize
        self.cooperative = bool(division.gatherings)
        # Each job, with the sizes of one block's share.
        self.shares = {job: self._share(job) for job in division.jobs}
        tilings = {job: self._tiling(job) for job in division.jobs if job.is_product}
        self.tilings = {job: tiling for job, tiling in tilings.items() if tiling}
        self.held, self.registers = self._allot_registers()
        self._possible = len(self.tilings) == len(tilings) and self.registers <= THREAD_REGISTERS

    def each(self, units: int) -> int:
        return ceil_div(units, self.parts)

    def pitch(self, chip: Chip) -> int:
        size, cut = chip.buffer.size, chip.cut
        return 4 * ceil_div(size // cut.units * self.each(cut.units) if cut else size, 4)

    def slots(self, chip: Chip) -> int:
        """For all but a stream, the steps that it holds."""
        carried = chip.origin == Origin.MADE and chip.buffer in self.division.carried
        return chip.buffer.extra + 1 if carried else 1

    def lanes(self, job: Job) -> int:
        """The threads that share one total."""
        share = self.shares[job]
        depth, free = share.count("j"), powers_of_two(1, max(self.threads // share.count("i"), 1))[-1]
        # Teams that each walk along a row of their own would collide in the banks of shared memory.
        lanes = max(free, min(WARP, next_power_of_two(ceil_div(depth, 4))) if job.sums_neighbours else 1)
        worth_a_barrier = depth // WARP * job.instructions > _LONG_SUM
        return min(lanes, next_power_of_two(depth), self.threads if worth_a_barrier else WARP)

    @cached_property
    def scratch(self) -> int:
        """The elements through which warps add up their totals."""
        counts = [len(job.totals) for job in self.shares if job.totals and self.lanes(job) > WARP]
        return 4 * ceil_div(max(counts, default=0) * self.threads // WARP, 4)

    @cached_property
    def _elements(self) -> tuple[int, int, int]:
        """Of shared memory: for the block, for each sequence, and for each row that is fetched ahead."""
        overflow = sum((tiling.runs - self.held[job]) * tiling.run for job, tiling in self.tilings.items())
        counts = [self.scratch + overflow * self.threads, 0, 0]
        for chip in self.division.chips:
            if chip.origin == Origin.STREAMED:
                counts[2] += 2 * self.pitch(chip)
            else:
                counts[chip.buffer.rank != Rank.CONSTANT] += self.slots(chip) * self.pitch(chip)
        return counts[0], counts[1], counts[2]

    @cached_property
    def ahead(self) -> int:
        """The rows, steps times sequences, that are fetched at once. Room for sequences comes first."""
        fixed, per_sequence, per_row = self._elements
        room = self.device.shared_bytes // self.itemsize - fixed
        sequences = powers_of_two(1, max(1, min(room // (per_sequence + per_row or 1), _MOST_SEQUENCES)))[-1]
        room = min(room - sequences * per_sequence, _STREAM_BYTES // self.itemsize)
        return powers_of_two(1, max(1, min(room // (per_row or 1), _MOST_AHEAD)))[-1]

    def shared_bytes(self, sequences: int) -> int:
        fixed, per_sequence, per_row = self._elements
        return self.itemsize * (fixed + sequences * per_sequence + max(sequences, self.ahead) * per_row)

    @cached_property
    def variants(self) -> list[int]:
        """The numbers of sequences in a group that fit; none if the layout is impossible."""
        if not self._possible or (self.cooperative and self.parts > self.device.processors):
            return []
        counts = powers_of_two(1, _MOST_SEQUENCES)
        return [count for count in counts if self.shared_bytes(count) <= self.device.shared_bytes]

    @cached_property
    def blocks_per_processor(self) -> int:
        """Of a cooperative kernel only one is sure to fit, whatever the compiler makes of it."""
        by_memory = self.device.shared_bytes // (self.shared_bytes(1) + 1024)
        by_registers = REGISTERS // (self.threads * self.registers)
        return 1 if self.cooperative else max(1, min(by_memory, by_registers, _MOST_BLOCKS))

    def _share(self, job: Job) -> Job:
        sizes = tuple(self.each(size) if axis == job.unit else size for axis, size in enumerate(job.sizes))
        return replace(job, sizes=sizes)

    def _tiling(self, job: Job) -> Tiling | None:
        share, vector = self.shares[job], 16 // self.itemsize
        ((ref, _),) = self.division.inputs(job)
        starts = [step for role in "gm" for _, step in job.runs(role, ref.strides)]
        dense = [step for _, step in job.runs("k", ref.strides)] == [1]
        run = vector if dense and not any(start % vector for start in (ref.offset, *starts)) else 1
        products = sum(each.is_product for each in self.shares)
        room = (THREAD_REGISTERS - self._spare_registers) * 4 // self.itemsize // products
        return best_tiling(tuple(map(share.count, "gmnk")), run, self.threads, room)

    @cached_property
    def _spare_registers(self) -> int:
        """What a thread needs besides its weights: its sums, and the addresses and values of the stages."""
        refs = sum(len(job.refs) for job in self.shares)
        return _SPARE_REGISTERS + (_SUM_REGISTERS + min(refs // 2, 44)) * self.itemsize // 4

    def _allot_registers(self) -> tuple[dict[Job, int], int]:
        """The runs of each weight that a thread keeps in registers, and about how many registers it uses."""
        words, held = self.itemsize // 4, {}
        tallest = max((tiling.height for tiling in self.tilings.values()), default=0)
        used = self._spare_registers + 2 * words * max(tallest - SUMS, 0)
        for job, tiling in self.tilings.items():
            held[job] = max(0, min(tiling.runs, (THREAD_REGISTERS - used) // (words * tiling.run)))
            used += held[job] * tiling.run * words
        return held, used
