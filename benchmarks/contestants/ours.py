"""srngen, called directly or through its PyTorch layer."""

import importlib

import numpy as np

import srngen
from benchmarks.contestants import pytorch
from benchmarks.equations import Array
from benchmarks.problem import Contestant, Problem


def direct(problem: Problem, backend: str | None = None) -> Contestant:
    on_gpu = problem.device == "cuda"
    xp = importlib.import_module("cupy") if on_gpu else np
    net = srngen.compile(problem.cell.spec, sizes=problem.sizes, backend=backend or problem.device)
    params = {name: xp.array(value) for name, value in problem.params.items()}
    inputs = {problem.input: xp.array(problem.x)}
    cotangents = {problem.output: xp.array(problem.cotangent)} if problem.training else {}

    def run() -> dict[str, Array]:
        if problem.training:
            outputs, _, pullback = net.vjp(params, inputs)
            grads = pullback(cotangents)
            gradients = {"input": grads.inputs[problem.input], **grads.params}
        else:
            outputs, _ = net(params, inputs)
            gradients = {}
        if on_gpu:
            xp.cuda.get_current_stream().synchronize()
        return {"output": outputs[problem.output], **gradients}

    return Contestant(run, xp.asnumpy if on_gpu else np.asarray)


def through_layer(problem: Problem) -> Contestant:
    from srngen.torch import Layer

    layer = Layer(problem.cell.spec, sizes=problem.sizes).to(problem.device)
    layer.load_state_dict(pytorch.weights(problem))
    return pytorch.contestant(problem, lambda x: layer(x)[0], dict(layer.named_parameters()))
