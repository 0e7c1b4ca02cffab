"""Published cells that are not among the bundled specs, written as a user would from the guide."""

import numpy as np
import pytest
import torch
from sympy import Eq, Max, Mod, Piecewise, exp, log, sqrt, tanh
from torch.nn import functional

from srngen import (
    Input,
    Param,
    Recurrence,
    Static,
    Var,
    as_tensor,
    concat,
    dims,
    einsum,
    reshape,
    sigmoid,
    softmax,
    softplus,
    split,
    t,
    total,
)
from tests.support.against_oracle import assert_matches
from tests.support.calls import Caller
from tests.support.oracles import oracle, zeros

X, H, N, D = dims(X=3, H=10, N=3, D=5)
x, h = Input("x", X), Var("h", H)


def dense(name, v, *shape):
    return Param(name, *shape) @ v


def affine(name, v):
    return dense(f"W_{name}", x[t], H, X) + dense(f"U_{name}", v, H, H) + Param(f"b_{name}", H)


def torch_affine(p, name, now, v):
    return vars(p)[f"W_{name}"] @ now.x + vars(p)[f"U_{name}"] @ v + vars(p)[f"b_{name}"]


def long_expressive_memory():
    z, dt = Var("z", H), 0.7
    dt_z, dt_h = dt * sigmoid(affine(1, h[t - 1])), dt * sigmoid(affine(2, h[t - 1]))

    @oracle(start=lambda p: {"z": zeros(p.H), "h": zeros(p.H)})
    def loop(p, now, past):
        dt_z, dt_h = (dt * torch_affine(p, k, now, past.h).sigmoid() for k in (1, 2))
        z = torch.lerp(past.z, torch_affine(p, "z", now, past.h).tanh(), dt_z)
        h = torch.lerp(past.h, torch_affine(p, "h", now, z).tanh(), dt_h)
        return {"h": h}, {"z": z, "h": h}

    return loop, Recurrence(
        Eq(z[t], (1 - dt_z) * z[t - 1] + dt_z * tanh(affine("z", h[t - 1]))),
        Eq(h[t], (1 - dt_h) * h[t - 1] + dt_h * tanh(affine("h", z[t]))),
        outputs=[h],
    )


def rwkv():
    """Time mixing with a token shift. The running maximum m starts at minus infinity."""
    a, b, m = Var("a", H), Var("b", H), Var("m", H, initial=-np.inf)
    w, u = Param("w", H), Param("u", H)
    r, k, v = (
        dense(f"W_{n}", Param(f"mix_{n}", X) * x[t] + (1 - Param(f"mix_{n}", X)) * x[t - 1], H, X)
        for n in "rkv"
    )
    top, decayed = Max(m[t - 1], u + k), m[t - 1] - exp(w)
    old, new = exp(m[t - 1] - top), exp(u + k - top)

    def start(p):
        return {"x": zeros(p.X), "a": zeros(p.H), "b": zeros(p.H), "m": zeros(p.H) - np.inf}

    @oracle(start=start)
    def loop(p, now, past):
        r, k, v = (vars(p)[f"W_{n}"] @ torch.lerp(past.x, now.x, vars(p)[f"mix_{n}"]) for n in "rkv")
        old, new = torch.stack([past.m, p.u + k]).softmax(0)
        h = r.sigmoid() * (old * past.a + new * v) / (old * past.b + new)
        m = torch.maximum(past.m - p.w.exp(), k)
        old, new = (past.m - p.w.exp() - m).exp(), (k - m).exp()
        return {"h": h}, {"x": now.x, "a": old * past.a + new * v, "b": old * past.b + new, "m": m}

    return loop, Recurrence(
        Eq(h[t], sigmoid(r) * (old * a[t - 1] + new * v) / (old * b[t - 1] + new)),
        Eq(m[t], Max(decayed, k)),
        Eq(a[t], exp(decayed - m[t]) * a[t - 1] + exp(k - m[t]) * v),
        Eq(b[t], exp(decayed - m[t]) * b[t - 1] + exp(k - m[t])),
        outputs=[h],
    )


def rg_lru():
    a = sigmoid(Param("decay", H)) ** (8 * sigmoid(dense("W_a", x[t], H, X)))
    gated = sigmoid(dense("W_i", x[t], H, X)) * dense("W", x[t], H, X)

    @oracle(start=lambda p: {"h": zeros(p.H)})
    def loop(p, now, past):
        a = torch.exp(-8 * functional.softplus(-p.decay) * (p.W_a @ now.x).sigmoid())
        h = a * past.h + (1 - a * a).sqrt() * (p.W_i @ now.x).sigmoid() * (p.W @ now.x)
        return {"h": h}, {"h": h}

    return loop, Recurrence(Eq(h[t], a * h[t - 1] + sqrt(1 - a**2) * gated), outputs=[h])


