"""Maps as text. One printer lays out the arithmetic; each language supplies its numbers and functions."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import sympy

from srngen.ir.nodes import Map, Node, position_of
from srngen.primitives import name_of
from srngen.scalars import COMPARISONS, is_simple_power

# The most operations that are written on one line.
_LINE = 6


class Binding(IntEnum):
    LOGIC, COMPARISON, SUM, PRODUCT, POWER, ATOM = range(6)


class Text(NamedTuple):
    code: str
    binding: Binding = Binding.ATOM
    # If it is a product that starts with a minus sign: the rest of the code.
    unsigned: str = ""
    # If it is a sum: the pieces between which a line may be broken. Spaces join them into the code.
    terms: tuple[str, ...] = ()

    @property
    def pieces(self) -> tuple[str, ...]:
        return self.terms or (self.code,)


class Printer:
    times, opening, closing = " * ", "(", ")"
    connectives: Mapping[type, str] = {sympy.And: " & ", sympy.Or: " | "}
    negation = "~"

    def number(self, value: float) -> str:
        """A number that is not negative, or NaN."""
        return f"{value:.6g}"

    def call(self, function: str, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        return Text(f"{function}({', '.join(argument.code for argument in arguments)})")

    def apply(self, function: type, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        """A call of a primitive, or of Where."""
        return self.call(name_of(function), arguments, exprs)

    def integer_power(self, base: Text, exponent: int) -> Text:
        return Text(f"{self.bound(base, Binding.ATOM)} ** {exponent}", Binding.POWER)

    def quotient(self, above: Text, below: Text) -> Text:
        return self.followed(above, f" / {self.bound(below, Binding.POWER)}")

    def followed(self, first: Text, rest: str) -> Text:
        """A product or a quotient, which has the sign of its first factor."""
        return Text(
            self.bound(first, Binding.PRODUCT) + rest,
            Binding.PRODUCT,
            first.unsigned and first.unsigned + rest,
        )

    def comparison(self, operator: str, sides: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        return Text(f" {operator} ".join(self.bound(side, Binding.SUM) for side in sides), Binding.COMPARISON)

    def bound(self, text: Text, binding: Binding) -> str:
        return text.code if text.binding >= binding else f"{self.opening}{text.code}{self.closing}"

    def format(self, expr: sympy.Basic, operands: Sequence[Text]) -> Text:
        """A Map's expression, given its operands' text. Brackets keep the order of evaluation."""
        if expr.is_Symbol:
            return operands[position_of(expr)]
        if expr.is_number:
            value = float(expr) if expr.is_extended_real is not False and expr.evalf().is_Number else math.nan
            return _minus(self.number(-value)) if value < 0 else Text(self.number(value))
        if expr.is_Add:
            return self._sum(expr, operands)
        if expr.is_Mul or (expr.is_Pow and expr.exp.is_Number and expr.exp < 0):
            return self._product(expr, operands)
        exprs = (
            _in_order(expr.args)
            if isinstance(expr, sympy.Max | sympy.Min | sympy.And | sympy.Or)
            else expr.args
        )
        parts = [self.format(argument, operands) for argument in exprs]
        if is_simple_power(expr):
            whole = int(expr.exp)
            return self.integer_power(parts[0], whole) if whole else self.call("sqrt", parts[:1], exprs[:1])
        if isinstance(expr, COMPARISONS):
            return self.comparison(expr.rel_op, parts, exprs)
        if expr.func in self.connectives:
            return Text(
                self.connectives[expr.func].join(self.bound(x, Binding.ATOM) for x in parts), Binding.LOGIC
            )
        if isinstance(expr, sympy.Not):
            return Text(self.negation + self.bound(parts[0], Binding.ATOM), Binding.LOGIC)
        if isinstance(expr, sympy.Max | sympy.Min):
            pairs = zip(parts, exprs, strict=True)
            return reduce(lambda x, y: (self.apply(expr.func, [x[0], y[0]], [x[1], y[1]]), expr), pairs)[0]
        return self.apply(expr.func, parts, exprs)

    def _sum(self, expr: sympy.Basic, operands: Sequence[Text]) -> Text:
        def negative(term: sympy.Expr) -> bool:
            return bool(term.as_coeff_Mul()[0].is_extended_negative)

        first, *rest = sorted(_in_order(expr.args), key=negative)
        text = self.format(first, operands)
        terms = list(text.pieces) if text.binding == Binding.SUM else [self.bound(text, Binding.SUM)]
        for text in (self.format(term, operands) for term in rest):
            terms.append(f"- {text.unsigned}" if text.unsigned else f"+ {self.bound(text, Binding.PRODUCT)}")
        return Text(" ".join(terms), Binding.SUM, terms=tuple(terms))

    def _product(self, expr: sympy.Basic, operands: Sequence[Text]) -> Text:
        coefficient, rest = _coefficient_and_rest(expr)
        if negative := coefficient.is_extended_negative:
            coefficient = -coefficient
        # x / 49 is exact where (1 / 49) * x is not.
        divides = coefficient.is_Rational and coefficient.q & (coefficient.q - 1) and coefficient.q < 2**24
        above, below = (
            [x] if x != 1 else [] for x in (coefficient.as_numer_denom() if divides else (coefficient, 1))
        )
        for factor in _in_order(sympy.Mul.make_args(rest)):
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(sympy.Pow(factor.base, -factor.exp))
            else:
                above.append(factor)

        def joined(factors: list[sympy.Expr]) -> Text:
            first, *more = (self.format(factor, operands) for factor in factors or [sympy.S.One])
            others = "".join(self.times + self.bound(text, Binding.POWER) for text in more)
            return self.followed(first, others) if more else first

        text = self.quotient(joined(above), joined(below)) if below else joined(above)
        if not negative:
            return text
        return _minus(self.bound(text, Binding.ATOM if text.unsigned else Binding.PRODUCT))


def _minus(code: str) -> Text:
    return Text(f"-{code}", Binding.PRODUCT, unsigned=code)


@lru_cache(maxsize=4096)
def _coefficient_and_rest(product: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr]:
    return product.as_independent(*product.free_symbols, as_Add=False)


def _in_order(exprs: Iterable[sympy.Basic]) -> list[sympy.Basic]:
    """By the operands that they use, with plain operands first and numbers last."""
    return sorted(exprs, key=lambda x: (x.is_number, sorted(map(position_of, x.free_symbols)), bool(x.args)))


class CPrinter(Printer):
    """C and CUDA. Each defines `real`, `splat(number)` and the `op_` functions for its own kind of value."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def number(self, value: float) -> str:
        with np.errstate(over="ignore"):
            rounded = self.dtype.type(value)
        if not np.isfinite(rounded):
            return "REAL_NAN" if np.isnan(rounded) else "REAL_INFINITY"
        return f"{rounded!s}{'f' if self.dtype == np.float32 else ''}"

    def call(self, function: str, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        return super().call(f"op_{function}", list(map(self.widened, arguments, exprs)), exprs)

    def integer_power(self, base: Text, exponent: int) -> Text:
        return Text(f"op_powi({base.code}, {exponent})")

    def widened(self, text: Text, expr: sympy.Basic) -> Text:
        return Text(f"splat({text.code})") if expr.is_number else text


class Inliner:
    """The text of the Maps among some nodes, with each that is used just once written into its user.

    `read` gives the text of any other node, and of a Map that has a statement of its own.
    """

    def __init__(
        self,
        printer: Printer,
        nodes: Sequence[Node],
        kept: Collection[Node],
        read: Callable[[Node], Text],
        spell: Callable[[Node], Text] | None = None,
    ) -> None:
        """`kept` nodes get statements. `spell` writes out other nodes than Maps, so that they inline too."""
        self.printer, self.read, self.spell = printer, read, spell
        uses: Counter[Node] = Counter()
        for node in nodes:
            times = _slot_counts(node.expr) if isinstance(node, Map) else {}
            for position, operand in enumerate(node.operands):
                uses[operand] += times.get(position, 1)
        self.inlined: dict[Node, int] = {}
        for node in nodes:
            length = 1 + sum(self.inlined.get(operand, 0) for operand in node.operands)
            if (spell or isinstance(node, Map)) and node not in kept and uses[node] == 1 and length < _LINE:
                self.inlined[node] = length

    def value(self, node: Node) -> Text:
        return self.formula(node) if node in self.inlined else self.read(node)

    def formula(self, node: Node) -> Text:
        if isinstance(node, Map):
            return self.printer.format(node.expr, [self.value(operand) for operand in node.operands])
        assert self.spell is not None
        return self.spell(node)


@lru_cache(maxsize=4096)
def _slot_counts(expr: sympy.Expr) -> Mapping[int, int]:
    return Counter(position_of(part) for part in sympy.preorder_traversal(expr) if part.is_Symbol)
