"""`srngen verify`: the checks of `srngen.verify`, as a table and an exit status."""

from typing import Annotated

import typer

from srngen.commands.options import Backends, Sizes, Specs, load_sized
from srngen.errors import InputError


def verify(
    specs: Specs,
    size: Sizes = None,
    backend: Backends = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="NAME=LOW:HIGH", help="Where to draw an array's values. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the weights and inputs.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, metavar="T", help="The large call's length.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, metavar="B", help="The large call's batch.")] = None,
    memory_limit: Annotated[
        float | None, typer.Option(metavar="BYTES", help="Bounds each call's working memory.")
    ] = None,
    order: Annotated[
        int, typer.Option(min=1, max=2, help="1 skips forward mode and second derivatives.")
    ] = 2,
) -> None:
    """Check the derivation and every backend at hand."""
    from rich.console import Console

    from srngen import verify as checks

    intervals = dict(map(_parse_range, ranges or []))
    backends = [name.value for name in backend] if backend else None
    console, progress, failed = Console(), Console(stderr=True), False
    for spec, sizes in load_sized(specs, size):
        with progress.status("Verifying"):
            report = checks.verify(
                spec,
                sizes,
                backends=backends,
                ranges=intervals,
                seed=seed,
                steps=steps,
                batch=batch,
                memory_limit=memory_limit,
                order=order,
            )
        console.print(report)
        failed |= not report.ok
    raise typer.Exit(int(failed))


def _parse_range(setting: str) -> tuple[str, tuple[float, float]]:
    name, _, interval = setting.rpartition("=")
    try:
        low, high = map(float, interval.split(":"))
    except ValueError:
        raise InputError(f"--range takes a name and two numbers, as in x=0.1:2, not {setting!r}.") from None
    return name, (low, high)
