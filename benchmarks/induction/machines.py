"""Machines to be learnt. They are compared by walking their product, which shares no code with srngen."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from srngen.learn import DFA

TOMITA = {
    1: DFA("01", 0, [0], [[1, 0], [1, 1]]),
    2: DFA("01", 0, [0], [[2, 1], [0, 2], [2, 2]]),
    3: DFA("01", 0, [0, 1, 3], [[0, 1], [2, 0], [3, 4], [2, 3], [4, 4]]),
    4: DFA("01", 0, [0, 1, 2], [[1, 0], [2, 0], [3, 0], [3, 3]]),
    5: DFA("01", 0, [0], [[1, 2], [0, 3], [3, 0], [2, 1]]),
    6: DFA("01", 0, [0], [[2, 1], [0, 2], [1, 0]]),
    7: DFA("01", 0, [0, 1, 2, 3], [[0, 1], [2, 1], [2, 3], [4, 3], [4, 4]]),
}


def reachable_pairs(a: DFA, b: DFA, start: tuple[int, int]) -> Iterator[tuple[int, int]]:
    seen, queue = {start}, [start]
    for p, q in queue:
        yield p, q
        fresh = set(zip(a.transitions[p], b.transitions[q], strict=True)) - seen
        seen |= fresh
        queue += fresh


def equivalent(a: DFA, b: DFA, start: tuple[int, int] | None = None) -> bool:
    pairs = reachable_pairs(a, b, start or (a.start, b.start))
    return all((p in a.accepting) == (q in b.accepting) for p, q in pairs)


def is_minimal(dfa: DFA) -> bool:
    if len(list(reachable_pairs(dfa, dfa, (dfa.start, dfa.start)))) < len(dfa):
        return False
    return not any(equivalent(dfa, dfa, pair) for pair in combinations(range(len(dfa)), 2))


def random_machine(states: int, alphabet: Sequence[str], rng: np.random.Generator) -> DFA:
    """A minimal machine with random verdicts and transitions."""
    while True:
        accepting = np.flatnonzero(rng.integers(2, size=states)).tolist()
        table = _connected(rng.integers(states, size=(states, len(alphabet))), rng)
        if is_minimal(dfa := DFA(alphabet, 0, accepting, table.tolist())):
            return dfa


def protocol(states: int, alphabet: Sequence[str], rng: np.random.Generator) -> DFA:
    """Like a model of software: about three symbols are allowed in a state, and the rest lead to the last."""
    shape = states - 1, len(alphabet)
    table = np.where(rng.random(shape) < 2 / len(alphabet), rng.integers(states - 1, size=shape), states - 1)
    table = np.vstack([_connected(table, rng), np.full(len(alphabet), states - 1)])
    accepting = np.flatnonzero((rng.random(states) < 0.4) | (table == states - 1).all(axis=1))
    return DFA(alphabet, 0, accepting[:-1].tolist(), table.tolist())


def counter(states: int, alphabet: Sequence[str], rng: np.random.Generator) -> DFA:
    """Counts one of the symbols, modulo the number of states."""
    counted = rng.choice(list(alphabet))
    table = [[(state + (symbol == counted)) % states for symbol in alphabet] for state in range(states)]
    return DFA(alphabet, 0, [int(rng.integers(states))], np.array(table).tolist())


def subsequence(states: int, alphabet: Sequence[str], rng: np.random.Generator) -> DFA:
    """Like MLRegTest's piecewise languages: the strings that hold some given symbols in order."""
    wanted = [*rng.choice(list(alphabet), states - 1), None]
    table = [[state + (symbol == wanted[state]) for symbol in alphabet] for state in range(states)]
    return DFA(alphabet, 0, [states - 1], np.array(table).tolist())


def _connected(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives each state a transition from an earlier one."""
    free: list[tuple[int, int]] = []
    for state in range(1, len(table)):
        free += [(state - 1, symbol) for symbol in range(table.shape[1])]
        table[free.pop(rng.integers(len(free)))] = state
    return table
