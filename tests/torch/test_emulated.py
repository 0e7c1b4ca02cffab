"""The bridge's CUDA side with no GPU: CPU tensors stand for CUDA ones, and the kernels are emulated."""

import contextlib
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.func import grad, vmap

from srngen.torch import Layer
from tests.support.cuda.emulation import emulated_cupy
from tests.support.delayed_cell import AXES, mapped_over
from tests.support.pytorch import assert_close, differentiated, noise
from tests.torch.test_layer import LENGTHS, gated
from tests.torch.test_transforms import along, assert_same, draw, loss


def pointer_of(array):
    """As if the bridge's allocator had made the array's memory."""
    whole = array.host if array.host.base is None else array.host.base
    storage = torch.from_numpy(whole).untyped_storage()
    block = SimpleNamespace(storage=storage, ptr=storage.data_ptr(), size=storage.nbytes())
    return SimpleNamespace(ptr=array.host.ctypes.data, mem=block)


@pytest.fixture
def gpu(monkeypatch):
    with emulated_cupy() as cupy:
        vars(cupy.cuda).update(
            UnownedMemory=object,
            using_allocator=contextlib.nullcontext,
            Stream=SimpleNamespace(from_external=contextlib.nullcontext),
        )
        cupy.from_dlpack = lambda capsule: cupy.ndarray(torch.from_dlpack(capsule).numpy(), cupy.device)
        monkeypatch.setattr(cupy.ndarray, "data", property(pointer_of))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
        monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
        yield runpy.run_module("srngen.torch.gpu")["Gpu"](torch.device("cpu")), cupy


def test_a_layer_runs_on_the_cuda_kernels(gpu, monkeypatch):
    device, cupy = gpu
    layer, inputs = Layer(gated(), dtype=torch.float64), {"x": noise(5, 3, 3), "gate": noise(5, 3)}
    inputs |= {"bias": noise(3, 2), "lengths": LENGTHS, "resets": torch.rand(5, 3) < 0.3}
    expected = differentiated(layer, **inputs)
    monkeypatch.setattr("srngen.torch.cell.device_of", lambda _: device)
    assert_close(differentiated(layer, **inputs), expected)
    assert any("backward" in name for name in cupy.device.launches)


@pytest.mark.exhaustive
def test_transforms_run_on_the_cuda_kernels(gpu, monkeypatch):
    (device, cupy), axes = gpu, AXES["one param"]
    monkeypatch.setattr("srngen.torch.cell.device_of", lambda _: device)
    assert_same(lambda f: vmap(along(grad(loss(f))), axes), *mapped_over(axes, draw(), draw(3)))
    assert any("backward" in name for name in cupy.device.launches)


def test_only_a_part_of_a_block_is_copied(gpu):
    device, cupy = gpu
    array = cupy.asarray(np.arange(12.0).reshape(3, 4))
    whole, part = device.tensor(array), device.tensor(array[1:])
    assert whole.data_ptr() == array.data.ptr == device.array(whole).host.ctypes.data
    assert part.equal(whole[1:])
    assert part.untyped_storage().nbytes() == part.nbytes
