"""`srngen induce`: a minimal automaton from a file of labelled strings."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from srngen.commands.options import BackendName, Sizes, parse_sizes
from srngen.errors import InputError
from srngen.writing import folded, is_stream

if TYPE_CHECKING:
    from srngen.learn import DFA, Report

MAX_ROWS = 64

_Writer = Callable[["DFA", Path], object]


def induce(
    file: Annotated[Path, typer.Argument(help="Labelled strings, in the Abbadingo or MLRegTest format.")],
    json: Annotated[Path | None, typer.Option(metavar="OUT", help="Write the automaton as JSON.")] = None,
    dot: Annotated[Path | None, typer.Option(metavar="OUT", help="Write it for Graphviz.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="OUT", help="Draw it, as .png, .svg or .pdf.")] = None,
    spec: Annotated[
        str | None, typer.Option(help="The network to train.", show_default="a gated second-order one")
    ] = None,
    size: Sizes = None,
    rtrl: Annotated[bool, typer.Option("--rtrl/--bptt", help="How the gradient is computed.")] = False,
    attempts: Annotated[int, typer.Option(min=1, help="The most networks to train.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the weights and the order of training.")] = 0,
    backend: Annotated[BackendName | None, typer.Option(help="Where to train.", show_default="auto")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace outputs that exist.")] = False,
) -> None:
    """Learn a minimal DFA from labelled strings.

    A recurrent network is trained on the strings, and the automaton is read off its activations.
    Exits with 1 if no automaton is found that agrees with every label.
    """
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from srngen import learn

    sample = learn.read_sample(file)
    sizes = parse_sizes(size)
    writers = _writers(file, json, dot, plot, force)
    typer.echo(f"Read {len(sample.labels):,} strings over {len(sample.alphabet)} symbols.", err=True)
    if unused := sorted(set(range(len(sample.alphabet))).difference(*sample.labels)):
        symbols = ", ".join(sample.alphabet[symbol] for symbol in unused)
        typer.echo(
            f"No labelled string holds {symbols}; the machine will stay where it is on those.", err=True
        )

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
                dfa, misses = report.best
                console.print(f"{where}: a {len(dfa)}-state machine misses {misses:,}.", highlight=False)

        best = learn.induce(
            sample,
            spec,
            sizes,
            rtrl=rtrl,
            attempts=attempts,
            seed=seed,
            backend=backend.value if backend else "auto",
            progress=show,
        )

    typer.echo(_table(best.dfa))
    for path, write in writers:
        write(best.dfa, path)
        typer.echo(f"Wrote {path}", err=True)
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
    source: Path, json: Path | None, dot: Path | None, plot: Path | None, force: bool
) -> list[tuple[Path, _Writer]]:
    """How to write each file that was asked for. A mistake is found now, and not after the training."""
    from srngen.learn import DFA

    asked: list[tuple[Path, _Writer]] = []
    if json:
        asked.append((json, DFA.save_json))
    if dot:
        asked.append((dot, DFA.save_dot))
    if plot:
        from srngen.learn import drawing

        if plot.suffix[1:].lower() not in drawing.PICTURE_FORMATS:
            raise InputError(f"Cannot draw into {plot}: end its name with .png, .svg or .pdf.")
        asked.append((plot, drawing.save_picture))
    taken = {folded(os.path.realpath(source))}
    for path, _ in asked:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file.")
        if (place := folded(os.path.realpath(path))) in taken:
            raise InputError(f"{path} is named twice; the strings and each output need a file of their own.")
        taken.add(place)
        # Nothing in a machine's file shows whether srngen or a person chose its transitions.
        if not force and path.exists() and not is_stream(path) and path.stat().st_size:
            raise InputError(f"{path} exists; name another file, or pass --force to replace it.")
        path.parent.mkdir(parents=True, exist_ok=True)
    return asked


def _table(dfa: "DFA") -> str:
    if len(dfa) > MAX_ROWS:
        return f"The machine has {len(dfa)} states, too many to list here; --json writes them all."
    rows = [["state", "accepts", *(f"on {symbol}" for symbol in dfa.alphabet)]]
    for state, successors in enumerate(dfa.transitions):
        name = f"start {state}" if state == dfa.start else str(state)
        rows.append([name, "yes" if state in dfa.accepting else "no", *map(str, successors)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
