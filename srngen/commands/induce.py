"""`srngen induce`: a minimal automaton from a file of labelled strings."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from srngen.commands.options import BackendName, Sizes, parse_sizes
from srngen.errors import InputError
from srngen.writing import folded, is_stream

if TYPE_CHECKING:
    from srngen.learn import DFA
    from srngen.learn.induction.search import Search

# What a shell reports for a command that Ctrl-C ended.
INTERRUPTED = 130

_Writer = Callable[["DFA", Path], object]


def induce(
    file: Annotated[Path, typer.Argument(help="Labelled strings: Abbadingo's format, CSV or tabs.")],
    json: Annotated[Path | None, typer.Option(metavar="OUT", help="Write the automaton as JSON.")] = None,
    dot: Annotated[Path | None, typer.Option(metavar="OUT", help="Write it for Graphviz or AALpy.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="OUT", help="Draw it, as .png, .svg or .pdf.")] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="Return the best machine by then.", show_default="30")
    ] = None,
    noise: Annotated[float, typer.Option(metavar="RATE", help="This share of the labels may be wrong.")] = 0,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Report the accuracy on these other strings.")
    ] = None,
    spec: Annotated[
        str | None, typer.Option(help="The network to train.", show_default="a gated second-order one")
    ] = None,
    size: Sizes = None,
    rtrl: Annotated[bool, typer.Option("--rtrl/--bptt", help="How its gradient is computed.")] = False,
    attempts: Annotated[int, typer.Option(min=1, help="The most networks of that kind to train.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Seeds every random choice.")] = 0,
    backend: Annotated[BackendName | None, typer.Option(help="Where to train.", show_default="auto")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace outputs that exist.")] = False,
) -> None:
    """Learn a small DFA from labelled strings.

    State merging and recurrent networks take turns, and the machine that describes the sample best wins.
    Ctrl-C ends the search, and writes the best machine so far. Exits with 1 if time runs out before one fits.
    """
    started = time.monotonic()
    from srngen.learn.induction import summary
    from srngen.learn.induction.attempts import Training
    from srngen.learn.induction.formats import read_rows
    from srngen.learn.induction.search import Search

    rows = read_rows(file)
    sample = rows.sample(noisy=noise > 0)
    held_out = read_rows(test, sample.alphabet) if test else None
    training = Training(spec, parse_sizes(size), rtrl, attempts, backend.value if backend else "auto")
    writers = _writers([file, test or file], json, dot, plot, force)
    search = Search(sample, training, noise, seconds, seed, started)
    skipped = summary.of_skipped(rows) + (summary.of_skipped(held_out) if held_out else [])
    typer.echo("\n".join([*skipped, summary.of_sample(sample)]), err=True)

    with _restoring_ctrl_c():
        interrupted = _run_until_ctrl_c(search)
        best = search.result()
        if best.timed_out:
            typer.echo("The time ran out; more --seconds may find a better machine.", err=True)
        # The files come before the long output, which a closed pipe can cut short.
        try:
            for path, write in writers:
                write(best.dfa, path)
        finally:
            typer.echo(summary.table(best.dfa))
            typer.echo(summary.of_result(best, sample, rows if noise else None))
            if held_out:
                typer.echo(summary.of_test(best.dfa, held_out))
    if interrupted or not search.fits(best):
        raise typer.Exit(INTERRUPTED if interrupted else 1)


@contextmanager
def _restoring_ctrl_c() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _run_until_ctrl_c(search: "Search") -> bool:
    """Whether Ctrl-C ended the search. However it ends, Ctrl-C is then ignored, to keep the result."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise KeyboardInterrupt

    try:
        # A shell tells its background jobs to ignore Ctrl-C.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, interrupt)
        _run(search)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        typer.echo("Interrupted; this is the best machine so far.", err=True)
        return True
    return False


def _save(write: _Writer, dfa: "DFA", path: Path) -> None:
    write(dfa, path)
    typer.echo(f"Wrote {path}", err=True)


def _draw(dfa: "DFA", path: Path) -> None:
    from srngen.learn.drawing import MAX_STATES, save_picture

    if len(dfa) <= MAX_STATES:
        _save(save_picture, dfa, path)
    else:
        typer.echo(
            f"Warning: {path} is not drawn. The limit is {MAX_STATES} states, not {len(dfa):,}.", err=True
        )


def _run(search: "Search") -> None:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, announced = bar.add_task("Searching"), set[object]()
        for attempt, steps, best in search:
            if steps:
                bar.update(task, description=f"Network {attempt}, step {steps}")
            if announced and best not in announced:
                console.print(f"By {best.method}: a {len(best.dfa)}-state machine misses {best.misses:,}.")
            announced.add(best)


def _writers(
    sources: list[Path], json: Path | None, dot: Path | None, plot: Path | None, force: bool
) -> list[tuple[Path, _Writer]]:
    """How to write each file that was asked for. A mistake is found now, and not after the training."""
    from srngen.learn import DFA

    asked: list[tuple[Path, _Writer]] = []
    if json:
        asked.append((json, partial(_save, DFA.save_json)))
    if dot:
        asked.append((dot, partial(_save, DFA.save_dot)))
    if plot:
        from srngen.learn import drawing

        if plot.suffix[1:].lower() not in drawing.PICTURE_FORMATS:
            raise InputError(f"Cannot draw into {plot}: end its name with .png, .svg or .pdf.")
        asked.append((plot, _draw))
    taken = {folded(os.path.realpath(source)) for source in sources}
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
