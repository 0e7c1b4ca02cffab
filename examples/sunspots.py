"""Generate and verify Jordan's network, then train it to forecast next year's sunspot number.

A Jordan network remembers only its own outputs, so it forecasts several years ahead: what it expects of
the later ones tells it where in the cycle it is. Two centuries hold only twenty cycles, so it is trained
on stronger and weaker copies of them. The data are in the public domain, and come with statsmodels.
"""

import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from statsmodels.datasets import sunspots

import srngen
from srngen.learn import Adam, clip_by_norm, save_weights, squared_error

SIZES = {"X": 1, "H": 16, "Y": 6}
FIRST_HELD_OUT_YEAR = 1921
STEPS, COPIES, RATE = 3000, 16, 0.01
AUTOREGRESSION_LAGS = 9
CEILING = 16  # Square roots of the counts, over this, fit the range of the network's sigmoid outputs.


def generate_and_verify(out: Path) -> None:
    sizes = [f"--size={name}={size}" for name, size in SIZES.items()]
    for arguments in (["generate", "jordan", f"--out={out}", *sizes], ["verify", "jordan", *sizes]):
        print("$ srngen", *arguments, flush=True)
        subprocess.run([sys.executable, "-m", "srngen", *arguments], check=True)


def array_module() -> ModuleType:
    """CuPy where it has a GPU that srngen can use, else NumPy. The network runs wherever its arrays are."""
    try:
        srngen.compile("jordan", backend="cuda")
    except srngen.InputError:
        return np
    return import_module("cupy")


def centred(values: np.ndarray) -> np.ndarray:
    return 4 * values - 1.5


def network_forecasts(series: np.ndarray, known: int, xp: ModuleType, out: Path, seed: int = 0) -> np.ndarray:
    """A forecast of each value but the first, by a network trained on the first `known` values."""
    net = srngen.compile("jordan", sizes=SIZES)
    params = {name: xp.asarray(value) for name, value in net.init(seed).items()}
    past = xp.asarray(series[:-1, None, None])
    # Years that are held out become NaN, which a loss takes as "don't care".
    future = np.concatenate([series[1:known], np.full(SIZES["Y"] - 1, np.nan)])
    targets = xp.asarray(sliding_window_view(future, SIZES["Y"])[:, None].copy())
    strengths = xp.asarray(np.random.default_rng(seed).uniform(0.7, 1.3, (STEPS, COPIES, 1)))

    optimiser, device = Adam(RATE, weight_decay=0.01), "CPU" if xp is np else "GPU"
    with Progress() as progress:
        task = progress.add_task("Training", total=STEPS)
        for step, strength in enumerate(strengths):
            outputs, _, pullback = net.vjp(params, {"x": centred(strength * past[: known - 1])})
            loss, dy = squared_error(outputs["y"], strength * targets, weight=1 / COPIES)
            optimiser.rate = RATE * (1 - step / STEPS)
            params = optimiser.step(params, clip_by_norm(pullback({"y": dy}).params, 1))
            progress.update(task, advance=1, description=f"Training on the {device}, loss {loss:.2f}")
    save_weights(out / "sunspots.safetensors", net, params)
    outputs, _ = net(params, {"x": centred(past)})
    return np.array(outputs["y"][:, 0, 0].tolist())


def autoregression_forecasts(series: np.ndarray, known: int) -> np.ndarray:
    """A forecast of each value after the first few, by least squares on the first `known` values."""
    past = sliding_window_view(series[:-1], AUTOREGRESSION_LAGS)
    design = np.column_stack([past, np.ones(len(past))])
    targets = series[AUTOREGRESSION_LAGS:known]
    return design @ np.linalg.lstsq(design[: len(targets)], targets)[0]


def main(out: Path = Path("out")) -> dict[str, float]:
    out.mkdir(exist_ok=True)
    generate_and_verify(out)
    data = sunspots.load_pandas().data
    years, counts = data["YEAR"].to_numpy(int), data["SUNACTIVITY"].to_numpy()
    series, known = np.sqrt(counts) / CEILING, int((years < FIRST_HELD_OUT_YEAR).sum())
    forecasts = {
        "Jordan network": network_forecasts(series, known, array_module(), out),
        f"linear autoregression, {AUTOREGRESSION_LAGS} lags": autoregression_forecasts(series, known),
        "persistence": series[:-1],
    }

    table = Table("Forecast of next year", f"RMS error, {years[known]} to {years[-1]}")
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(years[known:], counts[known:], color="0.85", label="observed")
    errors = {}
    for (name, forecast), style in zip(forecasts.items(), ["-", "--", ":"], strict=True):
        held_out = (CEILING * forecast[known - len(series) :]) ** 2
        errors[name] = float(np.sqrt(np.mean((held_out - counts[known:]) ** 2)))
        table.add_row(name, f"{errors[name]:.1f}")
        axes.plot(years[known:], held_out, style, label=f"{name} (error {errors[name]:.1f})")
    axes.set(title="Sunspots one year ahead, on held-out years", xlabel="year", ylabel="sunspot number")
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(out / "sunspots.png")
    Console().print(table)
    print(f"Wrote {out / 'sunspots.png'}")
    return errors


if __name__ == "__main__":
    main()
