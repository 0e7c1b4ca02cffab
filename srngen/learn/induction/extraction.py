"""Reading an automaton off a network's activations.

The states that the network visits are grouped into many small clusters, and each cluster's centre is run
on each symbol to see in which cluster it lands. Clusters from which the network goes on to answer alike
are then merged, a pair at a time, which gives a machine of every size. The sample's labels serve only to
choose among these.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Array
from srngen.errors import InputError
from srngen.learn.induction.automata import DFA, Candidate
from srngen.learn.induction.clustering import k_means, nearest, ward_ladder
from srngen.learn.induction.prefixes import PrefixTree
from srngen.learn.induction.reader import THRESHOLD, Activations, Reader
from srngen.learn.induction.samples import Sample
from srngen.network import Network

MAX_POINTS = 8192
MAX_CLUSTERS = 256
SIZES_TRIED = {*range(1, 33), 38, 45, 54, 64, 76, 90, 108, 128, 160, 200}
HORIZON, DISCOUNT = 8, 0.7
NEARNESS = 1e-3


class Survey(NamedTuple):
    """The answer at every node of a prefix tree, and the activations at some nodes, the root first."""

    answers: np.ndarray
    visited: Activations


class Clusters(NamedTuple):
    """A machine with a state for each cluster; `sizes` counts their points, and `answers` averages them."""

    centres: np.ndarray
    sizes: np.ndarray
    answers: np.ndarray
    start: int
    transitions: np.ndarray


def extract(net: Network, params: Mapping[str, Array], sample: Sample, end_marker: bool = False) -> Candidate:
    """The machine in the network's activations that misses fewest strings, and of those the smallest.

    The network reads a marker, the symbol after the alphabet's last, before each string, or with
    `end_marker` after it. It accepts when the first element of its first output then exceeds one half.
    """
    reader = Reader(net, params, len(sample.alphabet), end_marker)
    return best_candidate(reader, survey(reader, sample.tree, np.random.default_rng(0)).visited, sample)


def survey(reader: Reader, tree: PrefixTree, rng: np.random.Generator) -> Survey:
    """Run the network down the tree, a level at a time."""
    quota = max(1, MAX_POINTS // len(tree.levels))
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
    clusters = _cluster(reader, visited, sample)
    machines = dict.fromkeys(
        _merged(clusters, groups, sample)
        for merges, groups in enumerate(ward_ladder(_differences(clusters), clusters.sizes))
        if not merges or groups.max() + 1 in SIZES_TRIED
    )
    return min((Candidate(dfa, dfa.misses(sample)) for dfa in machines), key=Candidate.rank)


def _points(activations: Activations) -> np.ndarray:
    """States with one more coordinate, the verdict, which keeps accepting and rejecting ones apart."""
    verdicts = np.where(activations.answers > THRESHOLD, 1, -1)
    return np.column_stack([activations.states, verdicts]).astype(np.float32)


def _cluster(reader: Reader, visited: Activations, sample: Sample) -> Clusters:
    points = _points(visited)
    centres = k_means(points, MAX_CLUSTERS)
    occupied, members, sizes = np.unique(nearest(points, centres), return_inverse=True, return_counts=True)
    centres, answers = centres[occupied], np.bincount(members, visited.answers.clip(0, 1)) / sizes
    # A symbol that no string holds has taught the network nothing: it leaves the state as it is.
    transitions = np.tile(np.arange(len(centres))[:, None], len(sample.alphabet))
    if (symbols := np.unique(sample.tree.symbol[1:])).size:
        after = reader.step(centres[:, :-1].repeat(len(symbols), axis=0), np.tile(symbols, len(centres)))
        transitions[:, symbols] = nearest(_points(after), centres).reshape(len(centres), -1)
    return Clusters(centres, sizes, answers, members[0], transitions)


def _differences(clusters: Clusters) -> np.ndarray:
    """For each two clusters, how far their answers differ, now and after random symbols.

    What differs only beyond the horizon is still held apart by the distance between the centres.
    """
    centres, answers = clusters.centres, clusters.answers
    differences = now = (answers[:, None] - answers) ** 2
    for _ in range(HORIZON):
        later = sum(differences[column][:, column] for column in clusters.transitions.T)
        differences = now + DISCOUNT * later / max(1, clusters.transitions.shape[1])
    return differences + NEARNESS * ((centres[:, None] - centres) ** 2).sum(axis=-1)


def _merged(clusters: Clusters, groups: np.ndarray, sample: Sample) -> DFA:
    """A state for each group. The points in it vote on its verdict, and on where each symbol leads."""
    count, symbols = groups.max() + 1, np.arange(len(sample.alphabet))
    votes = np.zeros((count, len(symbols), count))
    np.add.at(votes, (groups[:, None], symbols, groups[clusters.transitions]), clusters.sizes[:, None])
    accepting = np.flatnonzero(np.bincount(groups, clusters.sizes * clusters.centres[:, -1]) > 0)
    start = int(groups[clusters.start])
    return DFA(sample.alphabet, start, accepting.tolist(), votes.argmax(axis=-1).tolist()).minimised()