def selective_state_space():
    """Mamba's layer: a causal convolution, then a state whose step, entry and exit follow the input."""
    s, y, taps = Var("s", X, D), Var("y", X), Param("taps", 4, X)
    convolved = sum(taps[k] * x[t - k] for k in range(4))
    u = convolved * sigmoid(convolved)
    step = softplus(dense("W_step", u, X, X))[:, None]

    @oracle(start=lambda p: {"x": [zeros(p.X)] * 3, "s": zeros(p.X, p.D)})
    def loop(p, now, past):
        u = functional.silu((p.taps.flip(0) * torch.stack([*past.x, now.x])).sum(0))
        step = functional.softplus(p.W_step @ u)
        s = torch.exp(-step.diag() @ p.A.exp()) * past.s + torch.outer(step * u, p.B @ u)
        return {"y": s @ (p.C @ u) + u}, {"x": [*past.x[1:], now.x], "s": s}

    return loop, Recurrence(
        Eq(
            s[t], exp(-step * exp(Param("A", X, D))) * s[t - 1] + step * einsum("i,j", u, dense("B", u, D, X))
        ),
        Eq(y[t], s[t] @ dense("C", u, D, X) + u),
        outputs=[y],
    )


def gated_delta_rule():
    S, o = Var("S", N, D, D), Var("o", N, D)
    q, k, v = (dense(f"W_{n}", x[t], N, D, X) for n in "qkv")
    k = k / sqrt(total(k**2)[:, None])
    alpha, beta = (sigmoid(dense(f"W_{n}", x[t], N, X)) for n in "ab")
    faded = alpha[:, None, None] * S[t - 1]

    @oracle(start=lambda p: {"S": zeros(p.N, p.D, p.D)})
    def loop(p, now, past):
        q, k, v = p.W_q @ now.x, functional.normalize(p.W_k @ now.x), p.W_v @ now.x
        heads = zip(past.S, k, v, (p.W_a @ now.x).sigmoid(), (p.W_b @ now.x).sigmoid(), strict=True)
        S = torch.stack(
            [a * S @ (torch.eye(p.D) - b * k.outer(k)) + b * v.outer(k) for S, k, v, a, b in heads]
        )
        return {"o": (S @ q[..., None])[..., 0]}, {"S": S}

    return loop, Recurrence(
        Eq(S[t], faded + einsum("n,ni,nj->nij", beta, v - einsum("nij,nj->ni", faded, k), k)),
        Eq(o[t], einsum("nij,nj->ni", S[t], q)),
        outputs=[o],
    )


def liquid_time_constant():
    """A sigmoid for each synapse, under six semi-implicit steps of an irregular length."""
    gap, v = Input("gap"), h[t - 1]
    slope, middle, weight, reversal = (
        Param(name, H, H) for name in ["slope", "middle", "weight", "reversal"]
    )
    capacity = 6 / softplus(gap[t])
    for _ in range(6):
        synapses = softplus(weight) * sigmoid(slope * (v - middle))
        v = (capacity * v + total(synapses * reversal) + dense("W", x[t], H, X)) / (
            capacity + total(synapses)
        )

    @oracle(start=lambda p: {"h": zeros(p.H)})
    def loop(p, now, past):
        v, dt = past.h, functional.softplus(now.gap) / 6
        for _ in range(6):
            synapses = functional.softplus(p.weight) * (p.slope * (v - p.middle)).sigmoid()
            v = (v + dt * ((synapses * p.reversal).sum(1) + p.W @ now.x)) / (1 + dt * synapses.sum(1))
        return {"h": v}, {"h": v}

    return loop, Recurrence(Eq(h[t], v), outputs=[h])


def ordered_neurons():
    """ON-LSTM. A product with a triangle of ones is the cumulative sum; each master gate rules D units."""
    c, h = Var("c", N, D), Var("h", N * D)
    ones = Param("ones", N, N, init=lambda rng, shape: np.tri(*shape), trainable=False)
    z = dense("W", concat(x[t], h[t - 1]), 2 * N + 4 * N * D, X + N * D)
    forget, write = (ones @ softmax(z[:N]))[:, None], 1 - (ones @ softmax(z[N : 2 * N]))[:, None]
    i, f, o, g = split(reshape(z[2 * N :], 4 * N, D), 4)
    both = forget * write

    @oracle(start=lambda p: {"c": zeros(p.N, p.D), "h": zeros(p.N * p.D)})
    def loop(p, now, past):
        z = p.W @ torch.cat([now.x, past.h])
        forget, keep = z[: 2 * p.N].view(2, p.N, 1).softmax(1).cumsum(1)
        i, f, o, g = z[2 * p.N :].view(4, p.N, p.D)
        c = forget * (f.sigmoid() * (1 - keep) + keep) * past.c
        c = c + (1 - keep) * (i.sigmoid() * forget + 1 - forget) * g.tanh()
        h = (o.sigmoid() * c.tanh()).flatten()
        return {"h": h}, {"c": c, "h": h}

    return loop, Recurrence(
        Eq(
            c[t],
            (sigmoid(f) * both + forget - both) * c[t - 1] + (sigmoid(i) * both + write - both) * tanh(g),
        ),
        Eq(h[t], reshape(sigmoid(o) * tanh(c[t]), N * D)),
        outputs=[h],
    )


