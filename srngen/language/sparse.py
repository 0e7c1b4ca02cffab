"""Products with a sparse constant, rewritten as gathers and sums over its non-zeros."""

from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
import sympy

from srngen.errors import SpecError
from srngen.language import limits
from srngen.language.composite import alike
from srngen.language.expressions import shape_of
from srngen.language.functions import broadcast_to
from srngen.language.indexing import take
from srngen.language.operations import concat
from srngen.language.reductions import total
from srngen.language.rewriting import Rewrite
from srngen.language.sizes import show
from srngen.language.tensors import Constant, Einsum, Elementwise, Gradient, Tensor

# Rows share a bucket while padding adds at most this share to their non-zeros, or this few elements.
_PADDING, _FEW = 0.12, 256
# Padding reads this many zeros in turn. The adjoint adds to them, and would wait for a single one.
_ZEROS = 16


class Entries(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Sparse(Constant):
    """A matrix that is made dense only if something other than a product reads it."""

    entries: Entries

    @property
    def array(self) -> np.ndarray:  # type: ignore[override]
        if self.shape[0] * self.shape[1] > limits.DENSIFIED:
            mistake = f"{show(self)} is used as a dense matrix; the limit is {limits.DENSIFIED:,} elements."
            raise SpecError(mistake, self.where, "Use it only in products, and do the rest in SciPy.")
        dense = np.zeros(tuple(map(int, self.shape)))
        dense[self.entries.rows, self.entries.columns] = self.entries.values
        return dense


class SparseProducts(Rewrite):
    def __init__(self, parts: Iterable[sympy.Basic]) -> None:
        super().__init__()
        self.variables = [part.operands[1] for part in parts if isinstance(part, Gradient)]

    def made(self, part: sympy.Basic) -> sympy.Basic:
        part = super().made(part)
        if not isinstance(part, Einsum):
            return part
        terms = list(zip(part.operands, part.inputs, strict=True))
        while fewer := self._without_a_matrix(terms, part.output):
            terms = fewer
        if len(terms) == len(part.operands):
            return part
        operands, inputs = zip(*terms, strict=True)
        return part.rewritten(part.shape, operands=operands, inputs=inputs, arguments=part.shown)

    def _without_a_matrix(
        self, terms: list[tuple[sympy.Expr, str]], output: str
    ) -> list[tuple[sympy.Expr, str]] | None:
        """The terms of an einsum, with a sparse matrix applied to the one operand that it is summed with."""
        every = output + "".join(letters for _, letters in terms)
        for position, (matrix, own) in enumerate(terms):
            if len(set(own)) != 2 or not (found := self._sparse(matrix)):
                continue
            (entries, scale), others = found, terms[:position] + terms[position + 1 :]
            for summed, kept in permutations(own):
                for place, (v, letters) in enumerate(others):
                    if summed in letters and kept not in letters and every.count(summed) == 2:
                        oriented = entries if kept == own[0] else _transposed(entries)
                        rows = int(shape_of(matrix)[own.index(kept)])
                        applied = _product(oriented, rows, v, letters.index(summed))
                        others[place] = scale * applied, letters.replace(summed, kept)
                        return others
        return None

    def _sparse(self, value: sympy.Expr) -> tuple[Entries, sympy.Expr] | None:
        """The entries and the scalar, if this is a multiple of a sparse constant or of its transpose."""
        shaped = [factor for factor in sympy.Mul.make_args(value) if shape_of(factor)]
        if len(shaped) != 1 or any(alike(shaped[0], variable) for variable in self.variables):
            return None
        (matrix,), scale = shaped, sympy.Mul(*(x for x in sympy.Mul.make_args(value) if x not in shaped))
        if isinstance(matrix, Sparse):
            return matrix.entries, scale
        if isinstance(matrix, Elementwise) and shape_of(matrix.operands[0]) == matrix.shape:
            turned = False
        elif isinstance(matrix, Einsum) and len(matrix.inputs) == 1 and len(matrix.inputs[0]) == 2:
            turned = matrix.output != matrix.inputs[0]
        else:
            return None
        if len(matrix.shape) != 2 or not (inner := self._sparse(matrix.operands[0])):
            return None
        return _transposed(inner[0]) if turned else inner[0], scale * inner[1]


def _transposed(entries: Entries) -> Entries:
    return Entries(entries.columns, entries.rows, entries.values)


def _product(entries: Entries, count: int, v: sympy.Expr, axis: int) -> Tensor:
    """A matrix of `count` rows, applied along one axis of v. A gather is faster than a scatter."""
    shape, by_row = shape_of(v), np.lexsort((entries.columns, entries.rows))
    lengths = np.bincount(entries.rows, minlength=count)
    starts = lengths.cumsum() - lengths
    # Padding reads zeros after the end of v, since 0 times any of its elements could be NaN.
    columns = np.append(entries.columns[by_row], int(shape[axis]))
    values = np.append(entries.values[by_row], 0)
    padded = concat(v, broadcast_to(sympy.S.Zero, (*shape[:axis], _ZEROS, *shape[axis + 1 :])), axis=axis)
    sums, buckets = [], list(_buckets(lengths))
    for rows in buckets:
        slots = np.arange(max(lengths[rows].max(), 1))[:, None]
        places = np.where(slots < lengths[rows], starts[rows] + slots, -1)
        weights = Constant.of(values[places].reshape(*places.shape, *[1] * (len(shape) - axis - 1)))
        index = columns[places] + (places < 0) * (np.arange(places.size).reshape(places.shape) % _ZEROS)
        sums.append(total(weights * take(padded if places.min() < 0 else v, index, axis), axis))
    if len(sums) == 1:
        return sums[0]
    return take(concat(*sums, axis=axis), np.argsort(np.concatenate(buckets)), axis)


def _buckets(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """The rows, in groups of about one length."""
    rows = np.argsort(-lengths, kind="stable")
    while rows.size:
        costs = np.maximum(lengths[rows], 1)
        fits = costs[0] * np.arange(1, rows.size + 1) <= costs.cumsum() * (1 + _PADDING) + _FEW
        bucket, rows = np.split(rows, [np.flatnonzero(fits)[-1] + 1])
        yield np.sort(bucket)
