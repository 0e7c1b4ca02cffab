"""The full gradient, after Watrous and Kuhn, beside the truncated one with which Pollack trained his network.

Pollack let an error reach the last change of state and no further. Here that is one `stop_gradient`, and
all else is the same: the equations, the starting weights, the strings and the optimiser.
"""

import re
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sympy import Eq

import srngen
from srngen import Input, Param, Recurrence, Var, sigmoid, stop_gradient, t
from srngen.learn import Adam, squared_error

TOMITA: dict[int, Callable[[str], object]] = {
    1: lambda string: "0" not in string,
    2: lambda string: re.fullmatch("(10)*", string),
    3: lambda string: not re.search("(?<!1)1(11)*(?!1).*(?<!0)0(00)*(?!0)", string),
    4: lambda string: "000" not in string,
    5: lambda string: string.count("0") % 2 == string.count("1") % 2 == 0,
    6: lambda string: string.count("0") % 3 == string.count("1") % 3,
    7: lambda string: re.fullmatch("0*1*0*1*", string),
}
H, LENGTH = 8, 6
RATE, UPDATES, TOLERANCE = 0.05, 1000, 0.2


def cascaded(truncated: bool) -> Recurrence:
    symbol, state, answer = Input("I", 2), Var("S", H, initial=0.5), Var("O", 1)
    earlier = stop_gradient(state[t]) if truncated else state[t]
    return Recurrence(
        Eq(answer[t], sigmoid((Param("W", 1, 2, H) @ state[t]) @ symbol[t])),
        Eq(state[t + 1], sigmoid((Param("V", H, 2, H) @ earlier) @ symbol[t])),
        outputs=[answer],
    )


def sample(grammar: int) -> tuple[np.ndarray, np.ndarray]:
    """Every string of the full length, and the label of each of its prefixes."""
    strings = ["".join(bits) for bits in product("01", repeat=LENGTH)]
    labels = [[bool(TOMITA[grammar](string[: end + 1])) for string in strings] for end in range(LENGTH)]
    return np.array([list(string) for string in strings], int).T, np.array(labels)[..., None]


def updates_to_fit(net: srngen.Network, grammar: int, seed: int) -> float:
    """How many updates bring every answer within the tolerance; infinity if none does."""
    symbols, labels = sample(grammar)
    params, optimiser = net.init(seed), Adam(RATE)
    for update in range(UPDATES):
        outputs, _, pullback = net.vjp(params, {"I": symbols})
        _, error = squared_error(outputs["O"], labels)
        if abs(error).max() < TOLERANCE:
            return update
        params = optimiser.step(params, pullback({"O": error}).params)
    return np.inf


def main(out: Path = Path("out"), seeds: int = 20) -> dict[str, np.ndarray]:
    updates = {}
    for name in ("full", "truncated"):
        net = srngen.compile(cascaded(truncated=name == "truncated"))
        updates[name] = np.array([[updates_to_fit(net, g, seed) for seed in range(seeds)] for g in TOMITA])
        fits = np.isfinite(updates[name]).sum(axis=1)
        print(f"The {name} gradient fits in {fits.sum()} of {updates[name].size} runs; by grammar:", *fits)

    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(1.2 * UPDATES, 1.9 * UPDATES, color="0.93")
    for (name, counts), side in zip(updates.items(), (-0.18, 0.18), strict=True):
        places = np.add.outer(list(TOMITA), side + np.linspace(-0.13, 0.13, seeds))
        axes.scatter(places, np.minimum(counts, 1.5 * UPDATES), s=12, label=f"{name} gradient")
    axes.set(title="One dot for each seed", xlabel="Tomita's grammar", ylabel="updates to fit", yscale="log")
    axes.set_yticks([30, 100, 300, UPDATES, 1.5 * UPDATES], ["30", "100", "300", f"{UPDATES:,}", "no fit"])
    axes.minorticks_off()
    axes.legend(loc="lower center")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "full_gradient.png")
    print(f"Wrote {out / 'full_gradient.png'}")
    return updates


if __name__ == "__main__":
    main()
