"""The analysis of axes, against which elements of a state a change to one of them really reaches."""

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, Var, amax, concat, einsum, reshape, t, total, transpose
from srngen.ir.axes import Axes
from srngen.pipeline import Variant, lower_variant

x, S, W = Input("x", 4), Var("S", 4, 4), Param("W", 4, 4)
old = S[t - 1]
UPDATES = {
    "map": (tanh(old) * W, [0, 1]),
    "product": (W @ old, [1]),
    "broadcast sum": (old * total(old, axis=1, keepdims=True), [0]),
    "maximum": (old + amax(old, axis=0), [1]),
    "transposed": (old + transpose(old), []),
    "transposed twice": (transpose(W * transpose(old)), [0, 1]),
    "shifted": (concat([x[t][None, :], old[:-1]], axis=0), [1]),
    "reversed": (old[:, ::-1], [0]),
    "reshaped": (reshape(tanh(reshape(old, (4, 2, 2))), (4, 4)) + old, [0]),
    "second lag": (old + W @ S[t - 2], [1]),
    "delta rule": (old - einsum("i,j->ij", old @ x[t], x[t]), [0]),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_change_stays_within_its_unit_of_an_independent_axis(name):
    update, expected = UPDATES[name]
    spec = Recurrence(Eq(S[t], update + x[t]), outputs=[S])
    step = lower_variant(spec, spec.sizes({}), Variant())[0].step
    axes, delay = Axes(step, step.cycles), next(x for x in step.feeds if x.shape == (4, 4))
    assert [axis for axis in range(2) if axes.reach(delay, axis).independent] == expected

    net, rng = srngen.compile(spec, backend="numpy", dtype="float64"), np.random.default_rng(0)
    params, inputs = net.init(), {"x": rng.normal(size=(3, 1, 4))}
    _, state = net(params, inputs)
    change = np.zeros((4, 4))
    change[0, 1] = 1e3
    changed = {key: value + change * (key == "S") for key, value in state.items()}
    moved = (net(params, inputs, changed)[0]["S"] != net(params, inputs, state)[0]["S"]).any((0, 1))
    assert all(set(np.nonzero(moved)[axis]) == {axis} for axis in expected)


def test_a_sum_that_nothing_reads_leaves_its_axis_independent():
    o = Var("o", 4)
    spec = Recurrence(Eq(S[t], old * x[t]), Eq(o[t], x[t] @ S[t]), outputs=[o])
    step = lower_variant(spec, spec.sizes({}), Variant())[0].step
    (delay,), (output,) = step.feeds, step.results.values()
    rows, columns = (Axes(step, [*step.cycles, output]).reach(delay, axis) for axis in range(2))
    assert rows.independent and rows.sums == {output} and output not in rows.positions
    assert columns.independent and not columns.sums and columns.positions[output] == 0
