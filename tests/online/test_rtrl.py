"""RTRL against backpropagation through time, and against Giles's formula."""

import tracemalloc

import numpy as np
import pytest
from sympy import Abs, Eq, tanh

import srngen
from srngen import Input, InputError, Param, Recurrence, Static, Var, concat, dims, sigmoid, split, t
from srngen.language.loading import bundled
from tests.support.online import assert_close, assert_equals_bptt, noise

X, H = dims(X=3, H=4)
x, h = Input("x", X), Var("h", H)
SMALL = {"X": 3, "H": 4, "Y": 2, "N": 2, "D": 3}


def compiled(backend, spec, **options):
    sizes = {name: SMALL.get(name, size) for name, size in srngen.load(spec).sizes(None).items()}
    return backend.compile(spec, **{"sizes": sizes, "dtype": "float64", **options})


@pytest.mark.parametrize(
    "name",
    [
        x if x in ("giles", "indrnn", "jordan") else pytest.param(x, marks=pytest.mark.sweep)
        for x in bundled()
    ],
)
def test_bundled_specs(backend, name):
    assert_equals_bptt(backend, compiled(backend, name), chunks=[3, 1, 0, 2])


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["narx", "dag_rnn", "slstm", "jordan_plan", "pollack"])
def test_lengths_and_resets(backend, name):
    resets = np.zeros((7, 3), bool)
    resets[2, 0] = resets[3, 2] = resets[6, 0] = True
    assert_equals_bptt(backend, compiled(backend, name), [1, 4, 2], np.array([7, 0, 4]), resets)


def shaped_weights():
    W, U, stacked = Param("W", H, X), Param("U", H, H), Param("stacked", 3 * H, X)
    forget, write, read = split(stacked @ x[t], 3)
    y, upper = Var("y", H), Var("upper", H)
    learned = Var("h", H, initial=tanh(Param("h0", H) + Param("V", H, X) @ Static("plan", X)))
    return {
        "stacked gates": [Eq(h[t], sigmoid(forget) * h[t - 1] + write), Eq(y[t], read * h[t])],
        "transposed": [Eq(h[t], tanh(x[t] @ Param("W", X, H) + h[t - 1])), Eq(y[t], h[t])],
        "concat": [Eq(h[t], tanh(Param("W", H, X + H) @ concat(x[t], h[t - 1]))), Eq(y[t], h[t])],
        "derived": [Eq(h[t], tanh(W @ x[t] + srngen.matmul(Abs(U) - U.T, h[t - 1]))), Eq(y[t], h[t])],
        "scalar": [Eq(h[t], Param("leak") * h[t - 1] + tanh(W @ x[t])), Eq(y[t], U @ h[t])],
        "learned start": [Eq(learned[t], learned[t - 2] * tanh(W @ x[t])), Eq(y[t], learned[t])],
        "two layers": [
            Eq(h[t], tanh(W @ x[t] + Param("u", H) * h[t - 1])),
            Eq(upper[t], tanh(Param("V", H, H) @ h[t] + U @ upper[t - 1])),
            Eq(y[t], upper[t]),
        ],
    }


def shaped(name):
    equations = shaped_weights()[name]
    return Recurrence(*equations, outputs=[Var("y", H)])


@pytest.mark.parametrize(
    "name", [x if x == "two layers" else pytest.param(x, marks=pytest.mark.sweep) for x in shaped_weights()]
)
def test_ways_to_use_a_weight(backend, name):
    resets = np.arange(5)[:, None] == [9, 2, 4]
    assert_equals_bptt(backend, compiled(backend, shaped(name)), [2, 3], resets=resets)


@pytest.mark.parametrize("one_hot", [False, True])
def test_giles_formula_with_weights_that_change(backend, one_hot):
    net, rng = compiled(backend, "giles"), np.random.default_rng(1)
    params, online = net.init(), net.rtrl(batch=1)
    S, P = params["S_0"], np.zeros((4, 4, 4, 3))
    for symbol in rng.integers(3, size=6):
        W, I = params["W"], np.eye(3)[symbol]  # noqa: E741
        new = 1 / (1 + np.exp(-np.einsum("ijk,j,k->i", W, S, I)))
        change = np.einsum("il,m,n->ilmn", np.eye(4), S, I) + np.einsum("ijk,k,jlmn->ilmn", W, I, P)
        S, P = new, (new * (1 - new))[:, None, None, None] * change
        online.advance(backend.put(params), backend.put({"I": np.array([[symbol if one_hot else I]])}))
        assert_close(backend.get(online.gradient(backend.put({"y": np.ones((1, 1))}))), {"W": P[0]})
        W -= 0.5 * P[0]


