"""A large call made of a small trial's sequences, so that the small trial's oracle judges it.

Each row repeats one sequence, with a reset before each repeat. Each copy has a share of its sequence's
cotangents, and the shares add up to 1, so the weights' gradients stay as they were.
"""

import math
from dataclasses import replace

import numpy as np

from srngen.verify.comparison import Method
from srngen.verify.trial import GRADIENT, OUTPUT, STATE, STATE_GRADIENT, Arrays, Trial


def tiled(method: Method, steps: int, batch: int, trial: Trial) -> Arrays:
    """What a method gives for a trial of whole sequences, from a call that is at least this large."""
    tiles = Tiles(trial, -(-steps // trial.steps), max(batch, trial.batch))
    return tiles.folded(method(tiles.call()))


class Tiles:
    def __init__(self, trial: Trial, repeats: int, batch: int) -> None:
        self.trial, self.repeats, self.batch = trial, repeats, batch
        rng = np.random.default_rng(0)
        # The sequence that each row repeats, and the share of each repeat in each row.
        self.rows = rng.permutation(np.arange(batch) % trial.batch)
        self.shares = rng.uniform(1, 2, (repeats, 1, batch))
        self.shares /= np.bincount(self.rows, self.shares.sum(axis=(0, 1)))[self.rows]

    def call(self) -> Trial:
        trial, timed = self.trial, self.trial.layout.spec.inputs

        def repeated(array: np.ndarray, factors: np.ndarray) -> np.ndarray:
            return np.concatenate(np.einsum("tb...,rb->rtb...", array[:, self.rows], factors[:, 0]))

        ones = np.ones_like(self.shares)
        resets = np.zeros((self.repeats * trial.steps, self.batch), bool)
        resets[trial.steps :: trial.steps] = True
        return replace(
            trial,
            steps=len(resets),
            batch=self.batch,
            inputs={n: repeated(x, ones) if n in timed else x[self.rows] for n, x in trial.inputs.items()},
            cotangents={name: repeated(x, self.shares) for name, x in trial.cotangents.items()},
            state_cotangents=trial.state_cotangents
            and {name: self._shared(name, array) for name, array in trial.state_cotangents.items()},
            resets=resets if self.repeats > 1 else None,
        )

    def _shared(self, name: str, cotangent: np.ndarray) -> np.ndarray:
        """Of a final state. Only the last repeat reaches that, so there must be no other."""
        axis = int(name in self.trial.layout.stacked)
        shares = self.shares[-1, 0].reshape(-1, *[1] * len(self.trial.layout.shapes[name]))
        return cotangent.take(self.rows, axis) * shares

    def folded(self, result: Arrays) -> Arrays:
        """The large call's result, in the trial's shapes."""
        layout, shares, ones = self.trial.layout, self.shares, np.ones_like(self.shares)
        # For each array but a weight's gradient: what it is of, and the shares that scale its copies.
        forms = {OUTPUT.format(var.name): (var.name, ones) for var in layout.spec.outputs}
        forms |= {GRADIENT.format(name): (name, shares) for name in layout.spec.inputs}
        forms |= {GRADIENT.format(name): (name, shares.sum(axis=0)[None]) for name in layout.spec.statics}
        forms |= {STATE.format(name): (name, ones[:1]) for name in layout.depths}
        forms |= {STATE_GRADIENT.format(name): (name, shares[:1]) for name in layout.depths}
        return result | {x: self._furthest(result[x], *forms[x]) for x in result.keys() & forms}

    def _furthest(self, array: np.ndarray, name: str, shares: np.ndarray) -> np.ndarray:
        """Of each element's copies, the one furthest from their median."""
        shape = self.trial.layout.shapes[name]
        copies = array.reshape(len(shares), -1, self.batch, math.prod(shape)) / shares[..., None]
        furthest = []
        for row in range(self.trial.batch):
            own = np.concatenate(copies[:, :, self.rows == row].swapaxes(1, 2))
            at = np.abs(own - np.median(own, axis=0)).argmax(axis=0, keepdims=True)
            furthest.append(np.take_along_axis(own, at, axis=0)[0])
        # Steps or lags, where it has an axis for them.
        leading = copies.shape[1:2] if array.ndim > len(shape) + 1 else ()
        return np.stack(furthest, axis=1).reshape(*leading, self.trial.batch, *shape)
