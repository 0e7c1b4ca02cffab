"""What `explain` says of a pass: the plan that its launches follow, and why each loop has its strategy."""

from collections.abc import Iterator

from srngen.backends.cuda.function import Function, Launch
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.library import LibraryCall
from srngen.backends.cuda.loop import LoopKernel
from srngen.backends.cuda.planner import Choice
from srngen.backends.cuda.wide import WideKernel
from srngen.schedule.plan import Plan, Section


def as_launched(function: Function) -> Plan:
    """The launches reorder the plan they are made from, and need no loop where nothing is carried."""
    # By the loops begun so far, whether it comes after the last of those, and the order within that.
    sections: dict[tuple[int, bool, int], Section] = {}
    loops = 0
    for launch in function.launches:
        loops += (loop := isinstance(launch, list | LoopKernel))
        for job in _jobs(launch):
            once = ("wrap_up", "finish") if loops else ("setup", "start")
            empty = Section(job.extent, loop, [], (*once, "phases")[job.extent])
            # Work widens from once a call to once a step on the way to the loops, and narrows after them.
            order = -job.extent if loops else job.extent
            sections.setdefault((loops, not loop, order), empty).nodes.extend(job.nodes)
    return Plan(function.program, [sections[place] for place in sorted(sections)])


def _jobs(launch: Launch) -> list[Job]:
    if isinstance(launch, list):
        return [job for kernel in launch for job in _jobs(kernel)]
    if isinstance(launch, LibraryCall):
        return [launch.job]
    assert isinstance(launch, LoopKernel | WideKernel)
    return list(launch.division.jobs if isinstance(launch, LoopKernel) else launch.jobs)


def description(function: Function) -> Iterator[str]:
    once = sum(not isinstance(launch, list) for launch in function.launches)
    stepwise = len(function.kernels) - once
    launches = f"{once} launch{'es' * (once != 1)}" + f", and {stepwise} in each step" * bool(stepwise)
    limit = f", for B up to {function.largest_batch}" * bool(function.largest_batch)
    yield f"{function.title}{limit}: {launches}."
    for choice in function.loops:
        yield f"  {choice.strategy}, because {choice.reason}.{_layout_summary(choice)}"


def _layout_summary(choice: Choice) -> str:
    if (layout := choice.layout) is None:
        return ""
    blocks = f"{layout.parts} blocks of {layout.threads} threads take"
    held = sum(runs * layout.tilings[task].run for task, runs in layout.held(1).items())
    return (
        f" {blocks if layout.parts > 1 else f'A block of {layout.threads} threads takes'} up to "
        f"{layout.variants[-1]} sequences, with {held} weights in each thread's registers and "
        f"{layout.shared_bytes(1):,} bytes of shared memory for one sequence."
    )
