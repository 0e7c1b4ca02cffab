"""An outline's lines in a notation: with vectors and matrices where that is possible, else with indices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import sympy

from srngen.backends.printer import Binding, Text
from srngen.export.maths.forms import factors, is_transpose, long_axes, needs_indices, squeezed
from srngen.export.maths.notation import Plain, offset
from srngen.export.maths.outline import Line, Outline
from srngen.ir.nodes import (
    STEP,
    Arrange,
    Concat,
    Contract,
    Copy,
    Delay,
    Index,
    Map,
    Node,
    Reduce,
    Reshape,
    Shape,
    Slice,
    slot,
)
from srngen.scalars import Where

# A letter and a number to add to it. An axis of size 1 has no letter.
Position = tuple[str, int]
_ONLY: Position = ("", 0)


@dataclass(frozen=True)
class _At:
    """Where a value is read: at step `t + shift`, and at one element if there is a position on each axis."""

    shift: int = 0
    positions: tuple[Position, ...] | None = None
    # The letters in use.
    letters: tuple[str, ...] = ()

    def to(self, positions: Iterable[Position]) -> "_At":
        return replace(self, positions=tuple(positions))


class Writer:
    def __init__(self, outline: Outline, notation: Plain) -> None:
        self.outline, self.notation = outline, notation
        taken = {name.partition("_")[0] for name in outline.spelled.values()}
        self.alphabet = [letter for letter in "ijklmnpqrsabcd" if letter not in taken]

    def write(self, line: Line) -> str:
        node, at, subscripts = line.node, _At(), list[str]()
        defines = self.outline.symbols.get(node) == line.symbol and not line.condition
        if self._by_index(node, defines):
            at, positions = self._fresh(at, node.shape)
            at, subscripts = at.to(positions), [letter for letter, _ in positions if letter]
        left = self.notation.symbol(line.symbol, subscripts)
        return self.notation.equation(left, self._text(node, at, defines), line.condition)

    def _by_index(self, node: Node, expand: bool = False) -> bool:
        if not expand and self.outline.symbol_of(node):
            return False
        return needs_indices(node) or any(map(self._by_index, self.outline.parts(node)))

    def _fresh(self, at: _At, shape: Shape) -> tuple[_At, list[Position]]:
        """An unused letter for each axis."""
        letters, positions = list(at.letters), []
        for size in shape:
            if size != 1:
                letters.append(self.alphabet[n] if (n := len(letters)) < len(self.alphabet) else f"i{n}")
            positions.append(_ONLY if size == 1 else (letters[-1], 0))
        return replace(at, letters=tuple(letters)), positions

    def _text(self, node: Node, at: _At, expand: bool = False) -> Text:
        leaves: dict[Text, sympy.Symbol] = {}
        return self._format(
            self._term(node, at, leaves, expand), leaves, at.positions is not None or node.size == 1
        )

    def _format(self, expr: sympy.Expr, leaves: Iterable[Text], scalars: bool) -> Text:
        return (self.notation.on_scalars() if scalars else self.notation).format(expr, list(leaves))

    def _term(
        self, node: Node, at: _At, leaves: dict[Text, sympy.Symbol], expand: bool = False
    ) -> sympy.Expr:
        """A node as arithmetic on leaves, which lets SymPy flatten the sums and products of many Maps."""
        if not expand and self.outline.symbol_of(node):
            leaf = self._element(node, at, _subscripts(node, at))
        elif isinstance(node, Delay):
            (feed,) = self.outline.parts(node)
            return self._term(feed, replace(at, shift=at.shift + node.length), leaves)
        elif isinstance(node, Copy):
            return self._term(self.outline.parts(node)[0], at, leaves)
        elif isinstance(node, Arrange | Slice) and at.positions is not None:
            return self._term(node.operands[0], at.to(_viewed(node, at.positions)), leaves)
        elif isinstance(node, Arrange) and not is_transpose(node):
            return self._term(node.operands[0], at, leaves)
        elif isinstance(node, Map):
            return self._mapped(node, _unguarded(node.expr), at, leaves)
        elif isinstance(node, Concat | Reshape):
            leaf = self.notation.subscripted(self._rearranged(node, _At(at.shift)), _subscripts(node, at))
        else:
            leaf = self._whole(node, at) if at.positions is None else self._indexed(node, at, at.positions)
        return leaves.setdefault(leaf, slot(len(leaves)))

    def _mapped(self, node: Map, expr: sympy.Expr, at: _At, leaves: dict[Text, sympy.Symbol]) -> sympy.Expr:
        def term(part: sympy.Expr) -> sympy.Expr:
            if _is_arithmetic(part):
                used = [(slot(i), x) for i, x in enumerate(node.operands) if part.has(slot(i))]
                return part.xreplace({symbol: self._term(x, at, leaves) for symbol, x in used})
            texts = [self._text(operand, at) for operand in node.operands]
            leaf = self._format(part, texts, at.positions is not None or node.size == 1)
            return leaves.setdefault(leaf, slot(len(leaves)))

        if isinstance(expr, Where):
            # A slope at a kink selects among multiples of one value, which reads best as a product.
            condition, then, otherwise = expr.args[0], term(expr.args[1]), term(expr.args[2])
            if then == 0:
                return otherwise * term(Where(~condition, 1, 0))
            if otherwise == 0:
                return then * term(Where(condition, 1, 0))
            if not otherwise.is_number and (ratio := then / otherwise).is_number:
                return otherwise * (1 + (ratio - 1) * term(Where(condition, 1, 0)))
        return term(expr)

    def _element(self, node: Node, at: _At, subscripts: Sequence[str]) -> Text:
        if (symbol := self.outline.symbol_of(node)) is None:
            return self.notation.subscripted(self._tensor(node, at), subscripts)
        step = None if symbol.step is None else symbol.step + at.shift
        return self.notation.symbol(replace(symbol, step=step), subscripts)

    def _tensor(self, node: Node, at: _At) -> Text:
        """A value whose shape matters, so that a scalar cannot stand for it."""
        text = self._text(node, at)
        repeated = isinstance(node, Arrange) and node.size > node.operands[0].size
        return self.notation.filled(text, squeezed(node.shape)) if repeated else text

    def _rearranged(self, node: Node, at: _At) -> Text:
        axes = long_axes(node.shape)

        def reshaped(x: Node, shape: Shape) -> Text:
            sizes = (Text(str(shape[axis])) for axis in axes)
            return self.notation.function("reshape", [self._tensor(x, at), *sizes])

        if not isinstance(node, Concat):
            return reshaped(node.operands[0], node.shape)
        # One row of a matrix would be taken for a vector.
        parts = [
            reshaped(x, x.shape) if axes[1:] and x.shape[node.axis] == 1 else self._tensor(x, at)
            for x in node.operands
        ]
        return self.notation.concat(parts, axes.index(node.axis))

    def _whole(self, node: Node, at: _At) -> Text:
        notation, x = self.notation, node.operands[0]
        if isinstance(node, Slice):
            size = node.shape[node.axis]
            cut = f"{node.start}:{node.start + size}" if size > 1 else str(node.start)
            return self._element(x, at, [*[":"] * long_axes(x.shape).index(node.axis), cut])
        if isinstance(node, Arrange):
            return notation.transposed(self._text(x, at))
        if isinstance(node, Reduce):
            text = self._tensor(x, at)
            text = notation.function(node.operation, [text]) if node.size < x.size else text
        else:
            assert isinstance(node, Contract)
            (x, labels), (y, _) = sorted(factors(node), key=lambda term: (-len(term[1]), term[1]))
            left, right = self._tensor(x, at), self._tensor(y, at)
            if len(labels) == 2:
                text = notation.matmul(left if labels[0] in node.output else notation.transposed(left), right)
            else:
                text = (notation.outer if node.output else notation.dot)(left, right)
        return notation.reduction("sum", {"t": None}, text) if _sums_steps(node) else text

    def _indexed(self, node: Node, at: _At, positions: Sequence[Position]) -> Text:
        if isinstance(node, Index):
            return Text(offset(*positions[0]), Binding.SUM if all(positions[0]) else Binding.ATOM)
        if isinstance(node, Contract):
            inputs, output, sizes = node.inputs, node.output, node.sizes
        else:
            assert isinstance(node, Reduce)
            sizes = dict(enumerate(node.operands[0].shape))
            inputs, output = (tuple(sizes),), tuple(axis for axis in sizes if axis not in node.axes)
        summed = [label for label in sizes if label not in output]
        at, fresh = self._fresh(at, tuple(sizes[label] for label in summed))
        where = dict(zip([*output, *summed], [*positions, *fresh], strict=True))
        leaves: dict[Text, sympy.Symbol] = {}
        terms = zip(node.operands, inputs, strict=True)
        product = sympy.Mul(
            *(self._term(x, at.to(map(where.__getitem__, labels)), leaves) for x, labels in terms)
        )
        body = self._format(product, leaves, scalars=True)
        ranges: dict[str, int | None] = {"t": None} if _sums_steps(node) else {}
        ranges |= {where[label][0]: sizes[label] for label in summed if sizes[label] != 1}
        operation = node.operation if isinstance(node, Reduce) else "sum"
        return self.notation.reduction(operation, ranges, body) if ranges else body


def _subscripts(node: Node, at: _At) -> list[str]:
    return [] if at.positions is None else [offset(*at.positions[axis]) for axis in long_axes(node.shape)]


def _viewed(view: Arrange | Slice, positions: Sequence[Position]) -> list[Position]:
    """Where an element of a view lies in its operand."""
    if isinstance(view, Slice):
        return [
            (letter, by + view.start * (axis == view.axis)) for axis, (letter, by) in enumerate(positions)
        ]
    found = dict(zip(view.axes, positions, strict=True))
    return [found.get(axis, _ONLY) for axis in range(len(view.operands[0].shape))]


def _sums_steps(node: Node) -> bool:
    return node.accumulates and node.extent == STEP


def _unguarded(expr: sympy.Expr) -> sympy.Expr:
    """Without the test that keeps 0 * NaN at zero in floating point."""
    a, b = slot(0), slot(1)
    return a * b if expr == Where(sympy.Eq(a, 0), 0, a * b) else expr


def _is_arithmetic(expr: sympy.Expr) -> bool:
    if expr.is_Add or expr.is_Mul:
        return all(map(_is_arithmetic, expr.args))
    return bool(
        expr.is_Symbol
        or expr.is_number
        or (expr.is_Pow and expr.exp.is_Integer and _is_arithmetic(expr.base))
    )
