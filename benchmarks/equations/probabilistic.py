"""Filters and chains, whose state is a distribution."""

import math
from collections.abc import Callable
from typing import Any

from benchmarks.equations.ops import Array, Ops, Params, linear


def by_product(A: Array, P: Array) -> Array:
    return (A @ P.reshape(len(P), -1)).reshape(len(A), *P.shape[1:])


def by_sum(A: Array, P: Array) -> Array:
    return sum(A[:, k].reshape(-1, *[1] * (P.ndim - 1)) * P[k] for k in range(len(P)))


def kalman(ops: Ops, p: Params, y: Array, times: Callable[[Array, Array], Array]) -> Array:
    """The series lie along the last axis. Without gaps, one covariance serves them all."""
    A, c, seen = p["A"], p["c"][None], p.get("seen", ops.zeros(len(y), 1) + 1)
    eye = ops.xp.diag(ops.zeros(len(A)) + 1)[..., None]
    Q, r = ops.xp.exp(p["log_q"])[:, None] * eye, ops.xp.exp(p["log_r"])

    def step(state: tuple[Array, Array], y: Array, seen: Array) -> tuple[Any, Array]:
        m, P = times(A, state[0]), times(A, times(A, state[1]).swapaxes(0, 1)).swapaxes(0, 1) + Q
        error, cross = y - times(c, m)[0], times(c, P.swapaxes(0, 1))[0]
        variance = times(c, cross)[0] + r
        gain = seen * cross / variance
        return (m + gain * error, P - gain[:, None] * cross), seen * (
            ops.xp.log(variance) + error**2 / variance
        )

    return ops.scan(step, (ops.zeros(len(A), y.shape[1]), eye + ops.zeros(seen.shape[1])), y, seen)


def in_log_space(ops: Ops, start: Array, A: Array, emissions: Array) -> Array:
    """The log of each step's normaliser. `start` is the score of reaching each state at the first step."""

    def step(reach: Array, emission: Array) -> tuple[Array, Array]:
        evidence = ops.logsumexp(reach + emission, -1)
        return ops.logsumexp((reach + emission - evidence[:, None])[..., None] + A, 1), evidence

    return ops.scan(step, start + ops.zeros(*emissions.shape[1:]), emissions)


def scaled(ops: Ops, start: Array, A: Array, emissions: Array) -> Array:
    """The same by Rabiner's scaling, where a step is a matrix product and takes no exponential."""
    transitions, top = ops.xp.exp(A), ops.stop_gradient(ops.xp.amax(emissions, -1))

    def step(reach: Array, likelihood: Array) -> tuple[Array, Array]:
        evidence = (reach * likelihood).sum(-1)
        return (reach * likelihood / evidence[:, None]) @ transitions, evidence

    first = ops.xp.exp(start) + ops.zeros(*emissions.shape[1:])
    return ops.xp.log(ops.scan(step, first, ops.xp.exp(emissions - top[..., None]))) + top


def hmm(ops: Ops, p: Params, x: Array, forward: Callable[..., Array]) -> Array:
    A, precision = p["A"] - ops.logsumexp(p["A"], 1)[:, None], ops.xp.exp(-2 * p["log_sigma"])
    W = ops.xp.concatenate([p["mu"] * precision, -precision / 2], 1)
    b = -(p["mu"] ** 2 * precision / 2 + p["log_sigma"]).sum(1)
    emissions = linear(ops, ops.xp.concatenate([x, x * x], -1), W, b)
    return forward(ops, ops.logsumexp(A, 0) - math.log(len(A)), A, emissions)


def viterbi(ops: Ops, start: Array, A: Array, emissions: Array) -> Params:
    tags = ops.arange(len(A))[:, None]

    def step(delta: Array, emission: Array) -> tuple[Array, Any]:
        best = delta + emission
        onward = (best - ops.xp.amax(best, 1)[:, None])[..., None] + A
        delta = ops.xp.amax(onward, 1)
        # XLA's argmax is slower than these two reductions.
        return delta, (best, ops.xp.amin(ops.xp.where(onward == delta[:, None], tags, len(A)), 1))

    best, back = ops.scan(step, start + ops.zeros(*emissions.shape[1:]), emissions)
    return {"last": best.argmax(-1), "back": back.astype(int)}


def crf(ops: Ops, p: Params, x: Array, forward: Callable[..., Array]) -> tuple[Array, Params]:
    chain = start, A, emissions = p["start"], p["A"], linear(ops, x, p["W"], p["b"])
    given = ops.xp.concatenate([start + ops.zeros(1, *emissions.shape[1:]), p["tags"][:-1] @ A])
    loss = forward(ops, *chain) - (p["tags"] * (given + emissions)).sum(-1)
    return loss, viterbi(ops, *map(ops.stop_gradient, chain))
