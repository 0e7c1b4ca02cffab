"""The PyTorch peers: torch.nn's own layers (oneDNN or cuDNN), and each form, run eagerly."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.contestants import csr
from benchmarks.equations.ops import Equations, Ops, Step, outputs
from benchmarks.problem import Contestant, Entry, Problem

Run = Callable[[], dict[str, Tensor]]
NAMESAKES = {"W_ih": "weight_ih_l0", "W_hh": "weight_hh_l0", "b_ih": "bias_ih_l0", "b_hh": "bias_hh_l0"}
LAYERS = {
    "lstm": (torch.nn.LSTM, NAMESAKES),
    "gru": (torch.nn.GRU, NAMESAKES),
    "wide_gru": (torch.nn.GRU, NAMESAKES),
    "read_out": (torch.nn.GRU, NAMESAKES),
    "elman": (torch.nn.RNN, {"W_h": "weight_ih_l0", "U_h": "weight_hh_l0", "b_h": "bias_ih_l0"}),
}


def entries(problem: Problem) -> Iterator[Entry]:
    if problem.name in LAYERS:
        yield Entry("torch.nn", "", partial(built_in, tf32=False))
        if problem.device == "cuda":
            yield Entry("torch.nn", "", partial(built_in, tf32=True), tf32=True)
    for name, form in problem.cell.forms.items():
        if form.pytorch:
            yield Entry(form.pytorch, name, partial(loop, equations=form.equations), shortcut=form.shortcut)


def built_in(problem: Problem, tf32: bool) -> Contestant:
    return contestant(problem, *namesake(problem, tf32))


def namesake(
    problem: Problem, tf32: bool = False, library: ModuleType = torch.nn
) -> tuple[Callable[[Tensor], Tensor], dict[str, Tensor]]:
    """The cell as torch.nn or a library of replacements has it, and its weights by the spec's names."""
    kind, names = LAYERS[problem.name]
    kind = getattr(library, kind.__name__)
    layer, params = kind(problem.sizes["X"], problem.sizes["H"]).to(problem.device), weights(problem)
    with torch.no_grad():
        layer.get_parameter("bias_hh_l0").zero_()  # Elman's network has only one bias
        for ours, theirs in names.items():
            params[ours] = layer.get_parameter(theirs).copy_(params[ours])

    def forward(x: Tensor) -> Tensor:
        torch.backends.cudnn.allow_tf32 = tf32
        h, _ = layer(x, params["h_0"][None] if "h_0" in params else None)
        if "W_out" in params:
            return functional.linear(h, params["W_out"], params["b_out"])
        return functional.linear(h, params["W_y"], params["b_y"]).sigmoid() if "W_y" in params else h

    return forward, params


def loop(problem: Problem, equations: Equations) -> Contestant:
    params = weights(problem)
    forward = partial(equations, ops(problem.device), problem.sizes | params)
    return contestant(problem, forward, params, as_graph=problem.device == "cuda")


def ops(device: str) -> Ops:
    return Ops(
        xp=torch,
        scan=scan,
        zeros=partial(torch.zeros, device=device),
        add_product=lambda z, a, b: torch.addmm(z, a, b) if b.ndim == 2 else torch.baddbmm(z, a, b),
        split=lambda z, parts: z.chunk(parts, -1),
        sigmoid=torch.sigmoid,
        log_sigmoid=functional.logsigmoid,
        layer_norm=lambda z, gain, bias: functional.layer_norm(z, gain.shape, gain, bias),
        stop_gradient=Tensor.detach,
        arange=partial(torch.arange, dtype=torch.float32, device=device),
        logsumexp=torch.logsumexp,
        conv=conv,
        solve_lower=partial(torch.linalg.solve_triangular, upper=False, unitriangular=True),
        sparse=csr.product,
    )


def conv(v: Tensor, kernel: Tensor, padding: str) -> Tensor:
    """Permuted, the images are in the memory format channels_last."""
    return functional.conv2d(v.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=padding).permute(
        0, 2, 3, 1
    )


def scan(step: Step, state: Any, *sequences: Tensor) -> Tensor:
    outputs = []
    # Indexing a sequence, unlike unbinding it, would make a whole gradient of it at every step.
    for items in zip(*(sequence.unbind() for sequence in sequences), strict=True):
        state, output = step(state, *items)
        outputs.append(output)
    return torch.stack(outputs)


def weights(problem: Problem) -> dict[str, Tensor]:
    return {
        name: torch.tensor(value, device=problem.device, requires_grad=name in problem.trainable)
        for name, value in (problem.params | problem.other_inputs).items()
    }


def contestant(
    problem: Problem, forward: Callable[[Tensor], Tensor], params: dict[str, Tensor], as_graph: bool = False
) -> Contestant:
    """Runs `forward` in the problem's mode. `params` are the tensors that it reads, by the spec's names."""
    x = torch.tensor(problem.x, device=problem.device, requires_grad=problem.training)
    cotangent = torch.tensor(problem.cotangent, device=problem.device) if problem.training else None
    leaves = {"input": x, **{name: params[name] for name in problem.trainable}}

    def infer() -> dict[str, Tensor]:
        with torch.inference_mode():
            output, others = outputs(forward(x))
        return {"output": output, **others}

    def train() -> dict[str, Tensor]:
        output, others = outputs(forward(x))
        gradients = torch.autograd.grad(output, list(leaves.values()), cotangent)
        return {"output": output.detach(), **others, **dict(zip(leaves, gradients, strict=True))}

    run: Run = train if problem.training else infer
    if as_graph:
        run = captured(run)
    if problem.device == "cuda":
        run = partial(finished, run)
    return Contestant(run, partial(Tensor.numpy, force=True))


def finished(run: Run) -> dict[str, Tensor]:
    results = run()
    torch.cuda.synchronize()
    return results


def captured(run: Run) -> Run:
    """Records a whole call, backward pass included, as one CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()  # libraries set themselves up for each stream, which they cannot do under capture
    with torch.cuda.graph(graph, stream=stream):
        results = run()

    def replay(owner: Run) -> dict[str, Tensor]:
        graph.replay()
        return results

    return partial(replay, owner=run)  # the graph holds only the addresses of the tensors that `run` owns
