"""Reductions and normalisations: along any axes, at any magnitude, and at ties."""

from math import inf, log, nan

import numpy as np
import pytest
import torch
from sympy import Eq, Piecewise, tanh

import srngen
from srngen import Input, Param, Recurrence, SpecError, Var, amax, amin, dims, log_softmax, logsumexp, t
from srngen.export import Build
from srngen.export.derivation import derivation
from srngen.language.sizes import show
from srngen.verify import verify
from tests.export.test_derivation import assert_github_renders, compare_with_network
from tests.support.calls import Caller, assert_close, normal
from tests.support.formulas import assert_formulas

N, D, K = dims(N=3, D=19, K=2)
REDUCTIONS = {"total": "sum", "mean": "mean", "amax": "amax", "amin": "amin", "logsumexp": "logsumexp"}
NORMALISATIONS = {
    "softmax": lambda v, axes: (v - v.logsumexp(axes, True)).exp(),
    "log_softmax": lambda v, axes: v - v.logsumexp(axes, True),
    "layer_norm": lambda v, axes: (v - v.mean(axes, True)) / (v.var(axes, False, True) + 1e-5).sqrt(),
}


@pytest.mark.sweep
@pytest.mark.parametrize(("axis", "keepdims"), [((0, -1), True), (-1, False), (1, False), (None, False)])
def test_any_axes_match_pytorch(backend, axis, keepdims):
    x, gain = Input("x", N, K, D), Var("gain", initial=1)
    v = x[t] * gain[t - 1]
    values = {name: getattr(srngen, name)(v, axis=axis, keepdims=keepdims) for name in REDUCTIONS}
    values |= {name: getattr(srngen, name)(v, axis=axis) for name in NORMALISATIONS}
    outputs = [Var(name, *value.shape) for name, value in values.items()]
    feedback = Eq(gain[t], 1 + tanh(sum(srngen.mean(y[t], axis=None) if y.shape else y[t] for y in outputs)))
    run = Caller(backend, Recurrence(*(Eq(y[t], values[y.name]) for y in outputs), feedback, outputs=outputs))
    given = run.draw(T=1, B=1)
    forward, pullback = run.vjp({}, given)

    v = torch.tensor(given["x"][0, 0], requires_grad=True)
    axes = (0, 1, 2) if axis is None else axis
    expected = {name: getattr(torch, theirs)(v, axes, keepdims) for name, theirs in REDUCTIONS.items()}
    expected |= {name: function(v, axes) for name, function in NORMALISATIONS.items()}
    for name, value in expected.items():
        d = normal({name: (1, 1, *value.shape)}, seed=0)
        (slope,) = torch.autograd.grad(value, v, torch.tensor(d[name][0, 0]))
        assert_close(forward["outputs"][name][0, 0], value.detach().numpy(), run.tolerance, name)
        assert_close(pullback(d)["d_inputs"]["x"][0, 0], slope.numpy(), run.tolerance, name)


def test_ties_extremes_and_infinities(backend):
    # Each row: the argument, the value, and the slope of the first element of the value.
    cases = {
        "amax": (
            amax,
            [
                ([1, 3, 3], 3, [0, 0.5, 0.5]),
                ([-inf, -3e38, -inf], -3e38, [0, 1, 0]),
                ([-inf] * 3, -inf, [1 / 3] * 3),
                ([1, nan, 2], nan, None),
            ],
        ),
        "amin": (amin, [([2, 2, 2], 2, [1 / 3] * 3), ([inf, 1, -inf], -inf, [0, 0, 1])]),
        "logsumexp": (
            logsumexp,
            [
                ([-200, -200, -inf], log(2) - 200, [0.5, 0.5, 0]),
                ([3e38, 3e38, -3e38], 3e38, [0.5, 0.5, 0]),
                ([-inf] * 3, -inf, [0, 0, 0]),
                ([0, inf, 1], inf, None),
                ([0, nan, 1], nan, None),
            ],
        ),
        "log_softmax": (
            log_softmax,
            [
                ([-200, 0, -inf], [-200, 0, -inf], [1, -1, 0]),
                ([1e30, 1e30, 0], [-log(2), -log(2), -1e30], [0.5, -0.5, 0]),
                ([-inf] * 3, [-inf] * 3, [1, 0, 0]),
            ],
        ),
    }
    assert_formulas(backend, cases, width=3)


def test_the_gradient_finds_the_element_that_was_largest(backend):
    """The adjoint could compute the elements again from less, and round them differently."""
    x, W, b, y, won = Input("x", D), Param("W", D, D), Param("b", D), Var("y"), Var("won")
    v, u = W @ x[t] + b * y[t - 1], W.T @ x[t] * b + b**2 * won[t - 1]
    winner = srngen.total(Piecewise((u, u <= amin(u)), (0, True)))
    spec = Recurrence(Eq(y[t], amax(v)), Eq(won[t], winner), outputs=[y, won])
    run, exact = Caller(backend, spec, "float32"), srngen.compile(spec, backend="numpy", dtype="float64")
    params, inputs, d = run.init(), run.draw(T=9, B=4), {"y": np.ones((9, 4)), "won": np.ones((9, 4))}
    expected = exact.vjp(params, inputs)[2](d).inputs
    assert_close(run.vjp(params, inputs)[1](d)["d_inputs"], expected, run.tolerance)


@pytest.fixture(scope="module")
def cell():
    x, h, A = Input("x", D), Var("h", D), Param("A", D, D)
    paths = log_softmax(A, axis=0) + h[t - 1]
    return Recurrence(Eq(h[t], x[t] + logsumexp(paths) - amax(paths) * amin(h[t - 1] + x[t])), outputs=[h])


def test_they_are_verified(cell):
    report = verify(cell, backends=[])
    assert report.ok and not report.coverage.unchecked, report


def test_they_are_written_as_mathematics(cell):
    for found, expected in compare_with_network(cell, {"D": 3}):
        np.testing.assert_allclose(found, expected, atol=1e-10)
    page = derivation(Build(cell, {"D": 3}))
    assert_github_renders(page)
    assert r"\max" in page


@pytest.mark.parametrize(
    "text", ["amax(A)", "logsumexp(2*A, axis=0, keepdims=True)", "total(A, axis=(0, 1))"]
)
def test_they_print_as_written(text):
    assert show(eval(text, vars(srngen.language) | {"A": Param("A", N, D)})) == text


@pytest.mark.parametrize("axis", [2, -3, (0, -2), 0.5, True, [0], N])
def test_a_wrong_axis_is_refused(axis):
    with pytest.raises(SpecError, match=r"amax cannot take axis=.*\(N, D\)"):
        amax(Param("A", N, D), axis=axis)
