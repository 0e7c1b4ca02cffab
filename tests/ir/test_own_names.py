"""Whatever a spec calls its arrays, none is taken for one that srngen adds."""

import numpy as np
import pytest
from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Static, Var, t
from tests.support.calls import Caller, assert_close, normal

T, B = 5, 3
PLAIN = ("x", "u", "plan", "h", "g", "W", "U")


def cell(names):
    x, u, plan = Input(names[0]), Input(names[1], 2), Static(names[2], 2)
    h, g = Var(names[3], 2, initial=plan), Var(names[4], 2)
    W, U = Param(names[5], 2, 2), Param(names[6], 2, 2)
    return Recurrence(
        Eq(h[t], tanh(W @ u[t] + x[t] * g[t - 1])),
        Eq(g[t], tanh(U @ h[t - 2] + plan)),
        outputs=[h],
    )


def results(backend, names, rtrl):
    """By the plain names."""
    run, plain = Caller(backend, cell(names)), dict(zip(names, PLAIN, strict=True))

    def drawn(shapes, seed):
        values = normal({plain[name]: shape for name, shape in shapes.items()}, seed)
        return run.put({name: values[plain[name]] for name in shapes})

    params = drawn(run.net.interface.params, 0)
    inputs = drawn({name: x.shape for name, x in run.draw(T, B).items()}, 1)
    masks = {"lengths": [5, 0, 3], "resets": np.arange(T)[:, None] == [1, 0, 9]}
    if rtrl:
        online = run.net.rtrl(B)
        groups = [online.advance(params, inputs, **masks), online.state, online.gradient({}, online.state)]
    else:
        outputs, state, pullback = run.net.vjp(params, inputs, **masks)
        groups = [outputs, state, *pullback(outputs, state)]
    return {i: {plain[name]: x for name, x in run.get(group).items()} for i, group in enumerate(groups)}


@pytest.mark.parametrize(
    "names",
    [
        ("<live>", "<reset 2>", "<reset 1>", "h", "g", "W", "U"),
        pytest.param(
            ("<reset 1>", "<<live>", "<live>", "h", "h history", "tape", "state"), marks=pytest.mark.sweep
        ),
    ],
)
def test_the_flags_of_lengths_and_resets(backend, names):
    assert_close(results(backend, names, False), results(backend, PLAIN, False), 1e-12)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "names",
    [
        ("<d U / d U>", "u", "<d W / d W>", "h", "<d h / d W>", "W", "U"),
        ("<d U / d <U>>", "u", "<d W / d <W>>", "h", "<d h / d <W>>", "W", "U"),
        ("x", "u", "plan", "a", "a / d b", "c", "b / d c"),
    ],
)
def test_the_seeds_and_tangents_of_rtrl(backend, names):
    assert_close(results(backend, names, True), results(backend, PLAIN, True), 1e-12)


def test_the_entries_of_the_tape(backend):
    def gradients(names):
        x, h = Input("x", 2), Var("h", 2)
        value = h[t - 1] + x[t]
        for number, name in enumerate(names):
            value = Param(name, 2, 2, init=[[0.5, number], [-1, 0.25]]) @ value
        run = Caller(backend, Recurrence(Eq(h[t], tanh(value)), outputs=[h]))
        found = run.differentiate(run.init(), run.draw(T, B))["d_params"]
        return np.stack([found[name] for name in names])

    assert_close(gradients(["h history", "h history 2"]), gradients(["V", "W"]), 1e-12)
