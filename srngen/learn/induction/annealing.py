"""Mean-field annealing of a stochastic automaton, which is a linear second-order network.

The network's state is a distribution over the automaton's, and its weights are the chances of each
transition. Their logarithms follow the gradient of the log-likelihood, and decay at a rate that is the
temperature. A thermostat holds the accuracy to a slow ramp, so the time is spent where the machine takes
shape, and the strings are not learnt by heart before it has.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sympy import Eq

from srngen.language import Input, Param, Recurrence, Var, dims, einsum, t
from srngen.learn.induction.polishing import starting_at
from srngen.learn.induction.prefixes import PrefixTree
from srngen.network import Network

RATE, MAX_CHANGE = 0.5, 2
BATCHES, MAX_BATCH_SYMBOLS = 8, 10_000
MAX_COLDNESS, THERMOSTAT = 50, 0.012
# Added to a string's likelihood, so that a wrong label has a bounded pull.
DOUBT = 0.05
# Keeps states from becoming exact copies, which no gradient would part again.
JITTER = 0.1
SNAPSHOTS = 4


class Prior(NamedTuple):
    """The log-odds that favour staying in a state, the spread of the first logits, and the least coldness."""

    stay: float
    spread: float
    coldness: float


UNIFORM = Prior(stay=0, spread=2, coldness=0.7)
# For long strings in which most symbols change nothing. Its states remember from the start.
STICKY = Prior(stay=7, spread=1, coldness=4)


def stochastic_automaton() -> Recurrence:
    X, H = dims(X=3, H=16)
    x, h, y = Input("x", X), Var("h", H), Var("y")
    moves, accepts = Param("moves", X, H, H), Param("accepts", H)
    return Recurrence(
        Eq(h[t], einsum("kij,i,k->j", moves, h[t - 1], x[t])), Eq(y[t], accepts @ h[t]), outputs=[y]
    )


def anneal(
    net: Network, tree: PrefixTree, steps: int, prior: Prior, rng: np.random.Generator
) -> Iterator[tuple[float, np.ndarray | None]]:
    """The work of each step; and, a few times in the second half, the likeliest table of transitions."""
    strings, (letters, size, _) = np.flatnonzero(tree.labelled), net.shapes["moves"]
    batches = max(min(BATCHES, len(strings)), round((tree.depth[strings] + 1).sum() / MAX_BATCH_SYMBOLS))
    batches = min(batches, len(strings))
    paths = [
        (part, tree.symbol[tree.paths(part)].astype(np.int32))
        for part in map(np.sort, np.array_split(rng.permutation(strings), batches))
    ]
    logits = [
        prior.spread * rng.standard_normal(shape, np.float32) for shape in [(letters, size, size), (size, 2)]
    ]
    accuracy = chance = max(share := tree.accepted[strings].mean(), 1 - share)
    coldness, loops = 2.0, prior.stay * np.eye(size, dtype=np.float32)
    for step in range(1, steps + 1):
        if step % BATCHES == 0:
            logits[0] += JITTER * rng.standard_normal(logits[0].shape, np.float32)
        part, symbols = paths[step % batches]
        chances = [_softmax(logits[0] + loops), _softmax(logits[1])]
        likelihoods, slopes = _gradient(net, chances, symbols, tree.depth[part], tree.accepted[part])
        for logit, now, slope in zip(logits, chances, slopes, strict=True):
            logit *= 1 - RATE / batches / coldness
            logit += (RATE * (slope - (slope * now).sum(axis=-1, keepdims=True))).clip(
                -MAX_CHANGE, MAX_CHANGE
            )

        accuracy += ((likelihoods > 0.5).mean() - accuracy) / BATCHES
        behind = accuracy < chance + (1 - chance) * (0.2 + 0.9 * step / steps)
        coldness *= 1 + THERMOSTAT if behind else 1 - THERMOSTAT
        coldness = min(max(coldness, prior.coldness), MAX_COLDNESS)
        frozen = accuracy > 0.998 and step > 10 * BATCHES
        due = frozen or (2 * step > steps and (steps - step) % (steps // 2 // SNAPSHOTS) == 0)
        likeliest = chances[0].argmax(axis=-1)
        work = 4e-4 + symbols.size * (3e-8 + 1e-10 * size**2) + 1.5e-8 * logits[0].size
        yield work, starting_at(likeliest[-1, 0], likeliest[:-1].T) if due else None
        if frozen:
            return


def _gradient(
    net: Network,
    chances: list[np.ndarray],
    symbols: np.ndarray,
    ends: np.ndarray,
    accepted: np.ndarray,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each label's likelihood, and the slopes of the sum of their logarithms."""
    moves, verdicts = chances
    state = np.zeros((len(ends), len(verdicts)), np.float32)
    state[:, 0] = 1
    params = {"moves": moves, "accepts": verdicts[:, 1]}
    outputs, _, pullback = net.vjp(params, {"x": symbols}, state={"h": state})
    last, cotangent = (ends, np.arange(len(ends))), np.zeros_like(outputs["y"])
    likelihoods = np.where(accepted, outputs["y"][last], 1 - outputs["y"][last])
    cotangent[last] = np.where(accepted, 1, -1) / (likelihoods + DOUBT)
    slopes = pullback({"y": cotangent}).params
    return likelihoods, [slopes["moves"], slopes["accepts"][:, None] * np.array([0, 1], np.float32)]


def _softmax(logits: np.ndarray) -> np.ndarray:
    # The floor keeps subnormal numbers, which are slow, out of the network.
    weights = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -20))
    return weights / weights.sum(axis=-1, keepdims=True)
