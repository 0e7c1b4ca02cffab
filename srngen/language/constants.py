"""Tensors that an array or the sizes alone decide."""

from contextlib import suppress
from typing import Any

import numpy as np
import sympy

from srngen.errors import SpecError
from srngen.language.functions import as_tensor, named
from srngen.language.indexing import counted, take
from srngen.language.indices import as_index
from srngen.language.operations import unpacked
from srngen.language.reductions import guard
from srngen.language.sizes import as_shape, as_size
from srngen.language.source import here
from srngen.language.sparse import Entries, Sparse
from srngen.language.tensors import Arange, Constant, Elementwise, Tensor


def constant(array: Any) -> Tensor:
    """A copy of an array, or of a SciPy sparse matrix, whose products then cost its non-zeros."""
    sparse = hasattr(array, "tocoo")
    if not sparse or array.ndim != 2:
        array, sparse = _numbers(array.toarray() if sparse else array), False
    if array.dtype.kind == "c":
        return as_tensor(constant(array.real) + sympy.I * constant(array.imag))
    if not sparse:
        return Constant.of(array)
    matrix = array.tocoo(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = Entries(matrix.row.astype(int), matrix.col.astype(int), matrix.data.astype(float))
    return Sparse.holding(matrix.shape, entries, entries=entries)


def _numbers(value: Any) -> np.ndarray:
    with suppress(TypeError, ValueError, RuntimeError):
        array = np.asarray(value)
        # SymPy's numbers arrive as objects.
        if array.dtype == object:
            array = np.vectorize(complex, [complex])(array)
            array = array if array.imag.any() else array.real
        if array.dtype.kind in "biufc" and not np.ma.is_masked(value):
            return array
    mistake = f"constant takes an array of numbers, and this {type(value).__name__} is not one."
    raise SpecError(mistake, here(), "For one that depends on sizes, use zeros, eye and arange.")


def zeros(*shape: Any) -> Tensor:
    """A tensor of zeros."""
    sizes = as_shape(unpacked(shape))
    value = Elementwise.make(sizes, operands=(sympy.S.Zero,), notation="{}")
    return named(value, "zeros", *sizes) if sizes else value


def arange(start: Any, stop: Any = None, step: int = 1) -> Tensor:
    """0, 1, ..., n - 1 as `arange(n)`; or from `start`, short of `stop`."""
    given = [start] if stop is None else [start, stop, *[step] * (step != 1)]
    first, end = map(as_size, (0, start) if stop is None else (start, stop))
    return named(first + step * Arange.of(counted(end - first, step)), "arange", *given)


def eye(n: Any, m: Any = None) -> Tensor:
    """The identity matrix, with `m` columns if that is given."""
    diagonal = sympy.Eq(Arange.of(n)[:, None], Arange.of(n if m is None else m))
    return named(guard((1, diagonal), (0, True)), "eye", *[n, m][: 1 + (m is not None)])


def one_hot(index: Any, n: Any) -> Tensor:
    """`take(eye(n), index)`: a last axis of size n, which is 1 at the index."""
    index, places = as_index(index, "one_hot"), Arange.of(n)
    # This is NaN where the index is out of range.
    place = take(places, index)[..., None]
    return named(guard((1, sympy.Eq(place, places)), (0, place >= 0), (place, True)), "one_hot", index, n)
