"""The command that tabulates a step of each spec's forward and backward loop kernels."""

from statistics import geometric_mean
from typing import Annotated, Literal

import typer

from benchmarks.sass.launches import LoopLaunch, loop_launches
from benchmarks.sass.step import FIRST_ARGUMENT, Step
from srngen.commands import options
from srngen.errors import InputError, SpecError
from srngen.language import bundled

HEADINGS = (
    *("    pass", "loops", "warps", "sequences", "blocks/SM", "waves", "registers", "spills"),
    *("instructions", "barriers", "wavefronts", "conflicts", "guessed", "model cycles"),
)
LEGEND = """\
A row adds up a pass's loops, and takes the largest of their sizes. Instructions are those of the busiest
warp, and wavefronts and bank conflicts those of a block; they are exact unless something is guessed.
Cycles, which count every wave, are the estimate of a model that has not met hardware, and never a speed."""
Loops = list[tuple[LoopLaunch, Step]]
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def modelled_cycles(loops: Loops) -> float:
    return sum(launch.waves * (step.cycles or 0) for launch, step in loops)


def figures(loops: Loops) -> list[str]:
    sizes = [(x.warps, launch.sequences, launch.blocks, launch.waves, x.registers) for launch, x in loops]
    steps = [step for _, step in loops]
    return [
        str(len(loops)),
        *(str(max(column)) for column in zip(*sizes, strict=True)),
        str(sum(x.spilled_bytes for x in steps)),
        f"{sum(sum(x.instructions.values()) for x in steps):,.0f}",
        f"{sum(x.barriers for x in steps):.2f}",
        f"{sum(x.wavefronts for x in steps):,.0f}",
        f"{sum(x.bank_conflicts for x in steps):,.0f}",
        str(sum(len(x.guessed_branches) + len(x.unknown_addresses) for x in steps)),
        f"{modelled_cycles(loops):,.0f}",
    ]


def print_row(name: str, width: int, cells: list[str]) -> None:
    padded = (cell.rjust(len(heading)) for cell, heading in zip(cells, HEADINGS, strict=False))
    print(name.ljust(width), *padded, sep="  ", flush=True)


def print_listing(launch: LoopLaunch, step: Step) -> None:
    print(f"\nKernel {launch.kernel}, with {' '.join(launch.defines)}: the busiest warp, by times a step")
    for times, x in step.listing:
        print(f"{times:6.2f}  stall {x.stall:2}  {'waits' if x.awaited else '     '}  {x.text}")
    print("By kind:", ", ".join(f"{kind} {count:.1f}" for kind, count in step.instructions.items()))
    print("Modelled cycles up to each barrier:", step.phases)
    for text in step.guessed_branches:
        print("Guessed branch:", text)
    for text in step.unknown_addresses:
        print("Unknown shared address:", text)
    print()


@app.command()
def main(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC", help="All bundled ones by default.")
    ] = None,
    size: options.Sizes = None,
    arch: Annotated[str, typer.Option(help=f"One of {', '.join(FIRST_ARGUMENT)}.")] = options.DEFAULT_ARCH,
    batch: Annotated[int, typer.Option(min=1, help="B, by which the launcher picks a variant.")] = 16,
    strategy: options.Strategy = None,
    model: Annotated[Literal["low", "mid", "high"], typer.Option(help="The latencies to assume.")] = "mid",
    listing: Annotated[bool, typer.Option("--listing", help="Print each kernel's instructions.")] = False,
) -> None:
    """Counts what one step of each loop kernel executes in float32, and estimates its cycles, with no GPU.

    The cycles are a model's estimate, never a speed.
    """
    if arch not in FIRST_ARGUMENT:
        raise typer.BadParameter(f"{arch!r} is not one of {', '.join(FIRST_ARGUMENT)}.", param_hint="--arch")
    cycles: dict[str, list[float]] = {"forward": [], "backward": []}
    try:
        sized = options.load_sized(specs or list(bundled()), size)
        width = max(len(spec.name) for spec, _ in sized)
        print_row("spec", width, list(HEADINGS))
        for spec, sizes in sized:
            for name, launches in loop_launches(spec, sizes, arch, batch, strategy).items():
                loops = [(launch, launch.analyse(model)) for launch in launches]
                print_row(spec.name, width, [name, *(figures(loops) if loops else ["none"])])
                cycles[name] += [modelled_cycles(loops)] if loops else []
                for launch, step in loops if listing else []:
                    print_listing(launch, step)
    except (InputError, SpecError) as error:
        raise typer.BadParameter(str(error)) from None
    cycles["both"] = cycles["forward"] + cycles["backward"]
    if means := [f"{name} {geometric_mean(each):,.1f}" for name, each in cycles.items() if each]:
        print(f"\nGeometric mean of the modelled cycles a step on {arch} at B = {batch}: {', '.join(means)}.")
    print(LEGEND)


if __name__ == "__main__":
    app()