def turing_machine():
    """One head of a neural Turing machine: content addressing, a gate, a shift and sharpening."""
    M, w, r = Var("M", H, D, initial=Static("memory", H, D)), Var("w", H, initial=1 / H), Var("r", D)
    z = dense("W", concat(x[t], r[t - 1]), 3 * D + 6, X + D)
    key, erase, add = split(z[: 3 * D], 3)
    shift, beta, gate, gamma = softmax(z[-6:-3]), softplus(z[-3]), sigmoid(z[-2]), 1 + softplus(z[-1])
    cosine = M[t - 1] @ key / sqrt(total(M[t - 1] ** 2) * (key @ key))
    gated = as_tensor(gate * softmax(beta * cosine) + (1 - gate) * w[t - 1])
    shifted = (
        shift[0] * concat(gated[1:], gated[:1]) + shift[1] * gated + shift[2] * concat(gated[-1:], gated[:-1])
    )

    @oracle(start=lambda p: {"M": p.memory, "w": zeros(p.H) + 1 / p.H, "r": zeros(p.D)}, statics=("memory",))
    def loop(p, now, past):
        key, erase, add, shift, rest = (p.W @ torch.cat([now.x, past.r])).split([p.D] * 3 + [3, 3])
        content = (functional.softplus(rest[0]) * functional.cosine_similarity(past.M, key[None])).softmax(0)
        gated = torch.lerp(past.w, content, rest[1].sigmoid())
        w = shift.softmax(0) @ torch.stack([gated.roll(by) for by in (-1, 0, 1)])
        w = functional.normalize(w ** (1 + functional.softplus(rest[2])), p=1, dim=0)
        M = past.M * (1 - w.outer(erase.sigmoid())) + w.outer(add)
        return {"r": w @ M}, {"M": M, "w": w, "r": w @ M}

    return loop, Recurrence(
        Eq(w[t], softmax(gamma * log(shifted))),
        Eq(M[t], M[t - 1] * (1 - w[t][:, None] * sigmoid(erase)) + w[t][:, None] * add),
        Eq(r[t], w[t] @ M[t]),
        outputs=[r],
    )


def phased():
    """The time gate of the phased LSTM, on a multiplicative recurrence."""
    period, when = 1 + softplus(Param("period", H)), Input("when")
    phase = Mod(when[t] - Param("shift", H), period) / period
    k = Piecewise((4 * phase, phase < 0.25), (2 - 4 * phase, phase < 0.5), (0.001 * phase, True))
    mixed = dense("M_x", x[t], H, X) * dense("M_h", h[t - 1], H, H)

    @oracle(start=lambda p: {"h": zeros(p.H)})
    def loop(p, now, past):
        period = 1 + functional.softplus(p.period)
        phase = (now.when - p.shift) % period / period
        k = torch.where(phase < 0.5, 1 - (4 * phase - 1).abs(), 0.001 * phase)
        h = torch.lerp(past.h, torch_affine(p, "h", now, (p.M_x @ now.x) * (p.M_h @ past.h)).tanh(), k)
        return {"h": h}, {"h": h}

    return loop, Recurrence(Eq(h[t], k * tanh(affine("h", mixed)) + (1 - k) * h[t - 1]), outputs=[h])


CELLS = [
    long_expressive_memory,
    rwkv,
    rg_lru,
    selective_state_space,
    gated_delta_rule,
    liquid_time_constant,
    ordered_neurons,
    turing_machine,
    phased,
]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "masked"), [("float32", False), ("float64", True)], ids=["plain", "masked"]
)
@pytest.mark.parametrize("cell", CELLS)
def test_cell_matches_a_pytorch_loop(backend, cell, dtype, masked):
    loop, spec = cell()
    run, resets = Caller(backend, spec, dtype), np.zeros((7, 4), bool)
    resets[3, 0] = resets[0, 2] = resets[6, 3] = True
    inputs, masks = (
        run.draw(T=7, B=4),
        {"lengths": np.array([7, 0, 4, 7]), "resets": resets} if masked else {},
    )
    assert_matches(loop, run, run.init(), inputs, **masks)
