"""First-order networks without gates."""

import torch
from torch import sigmoid, tanh

from tests.support.oracles.loop import oracle, zeros


@oracle(start=lambda p: {"y": zeros(p.Y)})
def jordan(p, now, past):
    y = sigmoid(p.W_y @ tanh(p.W_h @ now.x + p.U_h @ past.y + p.b_h) + p.b_y)
    return {"y": y}, {"y": y}


@oracle(start=lambda p: {"h": zeros(p.H)})
def elman(p, now, past):
    h = tanh(p.W_h @ now.x + p.U_h @ past.h + p.b_h)
    return {"y": sigmoid(p.W_y @ h + p.b_y)}, {"h": h}


@oracle(start=lambda p: {"s": zeros(p.Y)}, statics=("plan",))
def jordan_plan(p, now, past):
    y = sigmoid(p.W_y @ sigmoid(p.W_h @ p.plan + p.U_h @ past.s + p.b_h) + p.b_y)
    return {"y": y}, {"s": p.mu * past.s + y}


@oracle(start=lambda p: {"h_1": zeros(p.H), "h_2": zeros(p.H)})
def rmlp(p, now, past):
    lower = tanh(p.W_1 @ now.x + p.U_1 @ past.h_1 + p.b_1)
    upper = tanh(p.W_2 @ lower + p.U_2 @ past.h_2 + p.b_2)
    return {"y": p.W_y @ upper + p.b_y}, {"h_1": lower, "h_2": upper}


@oracle(start=lambda p: {"x": zeros(p.H)})
def esn(p, now, past):
    x = torch.lerp(past.x, tanh(p.W_in @ now.u + p.W @ past.x), p.a)
    return {"y": p.W_out @ x + p.b_out}, {"x": x}


@oracle(start=lambda p: {"x": [zeros(p.X)] * 2, "y": [zeros(p.Y)] * 3})
def narx(p, now, past):
    taps = torch.cat([now.x, *reversed(past.x), *reversed(past.y)])
    y = p.W_y @ tanh(p.W_h @ taps + p.b_h) + p.b_y
    return {"y": y}, {"x": [*past.x[1:], now.x], "y": [*past.y[1:], y]}


@oracle(start=lambda p: {"h": [zeros(p.H)] * p.width})
def dag_rnn(p, now, past):
    above, beside = past.h[0], past.h[-1]
    h = tanh(p.U @ now.x + now.left * (p.W @ beside) + now.up * (p.W @ above) + p.b)
    return {"h": h}, {"h": [*past.h[1:], h]}


@oracle(start=lambda p: {"h": zeros(p.H)})
def indrnn(p, now, past):
    h = torch.relu(p.W @ now.x + p.u * past.h + p.b)
    return {"h": h}, {"h": h}
