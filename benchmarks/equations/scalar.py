"""Cells whose state is a few numbers. The series lie along the last axis."""

from collections.abc import Callable
from typing import Any

from scipy.fft import next_fast_len

from benchmarks.equations.ops import Array, Ops, Params, delayed, in_chunks

RINGING = 512  # steps after which the filters' responses are below float32's rounding


def spread(ops: Ops, x: Array, *weights: Array) -> list[Array]:
    """A copy of each weight for every series, so that its gradient is summed once, after the scan."""
    return [weight + ops.zeros(*x.shape[1:]) for weight in weights]


def garch(ops: Ops, p: Params, r: Array, solve: Callable[..., Array]) -> Array:
    drive = p["omega"] + p["alpha"] * delayed(ops, r * r, 1) + p["beta"] * (ops.arange(len(r)) == 0)[:, None]
    variance = solve(ops, *spread(ops, r, p["beta"]), drive)
    return ops.xp.log(variance) + r * r / variance


def garch_in_one_scan(ops: Ops, p: Params, r: Array) -> Array:
    omega, alpha, beta = spread(ops, r, p["omega"], p["alpha"], p["beta"])

    def step(variance: Array, r: Array) -> tuple[Array, Array]:
        return omega + alpha * r * r + beta * variance, ops.xp.log(variance) + r * r / variance

    return ops.scan(step, omega + beta, r)


def bucket(ops: Ops, p: Params, precipitation: Array) -> Array:
    def step(stores: tuple[Array, ...], snowfall: Array, rain: Array, thaw: Array, demand: Array) -> Any:
        snow, soil, fast, slow = stores
        melt = ops.xp.minimum(snow + snowfall, thaw)
        water, wetness = rain + melt, soil / p["capacity"]
        recharge = water * ops.xp.exp(p["beta"] * ops.xp.log(wetness))
        slow = (1 - p["k_slow"]) * slow + p["k_down"] * fast
        fast = (1 - p["k_fast"] - p["k_down"]) * fast + recharge
        stores = snow + snowfall - melt, soil + water - recharge - demand * wetness, fast, slow
        return stores, p["k_fast"] * fast + p["k_slow"] * slow

    zero, snowfall = ops.zeros(precipitation.shape[1]), precipitation * ops.sigmoid(-p["temperature"])
    thaw = p["melt_rate"] * p["temperature"].clip(0)
    return ops.scan(
        step, (zero, zero + 50, zero, zero), snowfall, precipitation - snowfall, thaw, p["demand"]
    )


def feedforward(ops: Ops, p: Params, x: Array) -> Array:
    return sum(b * delayed(ops, x, lag) for lag, b in enumerate(p["b"])) if "b" in p else x


def filter_by_taps(ops: Ops, p: Params, x: Array) -> Array:
    """Each past output is an array of its own."""
    taps = spread(ops, x, *p["a"])

    def step(past: tuple[Array, ...], drive: Array) -> tuple[Any, Array]:
        y = drive - sum(a * y for a, y in zip(taps, past, strict=True))
        return (y, *past[:-1]), y

    return ops.scan(step, (ops.zeros(x.shape[1]),) * len(taps), feedforward(ops, p, x))


def filter_by_window(ops: Ops, p: Params, x: Array) -> Array:
    def step(past: Array, drive: Array) -> tuple[Array, Array]:
        y = drive - (p["a"][:, None] * past).sum(0)
        return ops.xp.concatenate([y[None], past[:-1]]), y

    return ops.scan(step, ops.zeros(len(p["a"]), x.shape[1]), feedforward(ops, p, x))


def filter_by_fft(ops: Ops, p: Params, x: Array) -> Array:
    fft, one, n = ops.xp.fft, ops.zeros(1) + 1, next_fast_len(len(x) + RINGING, real=True)
    response = fft.rfft(p.get("b", one), n) / fft.rfft(ops.xp.concatenate([one, p["a"]]), n)
    return fft.irfft(fft.rfft(x.T, n) * response, n)[:, : len(x)].T


def smoother(ops: Ops, p: Params, y: Array) -> Callable[..., tuple[Array, ...]]:
    alpha, beta, gamma = spread(ops, y, p["alpha"], p["beta"], p["gamma"])

    def smooth(level: Array, trend: Array, season: Array, y: Array) -> tuple[Array, ...]:
        expected = level + trend
        new = expected + alpha * (y / season - expected)
        return new, trend + beta * (new - expected), season + gamma * (y / new - season), expected * season

    return smooth


def holt_winters_by_step(ops: Ops, p: Params, y: Array) -> Array:
    smooth, zero = smoother(ops, p, y), ops.zeros(y.shape[1])

    def step(state: tuple[Array, ...], y: Array) -> tuple[Any, Array]:
        level, trend, seasons = state
        level, trend, season, forecast = smooth(level, trend, seasons[0], y)
        return (level, trend, ops.xp.concatenate([seasons[1:], season[None]])), forecast

    return ops.scan(step, (zero + 1, zero, ops.zeros(p["M"], len(zero)) + 1), y)


def holt_winters_by_season(ops: Ops, p: Params, y: Array) -> Array:
    """A scan within a scan, so that the seasonal factors are never shifted."""
    smooth, zero = smoother(ops, p, y), ops.zeros(y.shape[1])

    def step(state: tuple[Array, Array], season: Array, y: Array) -> Any:
        level, trend, season, forecast = smooth(*state, season, y)
        return (level, trend), (level, trend, season, forecast)

    def cycle(state: tuple[Array, ...], y: Array) -> tuple[Any, Array]:
        levels, trends, seasons, forecasts = ops.scan(step, state[:2], state[2], y)
        return (levels[-1], trends[-1], seasons), forecasts

    start = zero + 1, zero, ops.zeros(p["M"], len(zero)) + 1
    return ops.scan(cycle, start, in_chunks(ops, y, p["M"], fill=1)).reshape(-1, len(zero))[: len(y)]


def hodgkin_huxley(ops: Ops, p: Params, current: Array) -> Array:
    xp, dt = ops.xp, 0.025
    g_Na, g_K, g_L = spread(ops, current, p["g_Na"], p["g_K"], p["g_L"])

    def ramp(u: Array) -> Array:
        small = abs(u) < 0.01
        safe = xp.where(small, 1, u)
        return xp.where(small, 1 + u / 2, -safe / xp.expm1(-safe))

    def gate(x: Array, opening: Array, closing: Array) -> Array:
        steady = opening / (opening + closing)
        return steady + (x - steady) * xp.exp(-dt * (opening + closing))

    def step(state: tuple[Array, ...], drive: Array) -> tuple[Any, Array]:
        v, m, h, n = state
        m = gate(m, ramp((v + 40) / 10), 4 * xp.exp(-(v + 65) / 18))
        h = gate(h, 0.07 * xp.exp(-(v + 65) / 20), ops.sigmoid((v + 35) / 10))
        n = gate(n, 0.1 * ramp((v + 55) / 10), 0.125 * xp.exp(-(v + 65) / 80))
        sodium, potassium = g_Na * m**3 * h, g_K * n**4
        if "g_gap" in p:
            drive = drive + p["g_gap"] * (v.mean(-1)[:, None] - v)
        v = (v + dt * (drive + 50 * sodium - 77 * potassium)) / (1 + dt * (sodium + potassium + g_L))
        return (v, m, h, n), v

    return ops.scan(step, tuple(spread(ops, current, -65, 0.05, 0.6, 0.32)), current - 54.4 * g_L)
