"""Backends by name. Each is imported only when it is asked for."""

import warnings

from srngen.backends.base import Backend
from srngen.backends.options import Options

NAMES = ("auto", "numpy", "cpu", "cuda")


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
