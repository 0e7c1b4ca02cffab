"""Giles's protocol: a second-order network learns Tomita's fourth grammar, "no 000", by RTRL.

The weights change after every string of a small working set. After each cycle of training, up to ten of
the first 1,000 strings that the network still gets wrong join the set, and an automaton is extracted.
"""

from itertools import count, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import SGD, Candidate, Sample, extract, squared_error
from srngen.learn.drawing import draw

END = 2
TOLERANCE = 0.2
CYCLES, EPOCHS = 20, 100


class Cycle(NamedTuple):
    working_set: int
    network_misses: int
    machine: Candidate


def learn(seed: int = 0) -> list[Cycle]:
    every_string = ("".join(bits) for length in count() for bits in product("01", repeat=length))
    strings = list(islice(every_string, 1000))
    labels = np.array(["000" not in string for string in strings])
    sample = Sample.of(dict(zip(strings, labels, strict=True)))
    lengths = np.array([len(string) + 1 for string in strings])
    symbols = np.array([list(string.ljust(lengths.max(), str(END))) for string in strings], int).T

    net = srngen.compile("giles", sizes={"H": 5})
    params = net.init() | {"W": np.random.default_rng(seed).uniform(-1, 1, net.shapes["W"])}
    optimiser = SGD(rate=0.5, momentum=0.5)
    working_set, history = list(range(31)), []
    for _ in range(CYCLES):
        for _ in range(EPOCHS):
            worst = 0.0
            for index in working_set:
                online = net.rtrl(batch=1)
                answer = online.advance(params, {"I": symbols[: lengths[index], [index]]})["y"][-1]
                _, dy = squared_error(answer, labels[index])
                params = optimiser.step(params, online.gradient({"y": dy}))
                worst = max(worst, abs(dy.item()))
            if worst < TOLERANCE:
                break

        outputs, _ = net(params, {"I": symbols})
        answers = outputs["y"][lengths - 1, np.arange(len(strings)), 0]
        missed = np.flatnonzero(abs(answers - labels) > TOLERANCE).tolist()
        history.append(Cycle(len(working_set), len(missed), extract(net, params, sample, end_marker=True)))
        if not missed:
            break
        working_set += [index for index in missed if index not in working_set][:10]
    return history


def main(out: Path = Path("out")) -> list[Cycle]:
    history = learn()
    for size, misses, machine in history:
        print(
            f"Working set of {size}: the network misses {misses} of 1,000 strings, "
            f"and its {len(machine.dfa)}-state machine {machine.misses}."
        )

    figure = Figure(figsize=(11, 4), layout="constrained")
    progress, picture = figure.subplots(1, 2)
    cycles = range(1, len(history) + 1)
    progress.plot(cycles, [cycle.network_misses for cycle in history], "o-", label="network")
    progress.plot(cycles, [cycle.machine.misses for cycle in history], "s-", label="extracted machine")
    progress.set(title="Strings missed, of 1,000", xlabel="cycle", xticks=cycles)
    progress.legend()
    draw(history[-1].machine.dfa, picture)
    picture.set_title("The last machine")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "giles_rtrl.png")
    print(f"Wrote {out / 'giles_rtrl.png'}")
    return history


if __name__ == "__main__":
    main()
