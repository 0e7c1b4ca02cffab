"""Weights as safetensors files, labelled with the spec and the sizes that they belong to."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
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
_NUMPY_TYPES = {"BOOL", "F16", "F32", "F64", *(f"{kind}{bits}" for kind in "IU" for bits in (8, 16, 32, 64))}


class Description(NamedTuple):
    """The first two arguments of `compile`."""

    spec: str
    sizes: dict[str, int]


class Remedies(NamedTuple):
    """How an error tells its reader to take other equations, to use float64, and to set a size."""

    edited: str = "pass check_equations=False"
    too_large: str = 'compile with dtype="float64"'
    size: str = ""


def save_weights(path: str | os.PathLike[str], net: Network, params: Mapping[str, Array]) -> None:
    """Write all of `params`. If this fails or is interrupted, a file already at `path` stays as it was."""
    arrays = {name: move(as_array(value, f"params[{name!r}]"), np) for name, value in params.items()}
    if differences := list(shape_differences({name: x.shape for name, x in arrays.items()}, net)):
        raise InputError(f"These weights do not fit {net.spec.name}: {'; '.join(differences)}.")
    metadata = {"srngen_format": FORMAT_VERSION, "spec": _utf8(net.spec.name), "sizes": json.dumps(net.sizes)}
    # The weights matter more than their label.
    with suppress(MemoryError):
        metadata |= Fingerprint.of(net).metadata()
    tensors = {key: arrays[name] for key, name in names_by_key(net.spec.params).items()}
    write_files({Path(path): safetensors.numpy.save(tensors, metadata)})


def describe_weights(path: str | os.PathLike[str]) -> Description:
    """The name of the spec and the sizes that a file was saved from."""
    with open_weights(path, Remedies()) as file:
        saved, _ = file.labels()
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
    with open_weights(path, Remedies()) as file:
        return file.arrays(file.checked_keys(net, check_equations), net.dtype)


class WeightsFile:
    """An open safetensors file, whoever wrote it."""

    def __init__(self, path: str | os.PathLike[str], file: Any, remedies: Remedies) -> None:
        self.path, self._file, self._remedies, self._metadata = path, file, remedies, file.metadata() or {}
        self.is_labelled = "srngen_format" in self._metadata
        self.shapes = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118

    def labels(self) -> tuple[Description, Fingerprint]:
        path, metadata = self.path, self._metadata
        if not self.is_labelled:
            raise InputError(f"{path} is a safetensors file, but srngen did not write it.")
        if (version := metadata["srngen_format"]) != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}; this srngen reads version {FORMAT_VERSION}."
            )
        try:
            description = Description(metadata["spec"], dict(json.loads(metadata["sizes"])))
            return description, Fingerprint.read(metadata)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged: its spec's name, sizes or fingerprint cannot be read."
            ) from error

    def checked_keys(self, net: Network, check_equations: bool) -> dict[str, str]:
        """The key of each Param, if the labels and the shapes are those of this network."""
        (saved, fingerprint), names = self.labels(), names_by_key(net.spec.params)
        sizes = {x: saved.sizes[x] for x, size in net.sizes.items() if saved.sizes.get(x, size) != size}
        differences = [f"it was saved from {saved.spec}"] if saved.spec != _utf8(net.spec.name) else []
        differences += [f"{x} is {size} in the file and {net.sizes[x]} here" for x, size in sizes.items()]
        differences += shape_differences({names.get(key, key): x for key, x in self.shapes.items()}, net)
        if differences:
            options = " ".join(self._remedies.size.format(*x) for x in sizes.items()).strip()
            raise self.misfit(net, differences, f" It was saved with {options}." if options else "")
        if check_equations and (edit := _edit(saved, fingerprint, net)):
            raise InputError(
                f"{self.path} was saved from another {net.spec.name}, whose equations {edit}. Compile that "
                f"spec by its path or, if you mean to change the equations, {self._remedies.edited}."
            )
        keys = {name: key for key, name in names.items()}
        return {name: keys[name] for name in net.spec.params}

    def misfit(self, net: Network, differences: list[str], advice: str) -> InputError:
        return InputError(f"{self.path} does not fit {net.spec.name}: {'; '.join(differences)}.{advice}")

    def arrays(self, keys: Mapping[str, str], dtype: np.dtype) -> dict[str, np.ndarray]:
        return {name: self._converted(key, dtype, f"{name} in {self.path}") for name, key in keys.items()}

    def _converted(self, key: str, dtype: np.dtype, label: str) -> np.ndarray:
        if (kind := self._file.get_slice(key).get_dtype()) == "BF16":
            # NumPy lacks this type, which is the upper half of a float32.
            bits = np.frombuffer(self._raw[key]["data"], "<u2").astype(np.uint32) << np.uint32(16)
            array = bits.view(np.float32).reshape(self.shapes[key])
        elif kind in _NUMPY_TYPES:
            array = self._file.get_tensor(key)
        else:
            raise InputError(f"{label} has the type {kind}; save it as float32.")
        try:
            with np.errstate(over="raise"):
                return array.astype(dtype)
        except FloatingPointError:
            raise InputError(f"{label} is too large for {dtype}; {self._remedies.too_large}.") from None

    @cached_property
    def _raw(self) -> dict[str, dict[str, Any]]:
        return dict(safetensors.deserialize(Path(self.path).read_bytes()))


@contextmanager
def open_weights(path: str | os.PathLike[str], remedies: Remedies) -> Iterator[WeightsFile]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(safetensors.safe_open(path, framework="numpy"))
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read weights from {path}: {error}") from error
        yield WeightsFile(path, file, remedies)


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


def shape_differences(shapes: Mapping[str, tuple[int, ...]], net: Network) -> Iterator[str]:
    for name in sorted({*shapes, *net.spec.params}):
        if name not in shapes:
            yield f"{name} is missing"
        elif name not in net.spec.params:
            yield f"{name} is not among its weights"
        else:
            batch = shapes[name][:1] if name in net.per_sequence else ()
            if shapes[name] != (shape := batch + net.shapes[name]):
                yield f"{name} has shape {shapes[name]}, not {shape}"
