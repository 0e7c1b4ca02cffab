"""A prefix tree that is folded into a machine by merging its nodes, in moves that can be taken back."""

import math
from math import lgamma
from typing import NamedTuple

import numpy as np

from srngen.learn.induction.prefixes import NO_NODE
from srngen.learn.induction.samples import Sample

IMPOSSIBLE = -math.inf
# A merge is given up once the evidence against it passes this many nats.
DISPROOF = 25
# Half the log-odds of a label that is taken as true, so that one contradiction is a disproof.
CERTAIN = 2 * DISPROOF


class Move(NamedTuple):
    """`symbol` leads from the red node `parent`, a state of the machine, to `blue`, the root of a tree.

    The move merges `blue` into the red node `target`; or, if that is `blue` itself, makes it a state.
    """

    parent: int
    symbol: int
    blue: int
    target: int


class _Changes(NamedTuple):
    pairs: list[tuple[int, int]]
    votes: list[tuple[int, int]]
    adoptions: list[tuple[dict[int, int], int]]


class Folding:
    """Evidence is a log-likelihood ratio, in nats: how much better the sample is predicted after a merge.

    With `novelty`, the accepted strings are also taken as random walks through the machine, so two nodes that
    they leave by the same symbols are likely to be one state. Each state's walkers draw their next symbol
    from a Dirichlet process with that concentration.
    """

    def __init__(self, sample: Sample, noise: float = 0, novelty: float = 0) -> None:
        tree = sample.tree
        self.reds, self.moves = [0], list[Move]()
        self.pairs_compared = len(tree)
        self._letters, self._novelty, self._changes = len(sample.alphabet), novelty, list[_Changes]()
        self._children: list[dict[int, int]] = [{} for _ in range(len(tree))]
        edges = zip(tree.parent[1:].tolist(), tree.symbol[1:].tolist(), strict=True)
        for node, (parent, symbol) in enumerate(edges, start=1):
            self._children[parent][symbol] = node
        self._votes: list[int] = tree.votes.tolist()
        self._stops: list[int] = tree.accepted.astype(int).tolist()
        self._traffic: list[int] = (tree.accepted_below if novelty else tree.labelled_below).tolist()
        # Every walk starts with the marker and stops once, so the marker's share serves for stopping.
        taken = np.bincount(tree.symbol, tree.accepted_below) + 1
        self._base: list[float] = (novelty * taken / taken.sum()).tolist()

        # The log-likelihood of a state's labels, but for a constant, by its votes: negative ones wrap round.
        count = len(sample.labels)
        share = (tree.accepted.sum() + 1) / (count + 2)
        odds = np.r_[: count + 1, -count:0] * (math.log((1 - noise) / noise) / 2 if noise else CERTAIN)
        self._likelihood: list[float] = np.logaddexp(np.log(share) + odds, np.log1p(-share) - odds).tolist()

    def fringe(self) -> list[tuple[int, int, int, int]]:
        """For each blue node, how many strings pass through it, its parent, its symbol, and itself."""
        reds, traffic = set(self.reds), self._traffic
        self.pairs_compared += len(reds) * self._letters // 4
        return [
            (traffic[child], red, symbol, child)
            for red in self.reds
            for symbol, child in self._children[red].items()
            if child not in reds and traffic[child]
        ]

    def evidence(self, parent: int, symbol: int, blue: int, target: int) -> float:
        evidence, changes = self._fold(parent, symbol, blue, target)
        self._unfold(parent, symbol, blue, changes)
        if self._novelty and evidence > IMPOSSIBLE:
            evidence += self._walk_evidence(changes.pairs)
        return evidence

    def make(self, move: Move) -> None:
        self.moves.append(move)
        if move.target == move.blue:
            self.reds.append(move.blue)
            return
        _, changes = self._fold(*move)
        self._changes.append(changes)
        for kept, merged in changes.pairs:
            self._traffic[kept] += self._traffic[merged]
            self._stops[kept] += self._stops[merged]

    def go_to(self, moves: tuple[Move, ...]) -> None:
        """Take back the moves that are not the start of `moves`, and make the rest."""
        while tuple(self.moves) != moves[: len(self.moves)]:
            self._take_back()
        for move in moves[len(self.moves) :]:
            self.make(move)

    def table(self) -> np.ndarray:
        """The transitions between red nodes. What no walk takes leads to a last state that has no way out;
        without walks, what no string takes is NO_NODE."""
        state = {red: index for index, red in enumerate(self.reds)}
        rows, missing = (len(state) + 1, len(state)) if self._novelty else (len(state), NO_NODE)
        table = np.full((rows, self._letters), missing)
        for red, index in state.items():
            for symbol, child in self._children[red].items():
                table[index, symbol] = state.get(child, missing)
        return table

    def _take_back(self) -> None:
        parent, symbol, blue, target = self.moves.pop()
        if target == blue:
            self.reds.pop()
            return
        changes = self._changes.pop()
        self._unfold(parent, symbol, blue, changes)
        for kept, merged in reversed(changes.pairs):
            self._traffic[kept] -= self._traffic[merged]
            self._stops[kept] -= self._stops[merged]

    def _fold(self, parent: int, symbol: int, blue: int, target: int) -> tuple[float, _Changes]:
        children, votes, likelihood = self._children, self._votes, self._likelihood
        children[parent][symbol] = target
        pairs, moved, adoptions = changes = _Changes([(target, blue)], [], [])
        evidence = 0.0
        for kept, merged in pairs:
            if new := votes[merged]:
                old = votes[kept]
                votes[kept] = old + new
                moved.append((kept, new))
                if old:
                    gain = likelihood[old + new] - likelihood[old] - likelihood[new]
                    evidence += gain
                    if gain < -DISPROOF or evidence < -DISPROOF:
                        evidence = IMPOSSIBLE
                        break
            own = children[kept]
            for letter, child in children[merged].items():
                if letter in own:
                    pairs.append((own[letter], child))
                else:
                    own[letter] = child
                    adoptions.append((own, letter))
        self.pairs_compared += len(pairs) + 4
        return evidence, changes

    def _unfold(self, parent: int, symbol: int, blue: int, changes: _Changes) -> None:
        for node, votes in changes.votes:
            self._votes[node] -= votes
        for own, letter in changes.adoptions:
            del own[letter]
        self._children[parent][symbol] = blue

    def _walk_evidence(self, pairs: list[tuple[int, int]]) -> float:
        children, traffic, stops, base = self._children, self._traffic, self._stops, self._base
        evidence = 0.0
        for kept, merged in pairs:
            if traffic[kept] and traffic[merged]:
                own = children[kept]
                for letter, child in children[merged].items():
                    if letter in own:
                        evidence += _pooling(base[letter], traffic[own[letter]], traffic[child])
                evidence += _pooling(base[-1], stops[kept], stops[merged])
                evidence -= _pooling(self._novelty, traffic[kept], traffic[merged])
        self.pairs_compared += 2 * len(pairs)
        return evidence


def _pooling(prior: float, a: int, b: int) -> float:
    """A term of the log-ratio of two counts' likelihood under one Dirichlet draw to that under two."""
    return lgamma(prior + a + b) - lgamma(prior + a) - lgamma(prior + b) + lgamma(prior) if a and b else 0
