"""Tensors: atoms to SymPy, which therefore can neither rewrite nor mix up what is inside them.

Stored pickles name these classes, and `_blank`, by this module.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterable
from itertools import count
from string import ascii_letters
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self

import numpy as np
import sympy
from sympy.printing.precedence import PRECEDENCE

from srngen.errors import Location, SpecError
from srngen.language.advice import OWN_ARRAYS, SYMPY_MATRIX
from srngen.language.complex_values import is_complex, require_real
from srngen.language.composite import Change, Composite, alike, composites_in, walk
from srngen.language.expressions import as_expression, axes_of, declared, is_provisional, is_stray, shape_of
from srngen.language.sizes import Shape, as_shape, fits, same_size, show, t
from srngen.language.source import here
from srngen.scalars import Surrogate

_made = count(1)


def _refusing_matrices(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(tensor: Any, other: Any) -> Any:
        if isinstance(other, sympy.MatrixBase | sympy.MatrixExpr):
            raise SpecError(SYMPY_MATRIX, here(), OWN_ARRAYS)
        return operation(tensor, other)

    return checked


class Tensor(Composite):
    """A value with a shape. `operands` are the SymPy expressions that it is computed from."""

    where: Location
    # The shapes that its operands had when it was written, once a substitution has changed them.
    operand_shapes: tuple[Shape, ...] = ()
    # The operands that may not be complex.
    real_operands: ClassVar[slice] = slice(0)
    # indexing.py supplies it, since indexing is built from the kinds of tensor below.
    indexed: ClassVar[Callable[["Tensor", tuple[Any, ...]], "Tensor"]]

    _iterable = False
    __array_ufunc__ = None
    # Above that of SymPy's matrices, which then leave their arithmetic with a tensor to the tensor.
    _op_priority = 12.0
    __add__, __radd__ = map(_refusing_matrices, (sympy.Expr.__add__, sympy.Expr.__radd__))
    __sub__, __rsub__ = map(_refusing_matrices, (sympy.Expr.__sub__, sympy.Expr.__rsub__))
    __mul__, __rmul__ = map(_refusing_matrices, (sympy.Expr.__mul__, sympy.Expr.__rmul__))

    @classmethod
    def make(
        cls, shape: Shape, name: str = "tensor", identity: int | None = None, real: bool = True, **fields: Any
    ) -> Self:
        """It is complex if an operand is."""
        operands = fields.get("operands", ())
        for operand in operands[cls.real_operands]:
            require_real(operand, fields["notation"].partition("(")[0], here())
        # Ordered as they are made, and distinct from those that another process, even a fork, pickles.
        identity = identity or next(_made) << 64 | secrets.randbits(64)
        tensor = _blank(cls, name, identity, real and not any(map(is_complex, operands)))
        tensor.__dict__.update(fields, shape=as_shape(shape), where=here())
        return tensor

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (type(self), self.name, self.dummy_index, bool(self.is_real)), self.__dict__

    def __array_function__(self, *_: Any) -> Any:
        return NotImplemented

    def changed(self, change: Change) -> sympy.Expr:
        for size in (size for size in self.shape if not size.is_number):
            if (new := change(size)) != size and not is_provisional(new):
                fix = "Give sizes to compile, as in sizes={'H': 64}."
                raise SpecError(f"A substitution cannot change the shape of {show(self)}.", here(), fix)
        operands = tuple(as_expression(change(operand)) for operand in self.operands)
        return self if operands == self.operands else self._on(operands, tuple(map(change, self.arguments)))

    def _on(self, operands: tuple[sympy.Expr, ...], arguments: tuple[sympy.Expr, ...]) -> sympy.Expr:
        shapes = self.operand_shapes or tuple(map(shape_of, self.operands))
        fitted = tuple(map(self._fitted, operands, shapes))
        return self._with(self.shape, operands=fitted, arguments=arguments, operand_shapes=shapes)

    def _with(self, shape: Shape, **changes: Any) -> Self:
        fields = {name: value for name, value in vars(self).items() if name not in ("shape", "where")}
        # What SymPy puts in for a moment may stand for a complex value.
        real = bool(self.is_real) or not any(map(is_stray, walk(*changes.get("operands", ()))))
        return self.make(shape, self.name, real=real, **fields | changes)

    def rewritten(self, shape: Shape, **changes: Any) -> Self:
        """One of its kind that takes its place, and its line."""
        tensor = self._with(shape, **changes)
        tensor.where = self.where
        return tensor

    @property
    def settings(self) -> tuple[Any, ...]:
        return tuple(vars(self).get(name) for name in ("axis", "start", "output", "padding", "digest"))

    def _fitted(self, operand: sympy.Expr, shape: Shape) -> sympy.Expr:
        if is_provisional(operand) or (found := shape_of(operand)) == shape:
            return operand
        if not fits(found, shape):
            mistake = f"A substitution puts shape {show(found)} where {show(self)} needs {show(shape)}."
            raise SpecError(mistake, here())
        return Elementwise.make(shape, operands=(operand,), notation="{}")

    def derivative(self, variable: sympy.Expr) -> sympy.Expr:
        mistake = f"diff works element by element, and cannot pass through {show(self)} to {show(variable)}."
        raise SpecError(mistake, here(), "For the gradient of a scalar e by a tensor v, write grad(e, v).")

    def __matmul__(self, other: Any) -> "Tensor":
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return matmul(other, self)

    @property
    def T(self) -> "Tensor":
        if len(shape_of(self)) != 2:
            mistake = f"{show(self)} has shape {show(self.shape)}, and .T transposes only a matrix."
            raise SpecError(mistake, here(), "Use transpose(v, *axes) to reorder other axes.")
        return Einsum.make(self.shape[::-1], operands=(self,), inputs=("ij",), output="ji", notation="{}.T")

    def _eval_transpose(self) -> "Tensor":
        # SymPy's own answer would be the tensor, unchanged.
        return self.T if self.shape else self

    def _eval_conjugate(self) -> None:
        # Left unevaluated even if it is real, since SymPy then leaves Abs(a + I * b) unexpanded too.
        return None

    def _eval_adjoint(self) -> sympy.Expr:
        return sympy.conjugate(self._eval_transpose())

    def __getitem__(self, index: Any) -> "Tensor":
        return Tensor.indexed(self, index if isinstance(index, tuple) else (index,))

    def __iter__(self) -> NoReturn:
        fix = "Use split for its parts, total for its sum, or amax and amin for its extremes."
        raise SpecError(f"{show(self)} cannot be unpacked.", here(), fix)

    if not TYPE_CHECKING:

        def __getattribute__(self, name):
            # SymPy's polynomials, which Mod calls on, take whatever has an __iter__ for a list.
            if name == "__iter__":
                raise AttributeError(name)
            return object.__getattribute__(self, name)


def _blank(cls: type[Tensor], name: str, identity: int, real: bool = True) -> Any:
    return sympy.Dummy.__new__(cls, name, dummy_index=identity, **{"real" if real else "complex": True})


class Elementwise(Tensor):
    """Its one operand as a tensor, broadcast to its shape."""

    def _on(self, operands: tuple[sympy.Expr, ...], arguments: tuple[sympy.Expr, ...]) -> sympy.Expr:
        (value,) = operands
        if value.is_number:
            return value
        shape = self.shape if is_provisional(value) else shape_of(value)
        return self._with(shape, operands=operands, arguments=arguments)

    def derivative(self, variable: sympy.Expr) -> sympy.Expr:
        (value,) = self.operands
        value = value.args[1] if isinstance(value, Surrogate) else value
        try:
            slope = value.diff(variable)
        except SpecError:
            # Name the function that the spec called, or an argument of it, rather than its workings.
            for argument in self.shown:
                argument.diff(variable)
            return super().derivative(variable)
        if isinstance(value, sympy.Max) and len(value.args) == 2 and value.args[0] == 0:
            # SymPy's slope of a relu is 1/2 at 0.
            slope = sympy.Piecewise((value.args[1].diff(variable), value.args[1] > 0), (0, True))
        return Elementwise.make(shape_of(slope), operands=(slope,), notation="{}") if slope.args else slope


class Einsum(Tensor):
    inputs: tuple[str, ...]
    output: str


class Slice(Tensor):
    """`shape[axis]` elements of its operand, from `start` on."""

    axis: int
    start: sympy.Expr

    @property
    def sliced_from(self) -> tuple[sympy.Expr, ...]:
        return *self.operands, *getattr(self.operands[0], "sliced_from", ())


class Concat(Tensor):
    """Its operands, joined along an axis."""

    axis: int = 0


class Reshape(Tensor):
    """Its operand's elements, in row-major order."""

    @property
    def sliced_from(self) -> tuple[sympy.Expr, ...]:
        return getattr(self.operands[0], "sliced_from", ())


