"""Elman's temporal XOR: bits come in triples, the third the XOR of the first two. Predict the next bit.

Nothing marks where a triple starts. Two bits of three are random, so the best possible mean squared
error is 1/6, and a network that has found the structure shows it by a dip at every third bit.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, squared_error


def bits(rng: np.random.Generator, triples: int, batch: int) -> np.ndarray:
    a, b = rng.integers(2, size=(2, triples, batch))
    return np.stack([a, b, a ^ b], axis=1).reshape(-1, batch, 1).astype("float32")


def errors_by_position(seed: int = 0) -> np.ndarray:
    """The mean squared error at each bit of fresh streams, from the first bit of a triple on."""
    rng = np.random.default_rng(seed)
    net = srngen.compile("elman", sizes={"X": 1, "H": 24, "Y": 1})
    params, optimiser = net.init(seed), Adam(rate=0.01)
    for _ in range(1500):
        stream = bits(rng, triples=12, batch=32)[rng.integers(3) :]
        outputs, _, pullback = net.vjp(params, {"x": 2 * stream[:-1] - 1})
        _, dy = squared_error(outputs["y"], stream[1:])
        params = optimiser.step(params, pullback({"y": dy}).params)

    stream = bits(rng, triples=24, batch=1000)
    outputs, _ = net(params, {"x": 2 * stream[:-1] - 1})
    # The first triples go by while the network finds the beat.
    return ((outputs["y"] - stream[1:]) ** 2).mean(axis=(1, 2))[-12:]


def main(out: Path = Path("out")) -> np.ndarray:
    errors = errors_by_position()
    print(f"Mean squared error {errors.mean():.3f} (best possible {1 / 6:.3f}).")
    print(
        f"On the random bits {errors.reshape(-1, 3)[:, :2].mean():.3f}, on the XOR {errors[2::3].mean():.3f}."
    )

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(errors, "o-")
    axes.axhline(0.25, color="grey", linestyle=":", label="chance")
    axes.set_xticks(range(len(errors)), ["a", "b", "a⊕b"] * (len(errors) // 3))
    axes.set(title="The error dips at every third bit", xlabel="bit predicted", ylabel="mean squared error")
    axes.legend(loc="lower left")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "temporal_xor.png")
    print(f"Wrote {out / 'temporal_xor.png'}")
    return errors


if __name__ == "__main__":
    main()
