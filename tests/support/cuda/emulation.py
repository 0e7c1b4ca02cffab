"""A stand-in for CuPy whose two GPUs are this machine's CPU.

    with emulated_cupy() as cupy:
        outputs, state = net(params, {"x": cupy.asarray(x)})
        cupy.device.launches  # the names of the kernels that ran on GPU 0
        cupy.cuda.Device(1).launches

The generated launch code runs unchanged, so grids, argument types and shared memory are tested too.
"""

import contextlib
import importlib.machinery
import mmap
import sys
import threading
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.support.cuda.arrays import arrays_in, ndarray, on_device, require_local, unwrap
from tests.support.cuda.kernels import KernelError, compile_module

SHARED_BYTES_UNASKED = 48 << 10
MAP_NORESERVE = 0x4000


@dataclass(eq=False)
class Device:
    """A pretend GPU, and a record of what was asked of it."""

    sms: int = 4
    shared_bytes: int = 64 << 10
    capability: int = 90
    memory: int = 8 << 30
    sanitizer: str | None = None
    # Whether kernels round as a GPU's do: with fused multiply-adds, and float32 denormals flushed to zero.
    fused: bool = False
    watchdog: bool = False
    # Only the last block of a launch runs, and memory is taken only where it is touched: for vast calls.
    sampled: bool = False
    id: int = 0
    machine: "Machine" = None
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
            "MultiProcessorCount": self.sms,
            "MaxSharedMemoryPerBlockOptin": self.shared_bytes,
            "KernelExecTimeout": int(self.watchdog),
        }

    def synchronize(self):
        pass

    def use(self):
        self.machine.current = self

    def __enter__(self):
        self.machine.entered_from.append(self.machine.current)
        self.use()
        return self

    def __exit__(self, *error):
        self.machine.entered_from.pop().use()


class Machine(threading.local):
    """The devices, and each thread's current one."""

    def __init__(self, devices):
        self.devices, self.current, self.entered_from = devices, devices[0], []


class RawKernel:
    """It belongs to the device that was current when it was made, as its attributes do."""

    def __init__(self, entry, device, cooperative):
        self.entry, self.device, self.cooperative = entry, device, cooperative
        self.max_dynamic_shared_size_bytes = SHARED_BYTES_UNASKED

    def __call__(self, grid, block, args, *, shared_mem=0):
        (x, y), (threads,), name = (*grid, 1)[:2], block, self.entry.name
        devices = {self.device.machine.current.id, *(array.device.id for array in arrays_in(args))}
        if devices != {self.device.id}:
            raise KernelError(f"{name}, built for GPU {self.device.id}, is launched with GPUs {devices}")
        if not (0 < x < 2**31 and 0 < y < 2**16):
            raise KernelError(f"{name}: a grid of {grid}")
        if shared_mem > min(self.max_dynamic_shared_size_bytes, self.device.shared_bytes):
            raise KernelError(f"{name}: {shared_mem} bytes of shared memory")
        if self.cooperative and x * y > self.device.sms:
            raise KernelError(f"{name}: {x * y} blocks are not sure to run together")
        self.device.launches.append(name)
        self.entry.launch((x, y), threads, shared_mem, self.cooperative, self.device.sampled, unwrap(args))


def stand_in(machine):
    """The module. What it does not define is NumPy's, on device arrays."""
    cupy = ModuleType("cupy")
    cupy.__spec__ = importlib.machinery.ModuleSpec("cupy", None)
    first = machine.devices[0]

    def from_numpy(name):
        value = getattr(np, name) if not name.startswith("__") else object.__getattribute__(cupy, name)
        return on_device(value, first) if callable(value) and not isinstance(value, type) else value

    def asarray(array, dtype=None, order=None):
        if not isinstance(array, ndarray):
            return ndarray(np.array(array, dtype, order=order or "K"), machine.current)
        local = array if array.device is machine.current else array.copy()
        return on_device(np.asarray, first)(local, dtype, order)

    def empty(shape, dtype=float):
        if (device := machine.current).sampled:
            size = int(np.prod(shape)) * np.dtype(dtype).itemsize
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE)
            return ndarray(np.frombuffer(pages, dtype).reshape(shape), device)
        host = np.empty(shape, dtype)
        host.reshape(-1).view(np.uint8).fill(0xFF)
        return ndarray(host, device)

    def dot(left, right, out):
        require_local([left, right, out], machine.current)
        machine.current.launches.append("dot")
        np.dot(*unwrap((left, right, out)))

    def raw_kernel(code, name, options=(), *, enable_cooperative_groups=False):
        code.encode("ascii")
        device = machine.current
        device.built.add((code, options))
        entry = compile_module(code, options, device.sanitizer, device.fused)[name]
        return RawKernel(entry, device, enable_cooperative_groups)

    runtime = SimpleNamespace(
        getDevice=lambda: machine.current.id,
        getDeviceCount=lambda: len(machine.devices),
        memGetInfo=lambda: machine.current.mem_info,
    )
    cuda = SimpleNamespace(
        Device=lambda id=None: machine.current if id is None else machine.devices[id],
        get_allocator=lambda: None,
        is_available=lambda: True,
        pinned_memory=SimpleNamespace(is_memory_pinned=lambda pointer: False),
        runtime=runtime,
    )
    vars(cupy).update(
        __getattr__=from_numpy,
        device=first,
        ndarray=ndarray,
        asarray=asarray,
        array=lambda array, dtype=None: ndarray(
            np.array(unwrap(array, strict=False), dtype), machine.current
        ),
        asnumpy=lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array),
        from_dlpack=lambda tensor: ndarray(np.from_dlpack(tensor), machine.current),
        dot=dot,
        empty=empty,
        empty_like=lambda array: empty(array.shape, array.dtype),
        get_array_module=lambda *arrays: cupy if any(isinstance(a, ndarray) for a in arrays) else np,
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0),
        is_available=lambda: True,
        RawKernel=raw_kernel,
        cuda=cuda,
    )
    return cupy


@contextlib.contextmanager
def emulated_cupy(**settings):
    """Makes `import cupy` give a stand-in for two Devices with these settings."""
    devices = [Device(**settings, id=number) for number in range(2)]
    devices[0].machine = devices[1].machine = machine = Machine(devices)
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy = stand_in(machine)
    try:
        yield cupy
    finally:
        del sys.modules["cupy"]
        if real is not None:
            sys.modules["cupy"] = real
