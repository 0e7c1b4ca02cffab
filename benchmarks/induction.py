"""How often `induce`, with its default options, returns exactly the machine that labelled the sample.

    python -m benchmarks.induction [FAMILY...] [--cold] [--seed N]

Machines are compared by walking their product, which shares no code with srngen's minimisation.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from srngen.learn import DFA, Sample, induce

TOMITA = {
    1: DFA("01", 0, [0], [[1, 0], [1, 1]]),
    2: DFA("01", 0, [0], [[2, 1], [0, 2], [2, 2]]),
    3: DFA("01", 0, [0, 1, 3], [[0, 1], [2, 0], [3, 4], [2, 3], [4, 4]]),
    4: DFA("01", 0, [0, 1, 2], [[1, 0], [2, 0], [3, 0], [3, 3]]),
    5: DFA("01", 0, [0], [[1, 2], [0, 3], [3, 0], [2, 1]]),
    6: DFA("01", 0, [0], [[2, 1], [0, 2], [1, 0]]),
    7: DFA("01", 0, [0, 1, 2, 3], [[0, 1], [2, 1], [2, 3], [4, 3], [4, 4]]),
}


class Problem(NamedTuple):
    machine: DFA
    strings: list[str]
    seed: int = 0

    def sample(self) -> Sample:
        return Sample.of(
            {string: self.machine.accepts(string) for string in self.strings}, self.machine.alphabet
        )

    def abbadingo(self) -> str:
        position = {symbol: index for index, symbol in enumerate(self.machine.alphabet)}
        rows = [[int(self.machine.accepts(s)), len(s), *map(position.get, s)] for s in self.strings]
        return "".join(" ".join(map(str, row)) + "\n" for row in [[len(rows), len(position)], *rows])


def reachable_pairs(a: DFA, b: DFA, start: tuple[int, int]) -> set[tuple[int, int]]:
    seen, stack = {start}, [start]
    while stack:
        p, q = stack.pop()
        fresh = set(zip(a.transitions[p], b.transitions[q], strict=True)) - seen
        seen |= fresh
        stack += fresh
    return seen


def equivalent(a: DFA, b: DFA, start: tuple[int, int] | None = None) -> bool:
    pairs = reachable_pairs(a, b, start or (a.start, b.start))
    return all((p in a.accepting) == (q in b.accepting) for p, q in pairs)


def is_minimal(dfa: DFA) -> bool:
    if len(reachable_pairs(dfa, dfa, (dfa.start, dfa.start))) < len(dfa):
        return False
    return not any(equivalent(dfa, dfa, pair) for pair in combinations(range(len(dfa)), 2))


def random_machine(states: int, alphabet: str, rng: np.random.Generator) -> DFA:
    """Uniform among the machines that are minimal with this many states."""
    while True:
        accepting = np.flatnonzero(rng.integers(2, size=states)).tolist()
        dfa = DFA(alphabet, 0, accepting, rng.integers(states, size=(states, len(alphabet))).tolist())
        if is_minimal(dfa):
            return dfa


def all_strings(longest: int, alphabet: str = "01") -> list[str]:
    return ["".join(each) for length in range(longest + 1) for each in product(alphabet, repeat=length)]


def random_strings(count: int, lengths: range, alphabet: str, rng: np.random.Generator) -> list[str]:
    """About `count` strings, of uniformly drawn lengths: those drawn twice appear once."""
    return sorted({"".join(rng.choice(list(alphabet), length)) for length in rng.choice(lengths, count)})


def tomita(seed: int) -> Iterator[Problem]:
    return (Problem(dfa, all_strings(9), 10 * seed + run) for dfa in TOMITA.values() for run in range(10))


def random_problems(
    states: int, letters: int, draws: int | None, lengths: range, seed: int
) -> Iterator[Problem]:
    rng, alphabet = np.random.default_rng([seed, states, letters]), ascii_lowercase[:letters]
    for _ in range(20):
        machine = random_machine(states, alphabet, rng)
        if draws is None:
            yield Problem(machine, all_strings(max(lengths), alphabet))
        else:
            yield Problem(machine, random_strings(draws, lengths, alphabet, rng))


def subsequences(seed: int) -> Iterator[Problem]:
    """Languages like MLRegTest's piecewise ones: the strings that hold three given symbols in order."""
    rng, alphabet = np.random.default_rng(seed), ascii_lowercase[:16]
    for _ in range(10):
        wanted = [*rng.choice(list(alphabet), 3), None]
        transitions = [[state + (symbol == wanted[state]) for symbol in alphabet] for state in range(4)]
        yield Problem(DFA(alphabet, 0, [3], transitions), random_strings(3000, range(20, 30), alphabet, rng))


class Family(NamedTuple):
    description: str
    problems: Callable[[int], Iterator[Problem]]


FAMILIES = {
    "tomita": Family("7 Tomita grammars x 10 seeds, all strings to length 9", tomita),
    "random": Family("10 states, all strings to length 12", partial(random_problems, 10, 2, None, range(13))),
    "large": Family("20 states, all strings to length 12", partial(random_problems, 20, 2, None, range(13))),
    "sparse": Family("10 states, 500 draws to length 15", partial(random_problems, 10, 2, 500, range(16))),
    "wide": Family(
        "6 states, 10 symbols, 4,000 draws to length 10", partial(random_problems, 6, 10, 4000, range(11))
    ),
    "subsequence": Family("4 states, 16 symbols, 3,000 draws of length 20 to 29", subsequences),
}


def solve_here(problem: Problem) -> DFA:
    return induce(problem.sample(), seed=problem.seed).dfa


def solve_by_command(problem: Problem) -> DFA:
    """In a new process with an empty cache, so that the time includes importing and compiling."""
    with TemporaryDirectory() as folder:
        strings, result = Path(folder, "strings.txt"), Path(folder, "machine.json")
        strings.write_text(problem.abbadingo())
        arguments = ["induce", str(strings), f"--json={result}", f"--seed={problem.seed}"]
        command = [sys.executable, "-m", "srngen", *arguments]
        subprocess.run(command, capture_output=True, env=os.environ | {"SRNGEN_CACHE_DIR": folder})
        return DFA(**json.loads(result.read_text()))


def clocks() -> np.ndarray:
    """Wall time, and the processor time of this process and its children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def main(
    families: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(FAMILIES)}; by default all.")
    ] = None,
    cold: Annotated[bool, typer.Option(help="Time the whole command, compiling included.")] = False,
    seed: Annotated[int, typer.Option(help="Draws other machines and samples.")] = 1,
) -> None:
    """A machine is "as good" if it agrees with the sample and is no larger than the true one."""
    table = Table("family", "sample", "runs", "exact", "as good", "median s", "worst s", "worst CPU s")
    solve = solve_by_command if cold else solve_here
    for family in families or FAMILIES:
        runs = []
        for problem in FAMILIES[family].problems(seed):
            started = clocks()
            found, true = solve(problem), problem.machine
            seconds = clocks() - started
            agrees = all(found.accepts(string) == true.accepts(string) for string in problem.strings)
            as_good = agrees and len(found) <= len(true)
            runs.append((as_good and equivalent(found, true), as_good, *seconds))
        exact, good, wall, cpu = np.transpose(runs)
        counts = [f"{count:.0f}" for count in (len(runs), exact.sum(), good.sum())]
        times = [f"{each:.2f}" for each in (np.median(wall), wall.max(), cpu.max())]
        table.add_row(family, FAMILIES[family].description, *counts, *times)
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
