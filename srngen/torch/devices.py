"""For each kind of PyTorch device: its backend, and its tensors as that backend's arrays, with no copy."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from srngen.backends.base import Array, Backend
from srngen.errors import InputError

# Tensors of any other class may have no memory to read.
PLAIN = (Tensor, torch.nn.Parameter)


class Device:
    """The processor. `srngen.torch.gpu` overrides this for CUDA."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def activate(self) -> AbstractContextManager[Any]:
        """The context of every call."""
        return nullcontext()

    def array(self, tensor: Tensor) -> Array:
        return np.from_dlpack(Exported(tensor))

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array)


class Exported:
    """A tensor's memory, by DLPack.

    The tensor's own `__dlpack__` takes many times as long, and `numpy()` forbids resizing its storage ever
    after, which sharded training does.
    """

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        tensor = self.tensor
        if tensor.dtype is torch.bfloat16:  # NumPy has none.
            tensor = tensor.float()
        if tensor.is_neg():
            tensor = tensor.resolve_neg()
        if not tensor.data_ptr() and tensor.numel():
            # Some zeros, such as the gradient of sgn, are never written out.
            if not tensor._is_zerotensor():
                raise InputError(
                    "A tensor has no memory: it was freed, or belongs to a torch.func transform."
                )
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        return to_dlpack(tensor)
