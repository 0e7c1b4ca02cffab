"""Random search among small machines in which each symbol permutes the states, as in counting.

Such a machine never forgets, so on long strings one that is nearly right does no better than chance. There is
no slope or evidence to follow, but the small ones are few enough to try.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from srngen.learn.induction.prefixes import NO_NODE, PrefixTree

MAX_STATES, MAX_SHUFFLED_STATES = 12, 7
STRINGS_OF_EACH_LABEL = 24
STEPS_PER_BATCH = 1_000_000


def guesses(
    tree: PrefixTree, letters: int, rng: np.random.Generator
) -> Iterator[tuple[float, float, np.ndarray]]:
    """For each batch: its work, and the share of some short strings that its best table misses, and that."""
    labels = tree.accepted, tree.labelled & ~tree.accepted
    strings = np.concatenate([np.flatnonzero(label)[:STRINGS_OF_EACH_LABEL] for label in labels])
    nodes = tree.paths(strings)[1:]
    # The strings are padded with one more symbol, which changes nothing.
    symbols = np.where(nodes == NO_NODE, letters, tree.symbol[nodes])
    for size in cycle(range(2, MAX_STATES + 1)):
        count = 1 + STEPS_PER_BATCH // (symbols.size + 8 * (letters + 1) * size)
        tables = _draw(count, letters + 1, size, rng)
        tables[:, -1] = np.arange(size)
        # The batch runs as one machine, with the states of each table numbered after those of the last.
        firsts = size * np.arange(count)
        joined = (tables + firsts[:, None, None]).swapaxes(0, 1).ravel()
        states = np.tile(firsts, (len(strings), 1))
        for column in symbols:
            states = joined[states + size * count * column[:, None]]
        ending = (np.bincount(states[label[strings]].ravel(), minlength=size * count) for label in labels)
        misses = np.minimum(*ending).reshape(count, size).sum(axis=1)
        yield 4e-9 * STEPS_PER_BATCH, misses.min() / len(strings), tables[misses.argmin(), :-1].T


def _draw(count: int, letters: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """A symbol does nothing, or turns the states round a ring; in half the small tables, it shuffles them."""
    shifts = rng.integers(size, size=(count, letters)) * (
        rng.random((count, letters)) < rng.random((count, 1))
    )
    tables = (np.arange(size) + shifts[..., None]) % size
    if size <= MAX_SHUFFLED_STATES:
        shuffled = (shifts > 0) & (np.arange(count) % 2 == 1)[:, None]
        tables[shuffled] = rng.permuted(tables[shuffled], axis=1)
    return tables
