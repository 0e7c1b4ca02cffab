"""Tensors: atoms to SymPy, which therefore can neither rewrite nor mix up what is inside them."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from numbers import Real
from string import ascii_letters
from typing import Any, NoReturn, Self

import sympy

from srngen.errors import Location, SpecError
from srngen.language import limits
from srngen.language.sizes import Shape, Size, as_shape, as_size, show, t
from srngen.language.source import here
from srngen.scalars import KNOWN


class Tensor(sympy.Dummy):
    """A value with a shape. `operands` are the SymPy expressions that it is computed from."""

    shape: Shape
    operands: tuple[sympy.Expr, ...] = ()
    where: Location
    # How a message writes it, with a {} for each operand.
    notation: str = ""

    _iterable = False
    __array_ufunc__ = None

    @classmethod
    def make(cls, shape: Shape, name: str = "tensor", identity: int | None = None, **fields: Any) -> Self:
        tensor = sympy.Dummy.__new__(cls, name, dummy_index=identity, real=True)
        tensor.__dict__.update(fields, shape=as_shape(shape), where=here())
        return tensor

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (type(self), self.name, self.dummy_index), self.__dict__

    def _sympystr(self, printer: Any) -> str:
        if not self.operands:
            return self.name
        call = self.notation[0] != "{"
        texts = [printer.parenthesize(operand, 0 if call else 50) for operand in self.operands]
        return self.notation.format(*texts)

    def __matmul__(self, other: Any) -> "Tensor":
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return matmul(other, self)

    @property
    def T(self) -> "Tensor":
        if len(shape_of(self)) != 2:
            mistake = f"{show(self)} has shape {show(self.shape)}, and .T transposes only a matrix."
            raise SpecError(mistake, here(), "Use einsum to reorder other axes.")
        return Einsum.make(self.shape[::-1], operands=(self,), inputs=("ij",), output="ji", notation="{}.T")

    def __getitem__(self, index: Any) -> "Tensor":
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) > len(shape_of(self)):
            raise SpecError(f"{show(self)} has shape {show(self.shape)}: too few axes to index so.", here())
        result = self
        for axis, entry in reversed(list(enumerate(indices))):
            result = _index_axis(result, axis, entry)
        return result

    def __iter__(self) -> NoReturn:
        raise SpecError(f"{show(self)} cannot be unpacked.", here(), "Use split to take equal parts.")


def _blank(cls: type[Tensor], name: str, identity: int) -> Tensor:
    return sympy.Dummy.__new__(cls, name, dummy_index=identity, real=True)


class Elementwise(Tensor):
    """Its one operand, as a tensor."""


class Einsum(Tensor):
    inputs: tuple[str, ...]
    output: str


class Slice(Tensor):
    """`shape[axis]` elements of its operand, from `start` on."""

    axis: int
    start: sympy.Expr


class Concat(Tensor):
    """Its operands, joined along the first axis."""


class Reshape(Tensor):
    """Its operand's elements, in row-major order."""


class Peak(Tensor):
    """The largest element along its operand's last axis, which it keeps with size 1. It has no derivative."""


def as_expression(value: Any) -> sympy.Expr:
    if isinstance(value, sympy.Expr):
        return value
    if isinstance(value, Real):
        return sympy.sympify(value)
    raise SpecError(
        f"A {type(value).__name__} is not an expression.",
        here(),
        "Operands are numbers, tensors and SymPy expressions; a constant array is a Param with trainable=False.",
    )


def walk(*roots: sympy.Basic, into_tensors: bool = True) -> Iterator[sympy.Basic]:
    """Each distinct sub-expression once. SymPy's own traversals visit a shared one at every use."""
    seen, stack = set(), list(reversed(roots))
    while stack:
        if (expr := stack.pop()) not in seen:
            seen.add(expr)
            yield expr
            stack += reversed(expr.operands if into_tensors and isinstance(expr, Tensor) else expr.args)


