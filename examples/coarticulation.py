"""Coarticulation, after Jordan: where a feature is free, it depends on what is still to come.

The network says "istru" and "istri". The vowels require rounded or spread lips and the consonants do not
care, so nothing is ever taught about the lips during "str". They round ahead of the "u" all the same.
Ahead of the "i" they round about half as far, and so drift away from their next target.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, interval_error

ON, OFF, FREE = (0.9, 1.0), (0.0, 0.1), (np.nan, np.nan)
FEATURES = ["rounding", "voicing", "friction", "closure"]
PHONEMES = {
    "i": [OFF, ON, OFF, OFF],
    "u": [ON, ON, OFF, OFF],
    "s": [FREE, OFF, ON, (0.4, 0.7)],
    "t": [FREE, OFF, OFF, ON],
    "r": [FREE, ON, OFF, (0.2, 0.5)],
}
WORDS = ["istru", "istri"]


def lip_rounding(seed: int) -> np.ndarray:
    """The rounding, (step, word), of a network that has learnt to keep each feature within its interval."""
    bounds = np.array([[PHONEMES[phoneme] for phoneme in word] for word in WORDS]).swapaxes(0, 1)
    net = srngen.compile("jordan_plan", sizes={"X": len(WORDS), "H": 16, "Y": len(FEATURES)})
    params, optimiser = net.init(seed), Adam(rate=0.03)
    for _ in range(600):
        outputs, _, pullback = net.vjp(params, {"plan": np.arange(len(WORDS))}, steps=len(bounds))
        _, dy = interval_error(outputs["y"], low=bounds[..., 0], high=bounds[..., 1])
        params = optimiser.step(params, pullback({"y": dy}).params)
    return outputs["y"][..., FEATURES.index("rounding")]


def main(out: Path = Path("out")) -> np.ndarray:
    runs = np.array([lip_rounding(seed) for seed in range(5)])
    mean = runs.mean(axis=0)

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(0.5, 3.5, color="0.93", label="don't care")
    for index, word in enumerate(WORDS):
        print(
            f"Rounding in {word}:",
            *(f"{p} {value:.2f} " for p, value in zip(word, mean[:, index], strict=True)),
        )
        axes.plot(runs[..., index].T, color=f"C{index}", alpha=0.25)
        axes.plot(mean[:, index], "o-", color=f"C{index}", label=f"{word}, mean of {len(runs)} networks")
    axes.set_xticks(range(5), ["i", "s", "t", "r", "u or i"])
    axes.set(title="The lips round early, and twice as far before u", xlabel="phoneme", ylabel="lip rounding")
    axes.legend(loc="upper left")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "coarticulation.png")
    print(f"Wrote {out / 'coarticulation.png'}")
    return mean


if __name__ == "__main__":
    main()
