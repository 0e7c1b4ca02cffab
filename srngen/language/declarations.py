"""The four things that a spec can name."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import sympy
from numpy.typing import ArrayLike

from srngen.errors import SpecError
from srngen.language.sizes import as_size, show, t
from srngen.language.source import here
from srngen.language.tensors import Tensor, Timed, as_expression, broadcast, shape_of, walk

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


class Signal(Declaration, Timed):
    initial: sympy.Expr = sympy.S.Zero

    def __getitem__(self, step: Any) -> Read:
        if not isinstance(step, sympy.Expr) or (step - t).has(t):
            fix = f"Read it as {self.name}[t] or {self.name}[t - k]; a slice comes after the step."
            raise SpecError(f"{self.name} is indexed by {show(step)}, which is not a step.", here(), fix)
        offset = as_size(step - t)
        name = (
            f"{self.name}[t{f' - {-offset}' if (-offset).is_Atom and offset.is_negative else _plus(offset)}]"
        )
        return Read.make(self.shape, name, self.dummy_index, declaration=self, offset=offset)


def _plus(offset: sympy.Expr) -> str:
    return f" + {offset}".replace("+ -", "- ") if offset != 0 else ""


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
        if not super().agrees_with(other) or self.trainable != other.trainable:
            return False
        return np.array_equal(np.asarray(self.init), np.asarray(other.init))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.init is None:
            bound = math.prod(shape[1:] or shape) ** -0.5
            return rng.uniform(-bound, bound, shape)
        value = self.init(rng, shape) if callable(self.init) else self.init
        try:
            return np.broadcast_to(np.asarray(value, dtype=float), shape)
        except (TypeError, ValueError) as error:
            found = f"shape {np.shape(value)}" if np.ndim(value) else show(value)
            mistake = (
                f"The init of {self.name} gives {found}, and {self.name} needs numbers of shape {shape}."
            )
            raise SpecError(mistake, self.where) from error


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
