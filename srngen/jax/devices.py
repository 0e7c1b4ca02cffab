"""XLA's buffers as NumPy's or CuPy's arrays, with no copy. CuPy is imported only for the first on a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from srngen.bridge.task import Keyed
from srngen.errors import InputError

# DLPack's kinds of device.
_CPU, _CUDA = 1, 2


@contextmanager
def on_device(context: Any, groups: Sequence[Keyed]) -> Iterator[list[Keyed]]:
    """Dicts of buffers, the first not empty, as arrays. On a GPU, work then joins XLA's stream."""
    kind, number = next(iter(groups[0].values())).__dlpack_device__()
    if kind == _CPU:
        yield [{key: np.asarray(x) for key, x in group.items()} for group in groups]
    elif kind == _CUDA:
        cupy = _cupy()
        with cupy.cuda.Device(number), _joined(cupy, number, context.stream):
            yield [{key: cupy.asarray(x) for key, x in group.items()} for group in groups]
    else:
        raise InputError("srngen runs on the CPU and on NVIDIA's GPUs, and these arrays are on neither.")


def _cupy() -> Any:
    try:
        import cupy
    except ModuleNotFoundError as error:
        raise InputError(
            "Arrays on a GPU need CuPy: install srngen's cuda12 or cuda13 extra, to match JAX."
        ) from error
    return cupy


@cache
def _joined(cupy: Any, number: int, stream: int) -> Any:
    # Kept for good, since a CuPy Stream may destroy its handle when it is collected. XLA has few streams.
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
