"""`grad` inside a step, against PyTorch's autograd."""

import numpy as np
import pytest
from sympy import Abs, Eq, I, exp, sin, tanh
from torch.func import grad as by_torch

from srngen import Input, Recurrence, Var, as_tensor, compile, grad, logsumexp, mean, sigmoid, t, take, total
from tests.support.twins import assert_twins


def energy(v):
    return total(sin(v @ v), axis=None)


def twin_energy(v):
    return (v @ v).sin().sum()


def by_a_name(v):
    u = as_tensor(tanh(v[0]))
    return grad(total(u**2 * v[0]), u)


CASES = {
    "plain": (lambda v: grad(energy(v), v), by_torch(twin_energy)),
    "nested": (
        lambda v: grad(total(grad(energy(v), v) ** 2, axis=None), v),
        by_torch(lambda v: (by_torch(twin_energy)(v) ** 2).sum()),
    ),
    "by a name": (by_a_name, lambda v: 2 * v[0].tanh() * v[0]),
    "written again": (lambda v: grad(logsumexp(v[0] @ v), v[0] @ v), lambda v: (v[0] @ v).softmax(0)),
    "beside a sum along the other axis": (
        lambda v: grad(total(total(v) ** 2 * mean(v, axis=0)), total(v)),
        lambda v: 2 * v.sum(1) * v.mean(0),
    ),
    "through a take": (
        lambda v: grad(total(sigmoid(take(v, [0, 0, 2])), axis=None), v),
        by_torch(lambda v: v[[0, 0, 2]].sigmoid().sum()),
    ),
    "through complex values": (
        lambda v: grad(total(Abs(as_tensor(2 + exp(I * v))), axis=None), v),
        by_torch(lambda v: (2 + (1j * v).exp()).abs().sum()),
    ),
    "moved by subs": (lambda v: grad(energy(v), v).subs(v, 2 * v), lambda v: by_torch(twin_energy)(2 * v)),
    "not captured by subs": (lambda v: grad(total(v[0] * v[1]), v[0]).subs(v[1], v[0]), lambda v: v[0]),
}


@pytest.mark.sweep
def test_it_matches_autograd_and_can_be_trained_through(backend):
    assert_twins(backend, CASES, 3, 3)


def test_other_vars_are_held_fixed_and_a_window_is_not():
    x, square, y, z = Input("x"), Var("square"), Var("y"), Var("z")
    spec = Recurrence(
        Eq(square[t], x[t] ** 2),
        Eq(y[t], grad(square[t] * x[t], x[t])),
        Eq(z[t], grad(total(x[t - 2 : t + 1] ** 2) + total(x[t - 3 : t]), x[t - 1])),
        outputs=[y, z],
    )
    outputs, _ = compile(spec, backend="numpy")({}, {"x": np.array([[2.0], [3]])})
    assert (outputs["y"][:, 0].tolist(), outputs["z"][:, 0].tolist()) == ([4, 9], [1, 5])