class Peak(Tensor):
    """The largest element along its operand's last axis, which it keeps with size 1. It has no derivative."""

    real_operands = slice(1)


class Arange(Tensor):
    """0, 1, 2, ... along its one axis. It has no operands."""

    @classmethod
    def of(cls, size: Any) -> Self:
        return cls.make((size,), f"arange({size})")


class Constant(Tensor):
    """A fixed float64 array of its shape. It has no operands."""

    array: np.ndarray
    digest: bytes

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        array = np.array(values, float, order="C")
        numbers = [f"{x:g}" for x in array.flat[:7]]
        name = f"[{', '.join(numbers)}]" if array.ndim == 1 and len(numbers) < 7 else ""
        return cls.holding(array.shape, [array], name, array=array)

    @classmethod
    def holding(
        cls, shape: tuple[int, ...], content: Iterable[np.ndarray], name: str = "", **fields: Any
    ) -> Self:
        digest = hashlib.sha256(b"".join(array.tobytes() for array in content)).digest()
        return cls.make(shape, name or f"constant({' x '.join(map(str, shape))})", digest=digest, **fields)


class Gather(Tensor):
    """Operands (table, index): NumPy's `take_along_axis`, with NaN for an index that is out of range.

    Both have as many axes as the result. Along all but `axis`, each has the result's size or 1.
    """

    axis: int
    # (start, step), if it is `table[start::step]` with start < step. At some sizes that is a view.
    stride: tuple[int, int] | None = None
    real_operands = slice(1, 2)


