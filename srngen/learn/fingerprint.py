"""What a spec computes, as a few numbers: the same however its equations are written, ordered or printed.

The spec runs from its initial state on weights and inputs that their names alone decide. Saved files hold
the results, so no draw here may ever change.
"""

import json
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from srngen.errors import SpecError
from srngen.language.index_sources import index_sources
from srngen.network import Network

# The size of each sequence's inputs, so that one or another reaches each branch. Two hold whole numbers.
_SCALES, _WHOLE = np.array([0.01, 0.1, 1, 2, 4, 10, 100, 1000]), [3, 4]
# Windows are 2, 2, 4, 8, ... steps long. Chaos then spoils only the late ones.
_MAX_WINDOWS, _MIN_STEPS = 17, 32
# Where float32 is this close to float64, rounding is far below the tolerance.
_STABLE, _TOLERANCE = 1e-4, 1e-9
# A network with more weights than this runs with its sizes divided, though not to below the smallest.
_MAX_WEIGHTS, _SMALLEST = 2**20, 64


class Fingerprint(NamedTuple):
    # For each output, by window of steps, by sign of the draws, and by sequence. NaN stands for any number.
    responses: dict[str, np.ndarray]
    divisor: int

    @staticmethod
    def of(net: Network) -> "Fingerprint":
        if net not in _known:
            weights = max(sum(math.prod(net.shapes[name]) for name in net.spec.params), _MAX_WEIGHTS)
            try:
                _known[net] = _measured(net, 2 ** math.ceil(math.log(weights / _MAX_WEIGHTS, 4)))
            except SpecError:
                # A slice or a reshape needs the sizes as they are.
                _known[net] = _measured(net, 1)
        return _known[net]

    @staticmethod
    def read(metadata: Mapping[str, str]) -> "Fingerprint":
        """One that is malformed raises a TypeError or a ValueError."""
        saved = dict(json.loads(metadata.get("fingerprint", "{}")))
        arrays = np.array(list(saved.values()), float)
        if saved and (arrays.shape[2:] != (2, len(_SCALES)) or arrays.shape[1] > _MAX_WINDOWS):
            raise ValueError(f"A fingerprint cannot have shape {arrays.shape}.")
        if (divisor := int(metadata.get("fingerprint_divisor", "1"))) < 1:
            raise ValueError(f"Sizes cannot be divided by {divisor}.")
        return Fingerprint(dict(zip(saved, arrays, strict=True)), divisor)

    def metadata(self) -> dict[str, str]:
        lists = {
            name: np.where(np.isnan(x), np.array(None), x).tolist() for name, x in self.responses.items()
        }
        return {
            "fingerprint": json.dumps(lists, separators=(",", ":")),
            "fingerprint_divisor": str(self.divisor),
        }

    def differing(self, net: Network) -> list[str]:
        """The saved outputs that this network's equations lack, or give other values."""
        saved = self.responses
        if (lacking := [name for name in saved if name not in net.spec.vars]) or not saved:
            return lacking
        try:
            probe = _probe(net, saved, self.divisor, "float64")
        except SpecError:
            return list(saved)
        found = _responses(probe, max(map(len, saved.values())))
        return [
            name
            for (name, expected), values in zip(saved.items(), found, strict=True)
            if not (np.isnan(expected) | np.isclose(values, expected, 0, _TOLERANCE)).all()
        ]


_known: WeakKeyDictionary[Network, Fingerprint] = WeakKeyDictionary()


def _measured(net: Network, divisor: int) -> Fingerprint:
    # A network that returns only its state is known by the Vars in that.
    names = list(net.interface.outputs or (name for name in net.interface.depths if name in net.spec.vars))
    probes = [_probe(net, names, divisor, dtype) for dtype in ("float64", "float32")]
    steps = _MIN_STEPS + sum(state.depth - 1 for state in probes[0].interface.states)
    fine, coarse = (_responses(x, min(math.ceil(math.log2(steps)), _MAX_WINDOWS)) for x in probes)
    kept = np.where(np.isfinite(fine) & np.isclose(fine, coarse, 0, _STABLE), fine.round(12), np.nan)
    return Fingerprint(dict(zip(names, kept, strict=True)), divisor)


def _probe(net: Network, outputs: Iterable[str], divisor: int, dtype: str) -> Network:
    """The same equations with these outputs, which need not be the spec's own."""
    sizes = {name: min(size, max(size // divisor, _SMALLEST)) for name, size in net.sizes.items()}
    return Network(net.spec, sizes, "numpy", dtype, outputs=list(outputs))


@np.errstate(all="ignore")
def _responses(probe: Network, windows: int) -> np.ndarray:
    spec, shapes = probe.spec, probe.shapes
    responses = np.empty((len(spec.outputs), windows, 2, len(_SCALES)))
    indices = [name for name, whole in index_sources(spec).items() if whole]
    # Positive draws keep within the domain of a logarithm or a root.
    for positive in 0, 1:
        params = {name: _weight(name, shapes[name], positive, probe.dtype) for name in spec.params}
        # Indices count from 0 in the signed draws, and from 1 in the positive ones.
        params |= {x: (_uniform(x, shapes[x]) > 0) + float(positive) for x in indices if x in params}
        statics, state = {name: _sequences(name, 1, shapes[name], positive)[0] for name in spec.statics}, None
        for window in range(windows):
            steps = 2 ** max(window, 1)
            inputs = {x: _sequences(f"{x} {window}", steps, shapes[x], positive) for x in spec.inputs}
            inputs |= statics
            inputs |= {x: np.floor(abs(inputs[x])) + positive for x in indices if x in inputs}
            outputs, state = probe(params, inputs, state, steps=steps, batch=len(_SCALES))
            responses[:, window, positive] = [_summary(outputs[var.name]) for var in spec.outputs]
    return responses


def _uniform(name: str, shape: tuple[int, ...], positive: int = 0) -> np.ndarray:
    # RandomState is the generator whose stream NumPy promises to keep.
    generator = np.random.RandomState(zlib.crc32(name.encode(errors="backslashreplace")))
    return generator.uniform(0 if positive else -1, 1, shape)


def _weight(name: str, shape: tuple[int, ...], positive: int, dtype: np.dtype) -> np.ndarray:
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
