"""What Python, SymPy or NumPy raise while a spec runs, retold in the spec's own terms."""

import re
import traceback
from collections.abc import Collection
from pathlib import Path

from srngen.errors import Location, SpecError
from srngen.language import limits
from srngen.language.advice import (
    CONDITION_AS_NUMBER,
    CONSTANT_ARRAY,
    NOT_A_NAME,
    OWN_ARRAYS,
    SYMPY_MATRIX,
    TAKE_A_PART,
    WHOLE_AXES,
)
from srngen.language.declarations import Declaration, Signal
from srngen.primitives import KNOWN

_PLAIN = "Sums, products and SymPy's functions are plain SymPy expressions, not tensors"
_EXPRESSION = "|".join(sorted({kind.__name__ for kind in KNOWN} | {"Zero", "One", "Integer", "Float"}))

# A pattern for the exception's type and text, the mistake, and how to mend it. The first match counts.
_RETOLD = [
    ("'ImaginaryUnit'", "I is a number here.", NOT_A_NAME),
    (
        r"^(Type|Value)Error.*(non-real|argument ').*\bI\b(?!\[)",
        "A complex value cannot be compared.",
        f"{TAKE_A_PART} {NOT_A_NAME}",
    ),
    (
        "FormulasCompared",
        "== and != compare formulas, not their values.",
        "In a condition, write Eq(a, b) or Ne(a, b).",
    ),
    (r"^TypeError.* for @", "Neither side of @ is a tensor.", f"{_PLAIN}: write matmul(a, b)."),
    (
        rf"'({_EXPRESSION})' object has no attribute 'T'",
        ".T needs a tensor.",
        f'{_PLAIN}: write einsum("ij->ji", a), transpose(a) or as_tensor(a).T.',
    ),
    (
        rf"'({_EXPRESSION})' object is not subscriptable",
        "A slice needs a tensor.",
        f"{_PLAIN}: write split(a, n) or as_tensor(a)[i:j].",
    ),
    (
        rf"cannot unpack non-iterable ({_EXPRESSION}) object",
        "An expression cannot be unpacked.",
        "Use split for its parts.",
    ),
    (
        rf"'({_EXPRESSION})' object is not iterable",
        "Python cannot loop over an expression.",
        "Use total for its sum, or amax and amin for its extremes.",
    ),
    (
        rf"'(Size|{_EXPRESSION})' object cannot be interpreted as an integer"
        r"|^TypeError.*(expected a sequence of integers|of type 'Size'|not Size|symbols to int)",
        "A size is a symbol until compile, and a tensor until a call, so Python cannot count with either.",
        WHOLE_AXES,
    ),
    (r"^(Type|Attribute|Sympify)Error.*DenseMatrix", SYMPY_MATRIX, OWN_ARRAYS),
    (
        r"^TypeError.*(coo|csr|csc|dia|lil|dok|bsr)_(array|matrix)|scipy.sparse does not support",
        "A SciPy matrix meets a tensor.",
        "Write constant(A).",
    ),
    (r"truth value of Relational", "Python cannot branch on a tensor.", "Use Piecewise, Max or Min."),
    (
        r"^TypeError.*('\w*(Than|[Ee]quality)'|Relational cannot be used)",
        "A condition is not a number.",
        CONDITION_AS_NUMBER,
    ),
    (
        r"^TypeError.*(ufunc|ndarray|expression to float)",
        "A NumPy array, or a function of NumPy's or math's, meets a tensor.",
        f"Import functions from sympy or srngen. {CONSTANT_ARRAY}",
    ),
    (r"null bytes|'utf-8' codec", "Python cannot read this file.", "Save it as UTF-8."),
    (
        r"^RecursionError",
        "Python's stack ran out: a function calls itself, or a formula is nested too deep.",
        f"The limit is {limits.NESTING} of SymPy's operations; as_tensor around a part restarts the count.",
    ),
]


class FormulasCompared:
    """What == gives for tensors in a spec's file: Python can branch on it, and SymPy takes it for nothing."""

    def __init__(self, outcome: bool) -> None:
        self.outcome = outcome

    def __bool__(self) -> bool:
        return self.outcome


def cancelled(declaration: Declaration, where: Location) -> SpecError:
    name, kind = declaration.name, type(declaration).__name__
    value = f"{name}[t]" if isinstance(declaration, Signal) else name
    mistake = f"SymPy cancels the {kind} {name} here, and the equations have it nowhere else."
    return SpecError(mistake, where, f"Leave it out, or keep it with a term such as as_tensor(0) * {value}.")


def explain(error: BaseException, paths: Collection[str], spec: str) -> SpecError:
    """An exception that a spec raised, placed at its innermost line in one of the spec's files."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(str(error.filename), error.lineno)] if isinstance(error, SyntaxError) else []
    own = [Location(path, line or 1) for path, line in places if path in paths]
    where = own[-1] if own else Location(spec, 1)
    if any(Path(path).parts[-3:-1] == ("sympy", "matrices") for path, _ in places):
        return SpecError(SYMPY_MATRIX, where, OWN_ARRAYS)
    text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    for pattern, mistake, fix in _RETOLD:
        if re.search(pattern, text):
            return SpecError(mistake, where, fix)
    return SpecError(text, where)
