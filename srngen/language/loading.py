"""Finding a spec's file, and the Recurrence in it."""

import os
from pathlib import Path
from typing import Any

from srngen.errors import InputError, Location, SpecError
from srngen.language.files import Files
from srngen.language.mistakes import explain
from srngen.language.recurrence import Recurrence
from srngen.notices import building

Spec = Recurrence | str | os.PathLike[str]


def bundled() -> dict[str, Path]:
    """The specs that come with srngen, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parents[1] / "specs").glob("*.py"))}


def file_and_name(spec: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The two halves of "cells.py:sampler". A colon may be part of the path too, as after a drive."""
    if isinstance(spec, str) and spec in bundled():
        return bundled()[spec], None
    file, _, name = os.fspath(spec).rpartition(":")
    picks = name.isidentifier() and not os.path.isfile(spec) and os.path.isfile(file)
    return (Path(file), name) if picks else (Path(spec), None)


def load(spec: Spec) -> Recurrence:
    """The Recurrence in a bundled spec or a file. A spec is Python, and runs with the caller's rights."""
    if isinstance(spec, Recurrence):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A spec is a name, a path or a Recurrence, not {type(spec).__name__}.")
    path, name = file_and_name(spec)
    if not path.is_file():
        raise InputError(f"{str(spec)!r} is neither a file nor a bundled spec ({', '.join(bundled())}).")
    files = Files(path)
    try:
        with building(name or path.stem):
            namespace = files.run()
    except (SpecError, InputError):
        raise
    except (Exception, SystemExit) as error:
        raise explain(error, files.paths, str(path)) from error
    found = _recurrences(namespace)
    if name is not None and name not in found:
        raise InputError(
            f"{path.name} has no Recurrence named {name!r}; it has {', '.join(found) or 'none'}."
        )
    chosen = found[name or _only(namespace, files)]
    others = [x for module in files.modules.values() for x in _recurrences(vars(module)).values()]
    files.watch.check({declared for each in others for declared in each.declarations})
    return chosen.with_fields(name=name or path.stem, doc=namespace.get("__doc__") or "")


def _recurrences(namespace: dict[str, Any]) -> dict[str, Recurrence]:
    return {name: value for name, value in namespace.items() if isinstance(value, Recurrence)}


def _only(namespace: dict[str, Any], files: Files) -> str:
    """The name of the one that the file made, or else of the one that it imported."""
    names = {value: name for name, value in _recurrences(namespace).items()}
    beside = [vars(module) for module in files.modules.values() if vars(module) is not namespace]
    imported = {value for other in beside for value in _recurrences(other).values()}
    own = [x for x in names if x.where.path in files.paths and x not in imported] or list(names)
    if len(own) != 1:
        path = str(files.path)
        where = own[-1].where if own and own[-1].where.path == path else Location(path, 1)
        choices = " or ".join(f'"{files.path.name}:{names[each]}"' for each in own)
        mistake = f"A spec assigns one Recurrence to a name; this file has {len(own)}."
        raise SpecError(mistake, where, choices and f"Pick one, as {choices}.")
    return names[own[0]]
