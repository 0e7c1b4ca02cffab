"""Runs an oracle one sequence and one step at a time, and lets autograd differentiate it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import torch


@dataclass(frozen=True)
class Oracle:
    """One step of one sequence.

    `start(p)` gives the initial state and `step(p, now, past)` the outputs and the next state, where `p`
    holds sizes, parameters and statics. A state with several lags is a list, oldest first.
    """

    start: Callable
    step: Callable
    statics: tuple = ()


def oracle(start, statics=()):
    return lambda step: Oracle(start, step, statics)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.float64)


def leaves(arrays):
    return {name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in arrays.items()}


def stacked(value):
    return torch.stack(value) if isinstance(value, list) else value


def batch_axis(value):
    return 1 if isinstance(value, list) else 0


def first_state(initial, state, b):
    """Sequence b's state before its first step, in tensors of its own whose gradients can be asked for."""
    first = {}
    for name, value in initial.items():
        given = stacked(value) if state is None else state[name].select(batch_axis(value), b)
        first[name] = given.clone().requires_grad_()
        first[name].retain_grad()
    return first


def run_sequence(cell, p, inputs, first, resets, length):
    initial = cell.start(p)
    past = {name: list(x) if isinstance(initial[name], list) else x for name, x in first.items()}
    rows = []
    for step, reset in enumerate(resets):
        now = SimpleNamespace(**{name: x[step] for name, x in inputs.items()})
        outputs, following = cell.step(p, now, SimpleNamespace(**(initial if reset else past)))
        if step < length:
            past = following
        else:
            outputs = {name: zeros(*y.shape) for name, y in outputs.items()}
        rows.append(outputs)
    outputs = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    return outputs, {name: stacked(value) for name, value in past.items()}


def gradients(tensors):
    return {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in tensors.items()}


def unroll(cell, sizes, params, inputs, d_outputs, d_state, state=None, lengths=None, resets=None):
    """Outputs, final state and every gradient, as dicts of NumPy arrays in the layout of srngen's calls."""
    T, B = next(iter(d_outputs.values())).shape[:2]
    params, inputs, state = leaves(params), leaves(inputs), state and leaves(state)
    firsts, outputs, lasts = [], [], []
    for b in range(B):
        p = SimpleNamespace(**sizes, **params, **{name: inputs[name][b] for name in cell.statics})
        sequence = {name: x[:, b] for name, x in inputs.items() if name not in cell.statics}
        first = first_state(cell.start(p), state, b)
        restarts = [False] * T if resets is None else resets[:, b]
        output, last = run_sequence(cell, p, sequence, first, restarts, T if lengths is None else lengths[b])
        firsts.append(first)
        outputs.append(output)
        lasts.append(last)

    def batched(states):
        axes = {name: batch_axis(value) for name, value in cell.start(p).items()}
        return {name: torch.stack([one[name] for one in states], axis) for name, axis in axes.items()}

    outputs = {name: torch.stack([one[name] for one in outputs], 1) for name in outputs[0]}
    last = batched(lasts)
    loss = sum((outputs[name] * torch.tensor(d)).sum() for name, d in d_outputs.items())
    loss += sum((last[name] * torch.tensor(d)).sum() for name, d in d_state.items())
    loss.backward()
    results = {
        "outputs": outputs,
        "state": last,
        "d_params": gradients(params),
        "d_inputs": gradients(inputs),
        "d_state": batched([gradients(first) for first in firsts]),
    }
    return {part: {name: x.detach().numpy() for name, x in found.items()} for part, found in results.items()}
