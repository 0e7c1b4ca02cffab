"""The four things that a spec can name."""

import math
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from types import FunctionType
from typing import Any, Self

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.errors import SpecError
from srngen.language.composite import Change
from srngen.language.display import latex_name
from srngen.language.sizes import as_size, show, t
from srngen.language.source import here
from srngen.language.tensors import Tensor, Timed, as_expression, broadcast, is_provisional, shape_of, walk

Init = ArrayLike | Callable[[np.random.Generator, tuple[int, ...]], ArrayLike] | None


class Declaration(Tensor):
    @classmethod
    def declare(cls, name: str, shape: tuple[Any, ...], **fields: Any) -> Self:
        if not isinstance(name, str) or not name:
            raise SpecError(f"The first argument of {cls.__name__} is its name, not {show(name)!r}.", here())
        return cls.make(shape, name, **fields)

    @property
    def declaration(self) -> "Declaration":
        return self

    def agrees_with(self, other: Any) -> bool:
        return type(self) is type(other) and self.shape == other.shape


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
        shift = printer._print(self.offset)
        step = "t" if self.offset == 0 else f"t - {shift[1:].strip()}" if shift[0] == "-" else f"t + {shift}"
        return rf"{latex_name(self.declaration.name)}\left[{step}\right]"


class Signal(Declaration, Timed):
    initial: sympy.Expr = sympy.S.Zero

    def __getitem__(self, step: Any) -> Read:
        if not isinstance(step, sympy.Expr) or (step - t).has(t):
            fix = f"Read it as {self.name}[t] or {self.name}[t - k], with srngen's t; a slice comes after."
            raise SpecError(f"{self.name} is indexed by {show(step)}, which is not a step.", here(), fix)
        offset = as_size(step - t)
        index = f"t + {offset}".replace("+ -", "- ") if offset != 0 else "t"
        return Read.make(
            self.shape, f"{self.name}[{index}]", self.dummy_index, declaration=self, offset=offset
        )


class Input(Signal):
    """A value given at each step, as an array `(T, B, *shape)`."""

    def __new__(cls, name: str, *shape: Any) -> Self:
        return cls.declare(name, shape)


class Static(Declaration):
    """A value given once for each sequence, as an array `(B, *shape)`."""

    def __new__(cls, name: str, *shape: Any) -> Self:
        return cls.declare(name, shape)


class Param(Declaration):
    """A weight. `init` is a number, an array, or a function of a NumPy Generator and the shape."""

    init: Init
    trainable: bool

    def __new__(cls, name: str, *shape: Any, init: Init = None, trainable: bool = True) -> Self:
        return cls.declare(name, shape, init=init, trainable=bool(trainable))

    def agrees_with(self, other: Any) -> bool:
        return (
            super().agrees_with(other) and self.trainable == other.trainable and _same(self.init, other.init)
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.init is None:
            bound = math.prod(shape[1:] or shape) ** -0.5
            return rng.uniform(-bound, bound, shape)
        try:
            value = np.asarray(self.init(rng, shape) if callable(self.init) else self.init)
        except Exception as error:
            mistake = f"The init of {self.name} raised {type(error).__name__}: {error}"
            raise SpecError(mistake, self.where, "A function is called as init(rng, shape).") from error
        # NumPy would read None as NaN, text as a number, and drop an imaginary part.
        if value.dtype.kind in "biuf" or isinstance(self.init, sympy.Expr | Real):
            with suppress(TypeError, ValueError):
                return np.broadcast_to(value.astype(float), shape)
        found = f"{value.dtype} of shape {value.shape}" if value.ndim else repr(value.item())
        mistake = (
            f"The init of {self.name} gives {found}, and {self.name} needs real numbers of shape {shape}."
        )
        raise SpecError(mistake, self.where)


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

    def __new__(cls, name: str, *shape: Any, initial: Any = 0) -> Self:
        var = cls.declare(name, shape, initial=as_expression(initial))
        if any(isinstance(part, Read | Timed) for part in walk(var.initial)):
            fix = "It may be a number or an expression of Params and Statics."
            raise SpecError(f"The initial value of {name} depends on a step.", here(), fix)
        if broadcast(found := shape_of(var.initial), var.shape) != var.shape:
            raise SpecError(
                f"{name} has shape {show(var.shape)}, but its initial value {show(found)}.", here()
            )
        return var

    def agrees_with(self, other: Any) -> bool:
        return super().agrees_with(other) and show(self.initial) == show(other.initial)
