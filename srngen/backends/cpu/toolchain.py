"""The system's C compiler."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from srngen.backends.cpu.libraries import Entry
from srngen.backends.cpu.target import TARGETS, Target
from srngen.errors import InputError

_FLAGS = (
    "-O2",
    "-std=gnu11",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fPIC",
    "-pthread",
)
# These make gcc interleave the long chains of several activation functions.
_GCC_FLAGS = ("-fschedule-insns", "-fsched-pressure")
# On a source this long, gcc's usual ways of allocating registers take over half its time, and gain nothing.
_LONG_SOURCE, _LONG_GCC_FLAGS = 200_000, ("-fno-schedule-insns", "-fira-region=one")
_NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
# Python's own symbols are found when the library is loaded.
_LINK = ("-shared", "-lm", *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()))
# What every kernel needs of a compiler and its headers.
_TRIAL = """#include <pthread.h>
typedef float vec __attribute__((vector_size(16)));
typedef int ivec __attribute__((vector_size(16)));
void *PyEval_SaveThread(void);
void *trial(vec *to, ivec from) { *to = __builtin_convertvector(from, vec); return PyEval_SaveThread(); }
"""
_ADVICE = 'Install gcc or clang, set CC, or use backend="numpy".'


class CompilerError(InputError):
    """This machine cannot build kernels, or cannot load them."""


def find_compiler() -> tuple[str, ...] | None:
    """The command in CC, or else the first of the usual names."""
    commands = [named] if (named := _words("CC")) else [["cc"], ["gcc"], ["clang"]]
    return next((tuple(command) for command in commands if shutil.which(command[0])), None)


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    # The compiler's predefined macros, which name its version and every extension of the processor.
    macros: str

    @staticmethod
    def on_host() -> "Toolchain":
        if os.name != "posix":
            raise CompilerError('The cpu backend needs a POSIX system; use backend="numpy".')
        if (compiler := find_compiler()) is None:
            raise CompilerError(f"No C compiler was found, and the cpu backend needs one. {_ADVICE}")
        extra = _words("SRNGEN_CFLAGS")
        native = [] if any(flag.startswith(("-march=", "-mcpu=")) for flag in extra) else [_NATIVE]
        return _probe((*compiler, *_FLAGS, *native, *extra))

    @property
    def target(self) -> Target:
        found = {"__AVX512DQ__": "avx512", "__AVX2__": "avx2", "__aarch64__": "neon"}
        return TARGETS[
            next((name for macro, name in found.items() if f" {macro} " in self.macros), "generic")
        ]

    def try_out(self) -> None:
        """Raise a CompilerError now, if the first call would."""
        _try_out(self)

    def load(self, files: Mapping[str, str], defines: tuple[str, ...]) -> ctypes.PyDLL:
        """Build the first file, unless cached. The cache or the temporary folder has to let code run."""
        flags = [*self._tuning(next(iter(files.values()))), *(f"-D{name}" for name in defines)]
        entry = Entry.of(repr((self.command, self.macros, flags, files)))
        if entry and (library := entry.load()):
            return library
        try:
            with tempfile.TemporaryDirectory(prefix="srngen-") as scratch:
                built = Path(scratch, "kernels.so")
                for name, text in files.items():
                    Path(scratch, name).write_text(text, "utf-8")
                source = Path(scratch, next(iter(files)))
                _run([*self.command, *flags, str(source), "-o", str(built), *_LINK])
                if entry:
                    entry.store(built.read_bytes())
                return (entry and entry.load()) or ctypes.PyDLL(str(built))
        except OSError as error:
            raise CompilerError(
                f"What the C compiler builds cannot be loaded: {error}. "
                "SRNGEN_CACHE_DIR or TMPDIR must name a folder of your own that is not mounted noexec."
            ) from error

    def _tuning(self, source: str) -> tuple[str, ...]:
        if "__clang__" in self.macros:
            return ()
        return _GCC_FLAGS + (_LONG_GCC_FLAGS if len(source) > _LONG_SOURCE else ())


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise CompilerError(f"{variable} cannot be split into words: {error}.") from error


@cache
def _probe(command: tuple[str, ...]) -> Toolchain:
    macros = "\n".join(sorted(_run([*command, "-dM", "-E", "-x", "c", "-"]).splitlines()))
    if not macros:
        raise CompilerError(f"The C compiler {command[0]} gives no output. {_ADVICE}")
    return Toolchain(command, macros)


@cache
def _try_out(toolchain: Toolchain) -> None:
    toolchain.load({"trial.c": _TRIAL}, ())


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, input="", capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise CompilerError(
            f"The C compiler {command[0]} cannot be run: {error.strerror}. {_ADVICE}"
        ) from error
    if done.returncode:
        raise CompilerError(
            f"The C compiler {command[0]} failed with status {done.returncode}.\n"
            f"{shlex.join(command)}\n{done.stderr[-4000:].rstrip()}\nIf the compiler is at fault: {_ADVICE}"
        )
    return done.stdout
