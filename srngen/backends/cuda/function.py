"""One Program as the launches that compute it, in order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from srngen.backends.cuda.device import Device
from srngen.backends.cuda.division import Division
from srngen.backends.cuda.elements import CudaPrinter, Spelling
from srngen.backends.cuda.jobs import Job, section_jobs, transfer
from srngen.backends.cuda.kernel import Kernel
from srngen.backends.cuda.library import LibraryCall
from srngen.backends.cuda.loop import Carry, LoopKernel
from srngen.backends.cuda.memory import TAPE, WORK, Arena, Buffer, Memory
from srngen.backends.cuda.planner import Choice, choose
from srngen.backends.cuda.wide import WideKernel, in_levels, with_partial_sums
from srngen.backends.names import Names, describe_nodes
from srngen.ir.nodes import Concat, Copy, Node, Rank
from srngen.ir.program import Program
from srngen.schedule.plan import Plan, make_plan
from srngen.schedule.products import lower_products
from srngen.schedule.storage import claim_homes, place_parts


class Function:
    def __init__(
        self,
        name: str,
        program: Program,
        tape: dict[str, Buffer],
        device: Device,
        dtype: np.dtype,
        strategy: str | None,
    ) -> None:
        self.name, self.device, self._numbers = name, device, count(1)
        plan = _with_whole_concats(place_parts(claim_homes(lower_products(program))))
        self.program = program = plan.program
        hints = describe_nodes(program)
        self.spelling = Spelling(Names(hints, suffix="_"), CudaPrinter(dtype), program.graph)
        memory = Memory(program, tape, self.spelling.names)
        sections = [section_jobs(plan, section, memory, hints) for section in plan.sections]
        self._transfers = {
            memory.ref(delay).buffer: (
                transfer(delay, True, plan, memory),
                transfer(delay, False, plan, memory),
            )
            for delay in program.feeds
        }
        self._sections_using = Counter(x for jobs in sections for x in _buffers(jobs))

        # A section that carries nothing from step to step needs no loop.
        choices = [
            choose(jobs, device, dtype.itemsize, strategy)
            if section.loop and Division(jobs).carried
            else None
            for section, jobs in zip(plan.sections, sections, strict=True)
        ]
        self.loops = [choice for choice in choices if choice]
        # Each is launched once or, if it is a list, in every step.
        self.launches: list[Kernel | list[Kernel]] = []
        on_chip = [x for choice in self.loops if choice.layout for x in choice.layout.division.carried]
        apart = [pair for history, pair in self._transfers.items() if history not in on_chip]
        waiting = [inward for inward, _ in apart]
        for jobs, choice in zip(sections, choices, strict=True):
            if choice:
                self.launches += [*self._wide(waiting), self._loop(jobs, choice)]
            waiting = [] if choice else waiting + jobs
        self.launches += self._wide(waiting + [outward for _, outward in apart])

        work = (buffer for kernel in self.kernels for buffer in kernel.buffers if buffer.group == WORK)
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
            if result.group != TAPE:
                shapes[result.group][result.name] = (*"TB"[2 - result.rank :], *node.shape)
        shapes[state] = {x.name: (*(x.depth,) * x.stacked, "B", *x.shape) for x in self.program.states}
        return {
            group: {name: str(shape).replace("'", "") for name, shape in each.items()}
            for group, each in shapes.items()
        }

    def _loop(self, jobs: list[Job], choice: Choice) -> Kernel | list[Kernel]:
        carried = Division(jobs).carried
        private = [
            buffer
            for buffer in _buffers(jobs)
            if buffer.group == WORK
            and self._sections_using[buffer] == 1
            and (buffer in carried or not buffer.extra)
        ]
        if choice.layout is None:
            # What is made and used up within a step needs the rows of only that step.
            for buffer in private:
                buffer.rank = Rank.STEP if buffer.extra else Rank.SEQUENCE
            return list(self._wide(jobs, stepwise=True))
        carries = []
        for history in carried:
            inward, outward = self._transfers[history]
            carries.append(Carry(history, *inward.reads.values(), *outward.writes.values()))
        public = [buffer for buffer in _buffers(jobs) if buffer not in private]
        return LoopKernel(self._next_name("loop"), choice.layout, carries, public, self.spelling)

    def _wide(self, jobs: list[Job], stepwise: bool = False) -> Iterator[Kernel]:
        calls = {job: LibraryCall.of(job, self.program.graph.notes[job.nodes[0]], stepwise) for job in jobs}
        summed = [[job] if calls[job] else with_partial_sums(job, self.device, self.spelling) for job in jobs]
        for level in in_levels([job for each in summed for job in each]):
            if own := [job for job in level if not calls.get(job)]:
                name = self._next_name("stage" if stepwise else "rows")
                yield WideKernel(name, own, self.spelling, self.device, stepwise)
            yield from filter(None, map(calls.get, level))

    def _next_name(self, role: str) -> str:
        return f"{self.name}_{next(self._numbers)}_{role}"


def _buffers(jobs: list[Job]) -> list[Buffer]:
    return list({ref.buffer: None for job in jobs for ref in job.refs})


def _with_whole_concats(program: Program) -> Plan:
    """A plan in which a loop writes either all parts of a Concat or none, so that one copy of it is enough."""

    def strays(plan: Plan) -> dict[Node, Node]:
        found = {}
        for concat in (node for node in plan.program.nodes if isinstance(node, Concat)):
            if any(plan.section_of[x].loop for x in (concat, *concat.operands)):
                found |= {
                    x: concat for x in concat.operands if plan.section_of[x] is not plan.section_of[concat]
                }
        return found

    plan = make_plan(program, fused=True)
    # A Copy can move to its Concat's section, since nothing else reads it.
    while maps := {part for part in strays(plan) if not isinstance(part, Copy)}:

        def copied(node: Node, operands: list[Node], maps: set[Node] = maps) -> Node | None:
            pairs = zip(node.operands, operands, strict=True)
            parts = (
                [program.graph.copy(new) if old in maps else new for old, new in pairs]
                if isinstance(node, Concat)
                else []
            )
            return program.graph.replace(node, parts) if parts else None

        plan = make_plan(plan.program.rewrite(copied), fused=True)
    homes = plan.section_of | {part: plan.section_of[concat] for part, concat in strays(plan).items()}
    nodes = plan.program.nodes
    sections = [replace(each, nodes=[x for x in nodes if homes.get(x) is each]) for each in plan.sections]
    return Plan(plan.program, [section for section in sections if section.nodes])
