"""An echo state network continues the chaotic Mackey-Glass series. Only its linear read-out is fitted.

One least-squares solve teaches it to predict the next value. Fed its own predictions, it then follows the
series for hundreds of steps. A linear autoregression soon loses it.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from sympy import Eq

import srngen
from srngen import Recurrence, Var, t

UNITS, LAGS, NOISE = 300, 30, 1e-3
WASHOUT, TRAINED = 300, 3000
STARTS, SPACING, HORIZON, SCORED = 20, 200, 1000, 84
DELAY, SUBSTEPS = 17, 10

z = Var("z", initial=1.2)
delayed = z[t - DELAY * SUBSTEPS]
slope = 0.2 * delayed / (1 + delayed**10) - 0.1 * z[t]
mackey_glass = Recurrence(Eq(z[t + 1], z[t] + slope / SUBSTEPS), outputs=[z])


def series(length: int) -> np.ndarray:
    """Euler's method on the delay equation, sampled once in each unit of time after it has settled."""
    outputs, _ = srngen.compile(mackey_glass, dtype="float64")({}, steps=(1000 + length) * SUBSTEPS)
    return outputs["z"][::SUBSTEPS, 0][-length:]


def read_out(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Least-squares weights, and a bias."""
    solution = np.linalg.lstsq(np.column_stack([features, np.ones(len(features))]), targets)[0]
    return solution[:-1], solution[-1]


def reservoir_forecasts(net: srngen.Network, past: np.ndarray, leads: np.ndarray, seed: int) -> np.ndarray:
    def drive(values: np.ndarray) -> dict[str, np.ndarray]:
        # A second input, which is constant, gives each unit a bias.
        return {"u": np.stack([values, np.ones_like(values)], axis=-1)}

    rng = np.random.default_rng(seed)
    params = net.init(rng)
    # Noise teaches the read-out to recover from small errors. Without it, some free runs blow up.
    echoes = net(params, drive(rng.normal(past[:-1, None], NOISE)))[0]["x"][:, 0]
    weights, bias = read_out(echoes[WASHOUT:], past[WASHOUT + 1 :])
    params |= {"W_out": weights[None], "b_out": np.array([bias])}

    values, state, forecasts = leads, None, []
    for _ in range(HORIZON):
        outputs, state = net(params, drive(values), state)
        values = outputs["y"][-1:, :, 0]
        forecasts.append(values[0])
    return np.array(forecasts)


def linear_forecasts(past: np.ndarray, leads: np.ndarray) -> np.ndarray:
    weights, bias = read_out(sliding_window_view(past[:-1], LAGS), past[LAGS:])
    values = np.vstack([leads[-LAGS:], np.empty((HORIZON, STARTS))])
    for step in range(HORIZON):
        values[LAGS + step] = weights @ values[step : LAGS + step] + bias
    return values[LAGS:]


def main(out: Path = Path("out"), seeds: int = 10) -> dict[str, np.ndarray]:
    values = series(TRAINED + WASHOUT + HORIZON + (STARTS - 1) * SPACING)
    past, held_out = np.split((values - values[:TRAINED].mean()) / values[:TRAINED].std(), [TRAINED])
    # Each forecast follows a stretch of true values that leads up to it.
    leads, truth = np.split(sliding_window_view(held_out, WASHOUT + HORIZON)[::SPACING].T, [WASHOUT])

    net = srngen.compile("esn", {"X": 2, "H": UNITS}, dtype="float64", outputs=["x", "y"])
    forecasts = {
        "echo state network": np.array([reservoir_forecasts(net, past, leads, s) for s in range(seeds)]),
        "linear autoregression": linear_forecasts(past, leads)[None],
    }
    errors = {name: np.sqrt(((each - truth) ** 2).mean(axis=-1)) for name, each in forecasts.items()}
    for name, error in errors.items():
        print(f"Error of the {name}, {SCORED} steps ahead:", *np.sort(error[:, SCORED - 1]).round(4))

    figure = Figure(figsize=(10, 6), layout="constrained")
    course, growth = figure.subplots(2, 1, sharex=True)
    steps = np.arange(1, HORIZON + 1)
    course.plot(steps, truth[:, 0], color="0.8", linewidth=4, label="Mackey-Glass")
    for name, colour in zip(forecasts, ("C0", "C1"), strict=True):
        course.plot(steps, forecasts[name][0, :, 0], color=colour, linewidth=1, label=name)
        growth.semilogy(steps, errors[name].T, color=colour, linewidth=0.7)
    course.set(title="The first forecast, running free", ylabel="standard deviations")
    growth.set(title=f"Error of {STARTS} forecasts, a line for each seed", xlabel="steps ahead")
    growth.set_ylabel("RMS, in standard deviations")
    figure.legend(loc="outside lower center", ncols=3)
    out.mkdir(exist_ok=True)
    figure.savefig(out / "echo_state.png")
    print(f"Wrote {out / 'echo_state.png'}")
    return errors


if __name__ == "__main__":
    main()
