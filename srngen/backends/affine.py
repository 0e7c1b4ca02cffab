"""Indices, sizes and addresses in generated code, kept as arithmetic until they are printed.

    >>> t, b, B = variables("t b B")
    >>> print(variable("h") + ((t - 1) * B + b) * 64 + 0 * t)
    h + ((t - 1) * B + b) * 64

Like terms are collected, and zeros and ones vanish. A sum that is multiplied keeps its brackets and terms
keep their order, so C computes in the types that the writer chose: `(row + s) * 64` is long if `row` is.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple


class _Factor(NamedTuple):
    text: str
    # Whether it needs brackets inside a product, as `i / 4` does.
    loose: bool = False


class _Term(NamedTuple):
    factors: tuple[_Factor, ...]
    multiple: int

    def text(self, negated: bool) -> str:
        """The term without its sign."""
        number = [str(abs(self.multiple))] if abs(self.multiple) != 1 or not self.factors else []
        alone = len(self.factors) == 1 and not number and not negated
        return " * ".join(
            [*(f"({x.text})" if x.loose and not alone else x.text for x in self.factors), *number]
        )


@dataclass(frozen=True, eq=False)
class Affine:
    """A sum of integer multiples of products of variables. It mixes with ints, and only 0 is false."""

    terms: tuple[_Term, ...] = ()
    constant: int = 0

    def __add__(self, other: Affine | int) -> Affine:
        other = affine(other)
        collected: dict[object, _Term] = {}
        for factors, multiple in self.terms + other.terms:
            first = collected.setdefault(key := _unordered(factors), _Term(factors, 0))
            collected[key] = _Term(first.factors, first.multiple + multiple)
        return Affine(tuple(x for x in collected.values() if x.multiple), self.constant + other.constant)

    def __mul__(self, other: Affine | int) -> Affine:
        left, right = self._as_term(), affine(other)._as_term()
        factors, multiple = left.factors + right.factors, left.multiple * right.multiple
        if not factors or not multiple:
            return Affine(constant=multiple)
        if right == ((), 1) or left == ((), 1):
            return self if left.factors else affine(other)
        return Affine((_Term(factors, multiple),))

    def __neg__(self) -> Affine:
        return Affine(tuple(_Term(x.factors, -x.multiple) for x in self.terms), -self.constant)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    def __radd__(self, other: int) -> Affine:
        return affine(other) + self

    def __rsub__(self, other: int) -> Affine:
        return affine(other) - self

    def __rmul__(self, other: int) -> Affine:
        return affine(other) * self

    def __floordiv__(self, other: Affine | int) -> Affine:
        """The quotient of values that are not negative. It is spelled `/`, so it is for C alone."""
        if other == 1 or not self:
            return self
        return self._divided("/", affine(other))

    def __mod__(self, other: Affine | int) -> Affine:
        return Affine() if other == 1 or not self else self._divided("%", affine(other))

    def __rfloordiv__(self, other: int) -> Affine:
        return affine(other) // self

    def __rmod__(self, other: int) -> Affine:
        return affine(other) % self

    def __bool__(self) -> bool:
        return bool(self.terms or self.constant)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Affine | int) and not self - other

    def __hash__(self) -> int:
        terms = frozenset((_unordered(x.factors), x.multiple) for x in self.terms)
        return hash((terms, self.constant) if terms else self.constant)

    def __str__(self) -> str:
        constant = [_Term((), self.constant)] if self.constant or not self.terms else []
        terms = [*self.terms, *constant]
        # A person writes `T - t`, and not `-t + T`.
        first = terms.pop(next((number for number, x in enumerate(terms) if x.multiple > 0), 0))
        lead = f"-{first.text(negated=True)}" if first.multiple < 0 else first.text(negated=False)
        return lead + "".join(f" {'-' if x.multiple < 0 else '+'} {x.text(negated=False)}" for x in terms)

    def __repr__(self) -> str:
        return f"Affine({self})"

    def _is_sum(self) -> bool:
        return len(self.terms) + bool(self.constant) > 1

    def _as_term(self) -> _Term:
        if self._is_sum():
            return _Term((_Factor(f"({self})"),), 1)
        return self.terms[0] if self.terms else _Term((), self.constant)

    def _divided(self, operator: str, divisor: Affine) -> Affine:
        if not self.terms and not divisor.terms:
            return affine(divmod(self.constant, divisor.constant)[operator == "%"])
        factors, multiple = divisor._as_term()
        single = not factors or (len(factors) == 1 and multiple == 1 and not factors[0].loose)
        left = f"({self})" if self._is_sum() else self
        right = divisor if single and not divisor._is_sum() else f"({divisor})"
        return opaque(f"{left} {operator} {right}")


def affine(value: Affine | int) -> Affine:
    return value if isinstance(value, Affine) else Affine(constant=int(value))


def variable(name: str) -> Affine:
    """A name, or text that binds as tightly as one: a call, a subscript, a cast, something in brackets."""
    return Affine((_Term((_Factor(name),), 1),))


def variables(names: str) -> list[Affine]:
    return [variable(name) for name in names.split()]


def opaque(text: str) -> Affine:
    """Text that binds as tightly as `*` or more, such as `i / 4 % 8`. A product puts it in brackets."""
    return Affine((_Term((_Factor(text, loose=True),), 1),))


def _unordered(factors: tuple[_Factor, ...]) -> frozenset[tuple[_Factor, int]]:
    return frozenset(Counter(factors).items())
