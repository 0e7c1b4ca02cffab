"""Generate, verify and train Jordan's network to forecast next year's sunspot number.

A Jordan network remembers only its own outputs, so it may help to forecast several years ahead. Two
centuries hold only twenty cycles, so it may help to train on stronger and weaker copies of them. The last
of the training years decide both. The data are in the public domain, and come with statsmodels.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from rich.console import Console
from rich.progress import track
from rich.table import Table
from statsmodels.datasets import sunspots

import srngen
from srngen.learn import Adam, clip_by_norm, save_weights, squared_error

FIRST_HELD_OUT_YEAR, VALIDATION_YEARS = 1921, 50
STEPS, COPIES, RATE = 3000, 16, 0.01
PLAIN_STEPS = 200  # The plain loop is timed on this many.
AUTOREGRESSION_LAGS = 9
CEILING = 16  # Square roots of the counts, over this, fit the range of the network's sigmoid outputs.

Arrays = dict[str, np.ndarray]


class Recipe(NamedTuple):
    horizon: int  # How many years ahead the network forecasts.
    spread: float  # Each copy of the series is scaled by up to this much, either way.


RECIPES = [Recipe(*each) for each in product([1, 3, 6], [0.0, 0.3])]


@cache
def network(horizon: int) -> srngen.Network:
    return srngen.compile("jordan", sizes={"X": 1, "H": 16, "Y": horizon})


def generate_and_verify(net: srngen.Network, out: Path) -> None:
    sizes = [f"--size={name}={size}" for name, size in net.sizes.items()]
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


def device(xp: ModuleType) -> str:
    return "CPU" if xp is np else "GPU"


def centred(values: np.ndarray) -> np.ndarray:
    return 4 * values - 1.5


def generated_gradients(params: Arrays, x: np.ndarray, targets: np.ndarray) -> Arrays:
    outputs, _, pullback = network(targets.shape[-1]).vjp(params, {"x": x}, wrt=params)
    _, d_y = squared_error(outputs["y"], targets, weight=1 / COPIES)
    return pullback({"y": d_y}).params


def plain_gradients(params: Arrays, x: np.ndarray, targets: np.ndarray) -> Arrays:
    """The same by hand in NumPy, with all that does not depend on the last step taken out of the loops."""
    W_h, U_h, b_h, W_y, b_y = (params[name] for name in ("W_h", "U_h", "b_h", "W_y", "b_y"))
    x = x.astype(W_h.dtype)
    h = x * W_h[:, 0] + b_h
    y = np.zeros((len(x) + 1, *targets.shape[1:]), x.dtype)  # Row t is the output of step t - 1.
    for t in range(len(x)):
        h[t] = np.tanh(h[t] + y[t] @ U_h.T)
        y[t + 1] = 1 / (1 + np.exp(-b_y - h[t] @ W_y.T))
    _, d_y = squared_error(y[1:], targets, weight=1 / COPIES)

    # These start as the slopes of the activations, and become the gradients by their arguments.
    d_h_pre, d_y_pre, fed_back = 1 - h**2, y[1:] * (1 - y[1:]), 0
    for t in reversed(range(len(x))):
        d_y_pre[t] *= d_y[t] + fed_back
        d_h_pre[t] *= d_y_pre[t] @ W_y
        fed_back = d_h_pre[t] @ U_h
    summed = partial(np.tensordot, axes=([0, 1], [0, 1]))
    weights = {"W_h": summed(d_h_pre, x), "U_h": summed(d_h_pre, y[:-1]), "W_y": summed(d_y_pre, h)}
    return weights | {"b_h": d_h_pre.sum((0, 1)), "b_y": d_y_pre.sum((0, 1))}


def train(
    series: np.ndarray, recipe: Recipe, xp: ModuleType, steps: int, gradients: Callable = generated_gradients
) -> tuple[Arrays, float]:
    """The trained weights, and the seconds that a step took."""
    params = {name: xp.asarray(value) for name, value in network(recipe.horizon).init(seed=0).items()}
    past = xp.asarray(series[:-1, None, None])
    # Years past the end become NaN, which a loss takes as "don't care".
    future = np.concatenate([series[1:], np.full(recipe.horizon - 1, np.nan)])
    targets = xp.asarray(sliding_window_view(future, recipe.horizon)[:, None].copy())
    strengths = xp.asarray(1 + recipe.spread * np.random.default_rng(0).uniform(-1, 1, (steps, COPIES, 1)))

    optimiser, start = Adam(RATE, weight_decay=0.01), perf_counter()
    for step, strength in enumerate(strengths):
        grads = gradients(params, centred(strength * past), strength * targets)
        optimiser.rate = RATE * (1 - step / steps)
        params = optimiser.step(params, clip_by_norm(grads, 1))
    return params, (perf_counter() - start) / steps


def network_forecasts(series: np.ndarray, recipe: Recipe, params: Arrays, xp: ModuleType) -> np.ndarray:
    """A forecast of each value but the first, from those before it."""
    outputs, _ = network(recipe.horizon)(params, {"x": centred(xp.asarray(series[:-1, None, None]))})
    return np.array(outputs["y"][:, 0, 0].tolist())


def rms_error(forecasts: np.ndarray, observed: np.ndarray) -> float:
    """In sunspots, over as many of the last forecasts as there are observations."""
    return float(CEILING**2 * np.sqrt(np.mean((forecasts[-len(observed) :] ** 2 - observed**2) ** 2)))


def choose_recipe(series: np.ndarray, xp: ModuleType) -> Recipe:
    """The one that best forecasts the last years of `series`, when trained on the others."""
    table, errors = Table("Years ahead", "Spread of copies", "RMS error, validation"), {}
    for recipe in track(RECIPES, f"Trying recipes on the {device(xp)}"):
        params, _ = train(series[:-VALIDATION_YEARS], recipe, xp, STEPS)
        errors[recipe] = rms_error(network_forecasts(series, recipe, params, xp), series[-VALIDATION_YEARS:])
        table.add_row(str(recipe.horizon), f"{recipe.spread:.0%}", f"{errors[recipe]:.1f}")
    Console().print(table)
    return min(RECIPES, key=errors.__getitem__)


def autoregression_forecasts(series: np.ndarray, known: int) -> np.ndarray:
    """A forecast of each value after the first few, by least squares on the first `known` values."""
    past = sliding_window_view(series[:-1], AUTOREGRESSION_LAGS)
    design = np.column_stack([past, np.ones(len(past))])
    targets = series[AUTOREGRESSION_LAGS:known]
    return design @ np.linalg.lstsq(design[: len(targets)], targets)[0]


def main(out: Path = Path("out")) -> dict[str, float]:
    out.mkdir(exist_ok=True)
    data = sunspots.load_pandas().data
    years, counts = data["YEAR"].to_numpy(int), data["SUNACTIVITY"].to_numpy()
    series, known = np.sqrt(counts) / CEILING, int((years < FIRST_HELD_OUT_YEAR).sum())
    xp = array_module()
    recipe = choose_recipe(series[:known], xp)
    generate_and_verify(network(recipe.horizon), out)

    params, seconds = train(series[:known], recipe, xp, STEPS)
    save_weights(out / "sunspots.safetensors", network(recipe.horizon), params)
    print(f"Trained {recipe} for {STEPS} steps: {STEPS * seconds:.1f} s on the {device(xp)}, once compiled.")
    _, seconds = train(series[:known], recipe, np, PLAIN_STEPS, plain_gradients)
    print(f"A plain NumPy loop would take {STEPS * seconds:.1f} s, going by {PLAIN_STEPS} steps of it.")

    forecasts = {
        "Jordan network": network_forecasts(series, recipe, params, xp),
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
        errors[name] = rms_error(forecast, series[known:])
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
