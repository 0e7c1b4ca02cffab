"""What the interpreter needs of a kind of number, and the plainest kind."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import sympy
from numpy.typing import ArrayLike, DTypeLike

from srngen.verify import multiprecision
from srngen.verify.linear import LinearMap

Operation = Callable[[list[np.ndarray]], np.ndarray]

_WORTH_OPTIMISING = 2_000_000


class Subscripts(NamedTuple):
    """The letters of a sum of products."""

    inputs: tuple[str, ...]
    output: str


class Arithmetic:
    """Floating-point numbers. A subclass carries a derivative with each one."""

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        self.dtype = dtype

    def constant(self, value: ArrayLike) -> np.ndarray:
        return np.asarray(value, self.dtype)

    def value(self, array: np.ndarray) -> np.ndarray:
        return array

    def watch(self, array: np.ndarray) -> np.ndarray:
        """A copy whose own gradient is wanted."""
        return array

    def blend(self, value: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The value of the first, with the derivative of the second."""
        return np.broadcast_arrays(value, like)[0]

    def follow(self, expr: sympy.Basic, operation: Operation, operands: list[np.ndarray]) -> np.ndarray:
        """Every operation of the equations passes through here, for a subclass to watch."""
        return operation(operands)

    def slope_error(
        self, expr: sympy.Basic, result: np.ndarray, operands: list[np.ndarray]
    ) -> tuple[int, np.ndarray] | None:
        """For a subclass that errs on purpose: an operand, and what to add to the slope by it."""
        return None

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        """A smooth SymPy function, element by element."""
        return self.constant(numeric(function, len(operands))(*operands))

    def contract(self, einsum: Subscripts, operands: Sequence[np.ndarray]) -> np.ndarray:
        return sum_of_products(einsum.inputs, einsum.output, operands)

    def linear(self, sums: LinearMap, operand: np.ndarray) -> np.ndarray:
        return sums(operand)


def sum_of_products(inputs: Sequence[str], output: str, operands: Sequence[np.ndarray]) -> np.ndarray:
    large = math.prod(operand.size for operand in operands) > _WORTH_OPTIMISING
    return np.asarray(np.einsum(f"{','.join(inputs)}->{output}", *operands, optimize=large))


@cache
def numeric(function: type, arity: int) -> Callable[..., Any]:
    """A SymPy function, on arrays."""
    arguments = sympy.symbols(f"a:{arity}", real=True)
    return _lambdify(arguments, function(*arguments), complex) or partial(multiprecision.values, function)


@cache
def slopes(function: type, arity: int) -> Callable[..., Any]:
    """Its slope by each argument, as SymPy finds it."""
    return _lambdify(*symbolic_slopes(function, arity), float) or partial(multiprecision.slopes, function)


def symbolic_slopes(function: type, arity: int) -> tuple[Sequence[sympy.Symbol], list[sympy.Expr]]:
    """Symbols for its arguments, and a formula for its slope by each."""
    arguments = sympy.symbols(f"a:{arity}", real=True)
    # powsimp turns b * a**b / a, which is NaN at 0, into b * a**(b - 1).
    return arguments, [sympy.powsimp(function(*arguments).diff(each)) for each in arguments]


def _lambdify(arguments: Sequence[sympy.Symbol], result: Any, dtype: type) -> Callable[..., Any] | None:
    """None if NumPy and SciPy lack a part of it for such numbers, which only a call can show."""
    try:
        compute = sympy.lambdify(arguments, result, [np, scipy.special], docstring_limit=0)
        with np.errstate(all="ignore"):
            compute(*np.full((len(arguments), 2), 0.5, dtype))
    except (NameError, NotImplementedError, TypeError, ValueError):
        return None
    return compute
