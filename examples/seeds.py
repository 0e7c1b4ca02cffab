"""Sixty-four seeds in one call: whether a tiny Elman network learns parity depends on where it starts.

With `per_sequence`, each sequence of the batch has weights of its own, so a batch is a sweep. Adam works
element by element, so every network learns just as it would alone.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, squared_error

SIZES = {"X": 1, "H": 4, "Y": 1}
STRINGS, LENGTH, TESTED_LENGTH = 8, 6, 100


def parity(rng: np.random.Generator, strings: int, length: int, copies: int) -> tuple[np.ndarray, ...]:
    """Strings end to end, the parity after each bit, and a reset before each string; a copy for each seed."""
    bits = rng.integers(2, size=(strings, length))
    x, odd = (
        np.tile(each.reshape(-1, 1, 1), (1, copies, 1)) for each in (2.0 * bits - 1, bits.cumsum(1) % 2)
    )
    return x, odd, np.tile(np.arange(bits.size)[:, None] % length == 0, (1, copies))


def sweep(seeds: Sequence[int], updates: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """For each seed, the mean squared error at every update, and the accuracy on far longer strings."""
    net = srngen.compile("elman", SIZES, per_sequence=srngen.load("elman").params)
    drawn = [net.init(seed, batch=1) for seed in seeds]
    params = {name: np.concatenate([each[name] for each in drawn]) for name in drawn[0]}
    rng, optimiser, errors = np.random.default_rng(0), Adam(rate=0.05), []
    for _ in range(updates):
        x, odd, resets = parity(rng, STRINGS, LENGTH, len(seeds))
        outputs, _, pullback = net.vjp(params, {"x": x}, resets=resets)
        _, dy = squared_error(outputs["y"], odd)
        params = optimiser.step(params, pullback({"y": dy}).params)
        errors.append((dy**2).mean(axis=(0, 2)))

    x, odd, resets = parity(rng, 20, TESTED_LENGTH, len(seeds))
    outputs, _ = net(params, {"x": x}, resets=resets)
    return np.array(errors), ((outputs["y"] > 0.5) == odd).mean(axis=(0, 2))


def main(out: Path = Path("out")) -> np.ndarray:
    errors, accuracy = sweep(range(64))
    solved = accuracy == 1
    print(f"{solved.sum()} of {len(solved)} seeds make no mistake on strings of {TESTED_LENGTH} bits.")
    print(
        f"The mean accuracy is {accuracy.mean():.0%}, and that of the others {accuracy[~solved].mean():.0%}."
    )

    figure = Figure(figsize=(10, 4), layout="constrained")
    curves, counts = figure.subplots(1, 2, width_ratios=[2, 1])
    smooth = errors.reshape(-1, 20, len(solved)).mean(axis=1)
    for chosen, colour, label in (
        (solved, "tab:blue", "right at length 100"),
        (~solved, "tab:red", "not right"),
    ):
        lines = curves.semilogy(
            20 * np.arange(1, len(smooth) + 1), smooth[:, chosen], color=colour, alpha=0.4
        )
        lines[0].set_label(label)
    curves.set(title="One line for each seed", xlabel="updates", ylabel="mean squared error")
    curves.legend(loc="lower left")
    counts.hist(accuracy, bins=np.linspace(0.4, 1, 25))
    counts.set(title=f"Accuracy at length {TESTED_LENGTH}", ylabel="seeds")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "seeds.png")
    print(f"Wrote {out / 'seeds.png'}")
    return accuracy


if __name__ == "__main__":
    main()
