"""Cells whose step is mostly products with dense weights."""

from collections.abc import Callable
from typing import Any

from benchmarks.equations.ops import Array, Ops, Params, linear


def jordan(ops: Ops, p: Params, x: Array) -> Array:
    U, W_y = p["U_h"].T, p["W_y"].T

    def step(y: Array, drive: Array) -> tuple[Array, Array]:
        h = ops.xp.tanh(ops.add_product(drive, y, U))
        y = ops.sigmoid(ops.add_product(p["b_y"], h, W_y))
        return y, y

    return ops.scan(step, ops.zeros(x.shape[1], len(U)), linear(ops, x, p["W_h"], p["b_h"]))


def elman(ops: Ops, p: Params, x: Array) -> Array:
    U = p["U_h"].T

    def step(h: Array, drive: Array) -> tuple[Array, Array]:
        h = ops.xp.tanh(ops.add_product(drive, h, U))
        return h, h

    h = ops.scan(step, ops.zeros(x.shape[1], len(U)), linear(ops, x, p["W_h"], p["b_h"]))
    return ops.sigmoid(linear(ops, h, p["W_y"], p["b_y"]))


def outer_first(ops: Ops, W: Array, start: Array, x: Array) -> Array:
    """The states of `S_i = g(W_ikj x_k S_j)`, by one product with the outer product of x and S."""
    flat = W.reshape(len(W), -1).T

    def step(S: Array, x: Array) -> tuple[Array, Array]:
        S = ops.sigmoid((x[:, :, None] * S[:, None, :]).reshape(len(S), -1) @ flat)
        return S, S

    return ops.scan(step, start, x)


def state_first(ops: Ops, W: Array, start: Array, x: Array) -> Array:
    """The same states, by a product with S and then a weighted sum over x."""
    H, X, _ = W.shape
    flat = W.swapaxes(0, 2).reshape(H, X * H)

    def step(S: Array, x: Array) -> tuple[Array, Array]:
        S = ops.sigmoid(((S @ flat).reshape(-1, X, H) * x[:, :, None]).sum(1))
        return S, S

    return ops.scan(step, start, x)


def input_first(ops: Ops, W: Array, start: Array, x: Array) -> Array:
    """The same states, from a transition matrix for every step, made before the scan."""

    def step(S: Array, transition: Array) -> tuple[Array, Array]:
        S = ops.sigmoid((transition * S[:, :, None]).sum(1))
        return S, S

    return ops.scan(step, start, ops.xp.einsum("tbk,ikj->tbji", x, W))


def giles(ops: Ops, p: Params, x: Array, order: Callable[..., Array]) -> Array:
    start = ops.zeros(x.shape[1], 1) + p["S_0"]
    return order(ops, p["W"].swapaxes(1, 2), start, x)[..., :1]


def pollack(ops: Ops, p: Params, x: Array, order: Callable[..., Array]) -> Array:
    Y, X, H = p["W"].shape
    start = ops.zeros(x.shape[1], H) + 0.5
    S = ops.xp.concatenate([start[None], order(ops, p["V"], start, x[:-1])])
    weights = (S @ p["W"].reshape(Y * X, H).T).reshape(*x.shape[:2], Y, X)
    return ops.sigmoid((weights * x[:, :, None]).sum(-1))


def lstm_update(ops: Ops, z: Array, c: Array) -> tuple[Array, Array]:
    """The output gate and the new cell."""
    i, f, g, o = ops.split(z, 4)
    return ops.sigmoid(o), ops.sigmoid(f) * c + ops.sigmoid(i) * ops.xp.tanh(g)


def lstm_scan(ops: Ops, drives: Array, U: Array) -> Array:
    def step(state: tuple[Array, Array], drive: Array) -> tuple[Any, Array]:
        h, c = state
        o, c = lstm_update(ops, ops.add_product(drive, h, U), c)
        h = o * ops.xp.tanh(c)
        return (h, c), h

    zero = ops.zeros(*drives.shape[1:-1], U.shape[-2])
    return ops.scan(step, (zero, zero), drives)


def lstm(ops: Ops, p: Params, x: Array) -> Array:
    return lstm_scan(ops, linear(ops, x, p["W_ih"], p["b_ih"] + p["b_hh"]), p["W_hh"].T)


def layer_norm_lstm(ops: Ops, p: Params, x: Array) -> Array:
    U = p["W_hh"].T

    def step(state: tuple[Array, Array], drive: Array) -> tuple[Any, Array]:
        h, c = state
        o, c = lstm_update(ops, drive + ops.layer_norm(h @ U, p["gain_hh"], None), c)
        h = o * ops.xp.tanh(ops.layer_norm(c, p["gain_c"], p["b_c"]))
        return (h, c), h

    zero = ops.zeros(x.shape[1], len(U))
    return ops.scan(step, (zero, zero), ops.layer_norm(x @ p["W_ih"].T, p["gain_ih"], p["b"]))


def gru(ops: Ops, p: Params, x: Array) -> Array:
    U = p["W_hh"].T

    def step(h: Array, drive: Array) -> tuple[Array, Array]:
        u_r, u_z, u_n = ops.split(drive, 3)
        v_r, v_z, v_n = ops.split(ops.add_product(p["b_hh"], h, U), 3)
        n = ops.xp.tanh(u_n + ops.sigmoid(u_r + v_r) * v_n)
        h = n + ops.sigmoid(u_z + v_z) * (h - n)
        return h, h

    start = p["h_0"] if "h_0" in p else ops.zeros(x.shape[1], len(U))
    return ops.scan(step, start, linear(ops, x, p["W_ih"], p["b_ih"]))