def test_a_reset_forgets_a_nan_at_once():
    net = srngen.compile("giles", backend="numpy", dtype="float64")
    params, inputs = net.init(), noise(net, np.random.default_rng(0), 3, 1)
    inputs["I"][0] = np.nan
    online, fresh, dy = net.rtrl(), net.rtrl(), {"y": np.ones((1, 1))}
    online.advance(params, inputs, resets=[[False], [False], [True]])
    fresh.advance(params, {"I": inputs["I"][2:]})
    assert_close(online.gradient(dy), fresh.gradient(dy))


@pytest.mark.sweep
def test_a_reset_in_the_padding_keeps_the_sensitivities_of_a_learned_start(backend):
    resets = np.arange(5)[:, None] == [0, 0, 4]
    net = compiled(backend, shaped("learned start"))
    assert_equals_bptt(backend, net, [5], np.array([5, 0, 3]), resets)


def test_a_state_that_is_put_in_is_used():
    net = srngen.compile("elman", backend="numpy", dtype="float64")
    params, rng, online = net.init(), np.random.default_rng(0), net.rtrl(batch=2)
    inputs, dy = noise(net, rng, 3, 2), np.ones((2, *net.shapes["y"]))
    online.state = {"h": rng.standard_normal((2, *net.shapes["h"]))}
    pullback = net.vjp(params, inputs, online.state)[2]
    online.advance(params, inputs)
    assert_close(online.gradient({"y": dy}), pullback({"y": np.stack([0 * dy, 0 * dy, dy])}).params)


@pytest.mark.parametrize(
    ("spec", "sizes", "elements"),
    [
        ("indrnn", {"X": 5, "H": 300}, 300 * (5 + 2)),
        ("slstm", {"X": 5, "N": 30, "D": 3}, 4 * 30 * 3 * 4 * 3 * (5 + 3 + 1)),
        ("elman", {"X": 5, "H": 6, "Y": 100}, 6 * 6 * (5 + 6 + 1)),
        (shaped("stacked gates"), {"X": 5, "H": 300}, 2 * 300 * 5),
        (shaped("transposed"), {"X": 5, "H": 300}, 300 * 5),
    ],
)
def test_only_sensitivities_that_can_be_non_zero_are_kept(spec, sizes, elements):
    assert srngen.compile(spec, sizes, "numpy").rtrl(batch=2).nbytes == 2 * 4 * elements


def test_memory_does_not_grow_with_time():
    net = srngen.compile("elman", {"H": 8}, "numpy")
    params, inputs, online = net.init(), noise(net, np.random.default_rng(0), 2, 2), net.rtrl(batch=2)
    held = []
    tracemalloc.start()
    for step in range(200):
        online.advance(params, inputs, lengths=[2, step == 0])
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[50] + 50_000


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"RTRL at a batch of 64 needs [\d,.]+ GB, and .* is free"):
        srngen.compile("lstm", {"H": 4096}, "numpy").rtrl(batch=64)
    with pytest.raises(InputError, match=r"needs [\d.]+ MB; memory_limit is 1.0 MB"):
        srngen.compile("lstm", backend="numpy", memory_limit=10**6).rtrl()


def test_a_refusal_takes_less_memory_than_the_weights():
    net = srngen.compile("indrnn", {"X": 4096, "H": 2048}, "numpy", memory_limit=10**6)
    tracemalloc.start()
    with pytest.raises(InputError, match="memory_limit is"):
        net.rtrl()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 2048 * 4


def test_mistakes():
    net = srngen.compile("elman", backend="numpy")
    with pytest.raises(InputError, match="positive integer"):
        net.rtrl(batch=0)
    with pytest.raises(InputError, match="call advance first"):
        net.rtrl().gradient({})
    with pytest.raises(InputError, match=r"has shape \(3, 2, 8\); it needs"):
        net.rtrl(batch=4).advance(net.init(), {"x": np.zeros((3, 2, 8))})
