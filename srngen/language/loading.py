"""Finding a spec, and running its file."""

import linecache
import os
import runpy
import traceback
from pathlib import Path

import sympy

from srngen.errors import InputError, Location, SpecError
from srngen.language.recurrence import Recurrence

Spec = Recurrence | str | os.PathLike[str]

_PLAIN = "Sums, products and SymPy's functions are plain SymPy expressions, not tensors"


def bundled() -> dict[str, Path]:
    """The specs that come with srngen, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parents[1] / "specs").glob("*.py"))}


def load(spec: Spec) -> Recurrence:
    """The Recurrence in a bundled spec or a file. A spec is Python, and runs with the caller's rights."""
    if isinstance(spec, Recurrence):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A spec is a name, a path or a Recurrence, not a {type(spec).__name__}.")
    path = bundled().get(spec, Path(spec)) if isinstance(spec, str) else Path(spec)
    if not path.is_file():
        raise InputError(f"{str(spec)!r} is neither a file nor a bundled spec ({', '.join(bundled())}).")
    linecache.checkcache(str(path))
    try:
        namespace = runpy.run_path(str(path))
    except (SpecError, InputError):
        raise
    except Exception as error:
        raise _explain(error, str(path)) from error
    found = list(dict.fromkeys(value for value in namespace.values() if isinstance(value, Recurrence)))
    own = [recurrence for recurrence in found if recurrence.where.path == str(path)] or found
    if len(own) != 1:
        where = own[-1].where if own else Location(str(path), 1)
        raise SpecError(f"A spec assigns one Recurrence to a name; this file has {len(own)}.", where)
    own[0].name, own[0].doc = path.stem, namespace.get("__doc__") or ""
    return own[0]


def _explain(error: Exception, path: str) -> SpecError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    where, text = Location(path, line or 1), str(error)
    if isinstance(error, TypeError) and "for @" in text:
        return SpecError("Neither side of @ is a tensor.", where, f"{_PLAIN}: write matmul(a, b).")
    if isinstance(error, AttributeError) and error.name == "T" and isinstance(error.obj, sympy.Basic):
        return SpecError(".T needs a tensor.", where, f'{_PLAIN}: write einsum("ij->ji", a).')
    if isinstance(error, TypeError) and "not subscriptable" in text:
        return SpecError(f"{text}: a slice needs a tensor.", where, f"{_PLAIN}: use split.")
    if isinstance(error, TypeError) and "truth value of Relational" in text:
        return SpecError("Python cannot branch on a tensor.", where, "Use Piecewise, Max or Min.")
    if isinstance(error, TypeError | ValueError) and "I" in text.replace("*", " ").split():
        return SpecError(text, where, "I is SymPy's imaginary unit here.")
    return SpecError(f"{type(error).__name__}: {text}", where)
