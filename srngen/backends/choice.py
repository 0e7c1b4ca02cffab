"""Backends by name. Each is imported only when it is asked for."""

import warnings
from dataclasses import dataclass

from srngen.backends.base import Backend
from srngen.errors import InputError

NAMES = ("auto", "numpy", "cpu", "cuda")
# Of the cuda backend's loops, from the fastest to the most general.
STRATEGIES = ("resident", "grid", "stepwise")


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    strategy: str | None = None


def checked_strategy(strategy: str | None) -> str | None:
    if strategy not in (None, *STRATEGIES):
        raise InputError(f"Unknown strategy {strategy!r}; choose from {', '.join(STRATEGIES)}.")
    return strategy


def open_backend(name: str, options: Options, device: int | None = None) -> Backend:
    """A backend for this machine; for "cuda", on the numbered GPU or the current one."""
    if name == "cuda":
        from srngen.backends.cuda import CudaBackend

        return CudaBackend.on_device(device, options.strategy)
    if name != "numpy":
        from srngen.backends.cpu import CpuBackend
        from srngen.backends.cpu.toolchain import CompilerError, Toolchain

        if name == "cpu":
            return CpuBackend.on_host(options.threads)
        try:
            Toolchain.on_host().try_out()
        except CompilerError as error:
            warnings.warn(f"srngen runs on its slower numpy backend. {error}", stacklevel=4)
        else:
            return CpuBackend.on_host(options.threads)
    from srngen.backends.numpy import NumpyBackend

    return NumpyBackend()
