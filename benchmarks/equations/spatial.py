"""Cells whose units read a few others: on a graph, on a grid, or at earlier steps."""

import math
from collections.abc import Callable
from typing import Any

from scipy.fft import next_fast_len

from benchmarks.equations.ops import Array, Ops, Params


def sparse_esn(ops: Ops, p: Params, u: Array) -> Array:
    """The sequences lie along the last axis."""
    reservoir, a = ops.sparse(p["W"], p["sources"], False), p["a"]

    def step(x: Array, drive: Array) -> tuple[Array, Array]:
        x = x + a * (ops.xp.tanh(drive + reservoir(x)) - x)
        return x, x

    x = ops.scan(step, ops.zeros(len(p["W"]), u.shape[1]), ops.xp.einsum("hx,tbx->thb", p["W_in"], u))
    return (p["W_out"] @ x).mT + p["b_out"]


def graph_rnn(ops: Ops, p: Params, x: Array) -> Array:
    """The nodes lead, so that an edge moves one long row."""
    send = ops.sparse(p["weights"], p["targets"], True)

    def graph_filter(name: str, v: Array) -> Array:
        return v @ p[f"{name}_0"].T + send(v.reshape(len(v), -1)).reshape(v.shape) @ p[f"{name}_1"].T

    def step(z: Array, drive: Array) -> tuple[Array, Array]:
        z = ops.xp.tanh(drive + graph_filter("B", z))
        return z, z

    drives = (graph_filter("A", ops.xp.moveaxis(x, 2, 0)) + p["b"]).swapaxes(0, 1)
    return ops.scan(step, ops.zeros(*drives.shape[1:]), drives).swapaxes(1, 2)


def taps(ops: Ops, W: Array, delay: Array, K: int) -> Array:
    """The weight of each synapse at every lag, oldest first, as (H, X, K + 1)."""
    return W[..., None] * (1 - abs(K - ops.arange(K + 1) - delay[..., None])).clip(0)


def after_silence(ops: Ops, x: Array, K: int) -> Array:
    return ops.xp.concatenate([ops.zeros(K, *x.shape[1:]), x])


def delays_by_conv(ops: Ops, W: Array, delay: Array, K: int, x: Array) -> Array:
    kernel = taps(ops, W, delay, K).swapaxes(0, 2)[None]
    return ops.conv(after_silence(ops, x, K).swapaxes(0, 1)[:, None], kernel, "valid")[:, 0].swapaxes(0, 1)


def delays_by_fft(ops: Ops, W: Array, delay: Array, K: int, x: Array) -> Array:
    fft, n = ops.xp.fft, next_fast_len(len(x) + K, real=True)
    kernel = fft.rfft(ops.xp.flip(taps(ops, W, delay, K), (2,)), n)
    return fft.irfft(fft.rfft(x, n, 0) @ kernel.swapaxes(0, 2), n, 0)[: len(x)]


def delays_by_gather(ops: Ops, W: Array, delay: Array, K: int, x: Array) -> Array:
    """An input at a time. A synapse reads all its steps as one slice."""
    lax, (T, B, _) = ops.jax.lax, x.shape
    lag = ops.xp.floor(delay).clip(0, K - 1)
    share, starts = delay - lag, (K - 1 - lag).astype(int) * B

    @ops.jax.checkpoint
    def add(total: Array, items: tuple[Array, ...]) -> tuple[Array, None]:
        signal, starts, older, newer = items
        slices = ops.jax.vmap(lambda start: lax.dynamic_slice(signal, [start], [(T + 1) * B]))(starts)
        return total + older[:, None] * slices[:, :-B] + newer[:, None] * slices[:, B:], None

    signals = after_silence(ops, x, K).reshape(-1, x.shape[-1])
    items = signals.T, starts.T, (W * share).T, (W * (1 - share)).T
    return lax.scan(add, ops.zeros(len(W), T * B), items)[0].T.reshape(T, B, -1)


def delay_lif(ops: Ops, p: Params, x: Array, currents: Callable[..., Array]) -> Array:
    def step(v: Array, current: Array) -> tuple[Array, Array]:
        v = ops.xp.where(v > 1, current, 0.8 * v + current)
        return v, v

    current = currents(ops, p["W"], p["K"] * ops.sigmoid(p["D"]), p["K"], x)
    v = ops.scan(step, ops.zeros(*current.shape[1:]), current)
    fixed = ops.stop_gradient(v)
    return (fixed > 1) + (v - fixed) / (1 + (math.pi * (fixed - 1)) ** 2)


def conv_lstm(ops: Ops, p: Params, x: Array) -> Array:
    def step(state: tuple[Array, Array], drive: Array) -> tuple[Any, Array]:
        h, c = state
        i, f, g, o = ops.split(drive + ops.conv(h, p["W_h"], "same"), 4)
        c = ops.sigmoid(f + p["W_cf"] * c) * c + ops.sigmoid(i + p["W_ci"] * c) * ops.xp.tanh(g)
        h = ops.sigmoid(o + p["W_co"] * c) * ops.xp.tanh(c)
        return (h, c), h

    drives = ops.conv(x.reshape(-1, *x.shape[2:]), p["W_x"], "same") + p["b"]
    zero = ops.zeros(x.shape[1], *p["W_co"].shape)
    return ops.scan(step, (zero, zero), drives.reshape(*x.shape[:-1], -1))
