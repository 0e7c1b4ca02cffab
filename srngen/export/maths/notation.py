"""Two ways to write an equation: plain text like a spec's, and LaTeX that GitHub renders."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from decimal import Context, Decimal
from enum import Enum
from typing import Self

import sympy
from sympy.printing.latex import greek_letters_set, tex_greek_dictionary

from srngen.backends.names import Names
from srngen.backends.printer import Binding, Printer, Text
from srngen.ir.nodes import Shape, position_of
from srngen.primitives import PRIMITIVES


class Mark(Enum):
    """What a symbol says of its name. The values are how plain text writes it."""

    VALUE = "{}"
    COTANGENT = "d_{}"
    GIVEN = "d_{}_out"
    TANGENT = "{}_dot"


@dataclass(frozen=True)
class Symbol:
    name: str
    mark: Mark = Mark.VALUE
    # Its step less t, if it has one.
    step: int | None = None
    # A window has this many steps, from that one on.
    count: int = 1


class Plain(Printer):
    equals = "="

    def __init__(self, names: Names) -> None:
        self.names = names

    def on_scalars(self) -> Self:
        """The notation for a formula of single elements."""
        return self

    def format(self, expr: sympy.Basic, operands: Sequence[Text]) -> Text:
        if expr.is_number and expr.is_positive and not expr.is_Integer and not expr.has(sympy.Float):
            binding = (
                Binding.ATOM if expr.is_NumberSymbol else Binding.SUM if expr.is_Add else Binding.PRODUCT
            )
            return Text(self.exact(expr), binding)
        if expr.is_Mul and len(factors := [x for x in expr.args if not x.is_number]) > 1:
            # A matrix product or a sum would seem to take in the factors beside it.
            beside = {position_of(factor) for factor in factors if factor.is_Symbol}
            operands = [
                Text(self.bound(x, Binding.POWER)) if i in beside else x for i, x in enumerate(operands)
            ]
        return super().format(expr, operands)

    def exact(self, number: sympy.Basic) -> str:
        return str(number)

    def call(self, function: str, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        if function == "surrogate" and exprs[1].is_number:
            return self.function("stop_gradient", arguments[:1])
        return self.function(function, arguments)

    def function(self, name: str, arguments: Sequence[Text]) -> Text:
        return super().call(name, arguments, ())

    def number(self, value: float) -> str:
        # An index may not be rounded.
        if value.is_integer() and value < 2**31 and _rounded(value) != value:
            return str(int(value))
        return self._to_six_digits(value)

    def _to_six_digits(self, value: float) -> str:
        return super().number(value)

    def symbol(self, symbol: Symbol, subscripts: Sequence[str] = (), steps: Sequence[str] = ()) -> Text:
        """`steps` has its step, or the two ends of a window, in place of the symbol's own."""
        name = symbol.name
        if symbol.mark != Mark.VALUE:
            name = self.names.get((symbol.mark, name), symbol.mark.value.format(name))
        return self.subscripted(Text(name + step_of(symbol, steps)), subscripts)

    def subscripted(self, text: Text, subscripts: Sequence[str]) -> Text:
        return Text(f"{self.bound(text, Binding.ATOM)}[{', '.join(subscripts)}]") if subscripts else text

    def reduction(
        self, operation: str, ranges: Mapping[str, int | None], body: Text, conditions: Sequence[Text] = ()
    ) -> Text:
        """Such as a "sum" or a "max", over some indices, given with their sizes; that of t is None."""
        if not ranges:
            return self._only_where(conditions, body)
        only = f" if {' and '.join(each.code for each in conditions)}" if conditions else ""
        return Text(f"{operation}_{''.join(ranges)}({body.code}{only})")

    def same_place(self, index: Text, position: Text, length: int) -> Text:
        """That an index, which may count from the end of an axis, points at a position."""
        return self.comparison("==", [index, position], ())

    def gradient(self, scalar: Text, variable: Text, subscripts: Sequence[str], worked_out: Text) -> Text:
        first, *rest = worked_out.pieces
        terms = (f"{self.subscripted(self._nabla(scalar, variable), subscripts).code} = {first}", *rest)
        return Text(" ".join(terms), terms=terms)

    def transposed(self, matrix: Text) -> Text:
        return Text(f"{self.bound(matrix, Binding.ATOM)}.T")

    def matmul(self, left: Text, right: Text) -> Text:
        return Text(
            f"{self.bound(left, Binding.POWER)} @ {self.bound(right, Binding.POWER)}", Binding.PRODUCT
        )

    def dot(self, left: Text, right: Text) -> Text:
        return self.matmul(left, right)

    def outer(self, left: Text, right: Text) -> Text:
        return self.function("outer", [left, right])

    def concat(self, parts: Sequence[Text], axis: int) -> Text:
        return self.function("concat", [*parts, Text(f"axis={axis}")] if axis else parts)

    def filled(self, scalar: Text, shape: Shape) -> Text:
        return self.function("full", [Text(str(shape if shape[1:] else shape[0])), scalar])

    def equation(self, left: Text, right: Text, condition: tuple[str, int] | None) -> list[str]:
        """In pieces, between which a line may be broken."""
        terms = list(right.pieces)
        terms[0] = f"{left.code} {self.equals} {terms[0]}"
        terms[-1] += self._proviso(*condition) if condition else ""
        return terms

    def _proviso(self, relation: str, step: int) -> str:
        return f"    for t {relation} {step}"

    def _nabla(self, scalar: Text, variable: Text) -> Text:
        return self.function("grad", [scalar, variable])

    def _only_where(self, conditions: Sequence[Text], body: Text) -> Text:
        if not conditions:
            return body
        codes = (self.bound(each, Binding.ATOM) if conditions[1:] else each.code for each in conditions)
        return self.call("where", [Text(self.connectives[sympy.And].join(codes)), body, Text("0")], ())


