"""Which values are complex, and where they may be."""

from functools import lru_cache

import sympy
from sympy.codegen.cfunctions import expm1
from sympy.functions.elementary.piecewise import ExprCondPair

from srngen.errors import Location, SpecError
from srngen.language.composite import Composite, walk
from srngen.language.sizes import show
from srngen.scalars import COMPARISONS, Surrogate

REAL_VALUED = (sympy.re, sympy.im, sympy.Abs, sympy.arg)
_ARITHMETIC = (sympy.Add, sympy.Mul, sympy.Pow, sympy.exp, expm1, sympy.log, sympy.conjugate)
_TAKE_COMPLEX = (*REAL_VALUED, *_ARITHMETIC, sympy.Piecewise, ExprCondPair, Surrogate, sympy.UnevaluatedExpr)

TAKE_A_PART = "Take its re, im or Abs."
NOT_A_NAME = 'I is SymPy\'s imaginary unit; to give an input that name, write I = Input("I", X).'


def is_complex(expr: sympy.Basic) -> bool:
    if isinstance(expr, REAL_VALUED) or not holds_complex(expr):
        return False
    if not expr.args:
        return True
    return not _is_own_conjugate(expr) and any(map(is_complex, expr.args))


@lru_cache(maxsize=256)
def _is_own_conjugate(expr: sympy.Basic) -> bool:
    """SymPy writes Abs(1 + exp(I*x)) as the root of such a sum, before srngen can see it."""
    if not (expr.is_Add or expr.is_Mul):
        return False
    if expr == (conjugate := expr.conjugate()):
        return True
    # It multiplies out a quotient's two sides unlike those of the conjugate.
    quotient = expr.is_Add and any(
        power.exp == -1 and power.base.has(sympy.I) for power in expr.atoms(sympy.Pow)
    )
    if not quotient or conjugate.has(sympy.conjugate):
        return False
    exact = {x: sympy.Rational(f"{x:.12g}") for x in expr.atoms(sympy.Float)}
    difference = expr.xreplace(exact) - expr.xreplace(exact).conjugate()
    return bool(sympy.expand(difference.as_numer_denom()[0]) == 0)


def holds_complex(expr: sympy.Basic) -> bool:
    """Outside its tensors."""
    parts = walk(expr, into_tensors=False)
    return any(part is sympy.I or (isinstance(part, Composite) and not part.is_real) for part in parts)


def require_real(value: sympy.Basic, needed_by: str, where: Location, fix: str = TAKE_A_PART) -> None:
    if is_complex(value):
        bare = any(part is sympy.I for part in walk(value, into_tensors=False))
        mistake = f"{show(value)} is complex, and {needed_by} needs a real value."
        raise SpecError(mistake, where, f"{fix} {NOT_A_NAME}" if bare else fix)


def check_functions(expr: sympy.Basic, where: Location) -> None:
    """That no function of real values is given a complex one."""
    for part in walk(expr, into_tensors=False) if holds_complex(expr) else ():
        if isinstance(part, ExprCondPair) and part.cond.is_Symbol:
            require_real(part.cond, "a condition", where)
        elif not isinstance(part, _TAKE_COMPLEX):
            name = part.func.__name__
            name = name.lower() if part.func.__module__.startswith("srngen") else name
            for argument in (x for x in part.args if isinstance(x, sympy.Expr)):
                require_real(argument, "a comparison" if isinstance(part, COMPARISONS) else name, where)
