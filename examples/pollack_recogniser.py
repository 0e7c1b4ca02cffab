"""Pollack's dynamical recogniser learns Tomita's sixth grammar: as many 1s as 0s, modulo 3.

It sees strings of up to 8 symbols, and is then right about strings of 200, because its states have
fallen into three clusters, one for each remainder.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, squared_error

TRAINED_LENGTH, TESTED_LENGTH = 8, 200


def remainders(symbols: np.ndarray) -> np.ndarray:
    """The count of 1s less that of 0s, modulo 3, after each symbol. The grammar accepts at 0."""
    return np.cumsum(2 * symbols - 1, axis=0) % 3


def learn(seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The accuracy at each length on fresh strings, and their final states and remainders."""
    rng = np.random.default_rng(seed)
    net = srngen.compile("pollack", sizes={"X": 2, "H": 8})
    params, optimiser = net.init(seed), Adam(rate=0.05)
    for _ in range(1000):
        symbols = rng.integers(2, size=(TRAINED_LENGTH, 32))
        outputs, _, pullback = net.vjp(params, {"I": symbols})
        _, d_output = squared_error(outputs["O"], remainders(symbols)[..., None] == 0)
        params = optimiser.step(params, pullback({"O": d_output}).params)

    symbols = rng.integers(2, size=(TESTED_LENGTH, 1000))
    outputs, state = net(params, {"I": symbols})
    right = (outputs["O"][..., 0] > 0.5) == (remainders(symbols) == 0)
    return right.mean(axis=1), state["S"], remainders(symbols)[-1]


def main(out: Path = Path("out")) -> np.ndarray:
    accuracy, states, classes = learn()
    print(f"Trained up to length {TRAINED_LENGTH}; {accuracy[-1]:.1%} right at length {TESTED_LENGTH}.")

    figure = Figure(figsize=(10, 4), layout="constrained")
    curve, space = figure.subplots(1, 2)
    curve.axvspan(0, TRAINED_LENGTH, color="0.9", label="lengths trained on")
    curve.plot(np.arange(1, TESTED_LENGTH + 1), accuracy, label="network")
    curve.axhline(2 / 3, color="grey", linestyle=":", label="always rejecting")
    curve.set(title="Accuracy on fresh strings", xlabel="length", ylim=(0.5, 1.02))
    curve.legend(loc="lower right")
    centred = states - states.mean(axis=0)
    plane = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
    for remainder in range(3):
        space.scatter(*plane[classes == remainder].T, s=12, label=f"remainder {remainder}")
    space.set(
        title=f"States after {TESTED_LENGTH} symbols", xlabel="first component", ylabel="second component"
    )
    space.legend()
    out.mkdir(exist_ok=True)
    figure.savefig(out / "pollack_recogniser.png")
    print(f"Wrote {out / 'pollack_recogniser.png'}")
    return accuracy


if __name__ == "__main__":
    main()
