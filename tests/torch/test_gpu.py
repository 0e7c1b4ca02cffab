"""What only CUDA tensors need: PyTorch's stream, device and memory pool."""

import pytest
import torch

from tests.support.pytorch import X, assert_close, differentiated, lstm, noise

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with CUDA, and a GPU"),
]
# For torch.cuda._sleep: about half a second.
CYCLES = 10**9


def test_it_runs_in_order_on_a_side_stream_and_never_waits():
    layer, x = lstm(), noise(50, 4, X)
    expected = differentiated(layer, x)
    layer, x, side = layer.cuda(), x.detach().cuda(), torch.cuda.Stream()
    late = torch.zeros_like(x, requires_grad=True)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        differentiated(layer, late)  # Loading a kernel for the first time waits for the GPU.
        torch.cuda._sleep(CYCLES)
        late.detach().copy_(x)
        found = differentiated(layer, late)
        assert not side.query()
    side.synchronize()
    assert_close(found, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_it_runs_on_a_gpu_that_is_not_the_current_one():
    layer, x = lstm(), noise(5, 2, X)
    expected = differentiated(layer, x)
    found = differentiated(layer.to("cuda:1"), x.to("cuda:1"))
    assert (found[0][0].device.index, torch.cuda.current_device()) == (1, 0)
    assert_close(found, expected)


def test_all_memory_comes_from_pytorch_and_returns_to_it():
    import cupy

    layer, x = lstm(device="cuda"), noise(500, 64, X, device="cuda")
    differentiated(layer, x)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = torch.cuda.memory_allocated(), pool.total_bytes()
    y = layer(x)[0]
    assert torch.cuda.memory_allocated() - before[0] > 2 * y.nbytes
    torch.autograd.grad(y.sum(), x)
    del y
    assert (torch.cuda.memory_allocated(), pool.total_bytes()) == before


def test_a_result_is_protected_by_record_stream():
    layer, x, side = lstm(device="cuda"), noise(500, 64, X, device="cuda"), torch.cuda.Stream()
    with torch.no_grad():
        y, expected = layer(x)[0], layer(x)[0]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(CYCLES)
            copied = y.clone()
        y.record_stream(side)
        del y
        overwriting = [torch.zeros_like(expected) for _ in range(8)]
    torch.cuda.synchronize()
    assert_close([copied, sum(overwriting)], [expected, 0 * expected])
