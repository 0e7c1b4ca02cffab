"""What a spec's equations must agree on, and the limits that hold for all of them together."""

from collections import Counter
from collections.abc import Collection

import sympy

from srngen.errors import Location, SpecError
from srngen.language import limits
from srngen.language.composite import walk
from srngen.language.declarations import Declaration, Read
from srngen.language.expressions import check_part, is_stray
from srngen.language.mistakes import cancelled
from srngen.language.sizes import Size, show
from srngen.language.source import line_of, named_operands
from srngen.language.tensors import Slice, Tensor
from srngen.primitives import KNOWN


def check_parts(parts: list[sympy.Basic], where: Location) -> None:
    if len(parts) > limits.OPERATIONS:
        raise SpecError(f"There are {len(parts):,} operations; the limit is {limits.OPERATIONS:,}.", where)
    # A substitution can leave one inside a tensor.
    for part in filter(is_stray, parts):
        check_part(part, where)
    taps = Counter(name for name, _ in {(x.declaration.name, x.offset) for x in parts if isinstance(x, Read)})
    for name, count in sorted(taps.items()):
        if count > limits.TAPS:
            raise SpecError(f"{name} is read at {count:,} steps; the limit is {limits.TAPS}.", where)


def unique_declarations(parts: list[sympy.Basic]) -> dict[str, Declaration]:
    unique: dict[str, Declaration] = {}
    for each in sorted(
        (part for part in parts if isinstance(part, Declaration)), key=lambda d: d.dummy_index
    ):
        if not (first := unique.setdefault(each.name, each)).agrees_with(each):
            kind = "complex " * (not first.is_real) + type(first).__name__
            fix = f"It is a {kind} of shape {show(first.shape)} {line_of(first.where, each.where)}; "
            fix += "declarations of one name must agree in everything."
            raise SpecError(f"The name {each.name} is declared two ways.", each.where, fix)
    return unique


def unique_sizes(parts: list[sympy.Basic], where: Location) -> dict[str, Size]:
    exprs = [part for part in parts if isinstance(part, Size)]
    exprs += [size for part in parts if isinstance(part, Tensor) for size in part.shape]
    exprs += [part.offset for part in parts if isinstance(part, Read)]
    exprs += [part.start for part in parts if isinstance(part, Slice)]
    sizes: dict[str, Size] = {}
    for size in walk(*exprs):
        if isinstance(size, Size) and (first := sizes.setdefault(size.name, size)) != size:
            mistake = (
                f"The size {size} is declared two ways, with defaults {first.default} and {size.default}."
            )
            raise SpecError(mistake, where)
    return dict(sorted(sizes.items()))


def check_nothing_cancelled(kept: Collection[str]) -> None:
    """Among what the call of Recurrence itself names. In a spec's file, `Watch` sees the other lines too."""
    places = {x: where for x, where in named_operands(_is_formula) if isinstance(x, sympy.Expr)}
    for value, where in places.items():
        for part in walk(value):
            if isinstance(part, Declaration | Read) and part.declaration.name not in kept:
                raise cancelled(part.declaration, where)


def _is_formula(function: object) -> bool:
    if isinstance(function, type):
        return function in KNOWN
    return str(getattr(function, "__module__", "")).startswith("srngen.language")