def shape_of(expr: sympy.Expr, where: Location | None = None) -> Shape:
    """The shape to which an expression's tensors broadcast. Everything that srngen cannot compute stops here."""
    where = where or here()
    shape: Shape = ()
    earlier: list[Tensor] = []
    for part in walk(expr, into_tensors=False):
        _check_part(part, where)
        if isinstance(part, Tensor):
            if (joint := broadcast(shape, part.shape)) is None:
                other = next(tensor for tensor in earlier if broadcast(tensor.shape, part.shape) is None)
                both = f"{show(other)} has shape {show(other.shape)} and {show(part)} has {show(part.shape)}"
                raise SpecError(f"{both}: they do not broadcast.", where, declared(other, part))
            shape = joint
            earlier.append(part)
    return shape


def broadcast(first: Shape, second: Shape) -> Shape | None:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=sympy.S.One))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


class Timed(Tensor):
    """A declaration that has a value at each step, and so none until it is indexed."""


def _check_part(part: sympy.Basic, where: Location) -> None:
    if isinstance(part, Timed):
        raise SpecError(f"{part.name} is used without a step.", where, f"Read it as {part.name}[t].")
    if isinstance(part, Tensor | Size):
        return
    if part == t:
        raise SpecError(
            "t appears outside an index.", where, "To depend on time, count in a Var or pass an Input."
        )
    if part is sympy.I:
        raise SpecError("I is SymPy's imaginary unit here.", where, 'To name an input so: I = Input("I", X).')
    if part.is_Symbol:
        fix = "Declare it with Param, Input, Static, Var or dims."
        raise SpecError(f"{show(part)} is a stray SymPy symbol.", where, fix)
    if part in (sympy.zoo, sympy.nan):
        raise SpecError(f"SymPy reduced part of this to {part}, as it does a division by zero.", where)
    if part.is_Number or part.is_NumberSymbol or part is sympy.true or part is sympy.false:
        return
    if part.func not in KNOWN:
        fix = "Write it with the functions in the language reference; a Python function can name the result."
        raise SpecError(f"{part.func.__name__} is an unknown function.", where, fix)
    if isinstance(part, sympy.Piecewise) and part.args[-1].cond is not sympy.true:
        raise SpecError(
            "A Piecewise has no value where all its conditions fail.", where, "End it with (value, True)."
        )


def declared(*exprs: sympy.Expr) -> str:
    """A sentence for each of these that is a declaration, or a reading of one."""
    declarations = dict.fromkeys(getattr(expr, "declaration", None) for expr in exprs)
    return " ".join(
        f"{each.name} is declared with shape {show(each.shape)} on line {each.where.line}."
        for each in declarations
        if each is not None
    )


def axes_of(expr: sympy.Expr, needed_by: str) -> Shape:
    if not (shape := shape_of(expr)):
        fix = "SymPy simplifies first, so v - v and 0 * v arrive as the scalar 0." if expr.is_number else ""
        raise SpecError(
            f"{show(expr)} is a scalar, and {needed_by} needs an axis.", here(), fix or declared(expr)
        )
    return shape


def matmul(a: Any, b: Any) -> Tensor:
    """Contract the last axis of `a` with the first axis of `b`."""
    a, b = as_expression(a), as_expression(b)
    left, right = axes_of(a, "@"), axes_of(b, "@")
    letters = ascii_letters[: len(left) + len(right) - 1]
    first, second = letters[: len(left)], letters[len(left) - 1 :]
    product = Einsum.make(
        left[:-1] + right[1:],
        operands=(a, b),
        inputs=(first, second),
        output=first[:-1] + second[1:],
        notation="{} @ {}",
    )
    if left[-1] != right[0]:
        fix = (
            declared(a)[:-1] + f"; it needs {show((*left[:-1], right[0]))} here."
            if declared(a)
            else declared(b)
        )
        mistake = f"{show(product)} contracts an axis of size {left[-1]} with one of size {right[0]}."
        raise SpecError(mistake, here(), fix)
    return product


