"""Weights as safetensors files, labelled with the spec and the sizes that they belong to."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from srngen.backends.base import Array
from srngen.errors import InputError
from srngen.network import Network
from srngen.runtime.arrays import move

FORMAT_VERSION = "1"


class Description(NamedTuple):
    """The first two arguments of `compile`."""

    spec: str
    sizes: dict[str, int]


def save_weights(path: str | os.PathLike[str], net: Network, params: Mapping[str, Array]) -> None:
    """Write all of `params`. If this fails or is interrupted, a file already at `path` stays as it was."""
    arrays = {name: move(value, np) for name, value in params.items()}
    if differences := list(_shape_differences(arrays, net)):
        raise InputError(f"These weights do not fit {net.spec.name}: {'; '.join(differences)}.")
    metadata = {"srngen_format": FORMAT_VERSION, "spec": net.spec.name, "sizes": json.dumps(net.sizes)}
    target = Path(path).resolve()
    try:
        with TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(safetensors.numpy.save(arrays, metadata))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def describe_weights(path: str | os.PathLike[str]) -> Description:
    """The name of the spec and the sizes that a file was saved from."""
    with _opened(path) as file:
        metadata = file.metadata() or {}
    if "srngen_format" not in metadata:
        raise InputError(f"{path} is a safetensors file, but srngen did not write it.")
    if (version := metadata["srngen_format"]) != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; this srngen reads version {FORMAT_VERSION}.")
    try:
        return Description(metadata["spec"], dict(json.loads(metadata["sizes"])))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: its spec's name or sizes cannot be read.") from error


def load_weights(path: str | os.PathLike[str], net: Network) -> dict[str, Array]:
    """The weights in a file, as `net.init` gives them: NumPy arrays of the network's dtype."""
    saved = describe_weights(path)
    with _opened(path) as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    differences = [f"it was saved from {saved.spec}"] if saved.spec != net.spec.name else []
    differences += [
        f"{name} is {saved.sizes[name]} in the file and {size} here"
        for name, size in net.sizes.items()
        if saved.sizes.get(name, size) != size
    ]
    differences += _shape_differences(arrays, net)
    if differences:
        raise InputError(f"{path} does not fit {net.spec.name}: {'; '.join(differences)}.")
    return {name: arrays[name].astype(net.dtype) for name in net.spec.params}


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read weights from {path}: {error}") from error


def _shape_differences(arrays: Mapping[str, np.ndarray], net: Network) -> Iterator[str]:
    for name in sorted({*arrays, *net.spec.params}):
        if name not in arrays:
            yield f"{name} is missing"
        elif name not in net.spec.params:
            yield f"{name} is not among its weights"
        elif arrays[name].shape != net.shapes[name]:
            yield f"{name} has shape {arrays[name].shape}, not {net.shapes[name]}"
