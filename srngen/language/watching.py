"""What SymPy does to a spec's file that leaves no trace in the result, caught as it happens.

SymPy itself stays as it is: `instrumenting.py` passes the file's own calls and operators through here.
"""

import operator
import pkgutil
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import sympy
from sympy.logic.boolalg import BooleanAtom

from srngen.errors import Location, SpecError
from srngen.language.advice import OWN_ARRAYS, SYMPY_MATRIX
from srngen.language.complex_values import REAL_VALUED, check_functions, is_complex
from srngen.language.composite import replace_everywhere, walk
from srngen.language.declarations import Declaration
from srngen.language.expressions import as_expression, is_provisional, shape_of
from srngen.language.functions import as_tensor
from srngen.language.mistakes import FormulasCompared, cancelled
from srngen.language.source import here
from srngen.language.tensors import Tensor
from srngen.primitives import KNOWN

# A formula with fewer parts than this is left for SymPy to see whole, however often they repeat.
_REPEATS = 200
_SUMS = (operator.add, operator.sub, operator.iadd, operator.isub)
# What a spec means by one of SymPy's functions of several values, when it gives that one tensor.
_ALONG_AN_AXIS = {
    sympy.Max: "For the largest element, write amax(v).",
    sympy.Min: "For the smallest element, write amin(v).",
    sympy.Add: "For the sum of the elements, write total(v).",
    sympy.Mul: "For a product of positive elements, write exp(total(log(v))).",
    sympy.And: "To ask it of all elements, compare their amin or amax.",
    sympy.Or: "To ask it of any element, compare their amin or amax.",
}
# The functions and methods of SymPy's that are watched, besides those that a formula is made of.
_BY_NAME = ("diff", "simplify", "expand", "cancel", "factor", "replace", "transpose", "adjoint")


