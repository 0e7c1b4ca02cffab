"""A large call made of a small trial's sequences, so that the small trial's oracle judges it.

Each row repeats one sequence, with a reset before each repeat. Each copy has a share of its sequence's
cotangents, and the shares add up to 1, so the weights' gradients stay as they were.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from srngen.verify.comparison import Method
from srngen.verify.trial import GRADIENT, OUTPUT, STATE, STATE_GRADIENT, Arrays, Trial


def tiled(method: Method, steps: int, batch: int, trial: Trial) -> Arrays:
    """What a method gives for a trial of whole sequences, from a call that is at least this large."""
    layout, spec, rng = trial.layout, trial.layout.spec, np.random.default_rng(0)
    repeats, batch = -(-steps // trial.steps), max(batch, trial.batch)
    rows = rng.permutation(np.arange(batch) % trial.batch)
    shares = rng.uniform(1, 2, (repeats, batch))
    shares /= np.bincount(rows, shares.sum(axis=0))[rows]
    by_step = shares.repeat(trial.steps, axis=0)

    def spread(array: np.ndarray) -> np.ndarray:
        return array[np.arange(len(by_step))[:, None] % trial.steps, rows]

    def scaled(array: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return array * factors.reshape(factors.shape + (1,) * (array.ndim - factors.ndim))

    def gathered(array: np.ndarray) -> np.ndarray:
        """From (copies, batch, ...): of each element's copies, the one furthest from their median."""
        copies = [array[:, rows == row].reshape(-1, *array.shape[2:]) for row in range(trial.batch)]
        furthest = [np.abs(x - np.median(x, axis=0)).argmax(axis=0, keepdims=True) for x in copies]
        return np.concatenate(
            [np.take_along_axis(x, at, axis=0) for x, at in zip(copies, furthest, strict=True)]
        )

    def over_steps(array: np.ndarray) -> np.ndarray:
        return np.stack([gathered(array[step :: trial.steps]) for step in range(trial.steps)])

    def over_lags(name: str, array: np.ndarray, factors: np.ndarray) -> np.ndarray:
        lags = array if name in layout.stacked else array[None]
        return np.stack([gathered(scaled(x, factors)[None]) for x in lags]).reshape(
            layout.state_shape(name, trial.batch)
        )

    starts = np.arange(len(by_step)) % trial.steps == 0
    starts[0] = False
    large = replace(
        trial,
        steps=len(by_step),
        batch=batch,
        inputs={name: spread(x) if name in spec.inputs else x[rows] for name, x in trial.inputs.items()},
        cotangents={name: scaled(spread(x), by_step) for name, x in trial.cotangents.items()},
        resets=np.outer(starts, np.ones(batch, bool)) if repeats > 1 else None,
    )
    result = method(large)
    folds: dict[str, Callable[..., np.ndarray]] = {
        OUTPUT.format(var.name): over_steps for var in spec.outputs
    }
    folds |= {GRADIENT.format(name): lambda x: over_steps(scaled(x, 1 / by_step)) for name in spec.inputs}
    folds |= {
        GRADIENT.format(name): lambda x: gathered(scaled(x, 1 / shares.sum(axis=0))[None])
        for name in spec.statics
    }
    for name in layout.depths:
        folds[STATE.format(name)] = partial(over_lags, name, factors=np.ones(batch))
        folds[STATE_GRADIENT.format(name)] = partial(over_lags, name, factors=1 / shares[0])
    return {name: folds[name](array) if name in folds else array for name, array in result.items()}
