"""Associative memories, discretised differential equations and spiking neurons."""

import torch
from torch import sigmoid, tanh

from tests.support.oracles.loop import oracle, zeros


@oracle(start=lambda p: {"s": p.probe}, statics=("probe",))
def hopfield(p, now, past):
    W = sum(torch.outer(pattern, pattern) for pattern in p.patterns)
    s = torch.sign((W - W.diag().diag()) @ past.s)
    return {"s": s}, {"s": s}


@oracle(start=lambda p: {"a": p.probe}, statics=("probe",))
def bam(p, now, past):
    K = p.patterns_b.T @ p.patterns_a
    b = torch.sign(K @ past.a)
    a = torch.sign(b @ K)
    return {"a": a, "b": b}, {"a": a}


@oracle(start=lambda p: {"x": zeros(p.H)}, statics=("I",))
def pineda(p, now, past):
    x = torch.lerp(past.x, sigmoid(p.W @ past.x) + p.I, 0.2)
    return {"x": x}, {"x": x}


@oracle(start=lambda p: {"y": zeros(p.H), "z": zeros(p.H)})
def cornn(p, now, past):
    acceleration = tanh(p.W_y @ past.y + p.W_z @ past.z + p.V @ now.x + p.b) - 2 * past.y - 4 * past.z
    z = past.z + 0.05 * acceleration
    y = past.y + 0.05 * z
    return {"y": y}, {"y": y, "z": z}


@oracle(start=lambda p: {"h": zeros(p.H)})
def antisymmetric(p, now, past):
    A = p.W - p.W.T - 0.15 * torch.eye(p.H, dtype=torch.float64)
    h = past.h + 0.1 * tanh(A @ past.h + p.V @ now.x + p.b)
    return {"h": h}, {"h": h}


@oracle(start=lambda p: {"h": zeros(p.H), "r": zeros(p.H)})
def ctrnn(p, now, past):
    current = p.W.abs() @ torch.diag(p.signs) @ past.r + p.W_in @ now.x + p.b
    h = torch.lerp(past.h, current, 0.2) + 0.4**0.5 * 0.15 * now.noise
    return {"y": p.W_out @ h.relu()}, {"h": h, "r": h.relu()}


class Spike(torch.autograd.Function):
    """A step, with the slope of sigmoid(4 * excess)."""

    @staticmethod
    def forward(ctx, excess):
        ctx.save_for_backward(excess)
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(ctx, cotangent):
        (excess,) = ctx.saved_tensors
        return cotangent / torch.cosh(2 * excess) ** 2


@oracle(start=lambda p: {"v": zeros(p.H), "s": zeros(p.H)})
def lif(p, now, past):
    v = 0.8 * past.v + p.W @ now.x + p.U @ past.s - past.s.detach()
    s = Spike.apply(v - 1)
    return {"s": s}, {"v": v, "s": s}
