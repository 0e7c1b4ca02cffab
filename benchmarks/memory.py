"""The memory that this process holds, on the host (Linux with glibc) or on the GPU."""

import ctypes
import gc
import re
from pathlib import Path
from typing import Protocol


class Meter(Protocol):
    def restart(self) -> int:
        """Hands back what is free, forgets the peak, and returns the bytes still held."""

    def peak(self) -> int:
        """The most bytes held since the restart."""


class HostMeter:
    """Reads the resident set, and so sees every library's allocator alike."""

    def restart(self) -> int:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        return self.peak()

    def peak(self) -> int:
        (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(kibibytes)


class DeviceMeter:
    """Reads PyTorch's and CuPy's pools, which stay at their largest until they are emptied."""

    def __init__(self) -> None:
        import cupy
        import torch

        self.cupy_pool, self.torch_pool = cupy.get_default_memory_pool(), torch.cuda

    def restart(self) -> int:
        gc.collect()
        self.cupy_pool.free_all_blocks()
        self.torch_pool.empty_cache()
        return self.peak()

    def peak(self) -> int:
        return self.cupy_pool.total_bytes() + self.torch_pool.memory_reserved()
