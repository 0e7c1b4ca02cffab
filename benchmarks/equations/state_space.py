"""Cells whose recurrence is linear and element by element."""

import math
from collections.abc import Callable
from typing import Any

from scipy.fft import next_fast_len

from benchmarks.equations.ops import Array, Ops, Params, linear


def mingru(ops: Ops, p: Params, x: Array, solve: Callable[..., Array]) -> Array:
    z = ops.sigmoid(linear(ops, x, p["W_z"], p["b_z"]))
    return solve(ops, 1 - z, z * linear(ops, x, p["W_h"], p["b_h"]))


def rg_lru(ops: Ops, p: Params, x: Array, solve: Callable[..., Array]) -> Array:
    u, r, i = (linear(ops, x, p[f"W_{name}"], p[f"b_{name}"]) for name in "uri")
    a = ops.xp.exp(8 * ops.log_sigmoid(p["Lambda"]) * ops.sigmoid(r))
    return solve(ops, a, ops.xp.sqrt(1 - a * a) * ops.sigmoid(i) * u)


def as_complex(pairs: Array) -> Array:
    return pairs[..., 0] + 1j * pairs[..., 1]


def in_real_pairs(ops: Ops, a: Array, b: Array) -> Array:
    """A complex `h[t] = a * h[t - 1] + b[t]`, with the parts kept apart."""

    def step(h: tuple[Array, Array], real: Array, imag: Array) -> Any:
        h = a.real * h[0] - a.imag * h[1] + real, a.real * h[1] + a.imag * h[0] + imag
        return h, h

    real, imag = ops.scan(step, (ops.zeros(*b.shape[1:]),) * 2, b.real, b.imag)
    return ops.jax.lax.complex(real, imag)


def by_fft(ops: Ops, a: Array, b: Array) -> Array:
    """The same, as a convolution with the powers of `a`."""
    fft, T = ops.xp.fft, len(b)
    n, powers = next_fast_len(2 * T), ops.xp.exp(ops.xp.log(a)[:, None] * ops.arange(T))
    return ops.xp.moveaxis(
        fft.ifft(fft.fft(ops.xp.moveaxis(b, 0, -1), n) * fft.fft(powers, n))[..., :T], -1, 0
    )


def lru(ops: Ops, p: Params, u: Array, solve: Callable[..., Array]) -> Array:
    exp = ops.xp.exp
    B, C = exp(p["gamma"])[:, None, None] * p["B"], p["C"]
    x = solve(ops, exp(-exp(p["nu"]) + 1j * exp(p["theta"])), u @ B[..., 0].T + 1j * (u @ B[..., 1].T))
    return x.real @ C[..., 0].T - x.imag @ C[..., 1].T + p["D"] * u


def modes(ops: Ops, p: Params) -> tuple[Array, Array]:
    """The log of each of S4D's modes, and its weight in the response to an impulse."""
    A = -ops.xp.exp(p["log_decay"]) + 1j * p["frequency"]
    exponent = ops.xp.exp(p["log_dt"])[:, None] * A
    return exponent, 2 * ops.xp.expm1(exponent) / A * as_complex(p["B"]) * as_complex(p["C"])


def s4d_by_steps(ops: Ops, p: Params, u: Array) -> Array:
    exponent, weight = modes(ops, p)
    a, c = ops.xp.exp(exponent).T, weight.T

    def step(x: tuple[Array, Array], u: Array) -> tuple[Any, Array]:
        x = a.real * x[0] - a.imag * x[1] + u[:, None], a.real * x[1] + a.imag * x[0]
        return x, (c.real * x[0] - c.imag * x[1]).sum(1)

    return ops.scan(step, (ops.zeros(u.shape[1], *a.shape),) * 2, u) + p["D"] * u


def s4d_by_fft(ops: Ops, p: Params, u: Array) -> Array:
    """Each power of a mode is a coarse one times a fine one, so that the kernel is a matrix product."""
    (exponent, weight), fft, T = modes(ops, p), ops.xp.fft, len(u)
    side, n = math.isqrt(T - 1) + 1, next_fast_len(2 * T, real=True)
    fine = exponent[..., None] * ops.arange(side)
    coarse = weight[..., None] * ops.xp.exp(side * fine)
    kernel = (coarse.swapaxes(1, 2) @ ops.xp.exp(fine)).real.reshape(len(weight), -1)[:, :T]
    y = fft.irfft(fft.rfft(ops.xp.moveaxis(u, 0, -1), n) * fft.rfft(kernel, n), n)
    return ops.xp.moveaxis(y[..., :T], -1, 0) + p["D"] * u


def mamba(ops: Ops, p: Params, x: Array, solve: Callable[..., Array] | None = None) -> Array:
    """The channels lie along the last axis. With `solve`, the state of every step is made at once."""
    A = -ops.xp.exp(p["log_decay"]).T
    dt = -ops.log_sigmoid(-linear(ops, x, p["W_dt"], p["b_dt"]))
    B, C, inverse = x @ p["W_B"].T, x @ p["W_C"].T, 1 / A

    def held(dt: Array, B: Array, x: Array) -> tuple[Array, Array]:
        change = ops.xp.expm1(dt[..., None, :] * A)
        return 1 + change, change * inverse * B[..., None] * x[..., None, :]

    def step(h: Array, C: Array, *items: Array) -> tuple[Array, Array]:
        a, b = held(*items)
        h = a * h + b
        return h, (h * C[..., None]).sum(1)

    if solve:
        return (solve(ops, *held(dt, B, x)) * C[..., None]).sum(2) + p["D"] * x
    return ops.scan(step, ops.zeros(x.shape[1], *A.shape), C, dt, B, x) + p["D"] * x
