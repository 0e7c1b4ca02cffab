"""The system's C compiler, and a cache of what it has built."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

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
_NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
# Python's own symbols are found when the library is loaded.
_LINK = ("-shared", "-lm", *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()))


def find_compiler() -> tuple[str, ...] | None:
    """The command in CC, or else the first of the usual names."""
    commands = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]
    return next((tuple(command) for command in commands if shutil.which(command[0])), None)


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    # The compiler's predefined macros, which name its version and every extension of the processor.
    macros: str

    @staticmethod
    def on_host() -> "Toolchain":
        if (compiler := find_compiler()) is None:
            raise InputError(
                'The cpu backend needs a C compiler: install gcc or clang, set CC, or use backend="numpy".'
            )
        extra = shlex.split(os.environ.get("SRNGEN_CFLAGS", ""))
        native = [] if any(flag.startswith(("-march=", "-mcpu=")) for flag in extra) else [_NATIVE]
        return _probe((*compiler, *_FLAGS, *native, *extra))

    @property
    def target(self) -> Target:
        found = {"__AVX512DQ__": "avx512", "__AVX2__": "avx2", "__aarch64__": "neon"}
        return TARGETS[
            next((name for macro, name in found.items() if f" {macro} " in self.macros), "generic")
        ]

    def load(self, source: str, defines: tuple[str, ...]) -> ctypes.PyDLL:
        """Build unless cached. An entry is named after its own digest, so a damaged one is never loaded."""
        key = _digest(repr((self.command, self.macros, defines, source)).encode())
        folder = cache_folder() / key
        with suppress(OSError):
            for path in sorted(folder.glob("*.so")):
                if _digest(path.read_bytes()) == path.stem:
                    return ctypes.PyDLL(str(path))
        with tempfile.TemporaryDirectory(prefix="srngen-") as scratch:
            built = Path(scratch, "kernels.so")
            _run(
                [*self.command, *(f"-D{name}" for name in defines), "-x", "c", "-", "-o", str(built), *_LINK],
                source,
            )
            # A cache that cannot be written only costs time.
            with suppress(OSError):
                _store(folder, built.read_bytes())
            return ctypes.PyDLL(str(built))


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("SRNGEN_CACHE_DIR") or Path(home, "srngen"))


def _store(folder: Path, library: bytes) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".part", delete=False) as file:
        file.write(library)
    os.replace(file.name, folder / f"{_digest(library)}.so")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@cache
def _probe(command: tuple[str, ...]) -> Toolchain:
    macros = "\n".join(sorted(_run([*command, "-dM", "-E", "-x", "c", "-"], "").splitlines()))
    return Toolchain(command if "__clang__" in macros else command + _GCC_FLAGS, macros)


def _run(command: list[str], source: str) -> str:
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr[-4000:]}")
    return done.stdout
