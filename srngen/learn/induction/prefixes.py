"""The tree of a sample's prefixes, as arrays, so that what strings share is computed once."""

from collections.abc import Mapping
from functools import cached_property
from itertools import compress, count, pairwise
from operator import ne

import numpy as np

Word = tuple[int, ...]

NO_NODE = -1


class PrefixTree:
    """Nodes are numbered level by level. Node 0, the empty word, is reached by a start marker,
    which is the symbol after the alphabet's last."""

    def __init__(self, labels: Mapping[Word, bool], marker: int) -> None:
        words = sorted(labels)
        depths, parents, symbols, last_nodes = _depth_first(words, marker)
        order = np.argsort(depths, kind="stable")
        renumbered = np.argsort(order)
        self.depth, self.parent, self.symbol = depths[order], renumbered[parents[order]], symbols[order]
        starts = np.searchsorted(self.depth, np.arange(self.depth[-1] + 2))
        self.levels = [slice(start, stop) for start, stop in pairwise(starts)]

        self.labelled, self.accepted = np.zeros((2, len(depths)), bool)
        self.labelled[renumbered[last_nodes]] = True
        self.accepted[renumbered[last_nodes]] = [labels[word] for word in words]

    def __len__(self) -> int:
        return len(self.depth)

    @cached_property
    def votes(self) -> np.ndarray:
        """1 where an accepted string ends, -1 where a rejected one does, and 0 elsewhere."""
        return 2 * self.accepted - self.labelled.astype(int)

    @cached_property
    def labelled_below(self) -> np.ndarray:
        return self.subtree_sums(self.labelled.astype(int))

    @cached_property
    def accepted_below(self) -> np.ndarray:
        return self.subtree_sums(self.accepted.astype(int))

    def states(self, table: np.ndarray, start: int = 0) -> np.ndarray:
        """The state at each node of a machine with these transitions."""
        states = np.full(len(self), start)
        for level in self.levels[1:]:
            states[level] = table[states[self.parent[level]], self.symbol[level]]
        return states

    def paths(self, nodes: np.ndarray) -> np.ndarray:
        """A column for each node, with the nodes from the root down to it, and then NO_NODE."""
        paths = np.full((self.depth[nodes].max() + 1, len(nodes)), NO_NODE)
        columns = np.arange(len(nodes))
        for _ in paths:
            paths[self.depth[nodes], columns] = nodes
            nodes = self.parent[nodes]
        return paths

    def subtree_sums(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of its own value and those of all below it."""
        sums = values.copy()
        for level in reversed(self.levels[1:]):
            # Given a view of `sums`, NumPy would copy all of it at every level.
            np.add.at(sums, self.parent[level], sums[level].copy())
        return sums


def _depth_first(words: list[Word], marker: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """Each node's depth, parent and symbol, and the last node of each of the sorted words."""
    depths, parents, symbols, last_nodes, path = [0], [0], [marker], [], [0]
    for previous, word in pairwise([(), *words]):
        shared = next(compress(count(), map(ne, previous, word)), len(previous))
        path[shared + 1 :] = range(len(depths), len(depths) + len(word) - shared)
        depths += range(shared + 1, len(word) + 1)
        parents += path[shared:-1]
        symbols += word[shared:]
        last_nodes.append(path[-1])
    return np.array(depths), np.array(parents), np.array(symbols), last_nodes