def read_out(ops: Ops, p: Params, x: Array) -> Array:
    return linear(ops, gru(ops, p, x), p["W_out"], p["b_out"])


def cornn(ops: Ops, p: Params, x: Array) -> Array:
    dt, gamma, epsilon = 0.05, 2, 4
    U = ops.xp.concatenate([p["W_y"].T, p["W_z"].T])

    def step(state: tuple[Array, Array], drive: Array) -> tuple[Any, Array]:
        y, z = state
        force = ops.xp.tanh(ops.add_product(drive, ops.xp.concatenate(state, 1), U))
        z = (1 - dt * epsilon) * z + dt * (force - gamma * y)
        y = y + dt * z
        return (y, z), y

    zero = ops.zeros(x.shape[1], U.shape[1])
    return ops.scan(step, (zero, zero), linear(ops, x, p["V"], p["b"]))


def highway(ops: Ops, p: Params, x: Array) -> Array:
    R_1, R_2, R_3 = p["R_1"].T, p["R_2"].T, p["R_3"].T

    def step(s: Array, drive: Array) -> tuple[Array, Array]:
        for bias, R in (drive, R_1), (p["b_2"], R_2), (p["b_3"], R_3):
            candidate, gate = ops.split(ops.add_product(bias, s, R), 2)
            s = s + ops.sigmoid(gate) * (ops.xp.tanh(candidate) - s)
        return s, s

    return ops.scan(step, ops.zeros(x.shape[1], len(R_1)), linear(ops, x, p["W"], p["b_1"]))


def by_head(ops: Ops, p: Params, x: Array, scan: Callable[[Ops, Array, Array], Array]) -> Array:
    """Runs a four-gate cell with its heads leading, so that a step is one batched product."""
    W, R, b = (ops.xp.concatenate([p[f"{kind}_{gate}"] for gate in "ifzo"], 1) for kind in "WRb")
    drives = linear(ops, x, W.reshape(-1, x.shape[-1]), b.reshape(-1))
    if len(R) == 1:
        return scan(ops, drives, R[0].T)[:, :, None]
    return scan(ops, drives.reshape(*x.shape[:2], *b.shape).swapaxes(1, 2), R.swapaxes(1, 2)).swapaxes(1, 2)


def lstm_heads(ops: Ops, p: Params, x: Array) -> Array:
    return by_head(ops, p, x, lstm_scan)


def slstm_scan(ops: Ops, drives: Array, U: Array) -> Array:
    def step(state: tuple[Array, ...], drive: Array) -> tuple[Any, Array]:
        h, c, n, m = state
        log_i, f, z, o = ops.split(ops.add_product(drive, h, U), 4)
        log_f = ops.log_sigmoid(f) + m
        m = ops.stop_gradient(ops.xp.maximum(log_f, log_i))  # it cancels in c / n
        i, f = ops.xp.exp(log_i - m), ops.xp.exp(log_f - m)
        c, n = f * c + i * ops.xp.tanh(z), f * n + i
        h = ops.sigmoid(o) * c / n
        return (h, c, n, m), h

    zero = ops.zeros(*drives.shape[1:-1], U.shape[-2])
    return ops.scan(step, (zero, zero, zero, zero - 1e30), drives)


def slstm(ops: Ops, p: Params, x: Array) -> Array:
    return by_head(ops, p, x, slstm_scan)


def read_by_product(C: Array, q: Array) -> Array:
    return (C @ q[..., None])[..., 0]


def read_by_sum(C: Array, q: Array) -> Array:
    return (C * q[..., None, :]).sum(-1)


def mlstm(ops: Ops, p: Params, x: Array, read: Callable[[Array, Array], Array]) -> Array:
    """The recurrent form. The gates do not see the memory, so each state has a scan of its own."""
    T, B, X = x.shape
    N, D = p["b_q"].shape

    def affine(name: str) -> Array:
        W, b = p[f"W_{name}"], p[f"b_{name}"]
        return linear(ops, x, W.reshape(-1, X), b.reshape(-1)).reshape(T, B, N, -1)

    def stabilise(m: Array, log_f: Array, log_i: Array) -> tuple[Array, Array]:
        m = ops.xp.maximum(log_f + m, log_i)
        return m, m

    def accumulate(n: Array, f: Array, k: Array) -> tuple[Array, Array]:
        n = f * n + k
        return n, n

    def remember(C: Array, f: Array, k: Array, v: Array, q: Array) -> tuple[Array, Array]:
        C = f[..., None] * C + v[..., None] * k[..., None, :]
        return C, read(C, q)

    log_i, log_f, q = affine("i"), ops.log_sigmoid(affine("f")), affine("q")
    m = ops.scan(stabilise, ops.zeros(B, N, 1), ops.stop_gradient(log_f), ops.stop_gradient(log_i))
    f = ops.xp.exp(log_f + ops.xp.concatenate([ops.zeros(1, B, N, 1), m[:-1]]) - m)
    k = affine("k") * (ops.xp.exp(log_i - m) / D**0.5)
    n = ops.scan(accumulate, ops.zeros(B, N, D), f, k)
    recalled = ops.scan(remember, ops.zeros(B, N, D, D), f, k, affine("v"), q)
    normaliser = ops.xp.maximum(abs((n * q).sum(-1))[..., None], ops.xp.exp(-m))
    return ops.sigmoid(affine("o")) * recalled / normaliser
