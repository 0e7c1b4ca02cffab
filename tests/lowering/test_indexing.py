"""Gathers and windows that random recurrences once got wrong, and long filters."""

import numpy as np
import pytest
from sympy import Eq, Piecewise, Xor

from srngen import Input, Param, Recurrence, Var, t, take, total, zeros
from srngen.backends.numpy import NumpyBackend
from srngen.ir.nodes import Map
from srngen.pipeline import Variant, lower_variant, make_module
from srngen.schedule import plan
from tests.support.calls import assert_close

x, at = Input("x", 2), Input("at")


@pytest.mark.sweep
@pytest.mark.parametrize("windowed", [False, True])
def test_an_index_that_is_repeated_gives_as_many_rows(backend, windowed):
    y = Var("y")
    value = total(take(x[t - 2 : t] if windowed else x[t], at[t] + zeros(3)), axis=None)
    net = backend.compile(Recurrence(Eq(y[t], value), outputs=[y]), dtype="float64")
    given = {"x": np.arange(1.0, 7).reshape(3, 1, 2), "at": np.ones((3, 1))}
    expected = [0, 9, 21] if windowed else [6, 12, 18]
    assert backend.get(net({}, backend.put(given))[0])["y"].ravel().tolist() == expected


def test_a_window_forgets_at_a_reset_and_stands_still_past_a_length(backend):
    h, rng = Var("h", 2, initial=0.5), np.random.default_rng(0)
    w = Param("w", 4, 1)
    spec = Recurrence(
        Eq(h[t], total(w * h[t - 4 : t], axis=0) + total(x[t - 2 : t + 1], axis=0)), outputs=[h]
    )
    weights, inputs = rng.normal(size=(4, 1)), rng.normal(size=(9, 3, 2))
    lengths, resets = np.array([9, 6, 2]), np.arange(9)[:, None] == [7, 3, 5]
    expected, final = np.zeros((9, 3, 2)), {"h": np.zeros((4, 3, 2)), "x": np.zeros((2, 3, 2))}
    for row, length in enumerate(lengths):
        for step in range(length):
            if step == 0 or resets[step, row]:
                hs, xs = [np.full(2, 0.5)] * 4, [np.zeros(2)] * 2
            xs.append(inputs[step, row])
            hs.append(sum(weights * hs[-4:]) + sum(xs[-3:]))
            expected[step, row], final["h"][:, row], final["x"][:, row] = hs[-1], hs[-4:], xs[-2:]
    net = backend.compile(spec, dtype="float64")
    outputs, state = net(backend.put({"w": weights}), backend.put({"x": inputs}), None, lengths, resets)
    assert_close(backend.get(outputs), {"h": expected}, 1e-12)
    assert_close(backend.get(state), final, 1e-12)


def test_a_filter_of_many_lags_takes_work_in_proportion(monkeypatch):
    y, w, asked = Var("y", 2), Param("w", 200, 2), []
    spec = Recurrence(Eq(y[t], sum(w[k] * x[t - k] for k in range(200))), outputs=[y])
    lowered, wanted = lower_variant(spec, {}, Variant())
    assert max(len(node.operands) for node in lowered.step.nodes if isinstance(node, Map)) <= 16
    leaves_loop = plan._leaves_loop
    monkeypatch.setattr(plan, "_leaves_loop", lambda *given: asked.append(given) or leaves_loop(*given))
    module = make_module(lowered.step, lowered.declared, wanted, NumpyBackend.capabilities, "filter")
    assert 0 < len(asked) <= sum(len(entry.program.nodes) for entry in module.entry_points.values())


@pytest.mark.sweep
def test_a_condition_on_a_selection_discards_an_index_out_of_range_too(backend):
    """SymPy turns such a condition into an ITE."""
    y, z, taken = Var("y"), Var("z"), take(x[t], at[t])
    safe = Piecewise((taken, taken < 1000), (0.5, True))
    either = Xor(taken < 1000, at[t] > 0)
    equations = (
        Eq(y[t], Piecewise((2 * safe, safe > 0.4), (-1, True))),
        Eq(z[t], Piecewise((1, either), (0, True))),
    )
    net = backend.compile(Recurrence(*equations, outputs=[y, z]), dtype="float64")
    given = {"x": np.tile([0.25, 3.0], (3, 1, 1)), "at": np.arange(3.0)[:, None]}
    outputs = backend.get(net({}, backend.put(given))[0])
    assert outputs["y"].ravel().tolist() == [-1, 6, 1] and outputs["z"].ravel().tolist() == [1, 0, 1]
