"""Size symbols, the step symbol, and symbolic shapes."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from numbers import Integral
from typing import Any, NoReturn

import sympy

from srngen.errors import Location, SpecError
from srngen.language import limits
from srngen.language.advice import OWN_ARRAYS, SYMPY_MATRIX, WHOLE_AXES
from srngen.language.source import called_module, here

Shape = tuple[sympy.Expr, ...]


class _Step(sympy.Dummy):
    @property
    def _diff_wrt(self) -> bool:
        raise SpecError(
            "There is no derivative by t.", here(), "Write a difference, such as h[t] - h[t - 1]."
        )


t = _Step("t", integer=True, dummy_index=0)


class _UncountedError(SpecError, TypeError):
    """SymPy and NumPy ask whether a value is an integer by catching a TypeError."""


class Size(sympy.Symbol):
    """A named size. Its default is part of its identity, or SymPy's cache would mix up two specs."""

    default: int

    def __new__(cls, name: str, default: int) -> "Size":
        size = sympy.Symbol.__xnew__(cls, name, integer=True, positive=True)
        size.default = default
        return size

    def __getnewargs_ex__(self) -> tuple[tuple[str, int], dict[str, Any]]:
        return (self.name, self.default), {}

    def __index__(self) -> NoReturn:
        if called_module() == sympy.eye.__module__:
            raise SpecError(SYMPY_MATRIX, here(), OWN_ARRAYS)
        mistake = f"{self} is a size, and a size is a symbol until compile, so Python cannot count with it."
        raise _UncountedError(mistake, here(), WHOLE_AXES)

    __int__ = __index__

    def _hashable_content(self) -> tuple[Any, ...]:
        return (*super()._hashable_content(), self.default)


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def dims(**defaults: int) -> tuple[Size, ...]:
    """Size symbols with their default values: `X, H = dims(X=8, H=32)`."""
    for name, default in defaults.items():
        if not is_count(default):
            raise SpecError(f"The default of size {name} is {default!r}, not a positive integer.", here())
    return tuple(Size(name, int(default)) for name, default in defaults.items())


def as_size(value: Any) -> sympy.Expr:
    """An integer or an expression of sizes, in a form that compares by value."""
    if isinstance(value, Integral):
        return sympy.Integer(int(value))
    if isinstance(value, sympy.Expr) and not value.has(sympy.Float):
        symbols = value.free_symbols
        if symbols and all(isinstance(symbol, Size) for symbol in symbols):
            return sympy.expand(value)
    fix = "dims returns a tuple, also for one size: (H,) = dims(H=32)." if isinstance(value, tuple) else ""
    raise SpecError(f"{show(value)} is neither an integer nor an expression of sizes from dims.", here(), fix)


def as_shape(sizes: Iterable[Any]) -> Shape:
    shape = tuple(as_size(size) for size in sizes)
    if len(shape) > limits.AXES:
        raise SpecError(f"A tensor has {len(shape)} axes; the limit is {limits.AXES}.", here())
    if any(size.is_nonpositive for size in shape):
        raise SpecError(f"The shape {show(shape)} has an axis that is not positive.", here())
    return shape


def is_rounded(size: sympy.Expr) -> bool:
    return not size.is_Atom and bool(size.has(sympy.floor, sympy.ceiling))


def same_size(first: Any, second: Any) -> bool:
    """As symbols. But `v[::2]` and `v[1::2]` have one size only if H is even, so there the defaults decide.

    `check_shapes` asks again at the concrete sizes.
    """
    first, second = sympy.sympify(first), sympy.sympify(second)
    if first == second or not (is_rounded(first) or is_rounded(second)):
        return bool(first == second)
    defaults = {size: sympy.Integer(size.default) for size in first.free_symbols}
    return first.free_symbols == second.free_symbols and (first - second).xreplace(defaults) == 0


def same_shape(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(map(same_size, first, second))


def fits(shape: Shape, target: Shape) -> bool:
    """Whether it broadcasts to the target."""
    return broadcast(target, shape) == target


def broadcast(first: Shape, second: Shape) -> Shape | None:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=sympy.S.One))[::-1]
    if any(1 not in (a, b) and not same_size(a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


def evaluate(size: sympy.Expr, sizes: Mapping[str, int], where: Location) -> int:
    value = size.xreplace({symbol: sympy.Integer(sizes[symbol.name]) for symbol in size.free_symbols})
    if not value.is_Integer:
        fix = "Choose sizes that each split and quotient divides."
        raise SpecError(f"The size {size} is {value} here, not a whole number.", where, fix)
    return int(value)


class _SpecPrinter(sympy.printing.StrPrinter):
    """Gives up after a few lines' worth, since sharing can make a formula's text exponentially long."""

    def __init__(self, aliases: Mapping[sympy.Expr, str]) -> None:
        super().__init__({"full_prec": False})
        self.aliases = aliases
        self.budget = 150

    def _print(self, expr: Any, **options: Any) -> str:
        self.budget -= 1
        if isinstance(expr, sympy.Expr) and expr in self.aliases:
            return self.aliases[expr]
        return super()._print(expr, **options) if self.budget > 0 and self._print_level < 30 else "..."

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        return self.aliases[item] if item in self.aliases else super().parenthesize(item, level, strict)

    def _as_ordered_terms(self, expr: sympy.Expr, order: Any = None) -> list[sympy.Expr]:
        # SymPy's own order visits the whole tree.
        return sorted(expr.args, key=lambda term: (term.could_extract_minus_sign(), term.is_number))

    def _print_Dummy(self, symbol: sympy.Dummy) -> str:
        return str(symbol.name)

    def _print_Function(self, expr: sympy.Function) -> str:
        name = expr.func.__name__
        own = expr.func.__module__.startswith("srngen")
        return f"{name.lower() if own else name}({self.stringify(expr.args, ', ')})"


def show(value: Any, aliases: Mapping[sympy.Expr, str] | None = None) -> str:
    """A value as a spec would write it."""
    return _SpecPrinter(aliases or {}).doprint(value)
