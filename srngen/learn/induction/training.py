"""Training a network to answer as a sample does."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from srngen.backends.base import Array
from srngen.learn.induction.prefixes import NO_NODE, PrefixTree
from srngen.learn.induction.reader import symbol_input
from srngen.learn.losses import interval_error
from srngen.learn.optimisers import Adam, clip_by_norm
from srngen.network import Network

BATCH = 64
MARGIN = 0.25
HARD_SHARE = 0.5


class Regime(NamedTuple):
    """Adam's rate and weight decay, and the deviation of the noise that is added to each weight."""

    rate: float
    decay: float
    noise: float


class Batch(NamedTuple):
    """Arrays of shape (T, B). Every labelled prefix of a string is scored along with it."""

    symbols: np.ndarray
    accepted: np.ndarray
    weights: np.ndarray


class Curriculum:
    """Which strings to train on. Each length counts equally, so that the few short strings, which are
    the easiest to learn from, lead the way; and strings that the network gets wrong count more."""

    def __init__(self, tree: PrefixTree) -> None:
        self.tree = tree
        strings_of_length = np.bincount(tree.depth, tree.labelled)
        self._base = tree.labelled / np.maximum(strings_of_length, 1)[tree.depth]
        self._base /= self._base.sum()
        self._difficulty = np.zeros(len(tree))

    def review(self, answers: np.ndarray) -> None:
        """Take note of the network's answer at every node."""
        doubtful = self.tree.labelled & np.where(self.tree.accepted, answers < 1 - MARGIN, answers > MARGIN)
        self._difficulty = self._difficulty / 2 + doubtful

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[Batch]:
        tree = self.tree
        weights = self._base + HARD_SHARE * self._difficulty / (self._difficulty.sum() + 5)
        # A prefix is also scored whenever a string below it is drawn; dividing by that chance evens it out.
        shares = np.divide(weights, tree.subtree_sums(weights), out=np.zeros(len(tree)), where=tree.labelled)
        for strings in rng.choice(len(tree), (count, BATCH), p=weights / weights.sum()):
            nodes = tree.paths(strings)
            yield Batch(tree.symbol[nodes], tree.accepted[nodes], (nodes != NO_NODE) * shares[nodes] / BATCH)


class Trainer:
    """Adam, with weight decay and noise on the weights. A network that must work under noise pulls its
    states into tight clusters, and finds a rule cheaper than a list of exceptions."""

    def __init__(self, net: Network, rng: np.random.Generator, regime: Regime, rtrl: bool) -> None:
        self.net, self.rng, self.noise = net, rng, regime.noise
        self.params: Mapping[str, Array] = net.init(seed=int(rng.integers(2**31)))
        self._input, self._output = symbol_input(net.spec), net.spec.outputs[0].name
        self._gradient = self._rtrl if rtrl else self._bptt
        self._optimiser = Adam(regime.rate, betas=(0.9, 0.99), weight_decay=regime.decay)

    def step(self, batch: Batch) -> None:
        shaken = dict(self.params)
        for name, value in self.params.items():
            if self.net.spec.params[name].trainable:
                shaken[name] = value + self.noise * self.rng.standard_normal(value.shape, np.float32)
        self.params = self._optimiser.step(self.params, clip_by_norm(self._gradient(shaken, batch), 1))

    def _bptt(self, params: Mapping[str, Array], batch: Batch) -> Mapping[str, Array]:
        outputs, _, pullback = self.net.vjp(params, {self._input: batch.symbols})
        return pullback(
            {self._output: _cotangent(outputs[self._output], batch.accepted, batch.weights)}
        ).params

    def _rtrl(self, params: Mapping[str, Array], batch: Batch) -> Mapping[str, Array]:
        online = self.net.rtrl(batch=BATCH)
        total: dict[str, Array] = {}
        for symbols, accepted, weights in zip(*batch, strict=True):
            output = online.advance(params, {self._input: symbols[None]})[self._output][0]
            gradient = online.gradient({self._output: _cotangent(output, accepted, weights)})
            total = {name: total.get(name, 0) + value for name, value in gradient.items()}
        return total


def _cotangent(output: np.ndarray, accepted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The answer, the output's first element, should be at least 1 to accept and at most 0 to reject."""
    elements = output.reshape(*accepted.shape, -1)
    cotangent = np.zeros_like(elements)
    low, high = np.where(accepted, 1, -np.inf), np.where(accepted, np.inf, 0)
    _, cotangent[..., 0] = interval_error(elements[..., 0], low, high, weights)
    return cotangent.reshape(output.shape)
