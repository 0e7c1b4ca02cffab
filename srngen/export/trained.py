"""Trained weights from a safetensors file: one of `save_weights`, or the `state_dict` of a Layer."""

from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from srngen.errors import InputError
from srngen.export.build import Build
from srngen.language.declarations import attribute_names
from srngen.learn.weights import (
    Remedies,
    WeightsFile,
    names_by_key,
    open_weights,
    shape_differences,
)
from srngen.network import Network

_REMEDIES = Remedies("pass --no-check-equations", "pass --dtype float64", "--size {}={}")


class Trained(NamedTuple):
    params: dict[str, np.ndarray]
    # The file's other keys.
    unused: list[str]


def read_trained(path: Path, build: Build, check_equations: bool = True) -> Trained:
    """A file that srngen wrote has to pass the checks of `load_weights`."""
    net = Network(build.spec, build.sizes, "numpy", build.dtype.name)
    with open_weights(path, _REMEDIES) as file:
        keys = file.checked_keys(net, check_equations) if file.is_labelled else _fitting_keys(file, net)
        params = file.arrays(keys, net.dtype)
    if spoilt := [name for name, array in params.items() if np.isnan(array).any()]:
        raise InputError(f"{path} has NaN in {', '.join(spoilt)}. Did the training diverge?")
    return Trained(params, sorted(file.shapes.keys() - keys.values()))


def _fitting_keys(file: WeightsFile, net: Network) -> dict[str, str]:
    """The key of each Param. A Layer inside another module has a prefix, such as `amp.`."""
    names, shapes = net.spec.params, file.shapes

    def faults(keys: dict[str, str]) -> list[str]:
        return list(shape_differences({name: shapes[key] for name, key in keys.items()}, net))

    plain = {name: key for key, name in names_by_key(names).items() if key in shapes}
    prefixes = sorted({key[: key.rfind(".") + 1] for key in shapes})
    layers = {prefix: _as_registered(names, prefix, shapes) for prefix in prefixes}
    fitting = [prefix for prefix, keys in layers.items() if not faults(keys)]
    if faults(plain) and len(fitting) > 1 and "" not in fitting:
        raise InputError(
            f"{file.path} has these weights under each of {', '.join(map(repr, fitting))}; "
            "save one Layer's state_dict."
        )
    best = min([plain, *layers.values()], key=lambda keys: (-len(keys), len(faults(keys))))
    if differences := faults(best):
        unused = sorted(shapes.keys() - best.values())
        others = f" It has {', '.join(map(repr, unused))}." if unused and len(best) < len(names) else ""
        resized = net.sizes and any(shapes[key] != net.shapes[name] for name, key in best.items())
        advice = " If it was trained at other sizes, give them with --size." if resized else ""
        raise file.misfit(net, differences, others + advice)
    return best


def _as_registered(names: Iterable[str], prefix: str, keys: Collection[str]) -> dict[str, str]:
    """As a Layer does, each Param in turn takes the first of its spellings that is free."""
    found: dict[str, str] = {}
    longest = max(map(len, keys))
    for name in names:
        spellings = (prefix + x for x in islice(attribute_names(name), longest))
        if key := next((x for x in spellings if x in keys and x not in found.values()), None):
            found[name] = key
    return found