def einsum(subscripts: str, *operands: Any) -> Tensor:
    """A sum of products in NumPy's notation, over any number of operands."""
    parsed = re.fullmatch(r"([a-zA-Z,]*)(?:->([a-zA-Z]*))?", str(subscripts).replace(" ", ""))
    if not parsed:
        raise SpecError(
            f"einsum cannot read {subscripts!r}.", here(), 'Write a letter an axis, as in "ijk,j,k->i".'
        )
    inputs, output = tuple(parsed[1].split(",")), parsed[2]
    if output is None:
        output = "".join(sorted(letter for letter in "".join(inputs) if parsed[1].count(letter) == 1))
    if len(inputs) != len(operands):
        raise SpecError(
            f"einsum {subscripts!r} names {len(inputs)} operands and is given {len(operands)}.", here()
        )
    if len(operands) > limits.OPERANDS:
        raise SpecError(f"An einsum has {len(operands)} operands; the limit is {limits.OPERANDS}.", here())
    exprs = tuple(as_expression(operand) for operand in operands)
    sizes = _letter_sizes(inputs, exprs)
    for letter in output:
        if letter not in sizes or output.count(letter) > 1:
            problem = "is repeated" if letter in sizes else "is on no operand"
            raise SpecError(f"In einsum {subscripts!r}, the result's index {letter} {problem}.", here())
    notation = f'einsum("{",".join(inputs)}->{output}"' + ", {}" * len(exprs) + ")"
    shape = tuple(sizes[letter] for letter in output)
    return Einsum.make(shape, operands=exprs, inputs=inputs, output=output, notation=notation)


def _letter_sizes(inputs: Sequence[str], operands: Sequence[sympy.Expr]) -> dict[str, sympy.Expr]:
    sizes: dict[str, sympy.Expr] = {}
    for letters, operand in zip(inputs, operands, strict=True):
        shape = axes_of(operand, "einsum") if letters else shape_of(operand)
        if len(letters) != len(shape):
            mistake = f"einsum gives the indices {letters!r} to {show(operand)}, of shape {show(shape)}."
            raise SpecError(mistake, here(), declared(operand))
        for letter, size in zip(letters, shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                mistake = (
                    f"einsum's index {letter} has size {sizes[letter]}, but size {size} in {show(operand)}."
                )
                raise SpecError(mistake, here(), declared(*operands))
    return sizes


def take(expr: sympy.Expr, axis: int, start: sympy.Expr, stop: sympy.Expr) -> Tensor:
    shape = shape_of(expr)
    notation = "{}[" + ":, " * axis + f"{start}:{stop}]"
    if (stop - start).is_nonpositive or (stop - shape[axis]).is_positive or start.is_negative:
        mistake = f"{notation.format(show(expr))} is empty or outside an axis of size {shape[axis]}."
        raise SpecError(mistake, here(), declared(expr))
    part = (*shape[:axis], stop - start, *shape[axis + 1 :])
    return Slice.make(part, operands=(expr,), axis=axis, start=sympy.expand(start), notation=notation)


def _index_axis(tensor: Tensor, axis: int, index: Any) -> Tensor:
    size = tensor.shape[axis]

    def position(value: Any) -> sympy.Expr:
        if isinstance(value, sympy.Expr) and value.has(t):
            raise SpecError(
                f"{show(tensor)} has no steps.", here(), "Only an Input or a Var is indexed by t."
            )
        offset = as_size(value)
        return offset + size if offset.is_negative else offset

    if not isinstance(index, slice):
        part = take(tensor, axis, position(index), position(index) + 1)
        return Reshape.make(part.shape[:axis] + part.shape[axis + 1 :], operands=(part,), notation="{}[0]")
    if index.step not in (None, 1):
        raise SpecError("A slice cannot have a step.", here(), "Use reshape, then index the new axis.")
    return take(
        tensor, axis, position(index.start or 0), size if index.stop is None else position(index.stop)
    )
