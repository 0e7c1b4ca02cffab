"""Runs formulas inside a recurrence, and their twins in a PyTorch loop."""

import numpy as np
import torch
from sympy import Eq, im, re, tanh

from srngen import Input, Recurrence, Var, as_tensor, mean, t
from srngen.language.expressions import shape_of
from tests.support.calls import Caller, assert_close, normal

T, B = 3, 2


def assert_twins(backend, cases, *shape, complex=False, sizes=None):
    """Each case is a function of a tensor, and that function in PyTorch. Values and gradients must agree.

    Every result feeds the next step's argument, so none can leave the loop.
    """
    x, gain = Input("x", *shape, complex=complex), Var("gain", initial=1)
    v = x[t] * gain[t - 1]
    values = {name: ours(as_tensor(v)) for name, (ours, _) in cases.items()}
    outputs = [Var(name, *shape_of(value), complex=complex) for name, value in values.items()]
    means = (mean(as_tensor(tanh(re(y[t]) + im(y[t])))[None], axis=None) for y in outputs)
    equations = [Eq(y[t], values[y.name]) for y in outputs] + [Eq(gain[t], 1 + sum(means) / len(cases) / 4)]
    run = Caller(backend, Recurrence(*equations, outputs=outputs), sizes=sizes)
    given = run.draw(T, B)
    forward, pullback = run.vjp({}, given)

    inputs = torch.tensor(given["x"], requires_grad=True)
    expected = _loop(cases, torch.view_as_complex(inputs) if complex else inputs)
    for step in 1, T:
        for name, value in expected.items():
            assert_close(forward["outputs"][name][:step], value.detach().numpy()[:step], run.tolerance, name)
    for name, value in expected.items():
        d = normal({name: value.shape}, seed=0)
        slope = np.zeros(inputs.shape)
        if value.requires_grad:
            slope = torch.autograd.grad(value, inputs, torch.tensor(d[name]), retain_graph=True)[0].numpy()
        assert_close(pullback(d)["d_inputs"]["x"], slope, run.tolerance, f"the gradient of {name}")


def _loop(cases, inputs):
    results = {name: [] for name in cases}
    for sequence in inputs.unbind(1):
        gain = 1
        for x in sequence:
            values = {name: theirs(x * gain) for name, (_, theirs) in cases.items()}
            values = {name: torch.as_tensor(value).to(x.dtype) for name, value in values.items()}
            values = {
                n: torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for n, y in values.items()
            }
            sums = [y.sum(-1) if x.is_complex() else y for y in values.values()]
            gain = 1 + sum(y.tanh().mean() for y in sums) / len(cases) / 4
            for name, value in values.items():
                results[name].append(value)
    return {name: torch.stack(rows).unflatten(0, (B, T)).transpose(0, 1) for name, rows in results.items()}
