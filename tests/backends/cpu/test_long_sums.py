"""Gradients that the cpu backend sums over many steps keep their digits in float32."""

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, Static, Var, t
from tests.support.calls import assert_close


@pytest.mark.parametrize(("T", "B"), [(1, 1), (256, 1), (700, 70), (50_000, 2), (2, 50_000)])
def test_statics_and_looked_up_rows(T, B):
    x, plan, task, h = Input("x", 3), Static("plan", 5), Static("task", 2), Var("h", 5)
    drive = Param("W", 5, 3) @ x[t] + Param("P", 5, 2) @ task + (Param("U", 5, 5) @ h[t - 1] + plan) / 4
    spec = Recurrence(Eq(h[t], tanh(drive)), outputs=[h])
    inputs = {"x": np.zeros((T, B), int), "plan": np.ones((B, 5)), "task": np.ones(B, int)}
    inputs["x"][::7] = 2

    def gradients(backend, dtype):
        net = srngen.compile(spec, backend=backend, dtype=dtype)
        grads = net.vjp(net.init(), inputs)[2]({"h": np.ones((T, B, 5))})
        return grads.params | grads.inputs

    assert_close(gradients("cpu", "float32"), gradients("numpy", "float64"), 1e-5)


def test_more_busy_rows_than_there_are_totals():
    symbols = np.random.default_rng(0).integers(300, size=(600, 300))
    y = Var("y", 3)
    net = srngen.compile(
        Recurrence(Eq(y[t], Param("W", 3, 300) @ Input("x", 300)[t]), outputs=[y]), None, "cpu"
    )
    grads = net.vjp(net.init(), {"x": symbols})[2]({"y": np.ones((600, 300, 3))})
    assert (grads.params["W"] == np.bincount(symbols.ravel())).all()
