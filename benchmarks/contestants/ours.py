"""srngen, called directly or through its PyTorch layer."""

import importlib

import numpy as np

import srngen
from benchmarks.contestants import pytorch
from benchmarks.equations.ops import Array
from benchmarks.problem import Contestant, Problem


def direct(problem: Problem, backend: str | None = None) -> Contestant:
    on_gpu = problem.device == "cuda"
    xp = importlib.import_module("cupy") if on_gpu else np
    net = srngen.compile(problem.cell.spec, sizes=problem.sizes, backend=backend or problem.device)
    params = {name: xp.array(value) for name, value in problem.params.items()}
    inputs = {
        name: xp.array(value) for name, value in ({problem.input: problem.x} | problem.other_inputs).items()
    }
    wrt = [problem.input, *problem.trainable] if problem.other_inputs else None
    statics = list(net.spec.statics)
    cotangents = {problem.output: xp.array(problem.cotangent)} if problem.training else {}

    def run() -> dict[str, Array]:
        if problem.training:
            outputs, _, pullback = net.vjp(params, inputs, wrt=wrt)
            grads = pullback(cotangents)
            gradients = {"input": grads.inputs[problem.input], **grads.params}
            gradients |= {name: grads.inputs[name] for name in statics}
        else:
            outputs, _ = net(params, inputs)
            gradients = {}
        if on_gpu:
            xp.cuda.get_current_stream().synchronize()
        return {"output": outputs.pop(problem.output), **outputs, **gradients}

    return Contestant(run, xp.asnumpy if on_gpu else np.asarray)


def through_layer(problem: Problem) -> Contestant:
    from srngen.torch import Layer

    layer = Layer(problem.cell.spec, sizes=problem.sizes).to(problem.device)
    weights = pytorch.weights(problem)
    others = {name: weights.pop(name) for name in problem.other_inputs}
    layer.load_state_dict(weights)

    def forward(x: Array) -> Array:
        result, _ = layer({problem.input: x, **others})
        if problem.other_outputs:
            return result[0], dict(zip(problem.other_outputs, result[1:], strict=True))
        return result

    return pytorch.contestant(problem, forward, dict(layer.named_parameters()) | others)
