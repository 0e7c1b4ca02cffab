"""Recall from a damaged cue, in Hopfield's network and in a bidirectional associative memory (BAM).

Both store random patterns by Hebb's rule, with no training. Hopfield's network mends the cue itself, and
the BAM recalls the pattern that was paired with it. Each works until it holds too many, and then fails.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen

UNITS, FLIPPED, STEPS = 401, 0.2, 20
STORED = np.arange(11, 122, 10)
# Each memory's spec and sizes, the Params that hold the cues and the answers, and the Var that answers.
MEMORIES = {
    "Hopfield": ("hopfield", {"H": UNITS}, "patterns", "patterns", "s"),
    "BAM": ("bam", {"X": UNITS, "H": UNITS}, "patterns_a", "patterns_b", "b"),
}


def wrong_bits(memory: str, seeds: int) -> np.ndarray:
    """The share of wrong bits in the answers, (seed, number stored, step)."""
    spec, sizes, cues, answers, layer = MEMORIES[memory]
    net = srngen.compile(spec, sizes | {"P": STORED.max()})
    wrong = np.empty((seeds, len(STORED), STEPS))
    for seed in range(seeds):
        drawn, rng = net.init(seed), np.random.default_rng([seed, 1])
        for index, count in enumerate(STORED):
            # A pattern of zeros adds nothing to Hebb's sum, so one network serves for every count.
            kept = np.arange(STORED.max())[:, None] < count
            params = drawn | {name: drawn[name] * kept for name in (cues, answers)}
            damage = np.where(rng.random((count, UNITS)) < FLIPPED, -1, 1)
            outputs, _ = net(params, {"probe": params[cues][:count] * damage}, steps=STEPS)
            wrong[seed, index] = (outputs[layer] != params[answers][:count]).mean(axis=(1, 2))
    return wrong


def main(out: Path = Path("out"), seeds: int = 10) -> dict[str, np.ndarray]:
    runs = {memory: wrong_bits(memory, seeds) for memory in MEMORIES}
    for memory, wrong in runs.items():
        worst = wrong[..., -1].max(axis=0)
        print(
            f"{memory}: under 1% of the bits are wrong with up to {STORED[worst < 0.01].max()} stored, "
            f"and {wrong[:, -1, -1].mean():.0%} with {STORED[-1]}."
        )

    figure = Figure(figsize=(10, 4), layout="constrained")
    course, capacity = figure.subplots(1, 2, sharey=True)
    for (memory, wrong), colour in zip(runs.items(), ("C0", "C1"), strict=True):
        for index, style in ((2, "-"), (-1, "--")):
            label = f"{memory}, {STORED[index]} stored"
            course.plot(range(1, STEPS + 1), wrong[:, index].mean(axis=0), style, color=colour, label=label)
        capacity.plot(STORED, wrong[..., -1].T, color=colour, alpha=0.5)[0].set_label(memory)
    for axes in (course, capacity):
        axes.axhline(FLIPPED, color="grey", linestyle=":", label="the cue")
        axes.legend()
    course.set(title="Recall, step by step", xlabel="step", ylabel="share of bits wrong", xticks=[1, 10, 20])
    capacity.set(title=f"After {STEPS} steps, {seeds} seeds", xlabel=f"patterns stored, of {UNITS} bits each")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "associative_recall.png")
    print(f"Wrote {out / 'associative_recall.png'}")
    return runs


if __name__ == "__main__":
    main()
