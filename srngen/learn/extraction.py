"""Reading an automaton off a network's activations.

The states that the network visits are grouped into clusters, and each cluster's centre is run on each
symbol to see in which cluster it lands. Too many clusters do no harm while none of them mixes two states
of the automaton, for minimising merges the copies. So several numbers of clusters are tried, and the
sample's labels serve only to choose among the results.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Array
from srngen.errors import InputError
from srngen.learn.automata import DFA
from srngen.learn.prefixes import PrefixTree
from srngen.learn.reader import THRESHOLD, Activations, Reader
from srngen.learn.strings import Sample
from srngen.network import Network

CLUSTER_COUNTS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 256)
LLOYD_ITERATIONS = 2
MOST_POINTS = 8192
VERDICT = 1.0


class Candidate(NamedTuple):
    """A minimal machine, and how many of the sample's strings it labels wrongly."""

    dfa: DFA
    misses: int

    def rank(self) -> tuple[int, int]:
        """Lower is better: agreement first, then size."""
        return self.misses, len(self.dfa)


class Survey(NamedTuple):
    """The answer at every node of a prefix tree, and the activations at some nodes, the root first."""

    answers: np.ndarray
    visited: Activations


def extract(net: Network, params: Mapping[str, Array], sample: Sample, end_marker: bool = False) -> Candidate:
    """The machine in the network's activations that misses fewest strings, and of those the smallest.

    The network reads a marker, the symbol after the alphabet's last, before each string, or with
    `end_marker` after it. It accepts when the first element of its first output then exceeds one half.
    """
    reader = Reader(net, params, len(sample.alphabet), end_marker)
    return best_candidate(reader, survey(reader, sample.tree, np.random.default_rng(0)).visited, sample)


def survey(reader: Reader, tree: PrefixTree, rng: np.random.Generator) -> Survey:
    """Run the network down the tree, a level at a time."""
    quota = max(1, MOST_POINTS // len(tree.levels))
    states, answers = reader.start()
    all_answers, kept_states, kept_answers = [answers], [states], [answers]
    for above, level in pairwise(tree.levels):
        states, answers = reader.step(states[tree.parent[level] - above.start], tree.symbol[level])
        kept = rng.permutation(len(states))[:quota]
        all_answers.append(answers)
        kept_states.append(states[kept])
        kept_answers.append(answers[kept])
    visited = Activations(np.concatenate(kept_states), np.concatenate(kept_answers))
    if not np.isfinite(visited.states).all():
        raise InputError(f"The state of {reader.net.spec.name} is not finite on these strings.")
    return Survey(np.concatenate(all_answers), visited)


def best_candidate(reader: Reader, visited: Activations, sample: Sample) -> Candidate:
    machines = dict.fromkeys(
        _machine(reader, centres, start, sample) for centres, start in _clusterings(visited)
    )
    return min((Candidate(dfa, dfa.misses(sample)) for dfa in machines), key=Candidate.rank)


def _points(activations: Activations) -> np.ndarray:
    """States with one more coordinate, the verdict, which keeps accepting and rejecting ones apart."""
    verdicts = np.where(activations.answers > THRESHOLD, VERDICT, -VERDICT)
    return np.column_stack([activations.states, verdicts]).astype(np.float32)


def _clusterings(visited: Activations) -> Iterator[tuple[np.ndarray, int]]:
    """The centres of ever finer k-means clusterings, and which one the empty string belongs to."""
    points = _points(visited)
    seeds = _farthest_first(points, max(CLUSTER_COUNTS))
    for count in sorted({min(count, len(seeds)) for count in CLUSTER_COUNTS}):
        centres = seeds[:count]
        for _ in range(LLOYD_ITERATIONS):
            nearest = _nearest(points, centres)
            members = (np.unique(nearest)[:, None] == nearest).astype(points.dtype)
            centres = members @ points / members.sum(axis=1, keepdims=True)
        yield centres, int(_nearest(points[:1], centres)[0])


def _farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """Each seed is the point farthest from those before it, so even a rare state gets a cluster."""
    squares = (points**2).sum(axis=1)
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        distances = np.minimum(distances, squares - 2 * (points @ points[chosen[-1]]) + squares[chosen[-1]])
        chosen.append(int(distances.argmax()))
    return points[chosen]


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def _machine(reader: Reader, centres: np.ndarray, start: int, sample: Sample) -> DFA:
    # A symbol that no string holds has taught the network nothing: it leaves the state as it is.
    table = np.tile(np.arange(len(centres))[:, None], len(sample.alphabet))
    if (symbols := np.unique(sample.tree.symbol[1:])).size:
        after = reader.step(centres[:, :-1].repeat(len(symbols), axis=0), np.tile(symbols, len(centres)))
        table[:, symbols] = _nearest(_points(after), centres).reshape(len(centres), -1)
    accepting = np.flatnonzero(centres[:, -1] > 0).tolist()
    return DFA(sample.alphabet, start, accepting, table.tolist()).minimised()
