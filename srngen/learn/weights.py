"""Weights as safetensors files, labelled with the spec and the sizes that they belong to."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from srngen.backends.base import Array
from srngen.errors import InputError
from srngen.language.loading import bundled, file_and_name
from srngen.learn.fingerprint import Fingerprint
from srngen.network import Network
from srngen.runtime.arrays import as_array, move
from srngen.writing import write_files

FORMAT_VERSION = "1"
_RESERVED_KEY = "__metadata__"


class Description(NamedTuple):
    """The first two arguments of `compile`."""

    spec: str
    sizes: dict[str, int]


def save_weights(path: str | os.PathLike[str], net: Network, params: Mapping[str, Array]) -> None:
    """Write all of `params`. If this fails or is interrupted, a file already at `path` stays as it was."""
    arrays = {name: move(as_array(value, f"params[{name!r}]"), np) for name, value in params.items()}
    if differences := list(_shape_differences(arrays, net)):
        raise InputError(f"These weights do not fit {net.spec.name}: {'; '.join(differences)}.")
    metadata = {"srngen_format": FORMAT_VERSION, "spec": _utf8(net.spec.name), "sizes": json.dumps(net.sizes)}
    # The weights matter more than their label.
    with suppress(MemoryError):
        metadata |= Fingerprint.of(net).metadata()
    tensors = {key: arrays[name] for key, name in names_by_key(net.spec.params).items()}
    write_files({Path(path): safetensors.numpy.save(tensors, metadata)})


def describe_weights(path: str | os.PathLike[str]) -> Description:
    """The name of the spec and the sizes that a file was saved from."""
    with _opened(path) as file:
        saved, _ = _labels(path, file)
    name, _ = file_and_name(saved.spec)
    # The weights may be named after their spec. They hold null bytes, so Python will not run them.
    if saved.spec not in bundled() and os.path.isfile(name) and not name.samefile(path):
        raise InputError(
            f"{path} names its spec {saved.spec!r}, a file that compile would run. "
            "Compile the spec that you mean, and call load_weights."
        )
    return saved


def load_weights(
    path: str | os.PathLike[str], net: Network, *, check_equations: bool = True
) -> dict[str, Array]:
    """The weights in a file, as `net.init` gives them: NumPy arrays of the network's dtype.

    `check_equations=False` takes them into a spec that has been edited since.
    """
    names = names_by_key(net.spec.params)
    with _opened(path) as file:
        saved, fingerprint = _labels(path, file)
        arrays = {names.get(key, key): file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    differences = [f"it was saved from {saved.spec}"] if saved.spec != _utf8(net.spec.name) else []
    differences += [
        f"{name} is {saved.sizes[name]} in the file and {size} here"
        for name, size in net.sizes.items()
        if saved.sizes.get(name, size) != size
    ]
    differences += _shape_differences(arrays, net)
    if differences:
        raise InputError(f"{path} does not fit {net.spec.name}: {'; '.join(differences)}.")
    if check_equations and (edit := _edit(saved, fingerprint, net)):
        raise InputError(
            f"{path} was saved from another {net.spec.name}, whose equations {edit}. Compile that spec by "
            "its path or, if you mean to change the equations, pass check_equations=False."
        )
    return {name: _converted(arrays[name], net.dtype, f"{name} in {path}") for name in net.spec.params}


def _labels(path: str | os.PathLike[str], file: Any) -> tuple[Description, Fingerprint]:
    metadata = file.metadata() or {}
    if "srngen_format" not in metadata:
        raise InputError(f"{path} is a safetensors file, but srngen did not write it.")
    if (version := metadata["srngen_format"]) != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; this srngen reads version {FORMAT_VERSION}.")
    try:
        description = Description(metadata["spec"], dict(json.loads(metadata["sizes"])))
        return description, Fingerprint.read(metadata)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged: its spec's name, sizes or fingerprint cannot be read."
        ) from error


def _edit(saved: Description, fingerprint: Fingerprint, net: Network) -> str:
    """How the saved spec's equations differ, as far as the file shows."""
    if not fingerprint.responses and (unknown := sorted(saved.sizes.keys() - net.sizes.keys())):
        return f"have a size {unknown[0]}"
    outputs = fingerprint.differing(net)
    return f"give other values for {', '.join(outputs)}" if outputs else ""


def _utf8(name: str) -> str:
    """A name from the file system may hold bytes that are not text."""
    return name.encode(errors="backslashreplace").decode()


def names_by_key(params: Collection[str]) -> dict[str, str]:
    """A Param's name is its key, unless the format cannot take that."""
    names = {name: name for name in params if name == _utf8(name) != _RESERVED_KEY}
    for name in sorted(set(params) - names.keys()):
        key = f"{_utf8(name)}_"
        while key in names:
            key += "_"
        names[key] = name
    return names


def _converted(array: np.ndarray, dtype: np.dtype, label: str) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return as_array(array, label).astype(dtype)
    except FloatingPointError:
        raise InputError(f'{label} is too large for {dtype}; compile with dtype="float64".') from None


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read weights from {path}: {error}") from error


def _shape_differences(arrays: Mapping[str, np.ndarray], net: Network) -> Iterator[str]:
    for name in sorted({*arrays, *net.spec.params}):
        if name not in arrays:
            yield f"{name} is missing"
        elif name not in net.spec.params:
            yield f"{name} is not among its weights"
        else:
            batch = arrays[name].shape[:1] if name in net.per_sequence else ()
            if arrays[name].shape != (shape := batch + net.shapes[name]):
                yield f"{name} has shape {arrays[name].shape}, not {shape}"
