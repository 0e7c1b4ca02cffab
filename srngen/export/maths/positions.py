"""Indices as arithmetic on letters, and the conditions under a sum."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import sympy

from srngen.ir.nodes import Arrange, Index, Map, Node, Slice, constant_value, slot
from srngen.scalars import COMPARISONS, Where

# An expression of letters. An axis of size 1 has none, and is at 0.
Position: TypeAlias = sympy.Expr
# The size of the axis that each letter runs along.
Sizes = Mapping[sympy.Symbol, int]


class Mod(sympy.Function):
    """Unlike SymPy's, it keeps its argument as it was written."""

    @classmethod
    def eval(cls, value: Position, length: sympy.Integer) -> Position | None:
        return value % length if value.is_Integer else None


class Condition(NamedTuple):
    """`sides[0] operators[0] sides[1] ...`, as in 0 <= i + k < 5."""

    sides: tuple[Position, ...]
    operators: tuple[str, ...]

    def where(self, values: Mapping[sympy.Symbol, Position]) -> "Condition":
        return self._replace(sides=tuple(side.xreplace(values) for side in self.sides))


def viewed(view: Arrange | Slice, positions: Sequence[Position]) -> list[Position]:
    """Where an element of a view lies in its operand."""
    if isinstance(view, Slice):
        return [position + view.start * (axis == view.axis) for axis, position in enumerate(positions)]
    found = dict(zip(view.axes, positions, strict=True))
    return [found.get(axis, sympy.S.Zero) for axis in range(len(view.operands[0].shape))]


def counted(node: Node, positions: Sequence[Position]) -> Position | None:
    """An element, if it is a whole number that follows from its position by sums and remainders."""
    if isinstance(node, Arrange | Slice):
        return counted(node.operands[0], viewed(node, positions))
    if isinstance(node, Index):
        return positions[0]
    if not isinstance(node, Map):
        return None
    expr = node.expr
    inner = expr.args[0] if isinstance(expr, sympy.Mod) and expr.args[1].is_Integer else expr
    if not all(x.is_Integer and (y == 1 or y.is_Symbol) for y, x in inner.as_coefficients_dict().items()):
        return None
    if (operands := _counted_operands(node, positions)) is None:
        return None
    return inner.xreplace(operands) if inner is expr else Mod(inner.xreplace(operands), expr.args[1])


def condition_of(node: Node, positions: Sequence[Position]) -> Condition | None:
    """What an element's position has to meet, if the node is 1 there and 0 elsewhere."""
    if isinstance(node, Arrange | Slice):
        return condition_of(node.operands[0], viewed(node, positions))
    if not (isinstance(node, Map) and isinstance(node.expr, Where) and node.expr.args[1:] == (1, 0)):
        return None
    test = node.expr.args[0]
    if not isinstance(test, COMPARISONS) or not all(x.is_Symbol or x.is_Integer for x in test.args):
        return None
    operands = _counted_operands(node, positions)
    return None if operands is None else Condition(test.args, (test.rel_op,)).where(operands)


def follows_position(node: Node) -> bool:
    origin = [sympy.S.Zero] * len(node.shape)
    known = counted(node, origin) is not None or condition_of(node, origin) is not None
    return known and constant_value(node) is None


def first_row(rows: Node) -> int:
    """Of the consecutive rows of a history that a window reads."""
    row = counted(rows, [sympy.S.Zero] * len(rows.shape))
    assert row is not None
    return int(row)


def is_natural(index: Node) -> bool:
    """Whether it follows from its position, and is never negative."""
    sizes = {sympy.Dummy(): size for size in index.shape}
    return (value := counted(index, list(sizes))) is not None and bounds(value, sizes)[0] >= 0


def bounds(position: Position, sizes: Sizes) -> tuple[int, int]:
    low = high = 0
    for term, factor in position.as_coefficients_dict().items():
        ends = (1, 1) if term == 1 else (0, (term.args[1] if isinstance(term, Mod) else sizes[term]) - 1)
        low, high = low + min(factor * x for x in ends), high + max(factor * x for x in ends)
    return int(low), int(high)


def solved(
    conditions: Iterable[Condition], summed: Iterable[sympy.Symbol], sizes: Sizes
) -> tuple[dict[sympy.Symbol, Position], list[Condition]]:
    """The values of the summed letters that an equation decides, and the conditions that are then left."""
    values: dict[sympy.Symbol, Position] = {}
    left, free = [], list(summed)
    for condition in conditions:
        if (found := _solution(condition.where(values), free, sizes)) is None:
            left.append(condition)
            continue
        letter, value = found
        free.remove(letter)
        values = {x: y.xreplace({letter: value}) for x, y in values.items()} | {letter: value}
    left = [condition.where(values) for condition in left]
    for letter, value in values.items():
        low, high = bounds(value, sizes)
        below, above = low < 0, high >= sizes[letter]
        if below or above:
            sides = (*[sympy.S.Zero] * below, value, *[sympy.Integer(sizes[letter])] * above)
            left.append(Condition(sides, ("<=",) * below + ("<",) * above))
    return values, left


def _solution(
    condition: Condition, free: list[sympy.Symbol], sizes: Sizes
) -> tuple[sympy.Symbol, Position] | None:
    """A letter that stands alone goes first, and then that of the longest axis: a kernel keeps its own."""
    if condition.operators != ("==",):
        return None
    first, second = sorted(condition.sides, key=lambda side: not isinstance(side, Mod))
    for letter in sorted(free, key=lambda x: (x not in condition.sides, -sizes[x])):
        if (value := _isolated(first - second, letter)) is not None:
            return letter, value
        if isinstance(first, Mod) and (length := sizes[letter]) == first.args[1]:
            low, high = bounds(second, sizes)
            if (
                low >= 0
                and high < length
                and (value := _isolated(first.args[0] - second, letter)) is not None
            ):
                return letter, Mod(value, length)
    return None


def _isolated(zero: Position, letter: sympy.Symbol) -> Position | None:
    sign = zero.as_coefficients_dict()[letter]
    value = letter - sign * zero
    return value if abs(sign) == 1 and not value.has(letter) else None


def _counted_operands(node: Map, positions: Sequence[Position]) -> dict[sympy.Symbol, Position] | None:
    found = {}
    for position, operand in enumerate(node.operands):
        if (value := counted(operand, positions)) is None:
            return None
        found[slot(position)] = value
    return found
