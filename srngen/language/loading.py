"""Finding a spec, and running its file."""

import linecache
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from srngen.errors import InputError, Location, SpecError
from srngen.language.instrumenting import instrumented
from srngen.language.mistakes import explain
from srngen.language.recurrence import Recurrence
from srngen.language.watching import Watch

Spec = Recurrence | str | os.PathLike[str]


def bundled() -> dict[str, Path]:
    """The specs that come with srngen, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parents[1] / "specs").glob("*.py"))}


def load(spec: Spec) -> Recurrence:
    """The Recurrence in a bundled spec or a file. A spec is Python, and runs with the caller's rights."""
    if isinstance(spec, Recurrence):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A spec is a name, a path or a Recurrence, not {type(spec).__name__}.")
    path = bundled().get(spec, Path(spec)) if isinstance(spec, str) else Path(spec)
    if not path.is_file():
        raise InputError(f"{str(spec)!r} is neither a file nor a bundled spec ({', '.join(bundled())}).")
    linecache.checkcache(str(path))
    try:
        namespace = _run(path, watch := Watch())
    except (SpecError, InputError):
        raise
    except (Exception, SystemExit) as error:
        raise explain(error, str(path)) from error
    found = list(dict.fromkeys(value for value in namespace.values() if isinstance(value, Recurrence)))
    own = [recurrence for recurrence in found if recurrence.where.path == str(path)] or found
    if len(own) != 1:
        where = own[-1].where if own else Location(str(path), 1)
        raise SpecError(f"A spec assigns one Recurrence to a name; this file has {len(own)}.", where)
    watch.check(own[0])
    own[0].name, own[0].doc = path.stem, namespace.get("__doc__") or ""
    return own[0]


def _run(path: Path, watch: Watch) -> dict[str, Any]:
    code, hooks = instrumented(path.read_bytes(), str(path), watch)
    module = ModuleType(f"<spec {id(watch)}>")
    vars(module).update(hooks, __file__=str(path))
    # A dataclass looks for its module there.
    sys.modules[module.__name__] = module
    try:
        exec(code, vars(module))
    finally:
        del sys.modules[module.__name__]
    return vars(module)
