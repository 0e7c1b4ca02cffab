"""Networks over images, graphs, delays and tags. Whatever is sparse in the spec is dense here."""

import torch
from torch import sigmoid, tanh
from torch.nn.functional import conv2d, one_hot

from tests.support.oracles.loop import oracle, zeros


@oracle(start=lambda p: {name: zeros(p.height, p.width, p.H) for name in "ch"})
def conv_lstm(p, now, past):
    def gate(number):
        own = slice(number * p.H, (number + 1) * p.H)
        image = torch.cat([now.x, past.h], -1).permute(2, 0, 1)
        kernel = torch.cat([p.W_x, p.W_h], 2)[..., own].permute(3, 2, 0, 1)
        return conv2d(image, kernel, p.b[own], padding="same").permute(1, 2, 0)

    i, f = sigmoid(gate(0) + p.W_ci * past.c), sigmoid(gate(1) + p.W_cf * past.c)
    c = f * past.c + i * tanh(gate(2))
    h = sigmoid(gate(3) + p.W_co * c) * tanh(c)
    return {"h": h}, {"c": c, "h": h}


def adjacency(weights, neighbours):
    return (weights[..., None] * one_hot(neighbours.long(), len(neighbours))).sum(1)


@oracle(start=lambda p: {"z": zeros(p.N, p.H)})
def graph_rnn(p, now, past):
    S, taps = adjacency(p.weights, p.targets).T, [(p.A_0, p.B_0), (p.A_1, p.B_1)]
    z = tanh(p.b + sum(S.matrix_power(k) @ (now.x @ A.T + past.z @ B.T) for k, (A, B) in enumerate(taps)))
    return {"z": z}, {"z": z}


@oracle(start=lambda p: {"x": zeros(p.H)})
def sparse_esn(p, now, past):
    x = torch.lerp(past.x, tanh(p.W_in @ now.u + adjacency(p.W, p.sources) @ past.x), p.a)
    return {"y": p.W_out @ x + p.b_out}, {"x": x}


@oracle(start=lambda p: {"x": [zeros(p.X)] * p.K, "v": zeros(p.H), "s": zeros(p.H)})
def delay_lif(p, now, past):
    """Each synapse is a convolution in time, whose kernel is a triangle around its delay."""
    history, delays = [*past.x, now.x], p.K * sigmoid(p.D)
    current = sum((p.W * (1 - (delays - lag).abs()).relu()) @ x for lag, x in enumerate(reversed(history)))
    v = 0.8 * (1 - past.s.detach()) * past.v + current
    smooth = torch.atan(torch.pi * (v - 1)) / torch.pi
    s = (v > 1) + (smooth - smooth.detach())
    return {"s": s}, {"x": history[1:], "v": v, "s": s}


@oracle(start=lambda p: dict.fromkeys(["alpha", "delta", "given"], p.start))
def crf(p, now, past):
    """The forward algorithm in potentials rather than their logarithms, scaled at each step."""
    scores = p.W @ now.x + p.b
    forward, best = past.alpha.exp() * scores.exp(), (past.delta.exp() * scores.exp()).detach()
    delta, back = (best[:, None] / best.sum() * p.A.exp()).max(0)
    loss = forward.sum().log() - (now.tags * (past.given + scores)).sum()
    state = {
        "alpha": (forward / forward.sum() @ p.A.exp()).log(),
        "delta": delta.log(),
        "given": p.A.T @ now.tags,
    }
    return {"loss": loss, "last": best.argmax().double(), "back": back.double()}, state
