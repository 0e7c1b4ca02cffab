"""NumPy and CuPy arrays, and moving between them."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends.base import Array, Arrays
from srngen.errors import InputError


def on_gpu(value: Any) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("cupy")


def module_of(array: Array) -> ModuleType:
    return sys.modules["cupy"] if on_gpu(array) else np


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
    return xp.asarray(array.get() if xp is np and on_gpu(array) else array, dtype=dtype, order="C")


def move_all(arrays: Arrays, xp: ModuleType) -> Arrays:
    return {name: array if module_of(array) is xp else move(array, xp) for name, array in arrays.items()}


def add_into(totals: Arrays, more: Arrays) -> None:
    for name, array in more.items():
        if name in totals:
            totals[name] += array
        else:
            totals[name] = array
