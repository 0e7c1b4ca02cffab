"""The command that runs the rows, saves each as it finishes, and writes the CSV, the summary and the plot."""

import gc
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from typer import Option

from benchmarks import contest, machine, records, report
from benchmarks.cells import CELLS, FAMILIES
from benchmarks.contestants import PEERS, jax_scan, ours, peer_entries
from benchmarks.problem import MODES, Entry, Problem
from benchmarks.records import Record
from benchmarks.rows import Row

PRODUCT_SIZES = {"cpu": 1536, "cuda": 8192}
# The rate is measured again after this many rows, since a low one would flatter every share of it.
RATE_EVERY = 10
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def chosen(names: Sequence[str] | None, known: Sequence[str]) -> Sequence[str]:
    for name in names or ():
        if name not in known:
            raise typer.BadParameter(f"{name!r} is not one of {', '.join(known)}.")
    return names or known


def named_cells(cells: Sequence[str] | None, families: Sequence[str] | None) -> Sequence[str]:
    members = (
        [name for family in chosen(families, list(FAMILIES)) for name in FAMILIES[family]] if families else []
    )
    return chosen(list(dict.fromkeys([*members, *(cells or ())])), list(CELLS))


def select(
    device: str, cells: Sequence[str], rows: Sequence[str] | None, modes: Sequence[str]
) -> Iterator[tuple[str, Row, str]]:
    """The rows to run. One is given by its place in each cell's own list, or by any four sizes."""
    for cell in cells:
        listed = CELLS[cell].rows.get(device, [])
        picked = [] if rows else listed
        for text in rows or ():
            try:
                picked += listed[int(text) : int(text) + 1] if text.isdigit() else [Row.parse(text)]
            except ValueError:
                raise typer.BadParameter(f"{text!r} is neither a place, such as 0, nor T,B,X,H.") from None
        yield from ((cell, row, mode) for row in picked for mode in modes)


def publish(saved: Path) -> None:
    order = list(CELLS)
    rows = sorted(records.load(saved), key=lambda record: (order.index(record.cell), record.operations))
    if not rows:
        raise typer.BadParameter(f"No rows are saved in {saved}.")
    saved.with_suffix(".md").write_text(report.markdown(rows), encoding="utf-8")
    report.write_csv(rows, saved.with_suffix(".csv"))
    if rated := [record for record in rows if record.ratio]:
        report.plot(rated, saved.with_suffix(".png"))
    rate = max(record.product_rate for record in rows)
    print(f"All saved rows are in {saved.with_suffix('.csv')}:")
    for title, group in report.by_mode(rows).items():
        print(f"  {title}:", *report.summaries(group, rate), sep="\n    ")


@app.command()
def main(
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where everything runs.")] = "cpu",
    cell: Annotated[list[str] | None, Option(help=f"Any of {', '.join(CELLS)}.")] = None,
    family: Annotated[list[str] | None, Option(help=f"The cells of any of {', '.join(FAMILIES)}.")] = None,
    row: Annotated[
        list[str] | None, Option(help="A place in the cell's rows, from 0, or any T,B,X,H.")
    ] = None,
    mode: Annotated[list[str] | None, Option(help="inference, or training: forward plus gradient.")] = None,
    peer: Annotated[list[str] | None, Option(help=f"Any of {', '.join(PEERS)}, or none.")] = None,
    layer: Annotated[bool, Option("--layer", help="Call srngen through srngen.torch.Layer.")] = False,
    seconds: Annotated[float, Option(help="Time spent timing each contestant in a row.")] = 0.3,
    minutes: Annotated[float | None, Option(help="Start no new row after this long.")] = None,
    resume: Annotated[bool, Option("--resume", help="Skip the rows that are saved already.")] = False,
    report_only: Annotated[bool, Option("--report", help="Only write the results again.")] = False,
    out: Annotated[Path, Option(help="The folder for the CSV, summary and plot.")] = Path("out/benchmarks"),
) -> None:
    """Times srngen against PyTorch and JAX in float32, after checking that they agree.

    Filters may be repeated. To run in parts, repeat the command with --resume --minutes 5.
    """
    start = time.monotonic()
    saved = out / f"{device}{'-layer' if layer else ''}.jsonl"
    if report_only:
        return publish(saved)
    if device == "cuda" and not torch.cuda.is_available():
        raise typer.BadParameter("PyTorch sees no GPU.", param_hint="--device")
    peers = chosen(peer, [*PEERS, "none"])
    if "jax" in peers and (reason := jax_scan.why_absent(device)):
        raise typer.BadParameter(f"{reason}, or name the other peers.", param_hint="--peer")
    selected = list(select(device, named_cells(cell, family), row, chosen(mode, MODES)))
    if not selected:
        raise typer.BadParameter(f"No {device} row matches these filters.")
    done = {record.key for record in records.load(saved) if resume and record.sound}
    pending = [(name, sizes, kind) for name, sizes, kind in selected if (name, str(sizes), kind) not in done]

    hardware, rate = machine.describe(device), machine.product_rate(device, PRODUCT_SIZES[device])
    print(f"{hardware}; matrix products at {rate / 1e9:,.0f} GFLOP/s; {len(pending)} rows to run")
    gc.freeze()  # or each collection would go through everything that the libraries import
    sound, our_entry = True, Entry(records.OURS, "", ours.through_layer if layer else ours.direct)
    # A peer that is asked for by name, or that enters a row, has to be timed in some row.
    expected, timed = set(peer or ()) - {"none"}, set[str]()
    for finished, (name, sizes, kind) in enumerate(pending, 1):
        if finished % RATE_EVERY == 0:
            rate = max(rate, machine.product_rate(device, PRODUCT_SIZES[device]))
        problem = Problem(name, sizes, kind, device)
        entries = [our_entry, *(entry for entry in peer_entries(problem) if entry.peer in peers)]
        results = contest.hold(problem, entries, seconds)
        record = Record(name, str(sizes), kind, hardware, rate, problem.operations, results)
        records.append(saved, record)
        print(report.line(record), flush=True)
        sound &= record.sound
        expected |= {result.peer for result in results}
        timed |= {result.peer for result in results if not result.failure}
        if minutes is not None and time.monotonic() - start > 60 * minutes and finished < len(pending):
            print(f"{len(pending) - finished} rows are left: run again with --resume.")
            break
    publish(saved)
    if missing := sorted(expected - timed if pending else ()):
        print(f"These ran in no row, so the ratios leave them out: {', '.join(missing)}.")
    if missing or not sound:
        raise typer.Exit(1)


if __name__ == "__main__":
    app()
