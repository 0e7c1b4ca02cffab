"""How often `induce`, with its default options, returns exactly the machine that labelled the sample.

    python -m benchmarks.induction [FAMILY...]

Machines are compared by walking their product, which shares no code with srngen's minimisation.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import combinations, product
from pathlib import Path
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
        return Sample.of({string: self.machine.accepts(string) for string in self.strings})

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


def tomita() -> Iterator[Problem]:
    return (Problem(machine, all_strings(9), seed) for machine in TOMITA.values() for seed in range(10))


def random_problems(states: int, alphabet: str, count: int | None, lengths: range) -> Iterator[Problem]:
    for seed in range(20):
        rng = np.random.default_rng([states, len(alphabet), seed])
        machine = random_machine(states, alphabet, rng)
        strings = (
            random_strings(count, lengths, alphabet, rng) if count else all_strings(max(lengths), alphabet)
        )
        yield Problem(machine, strings)


FAMILIES: dict[str, tuple[str, Callable[[], Iterator[Problem]]]] = {
    "tomita": ("7 Tomita grammars x 10 seeds, all strings to length 9", tomita),
    "random": ("10 states, all strings to length 12", lambda: random_problems(10, "01", None, range(13))),
    "large": ("20 states, all strings to length 12", lambda: random_problems(20, "01", None, range(13))),
    "sparse": ("10 states, 500 draws to length 15", lambda: random_problems(10, "01", 500, range(16))),
    "wide": (
        "6 states, 10 symbols, 4,000 draws to length 10",
        lambda: random_problems(6, "0123456789", 4000, range(11)),
    ),
    "long": (
        "5 states, 4 symbols, 1,000 draws of length 20 to 29",
        lambda: random_problems(5, "0123", 1000, range(20, 30)),
    ),
}


def solve_here(problem: Problem) -> DFA:
    return induce(problem.sample(), seed=problem.seed).dfa


def solve_by_command(problem: Problem) -> DFA:
    """In a new process with an empty cache, so that the time includes importing and compiling."""
    with TemporaryDirectory() as folder:
        strings, result = Path(folder, "strings.txt"), Path(folder, "machine.json")
        strings.write_text(problem.abbadingo())
        command = [
            sys.executable,
            "-m",
            "srngen",
            "induce",
            strings,
            f"--json={result}",
            f"--seed={problem.seed}",
        ]
        subprocess.run(command, capture_output=True, env=os.environ | {"SRNGEN_CACHE_DIR": folder})
        return DFA(**json.loads(result.read_text()))


def main(
    families: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(FAMILIES)}; by default all.")
    ] = None,
    cold: Annotated[bool, typer.Option(help="Time the whole command, compiling included.")] = False,
) -> None:
    table = Table("family", "sample", "exact", "median s", "worst s")
    solve = solve_by_command if cold else solve_here
    for family in families or FAMILIES:
        description, problems = FAMILIES[family]
        exact, seconds = 0, []
        for problem in problems():
            started = time.perf_counter()
            found = solve(problem)
            seconds.append(time.perf_counter() - started)
            exact += len(found) == len(problem.machine) and equivalent(found, problem.machine)
        table.add_row(
            family,
            description,
            f"{exact} of {len(seconds)}",
            f"{np.median(seconds):.2f}",
            f"{max(seconds):.2f}",
        )
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
