"""The FlashRNN peer, where it is installed."""

import os
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from benchmarks.contestants import pytorch
from benchmarks.problem import Contestant, Entry, Problem

FUNCTIONS = {"lstm": "lstm", "lstm_heads": "lstm", "slstm": "slstm"}
TRITON_HEAD_SIZES = (16, 32, 64)


def entries(problem: Problem) -> Iterator[Entry]:
    if problem.device != "cuda" or problem.name not in FUNCTIONS or not find_spec("flashrnn"):
        return
    if problem.row.H // problem.row.heads in TRITON_HEAD_SIZES:
        os.environ["TRITON_F32_DEFAULT"] = "ieee"  # Triton's products are otherwise in TF32
        yield Entry("flashrnn", "triton_fused", partial(fused, backend="triton_fused"))
    yield Entry("flashrnn", "cuda", partial(fused, backend="cuda"))
    yield Entry("flashrnn", "cuda_fused", partial(fused, backend="cuda_fused"), tf32=True)


def fused(problem: Problem, backend: str) -> Contestant:
    from flashrnn import flashrnn

    T, B, X, H, heads = problem.row
    D = H // heads
    p = pytorch.weights(problem)

    def forward(x: Tensor) -> Tensor:
        if problem.name == "lstm":
            W, R, b = p["W_ih"], p["W_hh"], p["b_ih"] + p["b_hh"]
        else:
            W, R, b = (torch.stack([p[f"{kind}_{gate}"] for gate in "ifzo"]) for kind in "WRb")
        drives = (x @ W.reshape(-1, X).T).reshape(T, B, 4, heads, D).transpose(0, 1)
        R, b = R.reshape(4, heads, D, D), b.reshape(4, heads, D)
        states, _ = flashrnn(drives, R, b, function=FUNCTIONS[problem.name], backend=backend, dtype="float32")
        return states[0].transpose(0, 1).reshape(problem.cotangent.shape)

    return pytorch.contestant(problem, forward, p)
