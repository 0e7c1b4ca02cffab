"""Forward mode and second derivatives: `verify` passes the right ones and fails the wrong ones."""

from dataclasses import replace

import numpy as np
import pytest
import sympy
from sympy import Abs, Eq, Heaviside, log, tanh

import srngen
from srngen import Param, Recurrence, Var, sigmoid, stop_gradient, surrogate, t
from srngen.derive import slopes
from srngen.primitives import PRIMITIVES
from srngen.scalars import GuardedProduct, Surrogate, Where
from srngen.verify import Status, verify
from srngen.verify.expansion import expand
from srngen.verify.layout import Layout
from srngen.verify.trial import Trial
from tests.verify.test_verify import assert_all_passed, cell, checks, drive


@pytest.fixture(autouse=True)
def forget_slopes():
    slopes.slope.cache_clear()
    yield
    slopes.slope.cache_clear()


@pytest.mark.parametrize(
    ("function", "slope", "curvature"),
    [
        (lambda p: (p + 2) ** 3, 12, 12),
        (lambda p: p**2, 0, 2),
        (lambda p: Abs(p) * (p + 1), 0, 0),
        (lambda p: sympy.sinc(p), 0, -1 / 3),
        (lambda p: (p + 3) ** 2 * stop_gradient(p + 2), 12, 4),
        # The square's slope is taken at the value, 1/2; all else comes from the stand-in.
        (lambda p: surrogate(Heaviside(p), like=(p + 3) ** 2) ** 2, 6, 74),
        (lambda p: sympy.Piecewise((log(p), p > 0), ((p + 1) ** 2, True)), 2, 2),
    ],
)
def test_the_oracle_has_the_second_derivatives_that_a_hand_finds_at_zero(function, slope, curvature):
    v, one = Var("v"), np.ones(())
    layout = Layout(Recurrence(Eq(v[t], function(Param("p"))), outputs=[v]), {})
    cotangents = {"v's tangent": np.ones((1, 1))}
    trial = Trial(layout, 1, 1, {"p": 0 * one}, {"p's tangent": one}, cotangents, seeded=("p",))
    with np.errstate(all="ignore"):
        result = expand(trial)
    found = [
        result[name].item() for name in ("output v's tangent", "gradient of p's tangent", "gradient of p")
    ]
    assert found == pytest.approx([slope, slope, curvature])


def test_a_wrong_second_slope_fails_that_row_alone(monkeypatch):
    def slope(call, x, value):
        return Surrogate(1 - value**2, 1.000001 * (1 - value**2))

    monkeypatch.setitem(PRIMITIVES, tanh, replace(PRIMITIVES[tanh], slope=slope))
    assert checks(verify(cell(tanh(drive)), backends=[]), Status.FAILED) == {"second order"}


def test_a_guard_that_is_a_selection_fails_where_a_tangent_is_zero(monkeypatch):
    spec = cell(log(sigmoid(drive) + 1))
    assert_all_passed(verify(spec, backends=[]))
    monkeypatch.setattr(GuardedProduct, "eval", lambda x, y: Where(Eq(x, 0), 0, x * y))
    monkeypatch.setattr(slopes, "_product", slopes._product.__wrapped__)
    sympy.core.cache.clear_cache()
    [failure] = (row for row in verify(spec, backends=[]).rows if row.status is Status.FAILED)
    sympy.core.cache.clear_cache()
    assert failure.check == "second order" and "zero" in failure.reason


@pytest.mark.parametrize("backend", ["numpy", pytest.param("cpu", marks=pytest.mark.exhaustive)])
def test_a_jvp_that_forgets_the_states_tangent_fails(backend, monkeypatch):
    right = srngen.Network.jvp

    def wrong(net, d_state, **options):
        return right(net, d_state=None if net.backend == backend else d_state, **options)

    monkeypatch.setattr(srngen.Network, "jvp", wrong)
    report = verify("jordan", {"X": 2, "H": 5, "Y": 3}, backends=[backend])
    assert checks(report, Status.FAILED) == {"forward mode" if backend == "numpy" else "cpu forward mode"}


def test_the_first_order_alone_derives_no_tangent(monkeypatch):
    monkeypatch.setattr(srngen.Network, "with_tangents", None)
    assert len(verify(cell(tanh(drive)), backends=[], order=1).rows) == 2
    with pytest.raises(srngen.InputError, match="order must be 1 or 2"):
        verify("elman", order=3)


def test_many_weights_are_expanded_at_tiny_sizes(monkeypatch):
    monkeypatch.setattr("srngen.verify.checks.MAX_WEIGHTS", 100)
    assert "second order, tiny sizes" in checks(verify(cell(tanh(drive)), backends=[]), Status.PASSED)
