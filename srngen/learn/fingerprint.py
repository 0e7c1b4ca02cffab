"""What a spec computes, as a few numbers: the same however its equations are written, ordered or printed.

The spec runs from its initial state on weights and inputs that their names alone decide. Saved files hold
the results, so no draw here may ever change.
"""

import math
import zlib
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

import numpy as np

from srngen.language import Recurrence
from srngen.network import Network

# For each output, by window of steps, by sign of the draws, and by sequence. None stands for any number.
Fingerprint = dict[str, list[list[list[float | None]]]]

# The size of each sequence's inputs, so that one or another reaches each branch. Two hold whole numbers.
_SCALES, _WHOLE = np.array([0.01, 0.1, 1, 2, 4, 10, 100, 1000]), [3, 4]
# Windows are 2, 2, 4, 8, ... steps long. Chaos then spoils only the late ones.
_MOST_WINDOWS, _FEWEST_STEPS = 17, 32
# Where float32 is this close to float64, rounding is far below the tolerance.
_STABLE, _TOLERANCE = 1e-4, 1e-9

_known: WeakKeyDictionary[Network, Fingerprint] = WeakKeyDictionary()


def fingerprint(net: Network) -> Fingerprint:
    if net not in _known:
        steps = _FEWEST_STEPS + sum(state.depth - 1 for state in net.signature.states)
        windows = min(math.ceil(math.log2(steps)), _MOST_WINDOWS)
        names = [var.name for var in net.spec.outputs]
        fine, coarse = (_responses(net, names, windows, dtype) for dtype in ("float64", "float32"))
        kept = np.where(
            np.isfinite(fine) & np.isclose(fine, coarse, 0, _STABLE), fine.round(12), np.array(None)
        )
        _known[net] = dict(zip(names, kept.tolist(), strict=True))
    return _known[net]


def parsed(saved: Mapping[str, object]) -> dict[str, np.ndarray]:
    """From JSON. One that is malformed raises a TypeError or a ValueError."""
    arrays = np.array(list(dict(saved).values()), float)
    if saved and (arrays.shape[2:] != (2, len(_SCALES)) or arrays.shape[1] > _MOST_WINDOWS):
        raise ValueError(f"A fingerprint cannot have shape {arrays.shape}.")
    return dict(zip(saved, arrays, strict=True))


def differing(saved: Mapping[str, np.ndarray], net: Network) -> list[str]:
    """The saved outputs that this network's equations lack, or give other values."""
    if (lacking := [name for name in saved if name not in net.spec.vars]) or not saved:
        return lacking
    found = _responses(net, saved, max(map(len, saved.values())), "float64")
    return [
        name
        for (name, expected), values in zip(saved.items(), found, strict=True)
        if not (np.isnan(expected) | np.isclose(values, expected, 0, _TOLERANCE)).all()
    ]


@np.errstate(all="ignore")
def _responses(net: Network, names: Iterable[str], windows: int, dtype: str) -> np.ndarray:
    spec = object.__new__(Recurrence)
    vars(spec).update(vars(net.spec), outputs=tuple(net.spec.vars[name] for name in names))
    probe = Network(spec, net.sizes, "numpy", dtype)
    responses = np.empty((len(spec.outputs), windows, 2, len(_SCALES)))
    # Positive draws keep within the domain of a logarithm or a root.
    for positive in 0, 1:
        params, state = {name: _weight(name, net.shapes[name], positive, dtype) for name in spec.params}, None
        statics = {name: _sequences(name, 1, net.shapes[name], positive)[0] for name in spec.statics}
        for window in range(windows):
            steps = 2 ** max(window, 1)
            inputs = {x: _sequences(f"{x} {window}", steps, net.shapes[x], positive) for x in spec.inputs}
            outputs, state = probe(params, inputs | statics, state, steps=steps, batch=len(_SCALES))
            responses[:, window, positive] = [_summary(outputs[var.name]) for var in spec.outputs]
    return responses


def _uniform(name: str, shape: tuple[int, ...], positive: int = 0) -> np.ndarray:
    # RandomState is the generator whose stream NumPy promises to keep.
    generator = np.random.RandomState(zlib.crc32(name.encode(errors="backslashreplace")))
    return generator.uniform(0 if positive else -1, 1, shape)


def _weight(name: str, shape: tuple[int, ...], positive: int, dtype: str) -> np.ndarray:
    weight = _uniform(name, shape, positive)
    weight /= math.prod(shape[1:]) ** (1 if positive else 0.5)
    return weight.astype(dtype, copy=False)


def _sequences(name: str, steps: int, shape: tuple[int, ...], positive: int) -> np.ndarray:
    values = _uniform(name, (steps, len(_SCALES), math.prod(shape)), positive) * _SCALES[:, None]
    values[:, _WHOLE] = values[:, _WHOLE].round()
    return values.reshape(steps, len(_SCALES), *shape)


def _summary(output: np.ndarray) -> np.ndarray:
    """One number for each sequence, to which every element adds, however large the others are."""
    elements = np.arcsinh(output.swapaxes(0, 1).reshape(len(_SCALES), -1), dtype=float)
    return elements @ _uniform("", elements.shape[1:]) / elements.shape[1] ** 0.5
