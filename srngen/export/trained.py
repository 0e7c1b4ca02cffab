"""Trained weights from a safetensors file: one of `save_weights`, or the `state_dict` of a Layer."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from srngen.errors import InputError
from srngen.export.build import Build
from srngen.learn.weights import names_by_key

# A bfloat16 is the upper half of a float32.
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_TYPES |= {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)}


class Trained(NamedTuple):
    params: dict[str, np.ndarray]
    # The file's other keys.
    unused: list[str]


def read_trained(path: Path, build: Build) -> Trained:
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read weights from {path}, as a safetensors file: {error}") from error
    names = build.spec.params
    keys = _keys(path, names, tensors)
    faults = [f"{name} is missing" for name in names if name not in keys]
    misshapen = [
        f"{name} has shape {shape}, not {build.shapes[name]}"
        for name, key in keys.items()
        if (shape := tuple(tensors[key]["shape"])) != build.shapes[name]
    ]
    unused = sorted(tensors.keys() - keys.values())
    if faults or misshapen:
        others = f" It has {', '.join(map(repr, unused))}." if faults and unused else ""
        advice = _size_advice(path, build) if misshapen else ""
        raise InputError(
            f"{path} does not fit {build.spec.name}: {'; '.join(faults + misshapen)}.{others}{advice}"
        )
    return Trained({x: _array(tensors[keys[x]], build.dtype, f"{x} in {path}") for x in names}, unused)


def _keys(path: Path, names: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """The key of each Param that the file has. A Layer inside another module has a prefix, such as `amp.`."""
    saved = {name: key for key, name in names_by_key(names).items() if key in keys}
    prefixes = sorted({key[: key.rfind(".") + 1] for key in keys})
    layers = {prefix: _as_registered(names, prefix, keys) for prefix in prefixes}
    whole = [prefix for prefix, found in layers.items() if len(found) == len(names)]
    if len(saved) < len(names) and len(whole) > 1 and "" not in whole:
        places = ", ".join(map(repr, whole))
        raise InputError(f"{path} has these weights under each of {places}; save one Layer's state_dict.")
    return max([saved, *layers.values()], key=len)


def _as_registered(names: Iterable[str], prefix: str, keys: Collection[str]) -> dict[str, str]:
    """A Module takes no dot in a name, and adds underscores to one that it has a use for already."""
    found: dict[str, str] = {}
    for name in names:
        stem = prefix + name.replace(".", "_")
        free = [x for x in keys if x.startswith(stem) and not x[len(stem) :].strip("_")]
        if free := [x for x in free if x not in found.values()]:
            found[name] = min(free, key=len)
    return found


def _size_advice(path: Path, build: Build) -> str:
    with suppress(KeyError, TypeError, ValueError), safetensors.safe_open(path, framework="numpy") as file:
        saved = dict(json.loads(file.metadata()["sizes"]))
        if options := [f"--size {x}={size}" for x, size in saved.items() if build.sizes.get(x, size) != size]:
            return f" It was saved with {' '.join(options)}."
    return " If it was trained at other sizes, give them with --size." if build.sizes else ""


def _array(tensor: dict[str, Any], dtype: np.dtype, label: str) -> np.ndarray:
    if (kind := tensor["dtype"]) not in _TYPES:
        raise InputError(f"{label} has the type {kind}; save it as float32.")
    array = np.frombuffer(tensor["data"], _TYPES[kind]).reshape(tensor["shape"])
    if kind == "BF16":
        array = np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype)
    except FloatingPointError:
        raise InputError(f"{label} is too large for {dtype}; pass --dtype float64.") from None
