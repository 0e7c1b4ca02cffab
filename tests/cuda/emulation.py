"""A stand-in for CuPy whose GPU is this machine's CPU.

    with emulated_cupy() as cupy:
        outputs, state = net(params, {"x": cupy.asarray(x)})
        cupy.device.launches  # the names of the kernels that ran

The generated launch code runs unchanged, so grids, argument types and shared memory are tested too.
"""

import contextlib
import importlib.machinery
import mmap
import sys
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.cuda.arrays import ndarray, on_device, unwrap
from tests.cuda.kernels import KernelError, compile_module

SHARED_BYTES_UNASKED = 48 << 10
MAP_NORESERVE = 0x4000


@dataclass(eq=False)
class Device:
    """A pretend GPU, and a record of what was asked of it."""

    processors: int = 4
    shared_bytes: int = 64 << 10
    capability: int = 90
    memory: int = 8 << 30
    sanitizer: str | None = None
    # Only the last block of a launch runs, and memory is taken only where it is touched: for vast calls.
    sampled: bool = False
    id: int = 0
    launches: list[str] = field(default_factory=list)
    built: set = field(default_factory=set)
    copies_to_host: int = 0

    @property
    def compilations(self):
        return len(self.built)

    @property
    def compute_capability(self):
        return str(self.capability)

    @property
    def mem_info(self):
        return self.memory, self.memory

    @property
    def attributes(self):
        return {
            "MultiProcessorCount": self.processors,
            "MaxSharedMemoryPerBlockOptin": self.shared_bytes,
        }

    def synchronize(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


class RawKernel:
    def __init__(self, entry, device, cooperative):
        self.entry, self.device, self.cooperative = entry, device, cooperative
        self.max_dynamic_shared_size_bytes = SHARED_BYTES_UNASKED

    def __call__(self, grid, block, args, *, shared_mem=0):
        (x, y), (threads,), name = (*grid, 1)[:2], block, self.entry.name
        if not (0 < x < 2**31 and 0 < y < 2**16):
            raise KernelError(f"{name}: a grid of {grid}")
        if shared_mem > min(self.max_dynamic_shared_size_bytes, self.device.shared_bytes):
            raise KernelError(f"{name}: {shared_mem} bytes of shared memory")
        if self.cooperative and x * y > self.device.processors:
            raise KernelError(f"{name}: {x * y} blocks are not sure to run together")
        self.device.launches.append(name)
        self.entry.launch((x, y), threads, shared_mem, self.cooperative, self.device.sampled, unwrap(args))


def stand_in(device):
    """The module. What it does not define is NumPy's, on device arrays."""
    cupy = ModuleType("cupy")
    cupy.__spec__ = importlib.machinery.ModuleSpec("cupy", None)

    def from_numpy(name):
        value = getattr(np, name) if not name.startswith("__") else object.__getattribute__(cupy, name)
        return on_device(value, device) if callable(value) and not isinstance(value, type) else value

    def asarray(array, dtype=None, order=None):
        if not isinstance(array, ndarray):
            return ndarray(np.array(array, dtype, order=order or "K"), device)
        return on_device(np.asarray, device)(array, dtype, order)

    def empty(shape, dtype=float):
        if device.sampled:
            size = int(np.prod(shape)) * np.dtype(dtype).itemsize
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE)
            return ndarray(np.frombuffer(pages, dtype).reshape(shape), device)
        host = np.empty(shape, dtype)
        host.reshape(-1).view(np.uint8).fill(0xFF)
        return ndarray(host, device)

    def dot(left, right, out):
        device.launches.append("dot")
        np.dot(*unwrap((left, right, out)))

    def raw_kernel(code, name, options=(), *, enable_cooperative_groups=False):
        code.encode("ascii")
        device.built.add((code, options))
        return RawKernel(
            compile_module(code, options, device.sanitizer)[name], device, enable_cooperative_groups
        )

    runtime = SimpleNamespace(
        getDevice=lambda: 0, getDeviceCount=lambda: 1, memGetInfo=lambda: device.mem_info
    )
    vars(cupy).update(
        __getattr__=from_numpy,
        device=device,
        ndarray=ndarray,
        asarray=asarray,
        array=lambda array, dtype=None: ndarray(np.array(unwrap(array, strict=False), dtype), device),
        asnumpy=lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array),
        from_dlpack=lambda tensor: ndarray(np.from_dlpack(tensor), device),
        dot=dot,
        empty=empty,
        empty_like=lambda array: empty(array.shape, array.dtype),
        get_array_module=lambda *arrays: cupy if any(isinstance(a, ndarray) for a in arrays) else np,
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
        is_available=lambda: True,
        RawKernel=raw_kernel,
        cuda=SimpleNamespace(Device=lambda id=0: device, is_available=lambda: True, runtime=runtime),
    )
    return cupy


@contextlib.contextmanager
def emulated_cupy(**settings):
    """Makes `import cupy` give a stand-in for a Device with these settings."""
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy = stand_in(Device(**settings))
    try:
        yield cupy
    finally:
        del sys.modules["cupy"]
        if real is not None:
            sys.modules["cupy"] = real
