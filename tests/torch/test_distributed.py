"""DistributedDataParallel over two processes on loopback, and the digits example."""

import gc
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed

from tests.support.pytorch import X, assert_close, lstm

ROOT = Path(__file__).parents[2]


def launch(*arguments):
    """Run two workers as torchrun would, but with a store that listens on loopback alone."""
    listener = socket.create_server(("127.0.0.1", 0))
    address, port = listener.getsockname()
    store = distributed.TCPStore(address, port, is_master=True, master_listen_fd=listener.detach())
    environment = os.environ | {
        "MASTER_ADDR": store.host,
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, "-m", *map(str, arguments)]
    workers = [
        subprocess.Popen(
            command, cwd=ROOT, env=environment | {"RANK": rank}, stdout=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    try:
        printed = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    return printed


def gradients_on(share, wrap=lambda model: model):
    """After a step of training, since DistributedDataParallel arranges its buckets anew for the second."""
    torch.manual_seed(0)
    layer = lstm(num_layers=2)
    model, x, lengths = wrap(layer), torch.randn(5, 4, X), torch.tensor([5, 2, 0, 4])
    optimiser = torch.optim.SGD(layer.parameters(), 0.5)
    for _ in range(2):
        optimiser.zero_grad()
        y, state = model(x[:, share], lengths=lengths[share])
        (y.square().mean() + state["c_l0"].mean()).backward()
        optimiser.step()
    return {name: param.grad for name, param in layer.named_parameters()}


def test_two_processes_give_the_gradients_of_one_on_the_whole_batch(tmp_path):
    launch(__name__, tmp_path)
    for rank in "01":
        assert_close(torch.load(tmp_path / rank), gradients_on(slice(None)))


def test_the_example_learns_to_read_digits(tmp_path):
    digits = pytest.importorskip("examples.digits")
    assert digits.main(epochs=10, out=tmp_path) > 0.85
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_the_example_runs_unchanged_in_two_processes(tmp_path):
    first, second = launch("examples.digits", "--out", tmp_path)
    assert float(re.search(r"([\d.]+)% of 450", first)[1]) > 95
    assert "%" not in second


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    found = gradients_on(slice(rank, None, 2), torch.nn.parallel.DistributedDataParallel)
    torch.save(found, Path(sys.argv[1], str(rank)))
    # gloo's threads abort the process if they still hold Python objects when it exits.
    distributed.barrier()
    gc.collect()
    distributed.destroy_process_group()
