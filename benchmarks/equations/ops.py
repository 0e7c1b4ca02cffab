"""The operations that the equations are written in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Array = Any
Params = dict[str, Array]
Step = Callable[..., tuple[Any, Array]]
Product = Callable[[Array], Array]


@dataclass(frozen=True)
class Ops:
    """What the two libraries spell differently. `xp` is `torch` or `jax.numpy`, for all the rest."""

    xp: Any
    scan: Callable[..., Array]  # (step, state, *sequences), where step(state, *items) gives (state, output)
    zeros: Callable[..., Array]
    arange: Callable[[int], Array]  # of floats
    add_product: Callable[[Array, Array, Array], Array]  # z + a @ b
    split: Callable[[Array, int], Sequence[Array]]  # along the last axis
    sigmoid: Callable[[Array], Array]
    log_sigmoid: Callable[[Array], Array]
    logsumexp: Callable[[Array, int], Array]
    layer_norm: Callable[[Array, Array, Array | None], Array]  # with a gain and a bias
    stop_gradient: Callable[[Array], Array]
    conv: Callable[[Array, Array, str], Array]  # of (B, height, width, C) by (*window, C, F), with a padding
    solve_lower: Callable[[Array, Array], Array]  # reads only what is below the diagonal, which is of ones
    # The product with a square matrix that has values[i, k] at (i, columns[i, k]), or with its transpose.
    sparse: Callable[[Array, Array, bool], Product]
    jax: Any = None  # the module, for the forms that PyTorch has nothing for


Equations = Callable[[Ops, Params, Array], Array]


def outputs(result: Any) -> tuple[Array, Params]:
    return result if isinstance(result, tuple) else (result, {})


def linear(ops: Ops, x: Array, W: Array, b: Array) -> Array:
    """`x @ W.T + b` at every step, as one matrix product."""
    return ops.add_product(b, x.reshape(-1, x.shape[-1]), W.T).reshape(*x.shape[:-1], -1)


def delayed(ops: Ops, x: Array, lag: int) -> Array:
    return ops.xp.concatenate([ops.zeros(lag, *x.shape[1:]), x])[: len(x)]


def in_chunks(ops: Ops, x: Array, size: int, fill: float = 0) -> Array:
    """(T, ...) as (chunks, size, ...), with the last chunk filled up."""
    if missing := -len(x) % size:
        x = ops.xp.concatenate([x, ops.zeros(missing, *x.shape[1:]) + fill])
    return x.reshape(-1, size, *x.shape[1:])


def stepwise(ops: Ops, a: Array, b: Array) -> Array:
    """`h[t] = a[t] * h[t - 1] + b[t]` from zero. An `a` with fewer axes than `b` is the same at all steps."""

    def step(h: Array, b: Array, a: Array = a) -> tuple[Array, Array]:
        h = a * h + b
        return h, h

    return ops.scan(step, ops.xp.zeros_like(b[0]), *([b, a] if a.ndim == b.ndim else [b]))


def associative(ops: Ops, a: Array, b: Array) -> Array:
    """The same, by an associative scan."""

    def compose(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return second[0] * first[0], second[0] * first[1] + second[1]

    every_a = a + ops.zeros(len(b), *[1] * (b.ndim - 1))
    return ops.jax.lax.associative_scan(compose, (every_a, b))[1]
