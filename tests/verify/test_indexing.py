"""`verify` on indices, windows, convolution, inner gradients and complex values."""

import numpy as np
import pytest
from sympy import Eq, floor, tanh

from srngen import Input, Param, Recurrence, Static, Var, amax, scatter_add, t, take, total
from srngen.derive import adjoint, tangent
from srngen.ir.graph import a
from srngen.ir.nodes import Gather, Scatter, Tap
from srngen.lowering import equations
from srngen.scalars import Surrogate
from srngen.verify import Status, verify
from srngen.verify.comparison import whole_result
from srngen.verify.layout import Layout
from srngen.verify.rounding import rounding
from srngen.verify.sampling import PLAIN, Sampler
from tests.support import indexed_cells as cells
from tests.support.indexed_cells import CELLS, H, V, W, cell, h, token, x

ORACLES = {"scalar expansion", "finite differences"}


def failed(spec):
    return {
        row.check for row in verify(spec, backends=["numpy"], order=1).rows if row.status is Status.FAILED
    }


def sampler_of(spec):
    layout = Layout(spec, spec.sizes())
    return Sampler(layout, {name: np.full(layout.shapes[name], 0.3) for name in spec.params}, {}, 0)


@pytest.mark.parametrize("make", CELLS)
def test_each_row_passes_and_every_slope_is_reached(make):
    ranges = {"token": (0, 7)} if make is cells.padding_token else {}
    report = verify(make(), backends=["numpy"], ranges=ranges)
    assert all(row.status is Status.PASSED and not row.reason for row in report.rows), str(report)
    assert not report.warnings and all(" tie " in each.what for each in report.coverage.unchecked), str(
        report
    )


table = Param("table", V, H)


@pytest.mark.parametrize(
    ("value", "intervals"),
    [
        (take(table, token[t]), {"token": (-7, 6)}),
        (take(table, token[t] - 100), {"token": (93, 106)}),
        (scatter_add(x[t], Static("rows", cells.X), H), {"rows": (0, 4)}),
        (take(table, floor(2 * token[t])), {"token": (-3.5, 3.4375)}),
        (take(table, take(Param("map", 3, trainable=False), token[t])), {"map": (-7, 6), "token": (-3, 2)}),
        (take(table, floor(tanh(token[t]))), {}),
    ],
    ids=str,
)
def test_what_becomes_an_index_is_drawn_in_range(value, intervals):
    assert sampler_of(cell(value)).indices.intervals == intervals


def test_an_index_in_an_initial_value_that_nothing_reads():
    y = Var("y", H, initial=take(table, Static("first")))
    assert verify(Recurrence(Eq(y[t], W @ x[t]), outputs=[y]), backends=[]).ok


def test_an_index_that_is_never_in_range_is_not_taken_for_agreement():
    report = verify(cells.embedding(), backends=["numpy"], ranges={"token": (7, 9)})
    assert not report.ok and {row.status for row in report.rows} == {Status.NOT_RUN}


def test_a_long_window_is_checked_from_a_carried_state(monkeypatch):
    spec = cell(tanh(W @ take(x[t - 10_000 : t], Input("delay")[t]) + h[t - 1]))
    plant_in_taps(monkeypatch)
    assert "scalar expansion" in failed(spec)


def plant_in_taps(monkeypatch):
    right = adjoint._Cotangents._propagate

    def wrong(self, node, d):
        right(self, node, self.graph.map(1.001 * a, d) if isinstance(node, Tap) else d)

    monkeypatch.setattr(adjoint._Cotangents, "_propagate", wrong)


def test_a_wrong_slope_of_a_window_fails(monkeypatch):
    plant_in_taps(monkeypatch)
    assert failed(cells.autoregression()) >= ORACLES


@pytest.mark.parametrize(
    ("make", "kind"), [(cells.embedding, Gather), (cells.graph, Scatter), (cells.convolution, Gather)]
)
def test_a_slope_that_goes_to_the_wrong_row_fails(make, kind, monkeypatch):
    right = adjoint._Cotangents._transpose

    def wrong(self, node, position, d):
        found = right(self, node, position, d)
        if not isinstance(node, kind | adjoint.Lookup):
            return found
        rows = [self.graph.slice(found, 0, *ends) for ends in [(1, found.shape[0]), (0, 1)]]
        return self.graph.concat(rows, 0)

    monkeypatch.setattr(adjoint._Cotangents, "_transpose", wrong)
    assert failed(make()) >= ORACLES


@pytest.mark.parametrize(("make", "kind"), [(cells.graph, Scatter), (cells.autoregression, Tap)])
def test_a_wrong_tangent_fails_rtrl_alone(make, kind, monkeypatch):
    right = tangent._Tangent._push

    def wrong(self, node, positions):
        return self.graph.map((1.001 if isinstance(node, kind) else 1) * a, right(self, node, positions))

    monkeypatch.setattr(tangent._Tangent, "_push", wrong)
    assert failed(make()) == {"numpy RTRL"}


@pytest.mark.parametrize("make", [cells.fast_weights, cells.nested_gradient])
def test_an_inner_gradient_with_the_right_value_and_no_slope_fails(make, monkeypatch):
    right = equations.inner_gradient

    def wrong(graph, *arguments):
        gradient = right(graph, *arguments)
        return graph.map(Surrogate(a, 0), gradient)

    monkeypatch.setattr(equations, "inner_gradient", wrong)
    assert failed(make()) >= ORACLES


@pytest.mark.parametrize(("dtype", "least", "most"), [("float64", 0, 1e-13), ("float32", 1e-9, 1e-4)])
def test_measuring_the_rounding_leaves_a_maximum_equal_to_its_element(dtype, least, most):
    spec = cell(amax(Param("A", H, H) * total(x[t]) + h[t - 1], axis=0) / 2)
    moved = rounding(next(sampler_of(spec).trials(PLAIN)), dtype, whole_result, 0)
    assert least < moved["gradient of A"] < most
