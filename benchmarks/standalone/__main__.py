"""`python -m benchmarks.standalone CHECKOUT`: nanoseconds a sample, against the faster build of RTNeural."""

import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import numpy as np
import typer

from benchmarks.standalone.builds import PEERS, Model, Player, generated, peer_builds
from benchmarks.timing import once

UNITS, BLOCKS, SAMPLES, ROUNDS, TOLERANCE = range(8, 41, 4), (1, 64), 4096, 200, 1e-5
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def tone() -> np.ndarray:
    noise = np.random.default_rng(0).normal(0, 0.1, SAMPLES)
    return (0.7 * np.sin(0.05 * np.arange(SAMPLES)) + noise).astype(np.float32)


def checked(player: Player, model: Model, block: int) -> tuple[Callable[[], object], float]:
    """The call that plays the tone, and its largest error against the Network in float64."""
    x, y = tone(), np.empty(SAMPLES, np.float32)
    (call := player(model, x, y, block))()
    error = float(abs(y - model.net(model.params, {"x": x[:, None, None]})[0]["y"].ravel()).max())
    if not error <= TOLERANCE:
        raise ArithmeticError(f"{model.name} is off by {error:.3g}.")
    return call, error


def nanoseconds(calls: Sequence[Callable[[], object]]) -> np.ndarray:
    """For a sample: the least of many turns."""
    return np.min([list(map(once, calls)) for _ in range(ROUNDS)], axis=0) / SAMPLES * 1e9


def table(models: Sequence[Model], ours: Player, peers: Mapping[str, Sequence[Player]]) -> Iterator[str]:
    """A peer's time is that of its fastest build."""
    yield f"| cell | units | {' | '.join(peers)} | a sample at a time | ratio | blocks of 64 | ratio |"
    yield "| --- |" + " ---: |" * (len(peers) + 5)
    contestants = [(x, 1) for builds in peers.values() for x in builds] + [(ours, block) for block in BLOCKS]
    starts = np.cumsum([0, *map(len, peers.values())])
    ratios, errors = [], []
    for model in models:
        calls, error = zip(*(checked(player, model, block) for player, block in contestants), strict=True)
        *built, single, blocked = nanoseconds(calls)
        theirs = np.minimum.reduceat(built, starts[:-1])
        ratios.append((min(theirs) / single, min(theirs) / blocked))
        errors.append(error)
        own = [f"{time:.0f} | {ratio:.2f}" for time, ratio in zip((single, blocked), ratios[-1], strict=True)]
        yield f"| {model.kind} | {model.units} | {' | '.join([*(f'{x:.0f}' for x in theirs), *own])} |"
    yield ""
    for block, each in zip(BLOCKS, zip(*ratios, strict=True), strict=True):
        yield f"Blocks of {block}: {geometric_mean(each):.2f}x in geometric mean; worst {min(each):.2f}x."
    largest = zip([*peers, "srngen"], np.maximum.reduceat(np.max(errors, axis=0), starts), strict=True)
    yield f"Largest errors: {', '.join(f'{name} {error:.1e}' for name, error in largest)}."


def by_signal(model: Model, ours: Player) -> str:
    """Whether the time depends on the data."""
    scales = {"a tone": 1, "silence": 0, "denormals": 1e-40, "a tone times 1e30": 1e30, "NaN": np.nan}
    calls = [ours(model, tone() * np.float32(x), np.empty(SAMPLES, np.float32), 64) for x in scales.values()]
    times = zip(scales, nanoseconds(calls), strict=True)
    return f"{model.name} on {', '.join(f'{name}: {time:.1f}' for name, time in times)}."


@app.command()
def main(
    checkout: Annotated[Path, typer.Argument(help="A checkout of RTNeural, with its submodules.")],
    flags: Annotated[str, typer.Option(help="For every contestant.")] = "-O3 -march=native",
    units: Annotated[list[int] | None, typer.Option(min=1, help="Only this size. Repeatable.")] = None,
) -> None:
    for needed in "RTNeural/RTNeural.h", *PEERS.values():
        if not (checkout / needed).exists():
            raise typer.BadParameter(f"{checkout} has no {needed}; clone it with --recursive.")
    models = [Model(kind, size) for kind in ("LSTM", "GRU") for size in sorted(set(units or UNITS))]
    with tempfile.TemporaryDirectory() as scratch:
        ours = generated(models, shlex.split(flags), Path(scratch))
        peers = peer_builds(models, shlex.split(flags), Path(scratch), checkout)
        for line in table(models, ours, peers):
            print(line, flush=True)
        print(by_signal(models[0], ours))


if __name__ == "__main__":
    app()
