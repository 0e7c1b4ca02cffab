"""A mock of the CUDA driver and of cuBLAS, with two GPUs, for real CuPy to run on.

Device memory is zeroed host memory. Copies and unbatched products work, and with `emulating` so do srngen's
kernels, from the arguments that CuPy packs. CuPy's own do nothing: what passes through one is meaningless.
"""

import ctypes
import itertools
import threading
from typing import NamedTuple

import numpy as np

from tests.cuda.kernels import SCALARS, compile_module, signatures

# MultiProcessorCount, KernelExecTimeout, the compute capability and MaxSharedMemoryPerBlockOptin, by number.
GPUS = [{16: 132, 17: 0, 75: 9, 76: 0, 97: 227 << 10}, {16: 40, 17: 0, 75: 7, 76: 5, 97: 64 << 10}]
MEMORY, SHARED_BYTES_UNASKED, ALIGNMENT = 8 << 30, 48 << 10, 512
# In place of a device's number, for memory that is pinned on the host.
PINNED = -1
CUBLAS_TYPES = {0: np.float32, 1: np.float64}


class Launch(NamedTuple):
    name: str
    device: int
    stream: int
    cooperative: bool = False


class Region(NamedTuple):
    size: int
    device: int
    owner: object = None


class Function(NamedTuple):
    name: str
    device: int
    # For srngen's kernels: the source and options.
    build: tuple | None


class Thread(threading.local):
    device = 0
    # Whether the device's context is current on this thread. The runtime sees to that; the driver does not.
    bound = False
    building = None

    def __init__(self):
        self.ensured = set()


def view(pointer, size, dtype=np.uint8):
    return np.frombuffer(
        (ctypes.c_char * size).from_address(pointer), dtype, size // np.dtype(dtype).itemsize
    )


class Driver:
    """Its methods in camel case replace CuPy's functions of those names, and cannot raise through C."""

    def __init__(self):
        self.thread, self.handles = Thread(), itertools.count(1 << 20)
        self.regions, self.modules, self.functions, self.shared_bytes = {}, {}, {}, {}
        self.forget()

    def forget(self):
        self.emulating = False
        # Whose kernels go through NVRTC: "srngen", "cupy", both or neither.
        self.compiling = set()
        self.faults, self.launches, self.copied_from, self.contexts, self.waits = [], [], [], set(), 0

    def region_of(self, pointer):
        """The device that a pointer is on, or None for pageable memory, and the bytes from there on."""
        for start, region in reversed(self.regions.items()):
            if start <= pointer < start + region.size:
                return region.device, start + region.size - pointer
        return None, 0

    def adopt(self, pointer, size, device, owner=None):
        self.regions.pop(pointer, None)
        self.regions[pointer] = Region(size, device, owner)

    def local_array(self, pointer, dtype):
        device, size = self.region_of(pointer)
        assert not pointer or device == self.thread.device, f"GPU {self.thread.device} reads GPU {device}"
        return view(pointer, size, dtype) if pointer else np.empty(0, dtype)

    def bind(self):
        self.thread.bound = True
        self.contexts.add(self.thread.device)

    def new_handle(self, *_):
        self.bind()
        return next(self.handles)

    def wait(self, *_):
        self.waits += 1

    # The runtime.

    def getDevice(self):
        return self.thread.device

    def setDevice(self, device):
        self.thread.device = device
        self.bind()

    def _ensure_context(self):
        if self.thread.device not in self.thread.ensured:
            self.thread.ensured.add(self.thread.device)
            self.bind()

    def deviceGetAttribute(self, attribute, device):
        return GPUS[device].get(attribute, 1024)

    def memGetInfo(self):
        self.bind()
        return MEMORY, MEMORY

    def malloc(self, size, device=None):
        self.bind()
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        pointer = -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT
        self.adopt(pointer, size, self.thread.device if device is None else device, memory)
        return pointer

    def hostAlloc(self, size):
        return self.malloc(size, PINNED)

    def free(self, pointer):
        del self.regions[pointer]

    def memcpy(self, to, source, size):
        self.bind()
        self.copied_from.append(source)
        ctypes.memmove(to, source, size)

    def memcpyPeer(self, to, to_device, source, source_device, size):
        self.memcpy(to, source, size)

    def memset(self, to, value, size):
        self.bind()
        self.local_array(to, np.uint8)[:size] = value

    def pointerGetMemoryType(self, pointer):
        return {None: 0, PINNED: 1}.get(self.region_of(pointer)[0], 2)

    # The driver.

    def moduleLoadData(self, cubin):
        assert self.thread.bound, "a module is loaded with no context"
        self.modules[handle := next(self.handles)] = self.thread.device, self.thread.building
        return handle

    def moduleGetFunction(self, module, name):
        self.functions[handle := next(self.handles)] = Function(name, *self.modules[module])
        assert self.thread.bound, f"{name} is looked up with no context"
        return handle

    def funcSetAttribute(self, function, attribute, value):
        assert self.thread.bound, "an attribute is set with no context"
        assert attribute == 8 and value <= GPUS[self.thread.device][97], (attribute, value)
        self.shared_bytes[function] = value

    def launchKernel(self, handle, x, y, z, threads, rows, layers, shared, stream, packed, cooperative=False):
        name, device, build = self.functions[handle]
        assert self.thread.bound and device == self.thread.device, f"{name} is launched outside its context"
        assert shared <= self.shared_bytes.get(handle, SHARED_BYTES_UNASKED), f"{name}: {shared} shared bytes"
        self.launches.append(Launch(name, device, stream, cooperative))
        if build:
            assert min(x, y) > 0 and (z, rows, layers) == (1, 1, 1)
            arguments = self.unpack(packed, signatures(*build)[name][1])
            if self.emulating:
                compile_module(*build, None)[name].launch(
                    (x, y), threads, shared, cooperative, False, arguments
                )

    def unpack(self, packed, parameters):
        """The driver is given the address of each argument, and all of srngen's have eight bytes."""
        addresses = view(packed, 8 * len(parameters), np.int64).tolist()
        words = (view(address, 8, np.int64).item() for address in addresses)
        return [
            self.local_array(word, SCALARS[kind.rstrip("*")]) if kind.endswith("*") else word
            for word, kind in zip(words, parameters, strict=True)
        ]

    def launchCooperativeKernel(self, *arguments):
        self.launchKernel(*arguments, cooperative=True)

    # cuBLAS, whose matrices are in column-major order.

    def gemmEx(
        self,
        handle,
        transpose_a,
        transpose_b,
        m,
        n,
        k,
        alpha,
        a,
        kind,
        lda,
        b,
        _,
        ldb,
        beta,
        c,
        __,
        ldc,
        *rest,
    ):
        def matrix(pointer, height, width, pitch, transposed=False):
            height, width = (width, height) if transposed else (height, width)
            elements = self.local_array(pointer, CUBLAS_TYPES[kind])
            assert height <= pitch and (width - 1) * pitch + height <= len(elements)
            found = np.ndarray(
                (height, width), elements.dtype, elements, 0, (elements.itemsize, elements.itemsize * pitch)
            )
            return found.T if transposed else found

        self.launches.append(Launch("gemm", self.thread.device, 0))
        matrix(c, m, n, ldc)[...] = matrix(a, m, k, lda, transpose_a) @ matrix(b, k, n, ldb, transpose_b)
