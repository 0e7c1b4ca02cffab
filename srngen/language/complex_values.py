"""Which values are complex, and where they may be."""

from functools import lru_cache

import sympy
from sympy.codegen.cfunctions import expm1
from sympy.functions.elementary.piecewise import ExprCondPair

from srngen.errors import Location, SpecError
from srngen.language.advice import NOT_A_NAME, TAKE_A_PART
from srngen.language.composite import Composite, walk
from srngen.language.sizes import show
from srngen.scalars import COMPARISONS, Surrogate

REAL_VALUED = (sympy.re, sympy.im, sympy.Abs, sympy.arg)
_ARITHMETIC = (sympy.Add, sympy.Mul, sympy.Pow, sympy.exp, expm1, sympy.log, sympy.conjugate, sympy.sign)
_TAKE_COMPLEX = (*REAL_VALUED, *_ARITHMETIC, sympy.Piecewise, ExprCondPair, Surrogate, sympy.UnevaluatedExpr)


def is_complex(expr: sympy.Basic) -> bool:
    if isinstance(expr, REAL_VALUED) or not holds_complex(expr):
        return False
    if not expr.args:
        return True
    return not ((expr.is_Add or expr.is_Mul) and _is_own_conjugate(expr)) and any(map(is_complex, expr.args))


@lru_cache(maxsize=4096)
def _is_own_conjugate(expr: sympy.Expr) -> bool:
    """As `z * conjugate(z)` is, and the sum under the root that SymPy makes of `Abs(1 + exp(I * re(z)))`."""
    # SymPy's derivative of Abs(z) holds sign(z) / z, which is real: sign(z) is a real multiple of z.
    signs = {
        x: x.args[0] * sympy.Dummy(real=True) for x in expr.args if x.func is sympy.sign and is_complex(x)
    }
    plain = expr.func(*(signs.get(x, x) for x in expr.args))
    return bool(_tidied(plain) == _tidied(plain.conjugate()))


def _tidied(expr: sympy.Expr) -> sympy.Expr:
    """Without conjugates of real tensors, and with the factors taken out that Abs has put into divisors."""
    if isinstance(expr, sympy.conjugate) and expr.args[0].is_real:
        return expr.args[0]
    arguments = tuple(map(_tidied, expr.args))
    if expr.is_Pow and expr.base.is_Add and expr.exp == -1:
        return 1 / sympy.factor_terms(arguments[0])
    return expr if arguments == expr.args else expr.func(*arguments)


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
