"""Sums of products as calls to BLAS. NumPy's einsum, and its sums along short axes, are far slower."""

import math
from collections.abc import Mapping
from typing import NamedTuple

# An axis is a Contract's label, or "T" or "B", whose lengths generated code knows by those names.
Axes = tuple[int | str, ...]


class Matmul(NamedTuple):
    """What to write after each operand, and after their product, for matmul to compute a contraction."""

    left: str
    right: str
    result: str
    batched: bool
    transposed: bool


def as_matmul(left: Axes, right: Axes, output: Axes, sizes: Mapping[int, int], order: Axes) -> Matmul:
    """Axes that are merged into one keep the order in which `order` first lists them."""
    axes = tuple(dict.fromkeys(order))
    batch = tuple(axis for axis in output if axis in left and axis in right)
    rows = tuple(axis for axis in axes if axis not in right)
    columns = tuple(axis for axis in axes if axis not in left)
    summed = tuple(axis for axis in axes if axis not in output)

    def length(group: Axes) -> str:
        fixed = math.prod(sizes[axis] for axis in group if isinstance(axis, int))
        named = [axis for axis in group if isinstance(axis, str)]
        return " * ".join(named if named and fixed == 1 else [*named, str(fixed)])

    def groups(first: Axes, second: Axes) -> list[Axes]:
        # A stack of matrices keeps both of their axes; a lone vector stays a vector.
        return [*zip(batch), first, second] if batch else [group for group in (first, second) if group]

    def reshaped(into: list[Axes]) -> str:
        return f".reshape({', '.join(map(length, into))})"

    def matrices(given: Axes, first: Axes, second: Axes) -> str:
        if not batch and given == second + first != first + second:
            return matrices(given, second, first) + ".T"
        merged = groups(first, second)
        return _transposed(given, batch + first + second) + reshaped(merged) * _regroups(merged)

    found = batch + rows + columns
    result = reshaped([*zip(found)]) * _regroups(groups(rows, columns)) + _transposed(found, output)
    operands = matrices(left, rows, summed), matrices(right, summed, columns)
    return Matmul(*operands, result, batched=bool(batch), transposed=found != output)


def _regroups(groups: list[Axes]) -> bool:
    return any(len(group) != 1 for group in groups)


def _transposed(given: Axes, wanted: Axes) -> str:
    if given == wanted:
        return ""
    return ".T" if given == wanted[::-1] else f".transpose{tuple(map(given.index, wanted))}"
