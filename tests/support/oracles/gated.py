"""The GRU, and the LSTM with its variants."""

import torch
from torch import exp, sigmoid, tanh
from torch.nn.functional import layer_norm

from tests.support.oracles.loop import oracle, zeros


def empty_cell(p):
    return {"c": zeros(p.H), "h": zeros(p.H)}


def normalised(v, gain):
    return layer_norm(v, v.shape, gain)


@oracle(start=empty_cell)
def lstm(p, now, past):
    h, c = torch.lstm_cell(now.x[None], (past.h[None], past.c[None]), p.W_ih, p.W_hh, p.b_ih, p.b_hh)
    return {"h": h[0]}, {"c": c[0], "h": h[0]}


@oracle(start=lambda p: {"h": zeros(p.H)})
def gru(p, now, past):
    (h,) = torch.gru_cell(now.x[None], past.h[None], p.W_ih, p.W_hh, p.b_ih, p.b_hh)
    return {"h": h}, {"h": h}


@oracle(start=empty_cell)
def peephole_lstm(p, now, past):
    i = sigmoid(p.W_i @ now.x + p.U_i @ past.h + p.p_i * past.c + p.b_i)
    f = sigmoid(p.W_f @ now.x + p.U_f @ past.h + p.p_f * past.c + p.b_f)
    c = f * past.c + i * tanh(p.W_c @ now.x + p.U_c @ past.h + p.b_c)
    h = sigmoid(p.W_o @ now.x + p.U_o @ past.h + p.p_o * c + p.b_o) * tanh(c)
    return {"h": h}, {"c": c, "h": h}


@oracle(start=empty_cell)
def layer_norm_lstm(p, now, past):
    gates = normalised(p.W_ih @ now.x, p.gain_ih) + normalised(p.W_hh @ past.h, p.gain_hh) + p.b
    i, f, g, o = gates.chunk(4)
    c = sigmoid(f) * past.c + sigmoid(i) * tanh(g)
    h = sigmoid(o) * tanh(normalised(c, p.gain_c) + p.b_c)
    return {"h": h}, {"c": c, "h": h}


@oracle(start=empty_cell)
def zoneout_lstm(p, now, past):
    i, f, g, o = (p.W_ih @ now.x + p.W_hh @ past.h + p.b).chunk(4)
    updated = sigmoid(f) * past.c + sigmoid(i) * (now.keep * tanh(g))
    h = torch.lerp(sigmoid(o) * tanh(updated), past.h, now.zone_h)
    return {"h": h}, {"c": torch.lerp(updated, past.c, now.zone_c), "h": h}


# The two xLSTM cells follow the paper's plain equations, which have no stabiliser: m only rescales the
# state on its way in and out. That the outputs agree shows that it cancels in the specs.


@oracle(start=lambda p: {name: zeros(p.N, p.D) for name in "cnh"} | {"m": zeros(p.N, p.D) - 1e30})
def slstm(p, now, past):
    def mixed(blocks):
        return (torch.block_diag(*blocks) @ past.h.flatten()).view(p.N, p.D)

    i = exp(p.W_i @ now.x + mixed(p.R_i) + p.b_i)
    f = sigmoid(p.W_f @ now.x + mixed(p.R_f) + p.b_f)
    z = tanh(p.W_z @ now.x + mixed(p.R_z) + p.b_z)
    o = sigmoid(p.W_o @ now.x + mixed(p.R_o) + p.b_o)
    c = f * past.c * exp(past.m) + i * z
    n = f * past.n * exp(past.m) + i
    h = o * c / n
    scale = torch.maximum(f * exp(past.m), i)
    return {"h": h}, {"c": c / scale, "n": n / scale, "m": scale.log(), "h": h}


@oracle(start=lambda p: {"C": zeros(p.N, p.D, p.D), "n": zeros(p.N, p.D), "m": zeros(p.N)})
def mlstm(p, now, past):
    q, k, v = p.W_q @ now.x + p.b_q, (p.W_k @ now.x + p.b_k) / p.D**0.5, p.W_v @ now.x + p.b_v
    i, f, o = exp(p.W_i @ now.x + p.b_i), sigmoid(p.W_f @ now.x + p.b_f), sigmoid(p.W_o @ now.x + p.b_o)
    heads = []
    for a in range(p.N):
        kept = f[a] * exp(past.m[a])
        C = kept * past.C[a] + i[a] * torch.outer(v[a], k[a])
        n = kept * past.n[a] + i[a] * k[a]
        scale = torch.maximum(kept, i[a])
        heads.append((o[a] * (C @ q[a]) / (n @ q[a]).abs().clamp(min=1), C / scale, n / scale, scale.log()))
    h, C, n, m = map(torch.stack, zip(*heads, strict=True))
    return {"h": h}, {"C": C, "n": n, "m": m}