class ScatterAdd(Tensor):
    """Operands (values, index): row i sums the rows of `values` whose entry in the vector `index` is i.

    If any index is negative, too large or not whole, every element is NaN.
    """

    real_operands = slice(1, 2)


class Cumsum(Tensor):
    """Its operand's running sum along an axis."""

    axis: int


class Patches(Tensor):
    """What a convolution reads: from `(*space, C)`, the shape `(*positions, *window, C)`.

    With "same" or "circular" padding, a window of K starts `(K - 1) // 2` elements before its position.
    """

    padding: Literal["same", "valid", "circular"]


class Window(Tensor):
    """Operands (oldest, newest), two Reads of one signal: its values from one to the other, stacked."""

    def has_row(self, part: sympy.Basic) -> bool:
        oldest, newest = self.operands
        if type(part) is not type(oldest) or not alike(part.declaration, oldest.declaration):
            return False
        return not ((part.offset - oldest.offset).is_negative or (newest.offset - part.offset).is_negative)

    def _on(self, operands: tuple[sympy.Expr, ...], arguments: tuple[sympy.Expr, ...]) -> sympy.Expr:
        oldest, newest = operands
        if not (type(oldest) is type(newest) is type(self.operands[0])) or not (
            alike(oldest.declaration, newest.declaration)
            and (newest.offset - oldest.offset + 1, *oldest.shape) == self.shape
        ):
            raise self.indivisible()
        return oldest.declaration[t + oldest.offset : t + newest.offset + 1]


class Gradient(Tensor):
    """Operands (e, v): the gradient of the scalar e by the Tensor v, wherever one `alike` to v is in e."""

    real_operands = slice(2)

    def changed(self, change: Change) -> sympy.Expr:
        """A substitution moves the point at which it is taken, and adds no use of the variable."""
        if (textual := super().changed(change)) is self:
            return self
        scalar, v = self.operands
        point = _Point.make(v.shape, f"point {self.dummy_index}", operands=(v,), notation="{}")
        bound = self._with(self.shape, operands=(scalar.xreplace({v: point}), point))
        moved = Tensor.changed(bound, change)
        # What is replaced may be a formula of the variable.
        return textual if moved is bound else moved


class _Point(Elementwise):
    """Where a Gradient is taken. Its name tells it from any other value, equal or not."""

    _on = Tensor._on


def tensors_in(*exprs: sympy.Expr) -> list[Tensor]:
    """The tensors that expressions are made of, each after its operands."""
    return composites_in(Tensor, *exprs)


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
        precedence=PRECEDENCE["Mul"] - 1,
    )
    if not same_size(left[-1], right[0]):
        fix = (
            declared(a)[:-1] + f"; it needs {show((*left[:-1], right[0]))} here."
            if declared(a)
            else declared(b)
        )
        mistake = f"{show(product)} contracts an axis of size {left[-1]} with one of size {right[0]}."
        raise SpecError(mistake, here(), fix)
    return product
