"""The JAX peer: `lax.scan` under jit."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.equations import Array, Equations, Ops, Params, Step
from benchmarks.problem import Contestant, Entry, Problem

# Read when JAX first uses a GPU, of whose memory it would otherwise take three quarters.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

UNROLLS = {"cpu": (1, 4), "cuda": (1, 8)}


def why_absent(device: str) -> str:
    try:
        jax.devices(device)
    except RuntimeError:
        return f"JAX has no {device} device: install the extra benchmarks-cuda13 or benchmarks-cuda12"
    return ""


def entries(problem: Problem) -> Iterator[Entry]:
    precisions = (False, True) if problem.device == "cuda" else (False,)
    for (form, equations), unroll, tf32 in product(
        problem.cell.forms.items(), UNROLLS[problem.device], precisions
    ):
        build = partial(jitted, equations=equations, unroll=unroll, tf32=tf32)
        yield Entry("jax", f"{form} unroll={unroll}".strip(), build, tf32)


def jitted(problem: Problem, equations: Equations, unroll: int, tf32: bool) -> Contestant:
    frozen = {name: value for name, value in problem.params.items() if name not in problem.trainable}

    def forward(params: Params, x: Array) -> Array:
        return equations(ops(unroll), params | frozen, x)

    def infer(params: Params, x: Array) -> dict[str, Array]:
        return {"output": forward(params, x)}

    def train(params: Params, x: Array, cotangent: Array) -> dict[str, Array]:
        output, pullback = jax.vjp(forward, params, x)
        d_params, d_x = pullback(cotangent)
        return {"output": output, "input": d_x, **d_params}

    data = [{name: problem.params[name] for name in problem.trainable}, problem.x, problem.cotangent]
    arguments = jax.device_put(data if problem.training else data[:2], jax.devices(problem.device)[0])
    with jax.default_matmul_precision("tensorfloat32" if tf32 else "float32"):
        compiled = jax.jit(train if problem.training else infer).lower(*arguments).compile()
    plan: Any = compiled.memory_analysis()
    planned = plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
    return Contestant(lambda: jax.block_until_ready(compiled(*arguments)), planned_bytes=planned)


def ops(unroll: int) -> Ops:
    def scan(step: Step, state: Any, *sequences: Array) -> Array:
        return jax.lax.scan(lambda state, items: step(state, *items), state, sequences, unroll=unroll)[1]

    return Ops(
        xp=jnp,
        scan=scan,
        zeros=lambda *shape: jnp.zeros(shape, jnp.float32),
        add_product=lambda z, a, b: z + a @ b,
        split=lambda z, parts: jnp.split(z, parts, -1),
        sigmoid=jax.nn.sigmoid,
        log_sigmoid=jax.nn.log_sigmoid,
        layer_norm=layer_norm,
        stop_gradient=jax.lax.stop_gradient,
    )


def layer_norm(z: Array, gain: Array, bias: Array | None) -> Array:
    scaled = gain * jax.nn.standardize(z, epsilon=1e-5)
    return scaled if bias is None else scaled + bias
