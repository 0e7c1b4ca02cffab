"""Runs a spec's file, and those beside it that it imports.

They get an `__import__` of their own, so each load reads them afresh and leaves `sys.path` alone.
"""

import builtins
import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from srngen.language.instrumenting import instrumented
from srngen.language.watching import Watch

# A second copy of one of these would not work with the first, so no file beside a spec stands in for it.
_INSTALLED = sys.stdlib_module_names | {"srngen", "sympy", "numpy", "scipy"}


class _Module(ModuleType):
    """An `init` may refer to one. It is pickled by value, with only what the spec's files mention."""

    def __init__(self, name: str, mentioned: set[str]) -> None:
        super().__init__(name)
        self.__mentioned__ = mentioned

    def __reduce__(self) -> tuple[Any, ...]:
        return SimpleNamespace, (), {name: x for name, x in vars(self).items() if name in self.__mentioned__}


class Files:
    """The files of one load."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder, self.watch = path, path.resolve().parent, Watch()
        self.mentioned: set[str] = set()
        # Each under its path without the suffix. The folder itself is there for `from . import`.
        self.modules = {self.folder: _Module("<folder>", self.mentioned)}
        self.paths: set[str] = set()

    def run(self) -> dict[str, Any]:
        """The spec's globals."""
        return vars(self._run(self.path.resolve().with_suffix(""), self.path))

    def _run(self, place: Path, path: Path) -> ModuleType:
        self.paths.add(str(path))
        linecache.checkcache(str(path))
        code, hooks = instrumented(path.read_bytes(), str(path), self.watch)
        self.mentioned.update(_names_in(code))
        # Nothing can import this name, so what the file defines is pickled by value.
        module = self.modules[place] = _Module(f"<{place} {id(self)}>", self.mentioned)
        own = vars(builtins) | {"__import__": self._import}
        vars(module).update(hooks, __file__=str(path), __builtins__=own)
        # A dataclass looks for its module there.
        sys.modules[name := module.__name__] = module
        try:
            exec(code, vars(module))
        except BaseException:
            del self.modules[place]
            raise
        finally:
            del sys.modules[name]
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer, parts = Path((globals or {}).get("__file__", self.path)).resolve(), name.split(".")
        if not level and not self._is_beside(parts[0], importer):
            return builtins.__import__(name, globals, locals, fromlist)
        place = importer.parents[level - 1] if level else self.folder
        for part in filter(None, parts):
            place = self._member(place, part)
        module = self._module(place)
        for member in fromlist or ():
            if member != "*" and not hasattr(module, member) and _exists(place / member):
                self._member(place, member)
        return module if fromlist else self._module(self.folder / parts[0])

    def _is_beside(self, name: str, importer: Path) -> bool:
        source = _source(self.folder / name)
        if name in _INSTALLED or source == importer or not _exists(self.folder / name):
            return False
        # As in Python, a folder with no __init__.py gives way to an installed package.
        return source is not None or getattr(find_spec(name), "origin", None) is None

    def _member(self, package: Path, name: str) -> Path:
        setattr(self._module(package), name, self._module(package / name))
        return package / name

    def _module(self, place: Path) -> ModuleType:
        if place in self.modules:
            return self.modules[place]
        if source := _source(place):
            return self._run(place, source)
        if not place.is_dir():
            raise ModuleNotFoundError(f"No module named {place.name!r} in {place.parent}", name=place.name)
        return self.modules.setdefault(place, _Module(f"<{place}>", self.mentioned))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(x) for x in code.co_consts if isinstance(x, CodeType)))


def _source(place: Path) -> Path | None:
    return next((x for x in (place / "__init__.py", place.parent / f"{place.name}.py") if x.is_file()), None)


def _exists(place: Path) -> bool:
    return _source(place) is not None or place.is_dir()