def _rounded(value: float) -> Decimal:
    return Context(prec=6).create_decimal_from_float(value)


def step_of(symbol: Symbol, steps: Sequence[str]) -> str:
    return "" if symbol.step is None else f"[{' : '.join(steps) or offset('t', symbol.step)}]"


def offset(index: str, by: int) -> str:
    return f"{index} {'+' if by > 0 else '-'} {abs(by)}" if by else index


# GitHub reads < as the start of a tag, and forbids \operatorname.
_RELATIONS = {"==": "=", "!=": r"\ne", "<": r"\lt", "<=": r"\le", ">": r"\gt", ">=": r"\ge"}


class Latex(Plain):
    times, opening, closing = r" \odot ", r"\left(", r"\right)"
    connectives = {sympy.And: r" \land ", sympy.Or: r" \lor "}  # noqa: RUF012
    negation, equals = r"\lnot ", "&="

    def on_scalars(self) -> Self:
        scalar = copy(self)
        scalar.times = r" \, "
        return scalar

    def format(self, expr: sympy.Basic, operands: Sequence[Text]) -> Text:
        if expr.is_Mul and not expr.is_number:
            coefficient, rest = expr.as_independent(*expr.free_symbols, as_Add=False)
            if abs(coefficient) != 1:
                factors = self.bound(self.format(rest, operands), Binding.PRODUCT)
                return self.followed(self.format(coefficient, operands), rf" \, {factors}")
        return super().format(expr, operands)

    def _to_six_digits(self, value: float) -> str:
        if not math.isfinite(value):
            return r"\infty" if value > 0 else r"\mathrm{NaN}"
        rounded = _rounded(value)
        if -4 <= (exponent := rounded.adjusted()) < 6:
            return super()._to_six_digits(value)
        mantissa = float(rounded.scaleb(-exponent))
        scale = "" if mantissa == 1 else rf"{mantissa:g} \cdot "
        return f"{{{scale}10^{{{exponent}}}}}"

    def exact(self, number: sympy.Basic) -> str:
        return str(sympy.latex(number)).replace(r"\operatorname", r"\mathrm")

    def call(self, function: str, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        codes = [argument.code for argument in arguments]
        if function == "sqrt":
            return Text(rf"\sqrt{{{codes[0]}}}")
        if function == "pow":
            return self._raised(arguments[0], codes[1])
        if function == "where" and codes[1:] == ["1", "0"]:
            return Text(rf"\left[{codes[0]}\right]")
        if function == "where":
            cases = rf"{codes[1]} & \text{{if }} {codes[0]} \\ {codes[2]} & \text{{otherwise}}"
            return Text(rf"\begin{{cases}} {cases} \end{{cases}}", Binding.SUM)
        return super().call(function, arguments, exprs)

    def apply(self, function: type, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        latex = PRIMITIVES[function].latex if function in PRIMITIVES else ""
        if isinstance(latex, tuple):
            return Text(", ".join(argument.code for argument in arguments).join(latex))
        return _applied(latex, arguments) if latex else super().apply(function, arguments, exprs)

    def function(self, name: str, arguments: Sequence[Text]) -> Text:
        return _applied(f"\\{name}" if name in ("max", "min") else _upright(name), arguments)

    def integer_power(self, base: Text, exponent: int) -> Text:
        return self._raised(base, str(exponent))

    def quotient(self, above: Text, below: Text) -> Text:
        return Text(rf"\frac{{{above.code}}}{{{below.code}}}", Binding.POWER)

    def comparison(self, operator: str, sides: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        return super().comparison(_RELATIONS[operator], sides, exprs)

    def symbol(self, symbol: Symbol, subscripts: Sequence[str] = (), steps: Sequence[str] = ()) -> Text:
        stem, *suffixes = symbol.name.split("_")
        code = _letter(stem)
        if symbol.mark in (Mark.COTANGENT, Mark.TANGENT):
            bar = "bar" if len(stem) == 1 else "overline"
            code = rf"\{bar if symbol.mark == Mark.COTANGENT else 'dot'}{{{code}}}"
        if below := [
            *(_upright(x) for x in suffixes if not x.isdigit()),
            *filter(None, [_joined(subscripts)]),
        ]:
            code += f"_{{{','.join(below)}}}"
        # Below, a name's number would be taken for an index.
        if numbers := list(filter(str.isdigit, suffixes)):
            code = f"{{{code}^{{({','.join(numbers)})}}}}"
        code += step_of(symbol, steps)
        if symbol.mark == Mark.GIVEN:
            return Text(rf"\frac{{\partial \mathcal{{L}}}}{{\partial {code}}}", Binding.POWER)
        return Text(code)

    def subscripted(self, text: Text, subscripts: Sequence[str]) -> Text:
        return Text(rf"\left({text.code}\right)_{{{_joined(subscripts)}}}") if subscripts else text

    def reduction(
        self, operation: str, ranges: Mapping[str, int | None], body: Text, conditions: Sequence[Text] = ()
    ) -> Text:
        if not ranges:
            return self._only_where(conditions, body)
        rows = [",".join(ranges), *(each.code for each in conditions)]
        below = r"\substack{" + r" \\ ".join(rows) + "}" if rows[2:] else r" \,:\, ".join(rows)
        if operation not in ("sum", "max", "min"):
            return _applied(f"{_upright(operation)}_{{{below}}}", [body])
        return Text(rf"\{operation}_{{{below}}} {self.bound(body, Binding.PRODUCT)}", Binding.PRODUCT)

    def transposed(self, matrix: Text) -> Text:
        return self._raised(matrix, r"\top")

    def matmul(self, left: Text, right: Text) -> Text:
        return Text(
            rf"{self.bound(left, Binding.POWER)} \, {self.bound(right, Binding.POWER)}", Binding.PRODUCT
        )

    def dot(self, left: Text, right: Text) -> Text:
        return self.matmul(self.transposed(left), right)

    def outer(self, left: Text, right: Text) -> Text:
        return self.matmul(left, self.transposed(right))

    def concat(self, parts: Sequence[Text], axis: int) -> Text:
        if axis > 1:
            return self.function(f"concat_{axis}", parts)
        separator = " & " if axis else r" \\ "
        return Text(
            rf"\begin{{bmatrix}} {separator.join(f'{{{part.code}}}' for part in parts)} \end{{bmatrix}}"
        )

    def filled(self, scalar: Text, shape: Shape) -> Text:
        sizes = r" \times ".join(map(str, shape))
        if scalar.code == "0":
            return Text(rf"\mathbf{{0}}_{{{sizes}}}")
        return self.matmul(scalar, Text(rf"\mathbf{{1}}_{{{sizes}}}"))

    def _proviso(self, relation: str, step: int) -> str:
        return rf" \qquad (t {_RELATIONS.get(relation, relation)} {step})"

    def _nabla(self, scalar: Text, variable: Text) -> Text:
        return Text(rf"\nabla_{{{variable.code}}} \, {self.bound(scalar, Binding.ATOM)}", Binding.PRODUCT)

    def _raised(self, base: Text, exponent: str) -> Text:
        return Text(f"{self.bound(base, Binding.ATOM)}^{{{exponent}}}", Binding.POWER)


def _applied(operator: str, arguments: Sequence[Text]) -> Text:
    return Text(rf"{operator}{{\left({', '.join(argument.code for argument in arguments)}\right)}}")


def _letter(name: str) -> str:
    if name in greek_letters_set or name in tex_greek_dictionary:
        return str(tex_greek_dictionary.get(name, f"\\{name}"))
    return name if len(name) == 1 else _upright(name)


def _upright(name: str) -> str:
    return r"\mathrm{" + name.replace("_", r"\_") + "}"


def _joined(subscripts: Sequence[str]) -> str:
    return ("" if all(each.isalpha() and len(each) == 1 for each in subscripts) else ",").join(subscripts)
