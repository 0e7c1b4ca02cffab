"""Families of samples, each with the machine that labelled it and with strings that are held out."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice, product
from string import ascii_letters, digits
from typing import NamedTuple

import numpy as np

from benchmarks.induction.machines import TOMITA, counter, protocol, random_machine, subsequence
from srngen.learn import DFA, Sample

SYMBOLS = ascii_letters + digits + "+/"
HELD_OUT = 2000


class Problem(NamedTuple):
    """The labels of the strings in `flipped` are wrong."""

    machine: DFA
    strings: list[str]
    seed: int = 0
    held_out: Sequence[str] = ()
    flipped: frozenset[str] = frozenset()

    def labels(self) -> dict[str, bool]:
        return {string: self.machine.accepts(string) != (string in self.flipped) for string in self.strings}

    def sample(self) -> Sample:
        return Sample.of(self.labels(), self.machine.alphabet)

    def abbadingo(self) -> str:
        position = {symbol: index for index, symbol in enumerate(self.machine.alphabet)}
        rows = [[int(label), len(s), *map(position.get, s)] for s, label in self.labels().items()]
        return "".join(" ".join(map(str, row)) + "\n" for row in [[len(rows), len(position)], *rows])

    def accuracy(self, accepts: Callable[[str], bool]) -> float:
        return float(np.mean([accepts(string) == self.machine.accepts(string) for string in self.held_out]))


def all_strings(longest: int, alphabet: str = "01") -> list[str]:
    return ["".join(each) for length in range(longest + 1) for each in product(alphabet, repeat=length)]


def random_strings(machine: DFA, lengths: range, rng: np.random.Generator) -> Iterator[str]:
    while True:
        symbols = rng.integers(len(machine.alphabet), size=rng.integers(lengths.start, lengths.stop))
        yield "".join(machine.alphabet[symbol] for symbol in symbols)


def shuffled(machine: DFA, lengths: range, rng: np.random.Generator) -> Iterator[str]:
    """Every short string once, so that what the sample leaves is held out."""
    return iter(rng.permutation(all_strings(lengths[-1], "".join(machine.alphabet))).tolist())


def walks(machine: DFA, lengths: range, rng: np.random.Generator) -> Iterator[str]:
    """As in the StaMinA competition: accepted random walks, and as many with a few symbols changed."""
    while True:
        state, symbols, length = machine.start, [], rng.integers(lengths.start, lengths.stop)
        while len(symbols) < length or (state not in machine.accepting and len(symbols) < lengths.stop):
            allowed = np.flatnonzero(np.array(machine.transitions[state]) != len(machine) - 1)
            if not allowed.size:
                break
            symbols.append(machine.alphabet[symbol := rng.choice(allowed)])
            state = machine.transitions[state][symbol]
        for _ in range(rng.integers(2) * rng.integers(1, 4)):
            place = rng.integers(len(symbols) + 1)
            symbols[place : place + rng.integers(2)] = rng.choice(list(machine.alphabet), rng.integers(2))
        yield "".join(symbols)


class Family(NamedTuple):
    """`strings` is how many different ones the sample has. None is all, and then longer ones are held out."""

    states: int | range
    letters: int
    strings: int | None
    lengths: range
    machine: Callable[[int, Sequence[str], np.random.Generator], DFA] = random_machine
    source: Callable[[DFA, range, np.random.Generator], Iterator[str]] = random_strings
    noise: float = 0

    def problems(self, seed: int) -> Iterator[Problem]:
        alphabet = SYMBOLS[: self.letters]
        for run in count():
            rng = np.random.default_rng([seed, run, self.letters, self.strings or 0])
            states = self.states if isinstance(self.states, int) else self.states[run % len(self.states)]
            machine = self.machine(states, alphabet, rng)
            if self.strings is None:
                strings, held_out = (
                    all_strings(self.lengths[-1], alphabet),
                    _longer(machine, self.lengths, rng),
                )
            else:
                drawn = _different(self.source(machine, self.lengths, rng))
                strings, held_out = list(islice(drawn, self.strings)), list(islice(drawn, HELD_OUT))
            flipped = rng.choice(strings, round(self.noise * len(strings)), replace=False)
            yield Problem(machine, strings, 0, held_out, frozenset(flipped.tolist()))


class Tomita:
    """The seven grammars in turn, on all strings to length 9, with another seed each time round."""

    noise = 0

    def problems(self, seed: int) -> Iterator[Problem]:
        for run in count(10 * seed):
            for machine in TOMITA.values():
                yield Problem(
                    machine, all_strings(9), run, _longer(machine, range(10), np.random.default_rng(run))
                )


def _longer(machine: DFA, lengths: range, rng: np.random.Generator) -> list[str]:
    return list(islice(random_strings(machine, range(lengths.stop, 2 * lengths.stop), rng), HELD_OUT))


def _different(strings: Iterator[str]) -> Iterator[str]:
    seen = set()
    for string in strings:
        if string not in seen:
            seen.add(string)
            yield string


LONG = range(20, 30)
COMPARED = {
    "dense-10": Family(10, 2, None, range(11)),
    "dense-70": Family(70, 2, 4000, range(19)),
    "dense-100": Family(100, 2, 6000, range(21)),
    "part-of-short": Family(range(30, 61, 10), 2, 500, range(10), source=shuffled),
    "sparse-10": Family(10, 2, 120, range(16)),
    "sparse-20": Family(20, 4, 1200, range(16)),
    "sparse-50": Family(50, 2, 1800, range(13, 17)),
    "wide-16": Family(7, 16, 1200, range(13)),
    "wide-64": Family(5, 64, 3000, range(9)),
    "long-count": Family(range(3, 6), 2, 500, LONG, counter),
    "long-10": Family(10, 2, 500, LONG),
    "long-subsequence": Family(4, 16, 1000, LONG, subsequence),
    "walks": Family(50, 10, 1500, range(3, 16), protocol, walks),
    "hopeless": Family(100, 4, 500, range(16)),
}
FAMILIES: dict[str, Family | Tomita] = {
    **COMPARED,
    "tomita": Tomita(),
    "noisy": Family(range(10, 5, -1), 2, None, range(10), noise=0.05),
    "noisy-sparse": Family(range(10, 5, -1), 2, 1000, range(21), noise=0.05),
    "noisy-wide": Family(range(10, 5, -1), 8, 3000, range(13), noise=0.05),
}
