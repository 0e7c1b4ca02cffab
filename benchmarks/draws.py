"""Data in each model's domain. A draw is given the weights and standard normal inputs, and replaces some."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit

import srngen

Arrays = dict[str, np.ndarray]
Draw = Callable[[np.random.Generator, Any, Arrays], Arrays]  # the second is the network, on numpy
BASINS = {
    "melt_rate": (2, 4),
    "capacity": (200, 400),
    "beta": (1, 3),
    "k_fast": (0.1, 0.4),
    "k_slow": (0.01, 0.05),
    "k_down": (0.05, 0.2),
}
SPIKE_MARGIN = 1e-4


def normal(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    return {}


def cycle(like: np.ndarray, period: int) -> np.ndarray:
    return np.sin(2 * np.pi * np.arange(len(like)) / period)[:, None]


def weather(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    noise = given["temperature"]
    return {
        "precipitation": rng.exponential(3, noise.shape),
        "temperature": 3 + 10 * cycle(noise, 365) + 4 * noise,
        "demand": 2 + cycle(noise, 365) + rng.uniform(-1, 1, noise.shape),
        **{name: rng.uniform(*bounds, noise.shape[1]) for name, bounds in BASINS.items()},
    }


def sales(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    return {"y": np.exp(0.2 * cycle(given["y"], net.sizes["M"]) + 0.05 * given["y"])}


def currents(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    """Well over the threshold of steady firing, near which a spike's time is ill-conditioned."""
    return {"current": rng.uniform(12, 20, given["current"].shape[1:]) + given["current"]}


def gaps(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    return {"seen": given["seen"] > -1}


def tags(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    return {"tags": np.eye(net.sizes["Y"])[given["tags"].argmax(-1)]}


def clear_spikes(rng: np.random.Generator, net: Any, given: Arrays) -> Arrays:
    """No delay is near a whole number and no potential near the threshold, so that rounding flips neither."""
    K, shape = net.sizes["K"], given["D"].shape
    D = logit((rng.integers(K, size=shape) + rng.uniform(0.1, 0.9, shape)) / K)
    W, x = 3 * given["W"], (given["x"] > 1).astype(np.float32)
    potentials = srngen.compile(net.spec.with_outputs(["v"]), net.sizes, "numpy")
    while True:
        v = potentials({"W": W, "D": D}, {"x": x})[0]["v"]
        if not (close := (abs(v - 1) < SPIKE_MARGIN).any((0, 1))).any():
            return {"W": W, "D": D, "x": x}
        W[close] *= 1.01
