"""The JAX peer: each form under jit, with `lax.scan` for its loop."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.equations.ops import Array, Equations, Ops, Params, Product, Step, outputs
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
    for name, form in problem.cell.forms.items():
        scans = [(unroll, False) for unroll in form.unrolls or UNROLLS[problem.device]]
        scans += [(1, True)] if form.recompute and problem.training else []
        for (unroll, recompute), tf32 in product(scans, precisions):
            build = partial(jitted, equations=form.equations, ops=ops(unroll, recompute), tf32=tf32)
            variant = f"{name} unroll={unroll}{' checkpoint' if recompute else ''}".strip()
            yield Entry("jax", variant, build, tf32, form.shortcut)


def jitted(problem: Problem, equations: Equations, ops: Ops, tf32: bool) -> Contestant:
    def forward(fixed: Params, learned: Params, x: Array) -> tuple[Array, Params]:
        return outputs(equations(ops, problem.sizes | problem.params | fixed | learned, x))

    def infer(fixed: Params, learned: Params, x: Array) -> dict[str, Array]:
        output, others = forward(fixed, learned, x)
        return {"output": output, **others}

    def train(fixed: Params, learned: Params, x: Array, cotangent: Array) -> dict[str, Array]:
        output, pullback, others = jax.vjp(partial(forward, fixed), learned, x, has_aux=True)
        d_learned, d_x = pullback(cotangent)
        return {"output": output, **others, "input": d_x, **d_learned}

    # Frozen weights are left as constants, for XLA to fold.
    fixed = {name: value for name, value in problem.other_inputs.items() if name not in problem.trainable}
    learned = {name: (problem.params | problem.other_inputs)[name] for name in problem.trainable}
    data = [fixed, learned, problem.x, problem.cotangent]
    arguments = jax.device_put(data if problem.training else data[:3], jax.devices(problem.device)[0])
    with jax.default_matmul_precision("tensorfloat32" if tf32 else "float32"):
        compiled = jax.jit(train if problem.training else infer).lower(*arguments).compile()
    plan: Any = compiled.memory_analysis()
    planned = plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
    return Contestant(lambda: jax.block_until_ready(compiled(*arguments)), planned_bytes=planned)


def ops(unroll: int, recompute: bool) -> Ops:
    def scan(step: Step, state: Any, *sequences: Array) -> Array:
        body = jax.checkpoint(step, prevent_cse=False) if recompute else step
        return jax.lax.scan(lambda state, items: body(state, *items), state, sequences, unroll=unroll)[1]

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
        arange=partial(jnp.arange, dtype=jnp.float32),
        logsumexp=jax.nn.logsumexp,
        conv=conv,
        solve_lower=partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True, unit_diagonal=True),
        sparse=sparse,
        jax=jax,
    )


def conv(v: Array, kernel: Array, padding: str) -> Array:
    return jax.lax.conv_general_dilated(
        v, kernel, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def sparse(values: Array, columns: Array, transposed: bool) -> Product:
    values, columns = values[..., None], columns.astype("int32")

    def gather(v: Array) -> Array:
        return sum(
            values[:, k] * v.at[columns[:, k]].get(mode="promise_in_bounds") for k in range(columns.shape[1])
        )

    def segment_sum(v: Array) -> Array:
        return jnp.zeros_like(v).at[columns].add(values * v[:, None], mode="promise_in_bounds")

    return segment_sum if transposed else gather


def layer_norm(z: Array, gain: Array, bias: Array | None) -> Array:
    scaled = gain * jax.nn.standardize(z, epsilon=1e-5)
    return scaled if bias is None else scaled + bias
