"""Gradient descent on dicts of arrays. Only operators are used, so NumPy and CuPy arrays work alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np

from srngen.backends.base import Array
from srngen.errors import InputError

_HUGE = 2.0**600


class Optimiser(ABC):
    """`rate` may be changed between steps. Weight decay is decoupled from the gradient, as in AdamW."""

    def __init__(self, rate: float, weight_decay: float) -> None:
        self.rate, self.weight_decay = rate, weight_decay

    def step(self, params: Mapping[str, Array], grads: Mapping[str, Array]) -> dict[str, Array]:
        """New parameters. Those without a gradient, such as frozen ones, pass through."""
        for name, grad in grads.items():
            if name not in params:
                raise InputError(f"There is a gradient for {name!r}, which is not among the parameters.")
            if grad.shape != params[name].shape:
                raise InputError(f"{name} has shape {params[name].shape}, but its gradient {grad.shape}.")
        rate = float(self.rate)  # A NumPy float64 from a schedule would widen float32 weights.
        updated = dict(params)
        for name, grad in grads.items():
            updated[name] = (1 - rate * self.weight_decay) * params[name] - rate * self._direction(name, grad)
        return updated

    @abstractmethod
    def _direction(self, name: str, grad: Array) -> Array:
        """What to subtract from a parameter, for each unit of rate."""


class SGD(Optimiser):
    """Stochastic gradient descent with momentum."""

    def __init__(self, rate: float, momentum: float = 0.0, weight_decay: float = 0.0) -> None:
        super().__init__(rate, weight_decay)
        self.momentum = momentum
        self._velocities: dict[str, Array] = {}

    def _direction(self, name: str, grad: Array) -> Array:
        self._velocities[name] = self.momentum * self._velocities.get(name, 0) + grad
        return self._velocities[name]


class Adam(Optimiser):
    """Kingma and Ba's optimiser."""

    def __init__(
        self,
        rate: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(rate, weight_decay)
        self.betas, self.epsilon = betas, epsilon
        self._moments: dict[str, tuple[int, Array, Array]] = {}

    def _direction(self, name: str, grad: Array) -> Array:
        beta_1, beta_2 = self.betas
        steps, mean, square = self._moments.get(name, (0, 0, 0))
        steps += 1
        mean = beta_1 * mean + (1 - beta_1) * grad
        square = beta_2 * square + (1 - beta_2) * grad * grad
        self._moments[name] = steps, mean, square
        return mean / (1 - beta_1**steps) / ((square / (1 - beta_2**steps)) ** 0.5 + self.epsilon)


def clip_by_norm(grads: Mapping[str, Array], limit: float) -> dict[str, Array]:
    """The gradients, scaled down together where their joint Euclidean norm exceeds `limit`."""
    if not limit > 0:
        raise InputError(f"The limit of a norm must be positive, not {limit}.")
    norm = _norm(grads.values())
    if norm == math.inf:
        # Even float64's squares overflow, for values that it can hold.
        norm = _norm(grad.astype("float64") / _HUGE for grad in grads.values()) * _HUGE
    scale = 1.0 if norm <= limit else float(limit) / norm
    return {name: scale * grad for name, grad in grads.items()}


@np.errstate(over="ignore")
def _norm(arrays: Iterable[Array]) -> float:
    # The squares of an exploding gradient overflow float32.
    return float(sum((array.astype("float64") ** 2).sum() for array in arrays)) ** 0.5
