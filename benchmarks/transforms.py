"""Second derivatives and vmap, against JAX and PyTorch: `python -m benchmarks.transforms`.

Each framework transforms two functions in the same way: srngen's, and the cell as the benchmark's peers write
it. The loss is half the sum of the squared outputs, and the derivatives are by the weights.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import typer

import srngen.jax
from benchmarks import contest, timing
from benchmarks.contestants import jax_scan, ours, pytorch
from benchmarks.equations.ops import Array, Params, outputs
from benchmarks.problem import Problem
from benchmarks.rows import rows
from srngen.torch import Layer

Model = Callable[[Params, Array], Array]
Call = Callable[[], dict[str, Any]]
Contest = tuple[list[Call], list[Call]]

CELLS = ("lstm", "gru", "layer_norm_lstm", "cornn")
NETWORKS = 64
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def jax_models(problem: Problem) -> tuple[list[Model], list[Model]]:
    net = srngen.jax.compile(problem.cell.spec, problem.sizes)

    def generated(params: Params, x: Array) -> Array:
        return net(problem.params | params, {problem.input: x})[0][problem.output]

    def by_hand(ops: Any, params: Params, x: Array) -> Array:
        return outputs(problem.cell.forms[""].equations(ops, problem.sizes | problem.params | params, x))[0]

    return [generated], [partial(by_hand, jax_scan.ops(unroll, False)) for unroll in jax_scan.UNROLLS["cpu"]]


def in_jax(problem: Problem, ways: list[Callable[..., Params]], *arguments: Any) -> Contest:
    """`way(loss, *arguments)` for each way and each model."""
    given = jax.device_put(arguments)

    def call(model: Model, way: Callable[..., Params]) -> Call:
        jitted = jax.jit(partial(way, lambda params, x: jnp.sum(model(params, x) ** 2) / 2))
        return lambda: jax.block_until_ready(jitted(*given))

    generated, by_hand = ([call(x, way) for x in models for way in ways] for models in jax_models(problem))
    return generated, by_hand


def weights_of(problem: Problem) -> Params:
    return {name: problem.params[name] for name in problem.trainable}


def hvp_jax(problem: Problem) -> Contest:
    def forward_over_reverse(loss: Model, params: Params, v: Params, x: Array) -> Params:
        return jax.jvp(jax.grad(lambda params: loss(params, x)), (params,), (v,))[1]

    def reverse_over_forward(loss: Model, params: Params, v: Params, x: Array) -> Params:
        return jax.grad(lambda params: jax.jvp(lambda params: loss(params, x), (params,), (v,))[1])(params)

    weights = weights_of(problem)
    return in_jax(problem, [forward_over_reverse, reverse_over_forward], weights, weights, problem.x)


def hvp_torch(problem: Problem) -> Contest:
    x, direction = torch.from_numpy(problem.x), pytorch.weights(problem)

    def call(forward: Callable[[Array], Array], params: Params) -> dict[str, Any]:
        leaves, v = ([each[name] for name in problem.trainable] for each in (params, direction))
        gradients = torch.autograd.grad(forward(x).square().sum() / 2, leaves, create_graph=True)
        return dict(zip(problem.trainable, torch.autograd.grad(gradients, leaves, v), strict=True))

    layer, params = Layer(problem.cell.spec, problem.sizes), pytorch.weights(problem)
    layer.load_state_dict(params)
    loop = partial(problem.cell.forms[""].equations, pytorch.ops("cpu"), problem.sizes | params)
    peers = [partial(call, lambda x: outputs(loop(x))[0], params)]
    if problem.name in pytorch.LAYERS:
        peers.append(partial(call, *pytorch.namesake(problem)))
    return [partial(call, lambda x: layer(x)[0], dict(layer.named_parameters()))], peers


def ensemble(problem: Problem) -> Contest:
    scales = np.linspace(0.5, 1, NETWORKS, dtype=np.float32)
    weights = {name: np.multiply.outer(scales, value) for name, value in weights_of(problem).items()}
    return in_jax(
        problem, [lambda loss, *given: jax.vmap(jax.grad(loss), (0, None))(*given)], weights, problem.x
    )


def per_sample(problem: Problem) -> Contest:
    ways = [lambda loss, *given: jax.vmap(jax.grad(loss), (None, 1))(*given)]
    return in_jax(problem, ways, weights_of(problem), problem.x[:, :, None])


def jitted_step(problem: Problem) -> Contest:
    """The peer is srngen's own direct call."""
    ((model,), _), direct = jax_models(problem), ours.direct(problem).run
    given = jax.device_put((weights_of(problem), problem.x, problem.cotangent))

    @jax.jit
    def step(params: Params, x: Array, cotangent: Array) -> Params:
        output, pullback = jax.vjp(model, params, x)
        d_params, d_x = pullback(cotangent)
        return {"output": output, "input": d_x, **d_params}

    return [lambda: jax.block_until_ready(step(*given))], [direct]


# Each with its sizes, as T,B,X,H. In an ensemble, B is the batch of each network.
TRANSFORMS = {
    hvp_jax: rows("200,4,8,24", "100,32,64,192"),
    hvp_torch: rows("200,4,8,24", "100,32,64,192"),
    ensemble: rows("100,1,8,24", "50,8,32,128"),
    per_sample: rows("100,64,8,24", "50,64,32,128"),
    jitted_step: rows("256,32,16,64"),
}


def agreeing(contest_of: Contest) -> Contest:
    """Every call, run once, has to give what srngen's first gives."""
    calls = [call for side in contest_of for call in side]
    expected, *others = ({name: np.asarray(x) for name, x in call().items()} for call in calls)
    for found in others:
        name, error = contest.worst_error(found, expected)
        if error > contest.FLOAT32_TOLERANCE:
            raise ArithmeticError(f"{name} differs by {error:.1e}")
    return contest_of


def lines(names: list[str], cells: list[str], seconds: float) -> Iterator[str]:
    for transform, sizes in TRANSFORMS.items():
        for cell, row in ((cell, row) for cell in cells for row in sizes if transform.__name__ in names):
            generated, peers = agreeing(transform(Problem(cell, row, "training", "cpu")))
            times = timing.fastest(generated + peers, seconds)
            own, best = min(times[: len(generated)]), min(times[len(generated) :])
            yield f"{transform.__name__:12} {cell:16} {row!s:14} {best / own:6.2f}x {own * 1e3:9.2f} ms"


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(x.__name__ for x in TRANSFORMS))] = None,
    cell: Annotated[list[str] | None, typer.Option(help=f"By default {', '.join(CELLS)}.")] = None,
    seconds: Annotated[float, typer.Option(help="Time spent timing each contestant in a row.")] = 0.3,
) -> None:
    """Prints the fastest peer's time over srngen's, and srngen's time, in float32 on the CPU."""
    known = [transform.__name__ for transform in TRANSFORMS]
    if unknown := [name for name in names or () if name not in known]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}.")
    for line in lines(names or known, cell or list(CELLS), seconds):
        print(line, flush=True)


if __name__ == "__main__":
    app()
