"""One entry point as the launches that compute it, in the order of its Plan.

Each section of the Plan becomes a list of jobs. A loop's jobs become one kernel that runs all the steps, or
else kernels that are launched in every step, as the planner chooses. The jobs of all sections between two
loops are fused into as few launches as their dependences allow. The state is copied into the delays'
histories by the first launch and out of them by the last, unless a loop kernel carries it and so does that
itself.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from srngen.backends.cuda.device import Device
from srngen.backends.cuda.elements import CudaPrinter, Spelling
from srngen.backends.cuda.fusion import FusionGroup, in_levels
from srngen.backends.cuda.grid_stride import GridStrideKernel, with_partial_sums
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.launch import Launch
from srngen.backends.cuda.library import LibraryCall
from srngen.backends.cuda.loop import Carry, LoopKernel
from srngen.backends.cuda.memory import Arena, DeviceBuffer, Memory
from srngen.backends.cuda.partition import Partition
from srngen.backends.cuda.planner import FASTER_THAN_GRID, Choice, choose
from srngen.backends.cuda.sections import section_jobs, transfer
from srngen.backends.names import Names
from srngen.ir.nodes import SEQUENCE
from srngen.ir.program import TAPE
from srngen.schedule.buffers import WORK
from srngen.schedule.module import EntryPoint

# A launch that is made once, or a list of those that are made in every step.
Item = Launch | list[Launch]


class Launches:
    """The names of its kernels start with `prefix`, so that those of two networks can be linked together.

    A grid kernel can lose to stepwise launches at a large batch. The entry point then has second Launches,
    which are made from the `first` and serve the batches past that one's `largest_batch`.
    """

    def __init__(
        self,
        entry: EntryPoint,
        prefix: str,
        device: Device,
        dtype: np.dtype,
        strategy: str | None,
        first: "Launches | None" = None,
    ) -> None:
        plan, program, annotations = entry.plan, entry.program, entry.annotations
        self.entry, self.device, self._prefix, self._numbers = entry, device, prefix, count(1)
        # The name of the generated Python function.
        self.name = f"stepwise_{entry.name}" if first else entry.name
        names = Names(annotations.names, suffix="_")
        self.spelling = Spelling(names, CudaPrinter(dtype), program.graph, annotations)
        memory = Memory(entry, names)
        sections = _without_dead([section_jobs(plan, each, memory, self.spelling) for each in plan.sections])
        self._transfers = {
            memory.ref(delay).buffer: (
                transfer(delay, True, plan, memory),
                transfer(delay, False, plan, memory),
            )
            for delay in program.feeds
        }
        self._sections_using = Counter(x for jobs in sections for x in _buffers(jobs))

        # The strategy of each loop, by the number of its section.
        self.choices: dict[int, Choice] = {
            number: FASTER_THAN_GRID
            if first and first.choices[number].largest_batch
            else choose(sections[number], device, self.spelling, strategy)
            for number, section in enumerate(plan.sections)
            if section.loop
        }
        self.largest_batch = min(filter(None, (x.largest_batch for x in self.choices.values())), default=None)
        self.items = list(self._items(sections))

        work = (buffer for launch in self.launches for buffer in launch.buffers if buffer.collection == WORK)
        self.arenas = {TAPE: memory.tape, WORK: Arena(work)}

    @property
    def launches(self) -> list[Launch]:
        return [x for item in self.items for x in (item if isinstance(item, list) else [item])]

    def _items(self, sections: list[list[Job]]) -> Iterator[Item]:
        carried = [x for each in self.choices.values() if each.layout for x in each.layout.partition.carried]
        apart = {history: pair for history, pair in self._transfers.items() if history not in carried}
        waiting = [inward for inward, _ in apart.values()]
        untouched = True
        for number, jobs in enumerate(sections):
            untouched &= not jobs or (number in self.choices and apart.keys().isdisjoint(_buffers(jobs)))
            if number not in self.choices:
                waiting += [each for job in jobs for each in self._with_partial_sums(job)]
                continue
            # Copying state that nothing has needed yet is not worth a launch of its own.
            if not untouched:
                yield from self._fused(in_levels(waiting))
                waiting = []
            yield self._loop(jobs, choice := self.choices[number])
            if choice.layout and (sums := choice.layout.partition.afterwards):
                waiting, untouched = waiting + sums, False
        yield from self._fused(in_levels(waiting + [outward for _, outward in apart.values()]))

    def _with_partial_sums(self, job: Job) -> list[Job]:
        return [job] if self._library(job) else with_partial_sums(job, self.device, self.spelling)

    def _loop(self, jobs: list[Job], choice: Choice) -> Item:
        carried = Partition(jobs).carried
        private = [
            buffer
            for buffer in _buffers(jobs)
            if buffer.collection == WORK
            and self._sections_using[buffer] == 1
            and (buffer in carried or not buffer.extra)
        ]
        if choice.layout is None:
            # What is made and used up within a step needs the rows of only that step.
            smaller = {x: replace(x, variability=SEQUENCE) for x in private if not x.extra}
            return list(self._fused(in_levels([job.moved(smaller) for job in jobs]), stepwise=True))
        carries = []
        for history in carried:
            inward, outward = self._transfers[history]
            carries.append(Carry(history, *inward.reads.values(), *outward.writes.values()))
        public = [buffer for buffer in _buffers(jobs) if buffer not in private]
        return LoopKernel(self._next_name("loop"), choice.layout, carries, public, self.spelling)

    def _library(self, job: Job, stepwise: bool = False) -> LibraryCall | None:
        return LibraryCall.of(job, self.entry.annotations.equations.get(job.nodes[0], ""), stepwise)

    def _fused(self, levels: list[list[FusionGroup]], stepwise: bool = False) -> Iterator[Launch]:
        """For each level, one grid-stride kernel, and a library call for each of its large products."""
        for level in levels:
            alone = (fusion for fusion in level if len(fusion.jobs) == 1)
            library = {x: call for x in alone if (call := self._library(x.jobs[0], stepwise))}
            if own := [fusion for fusion in level if fusion not in library]:
                name = self._next_name("stage" if stepwise else "rows")
                yield GridStrideKernel(name, own, self.spelling, self.device, stepwise)
            yield from library.values()

    def _next_name(self, role: str) -> str:
        return f"{self._prefix}_{self.name}_{next(self._numbers)}_{role}"


def _buffers(jobs: list[Job]) -> list[DeviceBuffer]:
    return list({ref.buffer: None for job in jobs for ref in job.refs})


def _without_dead(sections: list[list[Job]]) -> list[list[Job]]:
    """Drop the jobs that fill a buffer with a number which its readers have written into their code."""
    read = {ref.buffer for jobs in sections for job in jobs for ref in job.needs}

    def matters(buffer: DeviceBuffer) -> bool:
        return buffer in read or buffer.collection != WORK or buffer.extra > 0

    return [[job for job in jobs if any(matters(x.buffer) for x in job.writes.values())] for jobs in sections]
