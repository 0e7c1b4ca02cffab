"""The CSV, the summary and the plot, made from saved rows."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.cells import FAMILIES, FAMILY_OF
from benchmarks.contestants import PEERS
from benchmarks.problem import MODES
from benchmarks.records import Record, Result

TARGET_RATIO, TARGET_SHARE = 2, 0.7
TITLES = {"inference": "Inference", "training": "Forward plus gradient"}


def per_step(record: Record, result: Result | None) -> str:
    if not (result and result.seconds):
        return ""
    microseconds = result.seconds / record.steps * 1e6
    return f"{microseconds:.{2 if microseconds >= 0.1 else 4}f}"


def megabytes(result: Result | None) -> str:
    return f"{result.peak_bytes / 1e6:.1f}" if result and result.peak_bytes is not None else ""


def ratio(record: Record) -> str:
    return f"{record.ratio:.2f}x" if record.ratio else "-"


def share(record: Record, product_rate: float) -> float:
    """srngen's rate in the row's matrix products, as a part of the machine's."""
    return record.operations / record.ours.seconds / product_rate if record.ours.seconds else 0


def label(result: Result) -> str:
    return " ".join(filter(None, [result.peer, result.variant, "TF32" if result.tf32 else ""]))


def failures(record: Record) -> list[str]:
    return [f"{' '.join(record.key)}, {label(r)}: {r.failure}" for r in record.results if r.failure]


def line(record: Record) -> str:
    """A row as it finishes."""
    best = record.best()
    text = (
        f"{record.cell:15} {record.row:17} {record.mode:9} {ratio(record):>7}"
        f" {per_step(record, record.ours):>9} µs/step {share(record, record.product_rate):4.0%} of rate"
        f" {megabytes(record.ours):>7} MB"
    )
    rival = f" | {per_step(record, best):>9} µs/step {megabytes(best):>7} MB  {label(best)}" if best else ""
    return "\n  ".join([text + rival, *failures(record)])


def summary(records: Sequence[Record], product_rate: float) -> str:
    rated = [(record.ratio, share(record, product_rate)) for record in records if record.ratio]
    if not rated:
        return "No row has a peer."
    ratios = [ratio for ratio, _ in rated]
    met = sum(ratio >= TARGET_RATIO or share >= TARGET_SHARE for ratio, share in rated)
    return (
        f"Geometric mean {geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x. {met} of {len(records)}"
        f" rows reach {TARGET_RATIO}x or {TARGET_SHARE:.0%} of the matrix-product rate."
    )


def summaries(records: Sequence[Record], product_rate: float) -> list[str]:
    """A line for the whole set, one for each family, and one for each row whose best peer has a shortcut."""
    families = {name: [record for record in records if FAMILY_OF[record.cell] == name] for name in FAMILIES}
    groups = {name: group for name, group in families.items() if group}
    groups = {"all": records, **groups} if len(groups) > 1 else groups
    return [
        *(f"{name}: {summary(group, product_rate)}" for name, group in groups.items()),
        *(
            f"{r.cell} {r.row}, at {ratio(r)}: the peer skips work by {r.shortcut}."
            for r in records
            if r.shortcut
        ),
    ]


def write_csv(records: Sequence[Record], path: Path) -> None:
    """A line for each row. Times are in µs a step, and what was not measured is left empty."""
    product_rate = max(record.product_rate for record in records)
    peers = [
        (peer, tf32) for tf32 in (False, True) for peer in PEERS if any(r.best(peer, tf32) for r in records)
    ]
    times = ["srngen_us", *(f"{peer}_tf32_us" if tf32 else f"{peer}_us" for peer, tf32 in peers)]
    header = ["mode", "cell", *"TBXH", "ratio", *times, "share_of_rate", "srngen_mb", "best_peer_mb"]
    header += ["family", "peer_skips_work_by"]
    body = [
        [
            record.mode,
            record.cell,
            *record.row.split(","),
            f"{record.ratio:.2f}" if record.ratio else "",
            per_step(record, record.ours),
            *(per_step(record, record.best(peer, tf32)) for peer, tf32 in peers),
            f"{share(record, product_rate):.2f}" if record.ours.seconds else "",
            megabytes(record.ours),
            megabytes(record.best()),
            FAMILY_OF[record.cell],
            record.shortcut,
        ]
        for group in by_mode(records).values()
        for record in group
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *body])


def by_mode(records: Sequence[Record]) -> dict[str, list[Record]]:
    groups = {TITLES[mode]: [record for record in records if record.mode == mode] for mode in MODES}
    return {title: group for title, group in groups.items() if group}


def markdown(records: Sequence[Record]) -> str:
    """What the CSV does not hold: the machine, each mode's summary, and why a contestant was not timed."""
    product_rate = max(record.product_rate for record in records)
    machines = " and ".join(sorted({record.machine for record in records}))
    parts = [
        f"{machines}. The float32 matrix-product rate is {product_rate / 1e9:,.0f} GFLOP/s.",
        "A ratio is the fastest float32 peer's time over srngen's, in the same run.",
    ]
    for title, group in by_mode(records).items():
        parts += [f"### {title}", "\n".join(f"- {text}" for text in summaries(group, product_rate))]
    if failed := [failure for record in records for failure in failures(record)]:
        parts += ["### Not timed", "\n".join(f"    {failure}" for failure in failed)]
    return "\n\n".join(parts) + "\n"


def plot(records: Sequence[Record], path: Path) -> None:
    """A dot for each row, at its ratio, in a band for each family. It is hollow if the peer skips work."""
    cells = list(dict.fromkeys(record.cell for record in records))
    groups = by_mode(records)
    figure = Figure(figsize=(10, 1.5 + 0.22 * len(cells)), layout="constrained")
    (panels,) = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)
    for axes, (title, group) in zip(panels, groups.items(), strict=True):
        for index, family in enumerate(FAMILIES):
            if not (members := [record for record in group if FAMILY_OF[record.cell] == family]):
                continue
            colour, places = f"C{index}", [cells.index(record.cell) for record in members]
            faces = ["white" if record.shortcut else colour for record in members]
            axes.scatter([r.ratio for r in members], places, s=25, c=faces, edgecolors=colour, zorder=3)
            axes.axhspan(min(places) - 0.5, max(places) + 0.5, color=colour, alpha=0.08, linewidth=0)
            if axes is panels[-1]:
                middle = (min(places) + max(places)) / 2
                axes.text(
                    1.02, middle, family, color=colour, va="center", transform=axes.get_yaxis_transform()
                )
        axes.axvline(1, color="black", linewidth=1)
        axes.axvline(TARGET_RATIO, color="grey", linewidth=1, linestyle="--")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.3g}x")
        axes.set_yticks(range(len(cells)), cells)
        axes.set(title=title, ylim=(len(cells) - 0.5, -0.5))
        axes.grid(axis="y", alpha=0.3)
    figure.supxlabel(
        "speed over the fastest peer (hollow: it skips work by another algorithm)", size="medium"
    )
    figure.savefig(path, dpi=120)
