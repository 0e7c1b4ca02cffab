"""Learning fixed points, after Pineda: a network is taught where to settle, and not how to get there.

Two units are given bits, and the last must come to rest at their XOR. The gradient needs no record of the
path. It comes from a second, linear relaxation, which is the pullback of one step at the fixed point,
applied again and again. Backpropagation through ever more steps tends to the same gradient.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, squared_error

H, STEPS = 8, 60
UNROLLED = np.arange(10, 201, 10)
BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
INPUTS = {"I": np.pad(2.0 * BITS - 1, [(0, 0), (0, H - 2)])}
# Only the last unit has a target.
TARGETS = np.full((len(BITS), H), np.nan)
TARGETS[:, -1] = np.where(BITS[:, 0] ^ BITS[:, 1], 0.9, 0.1)


def relaxed_gradient(net: srngen.Network, params: dict, steps: int) -> np.ndarray:
    _, rest = net(params, INPUTS, steps=steps)
    _, error = squared_error(rest["x"], TARGETS)
    _, _, pullback = net.vjp(params, INPUTS, rest, steps=1)
    signal = error
    for _ in range(steps):
        grads = pullback({"x": signal[None]})
        signal = error + grads.state["x"]
    return grads.params["W"]


def unrolled_gradient(net: srngen.Network, params: dict, steps: int) -> np.ndarray:
    _, last, pullback = net.vjp(params, INPUTS, steps=steps)
    return pullback({}, {"x": squared_error(last["x"], TARGETS)[1]}).params["W"]


def train(net: srngen.Network, seed: int) -> dict[str, np.ndarray]:
    params, optimiser = net.init(seed), Adam(rate=0.05)
    for _ in range(150):
        params = optimiser.step(params, {"W": relaxed_gradient(net, params, STEPS)})
    return params


def gaps(net: srngen.Network, params: dict) -> np.ndarray:
    """How far backpropagation is from the relaxed gradient, relative to it, at each length."""
    limit = relaxed_gradient(net, params, 2 * UNROLLED.max())
    unrolled = np.array([unrolled_gradient(net, params, steps) for steps in UNROLLED])
    return np.linalg.norm(unrolled - limit, axis=(1, 2)) / np.linalg.norm(limit)


def main(out: Path = Path("out"), seeds: int = 10) -> dict[str, np.ndarray]:
    net = srngen.compile("pineda", {"H": H}, dtype="float64")
    # Training always starts from zero. These runs start elsewhere, and go on for far longer.
    starts = np.random.default_rng(0).uniform(-1, 2, (seeds, len(BITS), H))
    runs = [net(train(net, seed), INPUTS, {"x": starts[seed]}, steps=1000)[0]["x"] for seed in range(seeds)]
    paths = np.array(runs)[..., -1]
    distances = np.array([gaps(net, net.init(seed)) for seed in range(seeds)])
    print(f"From random starts, every answer settles within {abs(paths[:, -1] - TARGETS[:, -1]).max():.3f}.")
    print(f"Over {UNROLLED[-1]} steps, the two gradients differ by {distances[:, -1].max():.0e} at most.")

    figure = Figure(figsize=(10, 4), layout="constrained")
    settling, agreement = figure.subplots(1, 2)
    for index, (a, b) in enumerate(BITS):
        lines = settling.semilogx(range(1, 1001), paths[..., index].T, color=f"C{index}", alpha=0.5)
        lines[0].set_label(f"{a} XOR {b}")
    settling.set(title=f"From random starts, {seeds} seeds", xlabel="step", ylabel="the last unit")
    settling.legend()
    agreement.semilogy(UNROLLED, distances.T, color="C0", alpha=0.5)
    agreement.set(title="The two gradients, before training", xlabel="steps of backpropagation")
    agreement.set_ylabel("relative difference")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "fixed_points.png")
    print(f"Wrote {out / 'fixed_points.png'}")
    return {"paths": paths, "gaps": distances}


if __name__ == "__main__":
    main()
