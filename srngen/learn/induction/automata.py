"""Deterministic finite automata."""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from pathlib import Path
from typing import NamedTuple

import graphviz
import numpy as np

from srngen.errors import InputError
from srngen.learn.induction.prefixes import Word
from srngen.learn.induction.samples import Sample
from srngen.writing import write_files


@dataclass(frozen=True, eq=False)
class DFA:
    """`transitions[state][i]` is the state that `alphabet[i]` leads to."""

    alphabet: Sequence[str]
    start: int
    accepting: Sequence[int]
    transitions: Sequence[Sequence[int]]

    def __post_init__(self) -> None:
        if len(set(self.alphabet)) < len(self.alphabet):
            raise InputError(f"The alphabet {tuple(self.alphabet)} repeats a symbol.")
        if any(len(row) != len(self.alphabet) for row in self.transitions):
            raise InputError(
                f"Each row of transitions needs {len(self.alphabet)} states, one for each symbol."
            )
        if strangers := {self.start}.union(self.accepting, *self.transitions).difference(range(len(self))):
            raise InputError(f"There is no state {strangers.pop()!r} in a machine of {len(self)}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DFA) and self._plain() == other._plain()

    def __hash__(self) -> int:
        return hash(self._plain())

    def __len__(self) -> int:
        return len(self.transitions)

    def accepts(self, string: Iterable[str]) -> bool:
        if isinstance(string, str) and (long := [x for x in self.alphabet if len(x) > 1 and x in string]):
            raise InputError(
                f"{string!r} may or may not hold the symbol {long[0]!r}; pass a list of symbols."
            )
        state = self.start
        for symbol in string:
            state = self.transitions[state][self._column(symbol)]
        return state in self.accepting

    def misses(self, sample: Sample) -> int:
        """How many of the sample's strings get the wrong label."""
        columns = [self._column(symbol) for symbol in sample.alphabet]
        tree = sample.tree
        states = tree.states(np.array(self.transitions, int)[:, columns], self.start)
        verdicts = np.isin(np.arange(len(self)), self.accepting)
        return int((verdicts[states[tree.labelled]] != tree.accepted[tree.labelled]).sum())

    def minimised(self) -> "DFA":
        """The smallest equivalent machine, numbered breadth-first: equal languages give equal results."""
        reachable = list(self._shortest_words())
        # Moore's algorithm: split blocks of states until all in a block lead to the same blocks.
        accepts = set(self.accepting)
        block = {state: int(state in accepts) for state in reachable}
        while True:
            numbers: dict[tuple[int, ...], int] = {}
            refined = {}
            for state in reachable:
                signature = tuple(block[each] for each in (state, *self.transitions[state]))
                refined[state] = numbers.setdefault(signature, len(numbers))
            if refined == block:
                break
            block = refined
        accepting = {block[state] for state in reachable if state in accepts}
        transitions = tuple(signature[1:] for signature in numbers)
        return DFA(tuple(self.alphabet), 0, tuple(sorted(accepting)), transitions)

    def is_forced_by(self, sample: Sample) -> bool:
        """Whether the sample tells every two states apart, so that no smaller machine can agree with it."""
        columns, prefixes = [self._column(symbol) for symbol in sample.alphabet], self._shortest_words()
        if len(prefixes) < len(self):
            return False
        labels = {tuple(columns[symbol] for symbol in word): label for word, label in sample.labels.items()}
        words = sorted(labels)
        suffixes = list(zip(_numbered_suffixes(words), map(labels.get, words), strict=True))
        continuations = []
        for prefix in prefixes.values():
            first, last = bisect_left(words, prefix), bisect_left(words, (*prefix, len(self.alphabet)))
            endings: tuple[set[int], set[int]] = set(), set()
            for numbers, label in suffixes[first:last]:
                endings[bool(label)].add(numbers[len(prefix)])
            continuations.append(endings)
        pairs = combinations(continuations, 2)
        return not any(a[0].isdisjoint(b[1]) and a[1].isdisjoint(b[0]) for a, b in pairs)

    def save_dot(self, path: str | os.PathLike[str]) -> None:
        """Write the machine in Graphviz's language, an edge for each symbol, as AALpy loads it."""
        graph, accepting = graphviz.Digraph("automaton", graph_attr={"rankdir": "LR"}), set(self.accepting)
        for state in range(len(self)):
            graph.node(str(state), str(state), shape="doublecircle" if state in accepting else "circle")
        # Graphviz reads HTML entities even inside quotes.
        labels = [graphviz.escape(re.sub(r"&(?=#?\w+;)", "&amp;", printable(each))) for each in self.alphabet]
        for source, row in enumerate(self.transitions):
            for label, target in zip(labels, row, strict=True):
                graph.edge(str(source), str(target), label)
        graph.node("__start0", "", shape="none")
        graph.edge("__start0", str(self.start))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_files({Path(path): graph.source.encode()})

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """`DFA(**json.loads(text))` reads the file's text back."""
        text = json.dumps(dict(zip(vars(self), self._plain(), strict=True)))
        write_files({Path(path): f"{text}\n".encode()})

    def _plain(self) -> tuple[object, ...]:
        """The fields, whether they were given as lists, tuples or arrays."""
        rows = tuple(tuple(map(int, row)) for row in self.transitions)
        return tuple(self.alphabet), int(self.start), tuple(sorted(map(int, self.accepting))), rows

    def _column(self, symbol: str) -> int:
        if symbol not in (alphabet := tuple(self.alphabet)):
            raise InputError(f"The symbol {symbol!r} is not in the alphabet {alphabet}.")
        return alphabet.index(symbol)

    def _shortest_words(self) -> dict[int, Word]:
        """The first word that reaches each state, in breadth-first order."""
        words: dict[int, Word] = {self.start: ()}
        queue = [self.start]
        for state in queue:
            for symbol, successor in enumerate(self.transitions[state]):
                if successor not in words:
                    words[successor] = (*words[state], symbol)
                    queue.append(successor)
        return words


def printable(symbol: str) -> str:
    return symbol if symbol.isprintable() else ascii(symbol)[1:-1]


class Candidate(NamedTuple):
    """A minimal machine, and how many of the sample's strings it labels wrongly."""

    dfa: DFA
    misses: int

    def rank(self) -> tuple[int, int]:
        """Lower is better: agreement first, then size."""
        return self.misses, len(self.dfa)


def _numbered_suffixes(words: list[Word]) -> list[list[int]]:
    """For each word, a number for each of its suffixes, longest first. Numbers are quicker to compare."""
    numbers: dict[tuple[int, int], int] = {}

    def before(rest: int, symbol: int) -> int:
        return numbers.setdefault((symbol, rest), len(numbers) + 1)

    return [list(accumulate(reversed(word), before, initial=0))[::-1] for word in words]
