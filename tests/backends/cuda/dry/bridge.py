"""The PyTorch bridge on real CuPy. CPU tensors stand for CUDA ones, and `torch.cuda` is modelled."""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from srngen.torch import Layer, devices, gpu
from tests.support.cuda.driver import MEMORY, PINNED
from tests.support.pytorch import assert_close, differentiated, loss_of, noise

STREAM = 77
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Stream:
    def __cuda_stream__(self):
        return 0, STREAM


class Pretending(torch.Tensor):
    @property
    def device(self):
        return self.pretended


@pytest.fixture(params=[0, 1])
def number(request):
    return request.param


@pytest.fixture
def on_gpu(driver, number, monkeypatch):
    """A context in which every floating-point tensor counts as on that GPU, and any other as on the host."""
    lazily = threading.local()

    @contextlib.contextmanager
    def guard(index):
        """PyTorch sets no device that is current already, and goes back to none that has no context."""
        before = vars(lazily).pop("device", driver.getDevice())
        if driver.getDevice() != index:
            driver.setDevice(index)
        yield
        if before in driver.contexts and before != index:
            driver.setDevice(before)
        elif before != index:
            lazily.device = before

    def empty(size, dtype, device):
        tensor = torch.zeros(size, dtype=dtype)
        driver.adopt(tensor.data_ptr(), tensor.nbytes, device.index, tensor)
        return tensor

    def to_dlpack(tensor):
        capsule = torch.utils.dlpack.to_dlpack(tensor)
        if isinstance(tensor, Pretending):
            storage = tensor.untyped_storage()
            driver.adopt(storage.data_ptr(), storage.nbytes(), number, storage)
            # After the pointer to the data come the kind of device, which is 2 for CUDA, and its number.
            (ctypes.c_int * 2).from_address(capsule_pointer(capsule, b"dltensor") + 8)[:] = 2, number
        return capsule

    class Gpu(gpu.Gpu):
        def array(self, tensor):
            if tensor.is_floating_point():
                tensor = tensor.detach().contiguous().as_subclass(Pretending)
                tensor.pretended = self.device
            return super().array(tensor)

    cuda = SimpleNamespace(
        device=guard,
        current_stream=lambda device: Stream(),
        mem_get_info=lambda device: (MEMORY // 2, MEMORY),
        memory_reserved=lambda device: 300 << 20,
        memory_allocated=lambda device: 100 << 20,
        get_per_process_memory_fraction=lambda device: 1.0,
    )
    monkeypatch.setattr(gpu, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda, "empty": empty}))
    monkeypatch.setattr(devices, "to_dlpack", to_dlpack)

    @contextlib.contextmanager
    def on_gpu():
        device = Gpu(torch.device("cuda", number))
        with monkeypatch.context() as patch:
            patch.setattr("srngen.torch.cell.device_of", lambda _: device)
            yield device

    yield on_gpu
    driver.setDevice(0)


def elman():
    return Layer("elman", {"X": 5, "H": 11}), noise(5, 3, 5, dtype=torch.float32)


def test_a_layer_keeps_to_its_gpu_and_stream(driver, on_gpu, number):
    layer, x = elman()
    expected, driver.emulating = differentiated(layer, x), True
    with on_gpu(), ThreadPoolExecutor(1) as autograd:
        results = layer(x)
        # Autograd runs the backward pass of CUDA tensors on a thread of its own, which has no context yet.
        grads = autograd.submit(torch.autograd.grad, loss_of(results), [*layer.parameters(), x]).result()
    assert_close((results, grads), expected, 1e-5)
    assert {(launch.device, launch.stream) for launch in driver.launches} == {(number, STREAM)}
    assert (driver.contexts, driver.waits) == ({number}, 0)


def test_pinned_lengths_are_read_before_the_call_returns(driver, on_gpu, number):
    (layer, x), lengths = elman(), torch.tensor([5, 0, 3])
    driver.adopt(lengths.data_ptr(), lengths.nbytes, PINNED, lengths)
    with on_gpu():
        differentiated(layer, x, lengths=lengths)
    assert driver.copied_from and lengths.data_ptr() not in driver.copied_from
    assert (driver.contexts, driver.waits) == ({number}, 0)


def test_the_processs_fraction_bounds_the_free_memory(on_gpu):
    with on_gpu() as device:
        assert device.backend.free_memory() == MEMORY // 2 + (200 << 20)
        gpu.torch.cuda.get_per_process_memory_fraction = lambda device: 0.125
        assert device.backend.free_memory() == MEMORY // 8 - (100 << 20)
