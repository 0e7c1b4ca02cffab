"""What `explain` says of an entry point: how many launches it takes, and why each loop has its strategy."""

from collections.abc import Iterator

from srngen.backends.cuda.launches import Launches
from srngen.backends.cuda.planner import Choice


def description(function: Launches) -> Iterator[str]:
    once = sum(not isinstance(item, list) for item in function.items)
    stepwise = len(function.launches) - once
    launches = f"{once} launch{'es' * (once != 1)}" + f", and {stepwise} in each step" * bool(stepwise)
    limit = f", for B up to {function.largest_batch}" * bool(function.largest_batch)
    yield f"{function.name}{limit}: {launches}."
    for choice in function.choices.values():
        yield f"  {choice.strategy}, because {choice.reason}.{_layout_summary(choice)}"


def _layout_summary(choice: Choice) -> str:
    if (layout := choice.layout) is None:
        return ""
    blocks = f"{layout.shards} blocks of {layout.threads} threads take"
    held = sum(runs * layout.tilings[task].run for task, runs in layout.held(1).items())
    return (
        f" {blocks if layout.shards > 1 else f'A block of {layout.threads} threads takes'} up to "
        f"{layout.variants[-1]} sequences, with {held} weights in each thread's registers and "
        f"{layout.shared_bytes(1):,} bytes of shared memory for one sequence."
    ) + " Its windows and scattered sums stay in global memory." * bool(layout.partition.direct)
