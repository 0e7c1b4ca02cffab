"""Sums, extremes and normalisations along axes, each a few lines on top of a sum and a peak."""

import math
from string import ascii_letters
from typing import Any

import sympy
from sympy import Eq, Ne, Piecewise, exp, log

from srngen.errors import SpecError
from srngen.language.complex_values import require_real
from srngen.language.expressions import as_expression, axes_of, shape_of
from srngen.language.functions import as_tensor, named, shaped
from srngen.language.operations import as_axis, reshape
from srngen.language.sizes import is_count, show
from srngen.language.source import here
from srngen.language.tensors import Arange, Cumsum, Einsum, Elementwise, Peak, Tensor
from srngen.scalars import Surrogate, is_finite

# None is every axis.
Axis = int | tuple[int, ...] | None

_EPS = 1e-5


class Guard(Elementwise):
    """A choice inside one of srngen's functions. It is no branch of the spec's, for `verify` to ask about."""


def guard(*branches: tuple[Any, Any]) -> Tensor:
    choice = Piecewise(*branches)
    return Guard.make(shape_of(choice), operands=(choice,), notation="{}")


class _Along:
    """One call of `function`, along some axes of its argument. Its reductions drop those axes."""

    def __init__(self, function: str, v: Any, axis: Axis, keepdims: bool = False) -> None:
        self.function, self.argument, self.keepdims = function, as_expression(v), keepdims
        self.shape = shape = axes_of(self.argument, function)
        if function not in ("total", "mean"):
            require_real(self.argument, function, here())
        self.v = as_tensor(self.argument)
        given = range(len(shape)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        valid = [i for i in given if is_count(i, -len(shape)) and i < len(shape)]
        self.axes = tuple(sorted({int(i) % len(shape) for i in valid}))
        if len(self.axes) != len(given):
            mistake = f"{function} cannot take axis={axis!r} of {show(self.v)}, of shape {show(shape)}."
            fix = f"An axis is an integer from {-len(shape)} to {len(shape) - 1}, given once."
            raise SpecError(mistake, here(), fix)
        self.count = math.prod(shape[i] for i in self.axes)
        shown = self.axes if len(self.axes) != 1 else self.axes[0]
        self.options = f", axis={shown}" * (shown != len(shape) - 1) + ", keepdims=True" * bool(keepdims)

    def total(self, value: sympy.Expr) -> Tensor:
        return _summed_to(value, [i for i in range(len(self.shape)) if i not in self.axes], "total({})")

    def mean(self, value: sympy.Expr) -> Tensor:
        return as_tensor(self.total(value) / self.count)

    def peak(self, value: Tensor) -> Tensor:
        for axis in reversed(self.axes):
            others = [i for i in range(len(value.shape)) if i != axis]
            moved = _summed_to(value, [*others, axis], "{}")
            peak = Peak.make((*moved.shape[:-1], sympy.S.One), operands=(moved,), notation="max({})")
            value = shaped(peak, *moved.shape[:-1])
        return value

    def spread(self, reduced: sympy.Expr) -> Tensor:
        """With the dropped axes back, at size 1."""
        shape = tuple(sympy.S.One if i in self.axes else size for i, size in enumerate(self.shape))
        return shaped(reduced, *shape)

    def largest(self, value: Tensor) -> sympy.Expr:
        """The peak, with the slope of the mean of the elements that reach it."""
        reaches = Eq(value, self.spread(peak := self.peak(value)))
        tied, ties = (self.total(Piecewise((each, reaches), (0, True))) for each in (value, 1))
        return Surrogate(peak, tied / ties)

    def logarithms(self) -> tuple[Tensor, Tensor, Tensor]:
        """The peak, `v` less the peak, and the logsumexp of that."""
        peak = self.peak(self.v)
        # Where every element is -oo the peak is the answer, and nothing may add a NaN to it or its slope.
        below = as_tensor(self.v - self.spread(guard((peak, is_finite(peak)), (0, True))))
        mass = self.total(exp(below))
        return peak, below, as_tensor(log(guard((mass, Ne(mass, 0)), (1, True))))

    def result(self, value: sympy.Expr, *more: Any) -> Tensor:
        value = self.spread(value) if self.keepdims else value
        return named(
            value,
            self.function,
            self.argument,
            *more,
            options=self.options,
            axes=self.axes,
            across=self.shape,
        )


def _summed_to(value: sympy.Expr, axes: list[int], notation: str) -> Tensor:
    """These axes, in this order, with a sum over the others."""
    shape = shape_of(value)
    inputs, output = (ascii_letters[: len(shape)],), "".join(ascii_letters[i] for i in axes)
    kept = tuple(shape[i] for i in axes)
    return Einsum.make(kept, operands=(value,), inputs=inputs, output=output, notation=notation)


def total(v: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """The sum."""
    along = _Along("total", v, axis, keepdims)
    return along.result(along.total(along.v)) if along.options else along.total(along.argument)


def mean(v: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """The arithmetic mean."""
    along = _Along("mean", v, axis, keepdims)
    return along.result(along.total(along.argument) / along.count)


def amax(v: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """The largest element. Those that tie share the slope equally."""
    along = _Along("amax", v, axis, keepdims)
    return along.result(along.largest(along.v))


def amin(v: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """The smallest element. Those that tie share the slope equally."""
    along = _Along("amin", v, axis, keepdims)
    return along.result(-along.largest(as_tensor(-along.v)))


def argmax(v: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or of the first NaN. Several axes count as one, row-major."""
    along = _Along("argmax", v, axis, keepdims)
    shape = (size if i in along.axes else 1 for i, size in enumerate(along.shape))
    index = reshape(Arange.of(along.count), *shape)
    # SymPy would decide Ne(v, v).
    wins = Eq(along.v, along.spread(along.peak(along.v))) | Ne(along.v, as_tensor(along.v))
    last = along.count - 1
    return along.result(last - along.peak(guard((as_tensor(last - index), wins), (0, True))))


def cumsum(v: Any, axis: int | None = -1) -> Tensor:
    """The running sum. With `axis=None` it is flattened first."""
    shape = axes_of(v := as_expression(v), "cumsum")
    if axis is None:
        return cumsum(reshape(v, math.prod(shape)))
    axis = as_axis(v, axis, "cumsum")
    notation = "cumsum({}" + f", axis={axis}" * (axis != len(shape) - 1) + ")"
    return Cumsum.make(shape, operands=(v,), axis=axis, notation=notation)


def logsumexp(v: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """`log(total(exp(v)))`, at any magnitude."""
    along = _Along("logsumexp", v, axis, keepdims)
    peak, _, rest = along.logarithms()
    return along.result(peak + rest)


def log_softmax(v: Any, axis: Axis = -1) -> Tensor:
    """`log(softmax(v))`, at any magnitude."""
    along = _Along("log_softmax", v, axis)
    _, below, rest = along.logarithms()
    return along.result(below - along.spread(rest))


def softmax(v: Any, axis: Axis = -1) -> Tensor:
    """`exp(v)`, scaled to sum to 1."""
    along = _Along("softmax", v, axis)
    weights = as_tensor(exp(along.v - along.spread(along.peak(along.v))))
    return along.result(weights / along.spread(along.total(weights)))


def layer_norm(v: Any, eps: Any = _EPS, axis: Axis = -1) -> Tensor:
    """`(v - mean) / sqrt(variance + eps)`, with no gain or bias."""
    along = _Along("layer_norm", v, axis)
    centred = as_tensor(along.v - along.spread(along.mean(along.v)))
    scale = 1 / sympy.sqrt(along.mean(centred**2) + as_expression(eps))
    return along.result(centred * along.spread(scale), *[eps] * (eps != _EPS))
