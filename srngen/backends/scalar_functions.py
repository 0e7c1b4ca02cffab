"""The primitives that a network's Programs call, and their definitions in one language.

A function that cannot be written in that language is refused here, so no compiler sees it.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import sympy

from srngen.backends.rendering import template_module
from srngen.errors import SpecError
from srngen.ir.nodes import Map
from srngen.primitives import DEFINITIONS, PRIMITIVES, Handwritten, name_of
from srngen.scalars import COMPARISONS, Where, is_simple_power
from srngen.schedule.module import Module

Language = Literal["numpy", "c", "cuda"]

# The functions of real numbers in C99's math.h, by their number of arguments. CUDA has them all.
_MATH_H = {
    1: (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logb", "sqrt", "cbrt", "fabs"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        *("erf", "erfc", "lgamma", "tgamma", "ceil", "floor", "trunc", "round", "rint", "nearbyint"),
    ),
    2: ("pow", "hypot", "atan2", "fmod", "remainder", "copysign", "nextafter", "fdim", "fmax", "fmin"),
    3: ("fma",),
}
# What the printers write without the table, and the names that they use for it.
_OPERATORS = (sympy.Add, sympy.Mul, Where, sympy.And, sympy.Or, sympy.Not, *COMPARISONS)
_OWN_NAMES = ("where", "sqrt", "rsqrt", "powi")


class Used(NamedTuple):
    name: str
    spelling: str | Handwritten
    arity: int


def used_primitives(module: Module, language: Language) -> list[Used]:
    """In the order of the table, but each after those that its macro calls."""
    exprs = dict.fromkeys(
        x.expr for each in module.entry_points.values() for x in each.program.nodes if isinstance(x, Map)
    )
    # Max and Min of many are written two at a time.
    arities = {
        call.func: 2 if isinstance(call, sympy.Max | sympy.Min) else len(call.args)
        for expr in exprs
        for call in _calls(expr)
    }
    for function in arities:
        if function in DEFINITIONS:
            raise SpecError(
                f"A primitive's slope or formula uses {function.__name__}, which is in DEFINITIONS. "
                "Those are written out only where a spec calls them.",
                fix=f"Write out the formula that DEFINITIONS gives for {function.__name__}.",
            )
        if function not in PRIMITIVES:
            raise SpecError(
                f"A primitive's slope or formula uses {function.__name__}, which is not a primitive.",
                fix="Give it an entry in PRIMITIVES, or write that slope or formula without it.",
            )
    found = (x for f in PRIMITIVES if f in arities for x in _with_callees(f, arities[f], language))
    return list({each.name: each for each in found}.values())


def definitions(used: Sequence[Used], template: str, **context: Any) -> str:
    """The template's own text, a wrapper for each library function, and the macros that the entries name."""
    text = template_module(template, **context)
    macros, wrappers = dict[str, str](), []
    for name, spelling, arity in used:
        if isinstance(spelling, Handwritten):
            # The primitives among those that it calls are in `used` themselves.
            helpers = [x for x in spelling.macros[:-1] if x not in (each.name for each in used)]
            for macro in (*helpers, *spelling.macros[-1:]):
                if not callable(write := getattr(text, macro, None)):
                    raise _refusal(name, f"{template} has no macro {macro}")
                macros[macro] = write()
            if spelling.macros and spelling.macros[-1] != name:
                raise _refusal(name, f"its last macro must be called {name}, not {spelling.macros[-1]}")
        # NumPy's are called as they are.
        elif wrap := getattr(text, "library", None):
            wrappers.append(wrap(name, spelling, arity))
    return "".join([str(text), *wrappers, *macros.values()])


def _calls(expr: sympy.Basic) -> Iterator[sympy.Basic]:
    """A function of constants is not among them, since it is printed as a number."""
    if expr.is_number:
        for call in expr.atoms(sympy.Function):
            _require_values(call.func, len(call.args))
    elif expr.args:
        if not (isinstance(expr, _OPERATORS) or is_simple_power(expr)):
            yield expr
        for argument in expr.args:
            yield from _calls(argument)


def _with_callees(function: type, arity: int, language: Language) -> Iterator[Used]:
    used = _checked(function, arity, language)
    names = used.spelling.macros[:-1] if isinstance(used.spelling, Handwritten) else ()
    for callee in (x for name in names for x in PRIMITIVES if name_of(x) == name != used.name):
        # Pow, Max and Min are not SymPy Functions, and are written with two arguments.
        counts = getattr(callee, "nargs", (2,)) if issubclass(callee, sympy.Function) else (2,)
        count = next(n for n in (1, 2, 3) if n in counts)
        yield from _with_callees(callee, count, language)
    yield used


def _checked(function: type, arity: int, language: Language) -> Used:
    name = name_of(function)
    if not name.isascii() or name in _OWN_NAMES or list(map(name_of, PRIMITIVES)).count(name) > 1:
        raise SpecError(
            f"The name of the primitive {name} is taken, or is not ASCII.", fix="Rename its class."
        )
    spelling = getattr(PRIMITIVES[function], language) or name
    if isinstance(spelling, str):
        signature = f"{spelling} of {arity} argument{'s' * (arity > 1)}"
        if language == "numpy" and getattr(getattr(np, spelling, None), "nin", None) != arity:
            raise _refusal(name, f"NumPy has no ufunc {signature}")
        if language != "numpy" and spelling not in _MATH_H.get(arity, ()):
            raise _refusal(name, f"math.h has no function {signature}")
    return Used(name, spelling, arity)


@cache
def _require_values(function: type, arity: int) -> None:
    if function in PRIMITIVES and function(*[sympy.Float(0.5)] * arity).evalf().has(function):
        raise SpecError(
            f"SymPy cannot evaluate {function.__name__} of a constant.", fix="Give its class an _eval_evalf."
        )


def _refusal(name: str, reason: str) -> SpecError:
    return SpecError(
        f"The primitive {name} cannot be printed: {reason}.",
        fix="In its entry in PRIMITIVES, name a library function or a Handwritten macro, or give a formula.",
    )
