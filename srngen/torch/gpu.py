"""CuPy as a guest of PyTorch: on its device, in its current stream, and with memory from its pool."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from srngen.backends.base import Array
from srngen.backends.cuda import CudaBackend
from srngen.torch.devices import Device, Exported

try:
    import cupy
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "CUDA tensors need CuPy: install srngen's cuda12 or cuda13 extra, to match PyTorch.", name="cupy"
    ) from error


class Gpu(Device):
    def __init__(self, device: torch.device) -> None:
        with torch.cuda.device(device.index):
            super().__init__(_PooledBackend.on_device(device.index))
        self.device = device

    @contextmanager
    def activate(self) -> Iterator[None]:
        with (
            self.backend.activate(),
            _joined(torch.cuda.current_stream(self.device)),
            cupy.cuda.using_allocator(self._allocate),
        ):
            yield

    def array(self, tensor: Tensor) -> Array:
        if tensor.device != self.device:
            # Lengths and resets may be on the host, where checking them waits for nothing.
            return super().array(tensor.cpu())
        # Both libraries are on one stream, so a bare capsule will do, which sets up no wait.
        return cupy.from_dlpack(Exported(tensor).__dlpack__())

    def tensor(self, array: Array) -> Tensor:
        """A tensor that owns its memory as any other does: one from DLPack would ignore `record_stream`."""
        block = array.data.mem
        tensor = torch.empty(0, dtype=getattr(torch, array.dtype.name), device=self.device)
        strides = [stride // array.itemsize for stride in array.strides]
        tensor.set_(block.storage, (array.data.ptr - block.ptr) // array.itemsize, array.shape, strides)
        # Results must not share a storage, as parts of one block would.
        return tensor if array.nbytes == block.size else tensor.clone()

    def _allocate(self, size: int) -> Any:
        storage = torch.empty(size, dtype=torch.uint8, device=self.device).untyped_storage()
        block = _Block(storage.data_ptr(), size, storage, self.device.index)
        block.storage = storage
        return cupy.cuda.MemoryPointer(block, 0)


class _Block(cupy.cuda.UnownedMemory):
    storage: torch.UntypedStorage


class _PooledBackend(CudaBackend):
    def activate(self) -> AbstractContextManager[Any]:
        """On leaving, CuPy's own guard would make a context on the device before, which may be unused."""
        return torch.cuda.device(self.number)

    def free_memory(self) -> int:
        """What the driver has free and PyTorch holds unused, within this process's fraction of the GPU."""
        free, total = torch.cuda.mem_get_info(self.number)
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(self.number))
        within_reach = min(free + torch.cuda.memory_reserved(self.number), allowed)
        return max(within_reach - torch.cuda.memory_allocated(self.number), 0)


@cache
def _joined(stream: torch.cuda.Stream) -> Any:
    # Kept for good, since a CuPy Stream may destroy its handle when it is collected. PyTorch has few streams.
    return cupy.cuda.Stream.from_external(stream)
