"""The ways in which an expert would write each cell, and the libraries in which each is worth timing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.equations import dense, probabilistic, scalar, spatial, state_space
from benchmarks.equations.ops import Array, Equations, associative, stepwise

Forms = dict[str, "Form"]
Written = Callable[..., Array]


@dataclass(frozen=True)
class Form:
    equations: Equations
    unrolls: tuple[int, ...] | None = None  # of JAX's scan; by default, the device's own
    recompute: bool = False  # whether JAX's gradient is also tried with each step under jax.checkpoint
    pytorch: str | None = "loop"  # its peer: "torch" if it has no loop over the steps, and None if hopeless
    shortcut: str = ""  # the other algorithm by which it skips work that the spec asks for


def in_jax(equations: Equations, unrolls: tuple[int, ...] = (1, 4), **options: bool | str) -> Form:
    """For many small steps, where PyTorch's loop stands no chance."""
    return Form(equations, unrolls, pytorch=None, **options)


def in_bulk(equations: Equations, shortcut: str = "") -> Form:
    return Form(equations, (1,), pytorch="torch", shortcut=shortcut)


def looped(cell: Written) -> Forms:
    return {"": Form(cell)}


def scanned(cell: Written, unrolls: tuple[int, ...] = (1, 4)) -> Forms:
    return {"": in_jax(cell, unrolls, recompute=True)}


def orders(cell: Written) -> Forms:
    choices = dense.outer_first, dense.state_first, dense.input_first
    return {order.__name__: Form(partial(cell, order=order)) for order in choices}


def solved(cell: Written) -> Forms:
    return {
        "scan": in_jax(partial(cell, solve=stepwise)),
        "associative": in_jax(partial(cell, solve=associative), (1,)),
    }


def chains(cell: Written) -> Forms:
    return {
        "log": in_jax(partial(cell, forward=probabilistic.in_log_space), (1,), recompute=True),
        "scaled": in_jax(partial(cell, forward=probabilistic.scaled), shortcut="scaling"),
    }


def attention(cell: Written) -> Forms:
    chunked = {f"chunk={size}": in_bulk(partial(cell, chunk=size)) for size in (16, 64)}
    return {"scan": in_jax(cell, (1,), recompute=True), **chunked}


GARCH = {**solved(scalar.garch), "one scan": in_jax(scalar.garch_in_one_scan, (1, 8))}
FILTER = {
    "taps": in_jax(scalar.filter_by_taps),
    "window": in_jax(scalar.filter_by_window),
    "fft": in_bulk(scalar.filter_by_fft, "FFT"),
}
HOLT_WINTERS = {
    "steps": in_jax(scalar.holt_winters_by_step),
    "seasons": in_jax(scalar.holt_winters_by_season, (1,), recompute=True),
}
KALMAN = {
    "products": in_jax(partial(probabilistic.kalman, times=probabilistic.by_product)),
    "sums": in_jax(partial(probabilistic.kalman, times=probabilistic.by_sum), (1,)),
}
LRU = {
    **solved(state_space.lru),
    "pairs": in_jax(partial(state_space.lru, solve=state_space.in_real_pairs), (1,)),
    "fft": in_bulk(partial(state_space.lru, solve=state_space.by_fft), "FFT"),
}
S4D = {
    "scan": in_jax(state_space.s4d_by_steps, (1,), recompute=True),
    "fft": in_bulk(state_space.s4d_by_fft, "FFT"),
}
MAMBA = {
    "scan": Form(state_space.mamba, recompute=True),
    "hoisted": in_jax(partial(state_space.mamba, solve=stepwise), (1,)),
    "associative": in_jax(partial(state_space.mamba, solve=associative), (1,)),
}
DELAYS = {
    "gather": in_jax(partial(spatial.delay_lif, currents=spatial.delays_by_gather), (1,)),
    "conv": Form(partial(spatial.delay_lif, currents=spatial.delays_by_conv), (1,)),
    "fft": Form(partial(spatial.delay_lif, currents=spatial.delays_by_fft), (1,), shortcut="FFT"),
}
