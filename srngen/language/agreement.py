"""What a spec's equations must agree on, and the limits that hold for all of them together."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

import sympy

from srngen.errors import Location, SpecError
from srngen.language import limits
from srngen.language.composite import walk
from srngen.language.declarations import Declaration, Read, Var
from srngen.language.expressions import check_part, is_stray, shape_of
from srngen.language.mistakes import cancelled
from srngen.language.sizes import Shape, Size, evaluate, is_rounded, show
from srngen.language.source import line_of, named_operands
from srngen.language.tensors import Concat, Einsum, Elementwise, Gather, Slice, Tensor, tensors_in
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


def check_shapes(values: Iterable[tuple[Var, sympy.Expr, Location]], sizes: Mapping[str, int]) -> None:
    """That the axes which `same_size` matched at the default sizes match at these too."""
    for var, value, where in values:
        tensors = [var, *tensors_in(value)]
        if not any(is_rounded(size) for tensor in tensors for size in tensor.shape):
            continue
        axes = [(where, pair) for pair in _broadcast_axes(value, var.shape)]
        axes += [(tensor.where, pair) for tensor in tensors for pair in _matched_axes(tensor)]
        for line, (first, second) in axes:
            a, b = evaluate(first, sizes, line), evaluate(second, sizes, line)
            if a != b:
                mistake = (
                    f"An axis of size {first} meets one of size {second}, and here they are {a} and {b}."
                )
                raise SpecError(mistake, line, "Choose sizes that each stride and quotient divides.")


def _broadcast_axes(value: sympy.Expr, shape: Shape) -> Iterator[tuple[sympy.Expr, sympy.Expr]]:
    for part in walk(value, into_tensors=False):
        if isinstance(part, Tensor):
            yield from (pair for pair in zip(part.shape[::-1], shape[::-1], strict=False) if 1 not in pair)


def _matched_axes(tensor: Tensor) -> Iterator[tuple[sympy.Expr, sympy.Expr]]:
    letters: dict[str, sympy.Expr] = {}
    for position, operand in enumerate(tensor.operands):
        shape = tensor.shape if isinstance(tensor, Elementwise) else shape_of(operand)
        yield from _broadcast_axes(operand, shape)
        if isinstance(tensor, Einsum):
            for letter, size in zip(tensor.inputs[position], shape, strict=True):
                yield letters.setdefault(letter, size), size
        elif isinstance(tensor, Concat | Gather):
            pairs = enumerate(zip(tensor.shape, shape, strict=True))
            yield from (pair for axis, pair in pairs if axis != tensor.axis and 1 not in pair)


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
