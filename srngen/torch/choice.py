"""The Device for a PyTorch device. CuPy is imported only for the first CUDA tensor."""

import ctypes
from functools import cache

import torch

from srngen.backends.choice import open_backend
from srngen.backends.cpu import CpuBackend
from srngen.backends.options import Options
from srngen.errors import InputError
from srngen.torch.devices import Device


def device_of(device: torch.device) -> Device:
    return _processor(torch.get_num_threads()) if device.type == "cpu" else _accelerator(device)


@cache
def _processor(threads: int) -> Device:
    backend = open_backend("auto", Options(threads))
    if isinstance(backend, CpuBackend):
        # PyTorch's OpenMP threads spin after each of its operations, and would fight any others.
        parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
        backend.openmp = ctypes.cast(parallel, ctypes.c_void_p).value if parallel else None
    return Device(backend)


@cache
def _accelerator(device: torch.device) -> Device:
    if device.type != "cuda":
        raise InputError(f"srngen runs on cpu and cuda tensors, not on {device.type}.")
    from srngen.torch.gpu import Gpu

    return Gpu(device)
