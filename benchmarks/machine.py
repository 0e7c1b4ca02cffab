"""What a run was measured on, and how fast that multiplies matrices."""

import os
import platform
import re
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch

from benchmarks.contestants.pytorch import finished
from benchmarks.timing import fastest


def describe(device: str) -> str:
    if device == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        hardware = f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}"
    return f"{hardware}; PyTorch {torch.__version__}, JAX {jax.__version__}"


def product_rate(device: str, size: int) -> float:
    """Floating-point operations a second in a square float32 product, by the fastest library at hand."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    tensors = [torch.tensor(matrix, device=device) for matrix in (a, b)]
    if device == "cuda":
        calls = [partial(finished, partial(torch.mm, *tensors))]
    else:
        out, arrays = np.empty_like(a), jax.device_put([a, b], jax.devices("cpu")[0])
        calls = [
            partial(np.matmul, a, b, out=out),
            partial(torch.mm, *tensors, out=torch.from_numpy(out)),
            lambda: jax.numpy.matmul(*arrays).block_until_ready(),
        ]
    return 2 * size**3 / min(fastest(calls, seconds=0.5))
