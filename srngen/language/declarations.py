"""The four things that a spec can name."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from numbers import Complex
from types import FunctionType
from typing import Any, Self

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.errors import Location, SpecError
from srngen.language.complex_values import require_real
from srngen.language.composite import Change, walk
from srngen.language.display import latex_name
from srngen.language.expressions import Timed, as_expression, is_provisional, shape_of
from srngen.language.sizes import as_size, fits, show, t
from srngen.language.source import here
from srngen.language.tensors import Tensor, Window, tensors_in

Init = ArrayLike | Callable[[np.random.Generator, tuple[int, ...]], ArrayLike] | None


class Declaration(Tensor):
    # It stands in a Recurrence for one that was declared complex, and has a last axis of 2.
    pairs: bool = False

    @classmethod
    def declare(cls, name: str, shape: tuple[Any, ...], complex: bool, **fields: Any) -> Self:
        if not isinstance(name, str) or not name:
            raise SpecError(f"The first argument of {cls.__name__} is its name, not {show(name)!r}.", here())
        return cls.make(shape, name, real=not complex, **fields)

    @property
    def declaration(self) -> "Declaration":
        return self

    def agrees_with(self, other: Any) -> bool:
        return type(self) is type(other) and (self.shape, self.is_real) == (other.shape, other.is_real)


class Read(Tensor):
    """An Input or a Var at step `t + offset`."""

    declaration: "Signal"
    offset: sympy.Expr

    def changed(self, change: Change) -> sympy.Expr:
        super().changed(change)
        if not isinstance(signal := change(self.declaration), Signal):
            mistake = f"A substitution gives {show(signal)} for {self.declaration.name}, which has steps."
            raise SpecError(mistake, here(), f"Substitute for one reading of it, such as {self.name}.")
        offset = self.offset if self.offset.is_number else change(self.offset)
        read = signal[change(t) + (self.offset if is_provisional(offset) else offset)]
        return self if read == self else read

    def _latex(self, printer: Any) -> str:
        return rf"{latex_name(self.declaration.name)}\left[{_step_text(printer._print(self.offset))}\right]"


def _step_text(offset: str) -> str:
    return "t" if offset == "0" else f"t - {offset[1:].strip()}" if offset[0] == "-" else f"t + {offset}"


class Signal(Declaration, Timed):
    initial: sympy.Expr = sympy.S.Zero

    def __getitem__(self, step: Any) -> Any:
        if isinstance(step, slice):
            return self._window(step)
        offset = self._offset(step)
        name = f"{self.name}[{_step_text(str(offset))}]"
        return Read.make(
            self.shape, name, self.dummy_index, bool(self.is_real), declaration=self, offset=offset
        )

    def _offset(self, step: Any) -> sympy.Expr:
        if not isinstance(step, sympy.Expr) or (step - t).has(t):
            fix = f"Read it as {self.name}[t] or {self.name}[t - k], with srngen's t; a slice comes after."
            raise SpecError(f"{self.name} is indexed by {show(step)}, which is not a step.", here(), fix)
        if tensors_in(step):
            fix = f"For a lag that is computed, take from a window: take({self.name}[t - K : t], K - lag)."
            raise SpecError(
                f"{self.name} is indexed by {show(step)}, which is not a fixed step.", here(), fix
            )
        return as_size(step - t)

    def _window(self, steps: slice) -> Window:
        fix = f"Write {self.name}[t - K : t] for the K steps before t, oldest first; a slice comes after."
        if steps.start is None or steps.stop is None or steps.step is not None:
            raise SpecError(f"A window of {self.name} needs both ends, and has no stride.", here(), fix)
        start, stop = self._offset(steps.start), self._offset(steps.stop)
        ends = f"[{_step_text(str(start))} : {_step_text(str(stop))}]"
        if (stop - start).is_nonpositive:
            raise SpecError(f"The window {self.name}{ends} is empty.", here(), fix)
        operands = self[t + start], self[t + stop - 1]
        return Window.make(
            (stop - start, *self.shape), operands=operands, notation="{}" + ends, arguments=(self,)
        )


class Input(Signal):
    """A value given at each step, as an array `(T, B, *shape)`."""

    def __new__(cls, name: str, *shape: Any, complex: bool = False) -> Self:
        return cls.declare(name, shape, complex)


class Static(Declaration):
    """A value given once for each sequence, as an array `(B, *shape)`."""

    def __new__(cls, name: str, *shape: Any, complex: bool = False) -> Self:
        return cls.declare(name, shape, complex)


class Param(Declaration):
    """A weight. `init` is a number, an array, or a function of a NumPy Generator and the shape."""

    init: Init
    trainable: bool

    def __new__(
        cls, name: str, *shape: Any, init: Init = None, trainable: bool = True, complex: bool = False
    ) -> Self:
        return cls.declare(name, shape, complex, init=init, trainable=bool(trainable))

    def agrees_with(self, other: Any) -> bool:
        return (
            super().agrees_with(other) and self.trainable == other.trainable and _same(self.init, other.init)
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.init is None:
            axes = shape[:-1] if self.pairs else shape
            bound = math.prod(axes[1:] or axes) ** -0.5
            return rng.uniform(-bound, bound, shape)
        try:
            value = np.asarray(self.init(rng, shape) if callable(self.init) else self.init)
        except Exception as error:
            mistake = f"The init of {self.name} raised {type(error).__name__}: {error}"
            raise SpecError(mistake, self.where, "A function is called as init(rng, shape).") from error
        # NumPy would read None as NaN, text as a number, and drop an imaginary part.
        with suppress(TypeError, ValueError):
            number = isinstance(self.init, sympy.Expr | Complex) or (
                not value.ndim and value.dtype.kind in "biuf"
            )
            if self.pairs and (number or value.dtype.kind == "c"):
                value = np.broadcast_to(value.astype(complex), shape[:-1])
                return np.stack([value.real, value.imag], axis=-1)
            if value.dtype.kind in "biuf" + "O" * number and (not self.pairs or value.shape[-1] == 2):
                return np.broadcast_to(value.astype(float), shape)
        found = f"{value.dtype} of shape {value.shape}" if value.ndim else repr(value.item())
        mistake = (
            f"The init of {self.name} gives {found}, and {self.name} needs real numbers of shape {shape}."
        )
        fix = f"The last axis is re and im. Complex numbers of shape {shape[:-1]} will do too."
        raise SpecError(mistake, self.where, fix * self.pairs)


def _same(first: Any, second: Any) -> bool:
    """Equal numbers or arrays, or one lambda made twice around equal values."""
    if first is second or not (isinstance(first, FunctionType) and isinstance(second, FunctionType)):
        return first is second or np.array_equal(first, second)
    captured = [
        [*(f.__defaults__ or ()), *(cell.cell_contents for cell in f.__closure__ or ())]
        for f in (first, second)
    ]
    return first.__code__ is second.__code__ and all(map(_same, *captured))


class Var(Signal):
    """A value defined by one equation. `initial` fills every step before the first one defined."""

    def __new__(cls, name: str, *shape: Any, initial: Any = 0, complex: bool = False) -> Self:
        var = cls.declare(name, shape, complex, initial=as_expression(initial))
        if any(isinstance(part, Read | Timed) for part in walk(var.initial)):
            fix = "It may be a number or an expression of Params and Statics."
            raise SpecError(f"The initial value of {name} depends on a step.", here(), fix)
        if not fits(found := shape_of(var.initial), var.shape):
            raise SpecError(
                f"{name} has shape {show(var.shape)}, but its initial value {show(found)}.", here()
            )
        var.check_kind(var.initial, here())
        return var

    def check_kind(self, value: sympy.Expr, where: Location) -> None:
        if self.is_real:
            require_real(
                value, self.name, where, f"Declare {self.name} with complex=True, or take re, im or Abs."
            )

    def agrees_with(self, other: Any) -> bool:
        return super().agrees_with(other) and show(self.initial) == show(other.initial)


def attribute_names(name: str) -> Iterator[str]:
    """A Param's possible keys in a `state_dict`. A Module takes no dot, nor a name that it has a use for."""
    return (name.replace(".", "_") + "_" * underscores for underscores in count())
