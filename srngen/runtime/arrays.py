"""NumPy and CuPy arrays, and moving between them."""

import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends.base import Array, Arrays
from srngen.errors import InputError


def on_gpu(value: Any) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("cupy")


def module_of(array: Array) -> ModuleType:
    return sys.modules["cupy"] if on_gpu(array) else np


def locate(groups: Iterable[Any]) -> tuple[int | None, ModuleType]:
    """The first GPU that any array in some dicts is on, and the kind of the first array."""
    if "cupy" not in sys.modules:
        return None, np
    arrays = [array for group in groups if isinstance(group, Mapping) for array in group.values()]
    return next(((array.device.id, module_of(arrays[0])) for array in arrays if on_gpu(array)), (None, np))


def as_array(value: Any, label: str) -> Array:
    """An array of real numbers, of whichever kind it is already."""
    try:
        array = value if on_gpu(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{label} is not an array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{label} must hold real numbers, not {array.dtype if array.ndim else repr(value)}.")
    return array


def move(array: Array, xp: ModuleType, dtype: Any = None) -> Array:
    """A contiguous array of this kind and dtype; the same one, if it is so already."""
    if xp is np:
        array = array.get() if on_gpu(array) else array
    elif on_gpu(array):
        # CuPy would copy it without waiting for the other GPU to have written it.
        if (own := array.device.id) != (current := xp.cuda.runtime.getDevice()):
            raise InputError(
                f"An array of shape {array.shape} is on GPU {own}, and this call runs on GPU {current}."
            )
    elif xp.cuda.pinned_memory.is_memory_pinned(array.ctypes.data):
        # The GPU would read it only when the stream gets there, by when the caller may have refilled it.
        array = array.copy()
    return xp.asarray(array, dtype=dtype, order="C")


def move_all(arrays: Arrays, xp: ModuleType) -> Arrays:
    """Move a dict of arrays to `xp`. They must be all NumPy's or all CuPy's."""
    if type(next(iter(arrays.values()), None)) is xp.ndarray:
        return arrays
    return {name: move(array, xp) for name, array in arrays.items()}


def add_into(totals: Arrays, more: Arrays) -> None:
    for name, array in more.items():
        if name in totals:
            totals[name] += array
        else:
            totals[name] = array


def counting(xp: ModuleType, start: int, stop: int, axes: int) -> Array:
    """A range along a first axis, in front of so many axes of size 1."""
    return xp.arange(start, stop).reshape(-1, *[1] * axes)
