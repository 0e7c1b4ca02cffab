"""Hill climbing on a machine's description length, by merging states and redirecting transitions."""

from collections.abc import Iterator

import numpy as np

from srngen.learn.induction.description import Description, subset_length
from srngen.learn.induction.work import Work

MAX_CELLS = 20_000_000
MAX_FAILURES = 12


def polish(best: Description, most_misses: int) -> Work[Description]:
    """`best` must have every transition. No step is taken to more than `most_misses`."""
    tree, before = best.tree, None
    while best is not before and len(tree) * len(best.table) <= MAX_CELLS:
        before = best = _compacted(best)
        failures = 0
        yield 1e-3 + 1e-8 * len(tree) * len(best.table)
        for changed, target in _edits(before):
            if best.visited[target] and (changed & best.used).any():
                trial = Description(np.where(changed, target, best.table), tree)
                if trial.misses <= most_misses and trial.length < best.length - 1e-6:
                    best = trial
                elif (failures := failures + 1) > MAX_FAILURES + len(best.table) // 2:
                    break
                yield 3e-4 + 2e-8 * len(tree) + 1e-5 * len(tree.levels)
        for start in range(1, len(best.table)) if best is before else ():
            trial = Description(starting_at(start, before.table), tree)
            if trial.misses <= most_misses and trial.length < best.length - 1e-6:
                best = trial
            yield 2e-8 * len(tree) + 1e-5 * len(tree.levels)
    return best


def starting_at(start: int, table: np.ndarray) -> np.ndarray:
    """The table with the states 0 and `start` exchanged."""
    order = np.arange(len(table))
    order[[0, start]] = start, 0
    return order[table[order]]


def _compacted(machine: Description) -> Description:
    table = np.where(machine.visited[machine.table], machine.table, machine.usual_targets())
    return Description((machine.visited.cumsum() - 1)[table[machine.visited]], machine.tree)


def _edits(machine: Description) -> Iterator[tuple[np.ndarray, int]]:
    """Sets of transitions, each with a new target, the most promising first."""
    table, (size, letters) = machine.table, machine.table.shape
    strings = int(machine.tree.labelled_below[0])
    per_miss = subset_length(machine.misses + 1, strings + 1) - subset_length(machine.misses, strings + 1)
    losses = per_miss * added_misses(machine)
    per_target = np.log(size)

    merges = np.zeros((size, size))
    np.add.at(merges, table.ravel(), losses)
    merges -= per_target * machine.used.sum(axis=1, keepdims=True)
    np.fill_diagonal(merges, np.inf)
    edits = [
        (merges[state, target], True, state, target)
        for state in range(size)
        for target in merges[state].argsort()[: min(2, size - 1)]
    ]

    edges = np.arange(size * letters)
    losses[edges, machine.usual_targets().ravel()] -= per_target / 2
    targets = losses.argmin(axis=1)
    gains = losses[edges, targets] - losses[edges, table.ravel()]
    edits += [(gains[edge], False, edge, targets[edge]) for edge in edges[(gains < 0) & machine.used.ravel()]]
    for _, whole_state, which, target in sorted(edits):
        yield (table if whole_state else edges.reshape(table.shape)) == which, target


def added_misses(machine: Description) -> np.ndarray:
    """For each transition and new target, as if no string took that transition twice."""
    tree, table = machine.tree, machine.table
    # The misses below each node, were it in each state.
    misses = (tree.labelled[:, None] & (tree.accepted[:, None] != machine.accepting)).astype(np.int32)
    for level in reversed(tree.levels[1:]):
        from_parent = np.take_along_axis(misses[level], table.T[tree.symbol[level]], axis=1)
        parents, sums = _sums_by(tree.parent[level], from_parent)
        misses[parents] += sums
    added = np.zeros((table.size, len(table)))
    order = machine.edges.argsort()
    edges, sums = _sums_by(machine.edges[order], misses[1:][order])
    added[edges] = sums
    return added - np.take_along_axis(added, table.reshape(-1, 1), axis=1)


def _sums_by(sorted_keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    return sorted_keys[starts], np.add.reduceat(rows, starts)
