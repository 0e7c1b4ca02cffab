"""`srngen induce`: a minimal automaton from a file of labelled strings."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from srngen.learn import DFA, Candidate, Report


def induce(
    file: Annotated[Path, typer.Argument(help="Labelled strings, in the Abbadingo or MLRegTest format.")],
    json: Annotated[Path | None, typer.Option(metavar="OUT", help="Write the automaton as JSON.")] = None,
    dot: Annotated[Path | None, typer.Option(metavar="OUT", help="Write it for Graphviz.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="OUT", help="Draw it, as .png, .svg or .pdf.")] = None,
    spec: Annotated[
        str | None, typer.Option(help="The network to train.", show_default="second-order, 32 units")
    ] = None,
    size: Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="Set a size, as in H=64.")] = None,
    rtrl: Annotated[bool, typer.Option("--rtrl/--bptt", help="How the gradient is computed.")] = False,
    attempts: Annotated[int, typer.Option(min=1, help="The most networks to train.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the weights and the order of training.")] = 0,
    backend: Annotated[str, typer.Option(help="auto, numpy, cpu or cuda.")] = "auto",
) -> None:
    """Learn a minimal DFA from labelled strings, by training a network and clustering its states."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from srngen import learn

    sample = learn.read_sample(file)
    sizes = {name: int(value) for name, _, value in (each.partition("=") for each in size or [])}
    writers = _writers(file, json, dot, plot)
    typer.echo(f"Read {len(sample.labels):,} strings over {len(sample.alphabet)} symbols.", err=True)

    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training")
        announced = set()

        def show(report: "Report") -> None:
            where = f"Network {report.attempt}, step {report.steps}"
            bar.update(task, description=where)
            if report.best not in announced:
                announced.add(report.best)
                console.print(f"{where}: {_summary(report.best)}.", highlight=False)

        best = learn.induce(
            sample, spec, sizes, rtrl=rtrl, attempts=attempts, seed=seed, backend=backend, progress=show
        )

    typer.echo(_table(best.dfa))
    for path, write in writers.items():
        _write(path, write, best.dfa)
    if best.misses:
        typer.echo(
            f"No machine agrees with the sample: the best misses {best.misses:,} of {len(sample.labels):,} "
            "strings. Check the labels, or try more --attempts or a larger --size.",
            err=True,
        )
        raise typer.Exit(1)
    minimal = "No smaller one can." if best.dfa.is_forced_by(sample) else "It is the smallest that was found."
    typer.echo(f"This {len(best.dfa)}-state machine agrees with every string. {minimal}")


def _writers(
    source: Path, json: Path | None, dot: Path | None, plot: Path | None
) -> dict[Path, Callable[["DFA", Path], object]]:
    """How to write each file that was asked for. A mistake is found now, and not after the training."""
    from srngen.errors import InputError
    from srngen.learn import DFA

    asked: list[tuple[Path | None, Callable[[DFA, Path], object]]] = [(json, DFA.save_json)]
    if dot or plot:
        from srngen.learn import drawing

        asked += [(dot, drawing.save_dot), (plot, drawing.save_picture)]
        if plot and plot.suffix[1:].lower() not in drawing.PICTURE_FORMATS:
            raise InputError(f"Cannot draw into {plot}: end its name with .png, .svg or .pdf.")
    taken = {source.resolve()}
    for path in filter(None, (json, dot, plot)):
        if path.resolve() in taken:
            raise InputError(f"{path} is named twice; the strings and each output need a file of their own.")
        taken.add(path.resolve())
    return {path: write for path, write in asked if path}


def _write(path: Path, write: Callable[["DFA", Path], object], dfa: "DFA") -> None:
    from srngen.errors import InputError

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(dfa, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    typer.echo(f"Wrote {path}", err=True)


def _summary(candidate: "Candidate") -> str:
    return f"a {len(candidate.dfa)}-state machine misses {candidate.misses:,} of the strings"


def _table(dfa: "DFA") -> str:
    rows = [["state", "accepts", *(f"on {symbol}" for symbol in dfa.alphabet)]]
    for state, successors in enumerate(dfa.transitions):
        name = f"start {state}" if state == dfa.start else str(state)
        rows.append([name, "yes" if state in dfa.accepting else "no", *map(str, successors)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
