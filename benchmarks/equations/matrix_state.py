"""Cells whose state is a matrix: step by step, and in chunks of steps that are matrix products."""

from typing import Any

from benchmarks.equations.ops import Array, Ops, Params, in_chunks


def heads(x: Array, W: Array) -> Array:
    return (x @ W.reshape(-1, x.shape[-1]).T).reshape(*x.shape[:2], len(W), -1)


def chunked(ops: Ops, size: int, *sequences: Array) -> list[Array]:
    """Each (T, B, N, D) as (chunks, B, N, size, D)."""
    return [ops.xp.moveaxis(in_chunks(ops, sequence, size), 1, 3) for sequence in sequences]


def joined(ops: Ops, chunks: Array, T: int) -> Array:
    _, B, N, _, D = chunks.shape
    return ops.xp.moveaxis(chunks, 3, 1).reshape(-1, B, N, D)[:T]


def empty_memory(ops: Ops, q: Array) -> Array:
    return ops.zeros(*q.shape[1:3], q.shape[-1], q.shape[-1])


def read(key: Array, S: Array) -> Array:
    return (key[..., None] * S).sum(-2)


def gla(ops: Ops, p: Params, x: Array, chunk: int | None = None) -> Array:
    q, k, v, gate = (heads(x, p[f"W_{name}"]) for name in "qkvg")
    exp, q, log_alpha = ops.xp.exp, q / q.shape[-1] ** 0.5, ops.log_sigmoid(gate) / 16

    def step(S: Array, q: Array, k: Array, v: Array, alpha: Array) -> tuple[Array, Array]:
        S = alpha[..., None] * S + k[..., None] * v[..., None, :]
        return S, read(q, S)

    def leap(S: Array, q: Array, k: Array, v: Array, fade: Array) -> tuple[Array, Array]:
        return fade[..., None] * (S + k.mT @ v), q @ S + ops.xp.tril(q @ k.mT) @ v

    if not chunk:
        return ops.scan(step, empty_memory(ops, q), q, k, v, exp(log_alpha))
    q, k, v, log_alpha = chunked(ops, chunk, q, k, v, log_alpha)
    fade = exp(ops.xp.cumsum(log_alpha, 3))
    return joined(ops, ops.scan(leap, empty_memory(ops, q), q * fade, k / fade, v, fade[..., -1, :]), len(x))


def delta_rule_by_steps(ops: Ops, q: Array, k: Array, v: Array, beta: Array, *log_alpha: Array) -> Array:
    def step(S: Array, q: Array, k: Array, v: Array, beta: Array, *alpha: Array) -> tuple[Array, Array]:
        S = alpha[0][..., None] * S if alpha else S
        S = S + k[..., None] * (beta * (v - read(k, S)))[..., None, :]
        return S, read(q, S)

    return ops.scan(step, empty_memory(ops, q), q, k, v, beta, *map(ops.xp.exp, log_alpha))


def delta_rule_by_chunks(ops: Ops, q: Array, k: Array, v: Array, beta: Array, *log_alpha: Array) -> Array:
    """The corrections within a chunk solve a triangular system, which does not depend on the state."""
    overlaps, scores, asked, written, fades = (beta * k) @ k.mT, ops.xp.tril(q @ k.mT), k, k, []
    if log_alpha:
        g = ops.xp.cumsum(log_alpha[0], 3)
        between, since = ops.xp.exp(ops.xp.tril(g - g.mT)), ops.xp.exp(g)
        overlaps, scores, q, asked = overlaps * between, scores * between, q * since, k * since
        written, fades = k * between[..., -1, :, None], [since[..., -1:, :]]
    eye = ops.xp.diag(ops.zeros(k.shape[3]) + 1) + ops.zeros(*overlaps.shape)
    inverse = ops.solve_lower(overlaps, eye) * beta.mT

    def leap(S: Array, *items: Array) -> tuple[Array, Array]:
        q, asked, written, v, inverse, scores, *fade = items
        u = inverse @ (v - asked @ S)
        return (fade[0] * S if fade else S) + written.mT @ u, q @ S + scores @ u

    return ops.scan(leap, empty_memory(ops, q), q, asked, written, v, inverse, scores, *fades)


def deltanet(ops: Ops, p: Params, x: Array, chunk: int | None = None) -> Array:
    """With or without the gate."""
    q, k, v = (z * ops.sigmoid(z) for z in (heads(x, p[f"W_{name}"]) for name in "qkv"))
    q, k = (z * ((z * z).sum(-1)[..., None] + 1e-6) ** -0.5 for z in (q, k))
    items = [q, k, v, ops.sigmoid(heads(x, p["W_beta"]))]
    if "W_alpha" in p:
        log_alpha = ops.xp.exp(p["log_decay"]) * ops.log_sigmoid(-(x @ p["W_alpha"].T + p["b_alpha"]))
        items.append(log_alpha[..., None])
    if not chunk:
        return delta_rule_by_steps(ops, *items)
    return joined(ops, delta_rule_by_chunks(ops, *chunked(ops, chunk, *items)), len(x))


def ttt_linear(ops: Ops, p: Params, x: Array) -> Array:
    """The inner gradient is written out, and the model's answers are normalised after the scan."""

    def mean(z: Array) -> Array:
        return z.mean(-1)[..., None]

    token = x * (mean(x * x) + 1e-6) ** -0.5
    k, v, q = (token @ p[f"theta_{name}"].T for name in "KVQ")
    gain, eta = p["gain"], ops.sigmoid(token @ p["theta_lr"])[..., None] / k.shape[-1]

    def step(W: Array, k: Array, offset: Array, q: Array, eta: Array) -> tuple[Any, Array]:
        z = read(k, W)
        z = z - mean(z)
        scale = (mean(z * z) + 1e-5) ** -0.5
        z = z * scale
        d = 2 * gain * (gain * z + offset)
        W = W - k[..., None] * (eta * scale * (d - mean(d) - z * mean(d * z)))[:, None]
        return W, read(q, W)

    start = p["W_0"].T + ops.zeros(x.shape[1], 1, 1)
    return q + ops.layer_norm(ops.scan(step, start, k, k + p["bias"] - v, q, eta), gain, p["bias"])