class Watch:
    """Given what a spec is about to call, it returns what to call instead."""

    def __init__(self) -> None:
        # The declarations that went into an operation and did not come out.
        self.lost: dict[str, tuple[Declaration, Location]] = {}
        self.declarations: dict[sympy.Basic, frozenset[Declaration]] = {}
        # The size of each expression as a tree.
        self.visits: dict[sympy.Basic, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A spec's functions are pickled with their globals. There `partial(f)` stands in, which is only f.
        return pkgutil.resolve_name, ("functools:partial",)

    def __call__(self, function: Any) -> Any:
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        if package == "sympy" and isinstance(function, MethodType):
            method = function.__name__ in _BY_NAME and isinstance(function.__self__, sympy.Expr)
            return partial(self._call, function.__func__, function.__self__) if method else function
        of_sympy = package == "sympy" and getattr(function, "__name__", "") in _BY_NAME
        of_numpy = isinstance(function, type(np.sum))
        known = (isinstance(function, type) and function in KNOWN) or function is abs or function is sympy.arg
        return (
            partial(self._call, function)
            if of_sympy or of_numpy or known or package == "_operator"
            else function
        )

    def check(self, kept: Collection[str]) -> None:
        for name, (declaration, where) in self.lost.items():
            if name not in kept:
                raise cancelled(declaration, where)

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        given = frozenset[Declaration]().union(*map(self._declared_in, arguments))
        # SymPy's own matrices are no tensors, whatever their elements are.
        matrix = any(isinstance(x, sympy.MatrixBase | sympy.MatrixExpr) for x in arguments)
        if matrix and function is sympy.Eq and any(isinstance(x, Tensor) for x in arguments):
            raise SpecError(SYMPY_MATRIX, here(), OWN_ARRAYS)
        if matrix or not (given or any(isinstance(x, sympy.Expr) and x.has(Tensor) for x in arguments)):
            return function(*arguments, **options)
        name = getattr(function, "__name__", "")
        _refuse_misuse(function, name, arguments)
        if name in ("transpose", "adjoint"):
            return getattr(as_tensor(*arguments), name)()
        # SymPy would expand these into formulas that overflow sooner.
        if function in (*REAL_VALUED, abs) and is_complex(arguments[0]) and _can_be_tensors(*arguments):
            return function(as_tensor(*arguments))
        if name == "replace":
            return replace_everywhere(*arguments, **options)
        result = function(*arguments, **options)
        if function in (operator.eq, operator.ne):
            return FormulasCompared(result)
        if (
            function is not sympy.Eq
            and isinstance(result, sympy.Basic)
            and not (result.is_Add or result.is_Mul)
        ):
            check_functions(result, here())
        if _is_damaged(function, arguments, result) and _can_be_tensors(*arguments):
            first = arguments[0] if isinstance(arguments[0], Tensor) else as_tensor(arguments[0])
            return function(first, *map(as_tensor, arguments[1:]), **options)
        if isinstance(result, sympy.Expr) and function is not sympy.Piecewise:
            variables = map(self._declared_in, arguments[1:] if name == "diff" else ())
            for each in sorted(given.difference(self._declared_in(result), *variables), key=str):
                self.lost.setdefault(each.name, (each, here()))
        return as_tensor(result) if self._is_repetitive(result) and _can_be_tensors(result) else result

    def _is_repetitive(self, value: Any) -> bool:
        """SymPy visits a shared part at every use, so its work can double with each level of a formula."""
        if not isinstance(value, sympy.Expr):
            return False
        self._declared_in(value)
        visits = self.visits[value]
        return visits > _REPEATS and visits > 4 * sum(1 for _ in walk(value, into_tensors=False))

    def _declared_in(self, value: Any) -> frozenset[Declaration]:
        if not isinstance(value, sympy.Basic):
            return frozenset()
        known, stack = self.declarations, [value]
        while value not in known:
            parts = getattr(expr := stack[-1], "operands", expr.args)
            if waiting := [part for part in parts if part not in known]:
                stack += waiting
            else:
                own = [expr.declaration] if hasattr(expr, "declaration") else []
                self.visits[expr] = 1 + sum(self.visits[part] for part in expr.args)
                known[stack.pop()] = frozenset(own).union(*(known[part] for part in parts))
        return known[value]


def _can_be_tensors(*values: Any) -> bool:
    """Not while they hold a plain symbol, which the spec has yet to replace."""
    return not any(is_provisional(as_expression(value)) for value in values)


def _refuse_misuse(function: Any, name: str, arguments: Sequence[Any]) -> None:
    """Calls that take a tensor for a number, and return something all the same."""
    if isinstance(function, type(np.sum)):
        fix = "Use @, einsum, total, mean, amax or amin from srngen."
        raise SpecError(f"NumPy's {name} takes a tensor for a single number.", here(), fix)
    if function in _ALONG_AN_AXIS and len(arguments) == 1 and shape_of(arguments[0]):
        mistake = f"{name} of one tensor is that tensor: it works element by element."
        raise SpecError(mistake, here(), _ALONG_AN_AXIS[function])


def _is_damaged(function: Any, arguments: Sequence[Any], result: Any) -> bool:
    """Whether SymPy took floating-point numbers for exact, finite ones, in a way that nothing can undo."""
    if not all(isinstance(x, sympy.Expr | int | float) for x in arguments):
        return False
    first, *_ = exprs = [as_expression(x) for x in arguments]
    numbers = [abs(x) for x in exprs if x.is_Number]
    # To SymPy, exp(v) > 0 and v > -oo always hold, and Ne(v, v) never. An equation is left as it is.
    if isinstance(result, BooleanAtom):
        return bool(numbers) or function is not sympy.Eq
    # v - oo loses v, and (1 - p) + 1e-20 the small number.
    if function in _SUMS and numbers:
        absorbs = any(x.is_Add and x.as_coeff_Add()[0] for x in exprs)
        return numbers[0] is sympy.oo or (absorbs and numbers[0].is_positive and numbers[0] < 1e-9)
    # exp(log(p) + v) becomes p * exp(v), which overflows sooner.
    if function is sympy.exp and first.is_Add and result.has(sympy.exp):
        return any(isinstance(term.as_coeff_Mul()[1], sympy.log) for term in first.args)
    # cos(atan2(y, x)) becomes x / sqrt(x**2 + y**2), which is NaN at the origin.
    angle = isinstance(first.as_coeff_Mul()[1], sympy.atan | sympy.atan2 | sympy.asinh)
    return (
        angle
        and isinstance(function, sympy.FunctionClass)
        and not result.has(function)
        and result.has(sympy.Pow)
    )
