"""One Program as the launches that compute it, in order."""

from collections import Counter
from collections.abc import Iterator
from itertools import count

import numpy as np

from srngen.backends.cuda.bundles import Bundle, in_levels
from srngen.backends.cuda.device import Device
from srngen.backends.cuda.division import Division
from srngen.backends.cuda.elements import CudaPrinter, Spelling
from srngen.backends.cuda.jobs import Job, section_jobs, transfer
from srngen.backends.cuda.kernel import Kernel
from srngen.backends.cuda.library import LibraryCall
from srngen.backends.cuda.loop import Carry, LoopKernel
from srngen.backends.cuda.memory import TAPE, WORK, Arena, Buffer, Memory
from srngen.backends.cuda.planner import FASTER_THAN_GRID, Choice, choose
from srngen.backends.cuda.wide import WideKernel, with_partial_sums
from srngen.backends.names import Names
from srngen.ir.nodes import SEQUENCE, STEP
from srngen.schedule.module import EntryPoint

# A kernel that is launched once, or some that are launched in every step.
Launch = Kernel | list[Kernel]


class Function:
    def __init__(
        self,
        entry: EntryPoint,
        tape: dict[str, Buffer],
        device: Device,
        dtype: np.dtype,
        strategy: str | None,
        small: "Function | None" = None,
    ) -> None:
        """Given the pass's form for `small` batches, it is that for batches past its `largest_batch`."""
        name, plan, self.annotations = entry.name, entry.plan, entry.annotations
        self.name, self.title = name, f"stepwise_{name}" if small else name
        self.device, self._numbers = device, count(1)
        self.program = program = plan.program
        hints = entry.annotations.names
        self.spelling = Spelling(
            Names(hints, suffix="_"), CudaPrinter(dtype), program.graph, entry.annotations
        )
        memory = Memory(program, tape, self.spelling.names)
        sections = _without_dead(
            [section_jobs(plan, section, memory, entry.annotations) for section in plan.sections]
        )
        self._transfers = {
            memory.ref(delay).buffer: (
                transfer(delay, True, plan, memory),
                transfer(delay, False, plan, memory),
            )
            for delay in program.feeds
        }
        self._sections_using = Counter(x for jobs in sections for x in _buffers(jobs))

        choices: list[Choice | None] = []
        for number, (section, jobs) in enumerate(zip(plan.sections, sections, strict=True)):
            # A section that carries nothing from step to step needs no loop.
            if not (section.loop and Division(jobs).carried):
                choices.append(None)
            elif small and (earlier := small.choices[number]) and earlier.largest_batch:
                choices.append(FASTER_THAN_GRID)
            else:
                choices.append(choose(jobs, device, self.spelling, strategy))
        self.choices: list[Choice | None] = choices
        self.loops = [choice for choice in choices if choice]
        self.largest_batch = min(filter(None, (choice.largest_batch for choice in self.loops)), default=None)
        self.launches = list(self._launches(sections, choices))

        work = (buffer for kernel in self.kernels for buffer in kernel.buffers if buffer.collection == WORK)
        self.arenas = {TAPE: Arena(tape.values()), WORK: Arena(work)}

    @property
    def kernels(self) -> list[Kernel]:
        return [x for launch in self.launches for x in (launch if isinstance(launch, list) else [launch])]

    @property
    def returned(self) -> dict[str, dict[str, str]]:
        """The dicts that it returns, with the shape of each array in Python."""
        *groups, state = (
            ("d_params", "d_inputs", "new_d_state") if self.name == "backward" else ("outputs", "new_state")
        )
        shapes: dict[str, dict[str, tuple[int | str, ...]]] = {group: {} for group in groups}
        for result, node in self.program.results.items():
            if result.collection != TAPE:
                shapes[result.collection][result.name] = (*"TB"[2 - result.variability :], *node.shape)
        shapes[state] = {x.name: (*(x.depth,) * x.stacked, "B", *x.shape) for x in self.program.states}
        return {
            group: {name: str(shape).replace("'", "") for name, shape in each.items()}
            for group, each in shapes.items()
        }

    def _launches(self, sections: list[list[Job]], choices: list[Choice | None]) -> Iterator[Launch]:
        on_chip = [x for choice in self.loops if choice.layout for x in choice.layout.division.carried]
        apart = [pair for history, pair in self._transfers.items() if history not in on_chip]
        waiting = [inward for inward, _ in apart]
        for jobs, choice in zip(sections, choices, strict=True):
            if choice:
                # What the loop does not need comes along, or else waits to share a later launch.
                levels, needed = in_levels(waiting), _needed_by(jobs, waiting)
                while levels and needed.isdisjoint(job for bundle in levels[-1] for job in bundle.jobs):
                    levels.pop()
                done = {job for level in levels for bundle in level for job in bundle.jobs}
                waiting = [job for job in waiting if job not in done]
                yield from self._wide(levels)
                yield self._loop(jobs, choice)
            else:
                for job in jobs:
                    waiting += (
                        [job] if self._library(job) else with_partial_sums(job, self.device, self.spelling)
                    )
        yield from self._wide(in_levels(waiting + [outward for _, outward in apart]))

    def _loop(self, jobs: list[Job], choice: Choice) -> Launch:
        carried = Division(jobs).carried
        private = [
            buffer
            for buffer in _buffers(jobs)
            if buffer.collection == WORK
            and self._sections_using[buffer] == 1
            and (buffer in carried or not buffer.extra)
        ]
        if choice.layout is None:
            # What is made and used up within a step needs the rows of only that step.
            for buffer in private:
                buffer.variability = STEP if buffer.extra else SEQUENCE
            return list(self._wide(in_levels(jobs), stepwise=True))
        carries = []
        for history in carried:
            inward, outward = self._transfers[history]
            carries.append(Carry(history, *inward.reads.values(), *outward.writes.values()))
        public = [buffer for buffer in _buffers(jobs) if buffer not in private]
        return LoopKernel(self._next_name("loop"), choice.layout, carries, public, self.spelling)

    def _library(self, job: Job, stepwise: bool = False) -> LibraryCall | None:
        return LibraryCall.of(job, self.annotations.equations.get(job.nodes[0], ""), stepwise)

    def _wide(self, levels: list[list[Bundle]], stepwise: bool = False) -> Iterator[Kernel]:
        for level in levels:
            alone = (bundle for bundle in level if len(bundle.jobs) == 1)
            library = {x: call for x in alone if (call := self._library(x.jobs[0], stepwise))}
            if own := [bundle for bundle in level if bundle not in library]:
                name = self._next_name("stage" if stepwise else "rows")
                yield WideKernel(name, own, self.spelling, self.device, stepwise)
            yield from library.values()

    def _next_name(self, role: str) -> str:
        return f"{self.title}_{next(self._numbers)}_{role}"


def _buffers(jobs: list[Job]) -> list[Buffer]:
    return list({ref.buffer: None for job in jobs for ref in job.refs})


def _without_dead(sections: list[list[Job]]) -> list[list[Job]]:
    """Numbers are written into the jobs that use them, so nothing may be left to read their buffers."""
    read = {ref.buffer for jobs in sections for job in jobs for ref in job.inputs}

    def matters(buffer: Buffer) -> bool:
        return buffer in read or buffer.collection != WORK or buffer.extra > 0

    return [[job for job in jobs if any(matters(x.buffer) for x in job.writes.values())] for jobs in sections]


def _needed_by(loop: list[Job], earlier: list[Job]) -> set[Job]:
    buffers, needed = set(_buffers(loop)), set[Job]()
    for job in reversed(earlier):
        if any(ref.buffer in buffers for ref in job.writes.values()):
            needed.add(job)
            buffers.update(ref.buffer for ref in job.inputs)
    return needed
