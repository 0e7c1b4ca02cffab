"""Sparse products in PyTorch. Autograd's own would transpose the matrix again at every step."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from benchmarks.equations.ops import Product


@lru_cache(maxsize=1)
def layouts(columns: Tensor) -> tuple[Tensor, ...]:
    """The matrix's row starts and columns, those of its transpose, and the order of the latter's values."""
    (n, k), flat = columns.shape, columns.int().ravel()
    ordered, order = flat.sort(stable=True)
    rows = torch.arange(n + 1, dtype=torch.int32, device=flat.device)
    return rows * k, flat, torch.searchsorted(ordered, rows).int(), (order // k).int(), order


def times(matrix: Tensor, v: Tensor) -> Tensor:
    return (matrix @ v[:, 0])[:, None] if v.shape[1] == 1 else matrix @ v.contiguous()


def product(values: Tensor, columns: Tensor, transposed: bool) -> Product:
    starts, flat, other_starts, rows, order = layouts(columns)
    entries, size = values.detach().ravel(), (len(values), len(values))
    matrix = torch.sparse_csr_tensor(starts, flat, entries, size, check_invariants=False)
    transpose = torch.sparse_csr_tensor(other_starts, rows, entries[order], size, check_invariants=False)
    there, back = (transpose, matrix) if transposed else (matrix, transpose)

    class Times(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, values: Tensor, v: Tensor) -> Tensor:
            ctx.save_for_backward(v)
            return times(there, v)

        @staticmethod
        def backward(ctx: Any, d: Tensor) -> tuple[Tensor | None, Tensor]:
            (v,), d_values = ctx.saved_tensors, None
            if ctx.needs_input_grad[0]:
                left, right = (v, d) if transposed else (d, v)
                d_values = torch.sparse.sampled_addmm(matrix, left, right.T, beta=0).values().view_as(values)
            return d_values, times(back, d)

    return lambda v: Times.apply(values, v)
