"""A sigma-pi network learns to add modulo 5, but not to subtract. A second-order network learns both.

Sigma-pi gives the products S_i I_j and S_j I_i one weight, so it cannot tell the total 3 and the digit 1
from the total 1 and the digit 3. Sums do not care, but differences do. With twice the units, totals and
digits can have indices of their own, and then no weight that matters is shared.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, squared_error

BASE, TRAINED_LENGTH, TESTED_LENGTH = 5, 4, 50
SIGNS = {"addition": 1, "subtraction": -1}
NETWORKS = {
    "second order": ("giles", {"X": BASE, "H": BASE}),
    "sigma-pi": ("sigma_pi", {"H": BASE}),
    "sigma-pi, twice the units": ("sigma_pi", {"H": 2 * BASE}),
}


def accuracy(net: srngen.Network, sign: int, seed: int) -> np.ndarray:
    """The share of right totals after each digit of fresh strings. The last five units hold the total."""
    rng, codes = np.random.default_rng(seed), np.eye(net.sizes["H"])[-BASE:]

    def strings(length: int, count: int) -> tuple[dict, dict, np.ndarray]:
        # S[t] is the state before digit t, so one more digit goes in than is answered for.
        start, digits = rng.integers(BASE, size=count), rng.integers(BASE, size=(length + 1, count))
        totals = (start + sign * (digits.cumsum(axis=0) - digits)) % BASE
        return {"I": digits}, {"S": codes[start]}, totals

    params, optimiser = net.init(seed), Adam(rate=0.1)
    for _ in range(200):
        inputs, state, totals = strings(TRAINED_LENGTH, 64)
        outputs, _, pullback = net.vjp(params, inputs, state)
        _, d_state = squared_error(outputs["S"], codes[totals])
        params = optimiser.step(params, pullback({"S": d_state}).params)

    inputs, state, totals = strings(TESTED_LENGTH, 500)
    outputs, _ = net(params, inputs, state)
    return (outputs["S"][..., -BASE:].argmax(axis=-1) == totals).mean(axis=1)[1:]


def main(out: Path = Path("out"), seeds: int = 10) -> dict[tuple[str, str], np.ndarray]:
    runs = {}
    for name, (spec, sizes) in NETWORKS.items():
        net = srngen.compile(spec, sizes, outputs=["S"])
        for task, sign in SIGNS.items():
            runs[task, name] = np.array([accuracy(net, sign, seed) for seed in range(seeds)])
            last = runs[task, name][:, -1]
            print(f"{name}, {task}: {last.min():.0%} to {last.max():.0%} right after {TESTED_LENGTH} digits.")

    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, task in zip(figure.subplots(1, 2, sharey=True), SIGNS, strict=True):
        for name, colour, width in zip(NETWORKS, ("0.8", "C3", "C0"), (10, 3, 1), strict=True):
            lines = axes.plot(range(1, TESTED_LENGTH + 1), runs[task, name].T, color=colour, linewidth=width)
            lines[0].set_label(name)
        axes.axhline(1 / BASE, color="grey", linestyle=":", label="chance")
        axes.set(title=f"{task.capitalize()}, {seeds} seeds", xlabel="digits read", ylim=(0, 1.05))
    figure.axes[0].set_ylabel("share of totals right")
    figure.axes[0].legend(loc="center")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "shared_weights.png")
    print(f"Wrote {out / 'shared_weights.png'}")
    return runs


if __name__ == "__main__":
    main()
