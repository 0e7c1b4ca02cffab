"""An outline's lines in a notation: with vectors and matrices where that is possible, else with indices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import sympy

from srngen.backends.printer import Text
from srngen.export.maths.forms import factors, is_transpose, long_axes, needs_indices, squeezed
from srngen.export.maths.lowering import Overlap
from srngen.export.maths.notation import Plain, Symbol
from srngen.export.maths.outline import Line, Outline
from srngen.export.maths.positions import (
    Condition,
    Position,
    bounds,
    condition_of,
    counted,
    is_natural,
    solved,
    viewed,
)
from srngen.ir.nodes import (
    STEP,
    Arrange,
    Concat,
    Contract,
    Delay,
    Gather,
    Index,
    Map,
    Node,
    Reduce,
    Reshape,
    Scatter,
    Shape,
    Slice,
    slot,
)
from srngen.scalars import Where

_STEP = sympy.Symbol("t")


@dataclass(frozen=True)
class _At:
    """Where a value is read: at step `t + shift`, and at one element if there is a position on each axis."""

    shift: Position = sympy.S.Zero
    positions: tuple[Position, ...] | None = None
    # The letters in use, with their sizes.
    letters: tuple[tuple[sympy.Symbol, int], ...] = ()
    # Whether a position is the value of an index, which may count from the end.
    picked: bool = False

    def to(self, positions: Iterable[Position]) -> "_At":
        return replace(self, positions=tuple(positions))


class Writer:
    def __init__(self, outline: Outline, notation: Plain) -> None:
        self.outline, self.notation = outline, notation
        taken = {name.partition("_")[0] for name in outline.spelled.values()}
        self.alphabet = [letter for letter in "ijklmnpqrsabcd" if letter not in taken]

    def write(self, line: Line) -> str:
        return " ".join(self.terms(line))

    def terms(self, line: Line) -> list[str]:
        """An equation, cut before each further term of its outermost sum."""
        node, at, subscripts = line.node, _At(), list[str]()
        defines = self.outline.symbols.get(node) == line.symbol and not line.condition
        if self._by_index(node, defines):
            at, positions = self._fresh(at, node.shape)
            at, subscripts = at.to(positions), [str(letter) for letter in positions if letter != 0]
        left = self.notation.symbol(line.symbol, subscripts)
        right = self._text(node, at, defines)
        if defines and node in self.outline.inner:
            scalar, variable = (self._text(x, _At()) for x in self.outline.inner[node])
            right = self.notation.gradient(scalar, variable, subscripts, right)
        return self.notation.equation(left, right, line.condition)

    def _by_index(self, node: Node, expand: bool = False) -> bool:
        if self._symbol(node, expand):
            return False
        return needs_indices(node) or any(map(self._by_index, self.outline.parts(node)))

    def _symbol(self, node: Node, expand: bool) -> Symbol | None:
        return self.outline.window(node) if expand else self.outline.symbol_of(node)

    def _fresh(self, at: _At, shape: Shape) -> tuple[_At, list[Position]]:
        """An unused letter for each axis."""
        letters, positions = list(at.letters), []
        for size in shape:
            if size != 1:
                name = self.alphabet[n] if (n := len(letters)) < len(self.alphabet) else f"i{n}"
                letters.append((sympy.Symbol(name), size))
            positions.append(sympy.S.Zero if size == 1 else letters[-1][0])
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
        if symbol := self._symbol(node, expand):
            leaf = self._read(symbol, at, self._subscripts(node, at))
        elif isinstance(node, Delay):
            (feed,) = self.outline.parts(node)
            return self._term(feed, replace(at, shift=at.shift + node.length), leaves)
        elif isinstance(node, Gather):
            return self._term(node.operands[0], self._picked(node, at), leaves)
        elif isinstance(node, Arrange | Slice) and at.positions is not None:
            return self._term(node.operands[0], at.to(viewed(node, at.positions)), leaves)
        elif isinstance(node, Arrange) and not is_transpose(node):
            return self._term(node.operands[0], at, leaves)
        elif isinstance(node, Map):
            return self._mapped(node, _unguarded(node.expr), at, leaves)
        elif isinstance(node, Concat | Reshape):
            leaf = self.notation.subscripted(
                self._rearranged(node, _At(at.shift)), self._subscripts(node, at)
            )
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
        return self._read(symbol, at, subscripts)

    def _read(self, symbol: Symbol, at: _At, subscripts: Sequence[str]) -> Text:
        if symbol.step is None:
            return self.notation.symbol(symbol, subscripts)
        first = _STEP + symbol.step + at.shift
        if symbol.count > 1 and (at.positions is None or at.picked):
            ends = [self._place(end).code for end in (first, first + symbol.count)]
            return self.notation.subscripted(self.notation.symbol(symbol, (), ends), subscripts)
        if symbol.count > 1 and at.positions:
            first, subscripts = first + at.positions[0], subscripts[1:]
        return self.notation.symbol(symbol, subscripts, [self._place(first).code])

    def _picked(self, node: Gather, at: _At) -> _At:
        """Where an element lies in the table, which has a name."""
        assert at.positions is not None
        index, positions = node.operands[1], list(at.positions)
        known = counted(index, positions) if is_natural(index) else None
        positions[node.axis] = sympy.Symbol(self._text(index, at).code) if known is None else known
        return replace(at.to(positions), picked=known is None)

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
        """One element of an operation that sums, or of an Index."""
        if isinstance(node, Index):
            return self._place(positions[0])
        if isinstance(node, Scatter):
            return self._scattered(node, at, positions)
        if isinstance(node, Overlap):
            return self._overlapped(node, at, positions)
        if isinstance(node, Contract):
            inputs, output, sizes = node.inputs, node.output, node.sizes
        else:
            assert isinstance(node, Reduce)
            sizes = dict(enumerate(node.operands[0].shape))
            inputs, output = (tuple(sizes),), tuple(axis for axis in sizes if axis not in node.axes)
        summed = {label: _unknown(size) for label, size in sizes.items() if label not in output}
        where = dict(zip(output, positions, strict=True)) | summed
        operation = node.operation if isinstance(node, Reduce) else "sum"
        terms, conditions = [], []
        for x, labels in zip(node.operands, inputs, strict=True):
            place = [where[label] for label in labels]
            if operation == "sum" and not self.outline.symbol_of(x) and (met := condition_of(x, place)):
                conditions.append(met)
            else:
                terms.append((x, place))
        at, values, ranges, met_texts = self._summing(
            node, at, {summed[i]: sizes[i] for i in summed}, conditions
        )
        leaves: dict[Text, sympy.Symbol] = {}
        product = sympy.Mul(
            *(self._term(x, at.to(each.xreplace(values) for each in place), leaves) for x, place in terms)
        )
        return self.notation.reduction(operation, ranges, self._format(product, leaves, True), met_texts)

    def _scattered(self, node: Scatter, at: _At, positions: Sequence[Position]) -> Text:
        (x, index), axis = node.operands, node.axis
        row, target = _unknown(x.shape[axis]), positions[axis]
        place = [*positions[:axis], row, *positions[axis + 1 :]]
        known = counted(index, place) if is_natural(index) else None
        conditions = [] if known is None else [Condition((known, target), ("==",))]
        at, values, ranges, met = self._summing(node, at, {row: x.shape[axis]}, conditions)
        at = at.to(each.xreplace(values) for each in place)
        if known is None:
            met.append(self.notation.same_place(self._text(index, at), self._place(target), node.shape[axis]))
        return self.notation.reduction("sum", ranges, self._text(x, at), met)

    def _overlapped(self, node: Overlap, at: _At, positions: Sequence[Position]) -> Text:
        (x,), latest = node.operands, at.shift - node.first
        at, (row,) = self._fresh(at, x.shape[:1])
        met = []
        # A slice's rows are fewer than its letter would be taken to run over.
        if isinstance(x, Slice) and row != 0:
            met.append(Condition((row, sympy.Integer(x.shape[0])), ("<",)))
        if bounds(latest - row, dict(at.letters))[0] < 0:
            met.append(Condition((row, _STEP + latest), ("<=",)))
        body = self._text(x, replace(at, shift=latest - row).to([row, *positions]))
        ranges = {str(row): x.shape[0]} if row != 0 else {}
        return self.notation.reduction("sum", ranges, body, list(map(self._condition, met)))

    def _summing(
        self, node: Node, at: _At, unknowns: dict[Position, int], conditions: list[Condition]
    ) -> tuple[_At, dict[Position, Position], dict[str, int | None], list[Text]]:
        """A letter for each unknown that the conditions leave open, the value of each, and the limits."""
        unknowns = {x: size for x, size in unknowns.items() if size != 1}
        values, left = solved(conditions, unknowns, dict(at.letters) | unknowns)
        free = {x: size for x, size in unknowns.items() if x not in values}
        at, letters = self._fresh(at, tuple(free.values()))
        lettered = dict(zip(free, letters, strict=True))
        ranges: dict[str, int | None] = {"t": None} if _sums_steps(node) else {}
        ranges |= {str(lettered[x]): size for x, size in free.items()}
        values = lettered | {x: value.xreplace(lettered) for x, value in values.items()}
        return at, values, ranges, [self._condition(each.where(lettered)) for each in left]

    def _condition(self, condition: Condition) -> Text:
        text, *sides = map(self._place, condition.sides)
        for operator, side in zip(condition.operators, sides, strict=True):
            text = self.notation.comparison(operator, [Text(text.code), side], ())
        return text

    def _place(self, position: Position) -> Text:
        letters = sorted(position.free_symbols, key=lambda x: (x != _STEP, x.name))
        expr = position.xreplace({letter: slot(number) for number, letter in enumerate(letters)})
        return self._format(expr, (Text(letter.name) for letter in letters), scalars=True)

    def _subscripts(self, node: Node, at: _At) -> list[str]:
        return (
            [] if at.positions is None else [self._place(at.positions[i]).code for i in long_axes(node.shape)]
        )


def _unknown(size: int) -> Position:
    return sympy.S.Zero if size == 1 else sympy.Dummy()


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
