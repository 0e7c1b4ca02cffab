"""Builds CUDA source with the host's compiler, and launches it as strictly as a driver would."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / f"srngen-emulation-{os.getuid()}"
SIGNATURE = re.compile(r'extern "C" __global__ void __launch_bounds__\((\d+)[^)]*\)\s+(\w+)\(([^)]*)\)')
SCALARS = {
    "int": np.int32,
    "long long": np.int64,
    "unsigned": np.uint32,
    "float": np.float32,
    "double": float,
}
SANITIZERS = {
    None: [],
    "thread": ["-fsanitize=thread", "-g1"],
    "address": [
        "-fsanitize=address,signed-integer-overflow,bounds,alignment",
        "-fno-sanitize-recover",
        "-g1",
    ],
}
# A shadow stack would forbid the jumps between fibers.
SCHEDULER_FLAGS = ["-O1", "-fcf-protection=none"]
# gcc contracts products and sums only among its expensive optimisations.
FUSING_FLAGS = ["-O1", "-fexpensive-optimizations", "-ffp-contract=fast", "-march=native"]
ONE_LAUNCH_AT_A_TIME = threading.Lock()


class KernelError(RuntimeError):
    """A launch that a GPU would refuse, or in which it would hang, race or stray out of bounds."""


def build(source, *flags):
    """The file that g++ makes of the source, kept on disk between runs."""
    key = hashlib.sha256(repr((source, flags, (HERE / "emulation.h").read_text())).encode())
    path = CACHE / key.hexdigest()[:32]
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder) / "draft"
            command = ["g++", "-std=c++17", "-pipe", "-fPIC", f"-I{HERE}", "-xc++", "-", "-xnone", *flags]
            done = subprocess.run([*command, "-o", draft], input=source, text=True, capture_output=True)
            if done.returncode:
                raise KernelError(done.stderr)
            draft.rename(path)
    return str(path)


@functools.cache
def scheduler():
    library = build((HERE / "threads.cpp").read_text(), *SCHEDULER_FLAGS, "-shared")
    launch = ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_bool
    return launch


@functools.cache
def sanitized_launcher(sanitizer):
    switch = f"-D{sanitizer.upper()}_SANITIZER"
    threads = build((HERE / "threads.cpp").read_text(), *SCHEDULER_FLAGS, "-fno-builtin", "-c", switch)
    return build((HERE / "sanitized.cpp").read_text(), threads, "-rdynamic", *SANITIZERS[sanitizer])


@contextlib.contextmanager
def flushing_denormals():
    switch = ctypes.CDLL(build((HERE / "denormals.cpp").read_text(), "-shared")).flush_denormals
    switch(True)
    try:
        yield
    finally:
        switch(False)


@dataclass(frozen=True)
class Entry:
    """A kernel in a built library."""

    library: str
    name: str
    threads: int
    parameters: tuple[str, ...]
    sanitizer: str | None
    flushes: bool

    def launch(self, grid, threads, shared_bytes, cooperative, sampled, arguments):
        if threads > self.threads or threads % 32:
            raise KernelError(f"{self.name} is built for {self.threads} threads, not {threads}")
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            self._check(parameter, argument)
        shape = [*grid, threads, shared_bytes, int(cooperative), int(sampled)]
        (self._run_apart if self.sanitizer else self._run_here)(shape, arguments)

    def _check(self, parameter, argument):
        kind = np.dtype(SCALARS[parameter.rstrip("*")])
        if parameter.endswith("*"):
            fits = isinstance(argument, np.ndarray) and argument.dtype == kind and argument.flags.c_contiguous
            fits |= type(argument) is int and argument == 0
        else:
            fits = np.isscalar(argument) and np.asarray(argument).dtype == kind
        if not fits:
            raise KernelError(f"{self.name} takes a contiguous {parameter}, not {argument!r}")

    def _run_here(self, shape, arguments):
        words = [a.ctypes.data if isinstance(a, np.ndarray) else int(a) for a in arguments]
        launch = scheduler()
        entry = ctypes.CDLL(self.library)[f"enter_{self.name}"]
        with ONE_LAUNCH_AT_A_TIME, flushing_denormals() if self.flushes else contextlib.nullcontext():
            if not launch(entry, np.array(shape).ctypes, np.array(words).ctypes):
                raise KernelError(f"{self.name}: deadlock")

    def _run_apart(self, shape, arguments):
        arrays = [a for a in arguments if isinstance(a, np.ndarray)]
        words = [f"@{a.nbytes}" if isinstance(a, np.ndarray) else a for a in arguments]
        command = [sanitized_launcher(self.sanitizer), self.library, f"enter_{self.name}", *shape, *words]
        done = subprocess.run(
            list(map(str, command)),
            input=b"".join(a.tobytes() for a in arrays),
            capture_output=True,
            env=os.environ | {"TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"},
        )
        if done.returncode:
            raise KernelError(f"{self.name}: {done.stderr.decode()}")
        returned = np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum([a.nbytes for a in arrays]))
        changed = [(a, new) for a, new in zip(arrays, returned, strict=False) if a.tobytes() != new.tobytes()]
        for array, new in changed:
            array[...] = new.view(array.dtype).reshape(array.shape)


def real_of(source):
    return re.search(r"using real = (\w+);", source)[1]


@functools.cache
def signatures(source, options):
    """By name, each kernel that these options leave in: its threads, and the types of its parameters."""
    real = real_of(source)
    for macro in (option[2:] for option in options if option.startswith("-D")):
        source = re.sub(rf"(?ms)^#ifndef {macro}$.*?^#endif$", "", source)

    def type_of(parameter):
        return re.sub(r"\s*\w+$", "", parameter.strip()).removeprefix("const ").replace("real", real)

    return {
        name: (int(threads), tuple(map(type_of, declared.split(","))))
        for threads, name, declared in SIGNATURE.findall(source)
    }


@functools.cache
def compile_module(source, options, sanitizer, fused=False):
    """The source's kernels, by name."""
    kernels, trampolines = signatures(source, options), []
    for name, (_, types) in kernels.items():
        casts = ", ".join(f"({kind})words[{i}]" for i, kind in enumerate(types))
        trampolines.append(f'extern "C" void enter_{name}(const long long* words) {{ {name}({casts}); }}')
    flags = ["-shared", "-nostdinc++", "-nodefaultlibs", "-lm", "-fno-exceptions", "-include", "emulation.h"]
    flags += [option for option in options if option.startswith("-D")]
    flags += SANITIZERS[sanitizer] + (FUSING_FLAGS if fused else [])
    library = build("\n".join([source, *trampolines]), *flags)
    # A GPU keeps the denormals of float64.
    flushes = fused and real_of(source) == "float"
    return {name: Entry(library, name, *signature, sanitizer, flushes) for name, signature in kernels.items()}
