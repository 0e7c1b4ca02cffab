"""`outputs=` chooses what a call returns, and with none a call's memory does not grow with its length."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, InputError, Param, Recurrence, Var, t
from srngen.learn import load_weights, save_weights
from tests.support.calls import Caller, assert_close, assert_same, normal, shapes_of

x, h, y, W = Input("x", 2), Var("h", 2), Var("y", 2), Param("W", 2, 2)
DRIVEN = Recurrence(Eq(h[t], tanh(W @ x[t] + h[t - 3] / 2)), Eq(y[t], 2 * h[t]), outputs=[y], name="driven")
FREE = Recurrence(Eq(h[t], tanh(W @ h[t - 1] + 1)), outputs=[])


def test_any_vars_can_be_returned():
    net = srngen.compile(DRIVEN, backend="numpy", outputs=["h", "y"])
    outputs, _ = net(net.init(), {"x": np.ones((4, 1, 2))})
    assert list(outputs) == ["h", "y"] and outputs["h"].all()
    assert_same(outputs["y"], 2 * outputs["h"])
    with pytest.raises(InputError, match="no Var 'x'"):
        srngen.compile(DRIVEN, outputs=["x"])


@pytest.mark.parametrize("masked", [False, True])
def test_with_none_the_state_and_its_gradients_stay_the_same(backend, masked):
    full, bare = Caller(backend, DRIVEN), Caller(backend, DRIVEN, outputs=[])
    params, inputs = full.init(), full.draw(6, 3)
    masks = {"lengths": np.array([6, 0, 4]), "resets": np.arange(18).reshape(6, 3) % 7 == 3} if masked else {}
    (expected, by_full), (found, by_bare) = (each.vjp(params, inputs, **masks) for each in (full, bare))
    assert found["outputs"] == {}
    assert_close(found["state"], expected["state"], 1e-12)
    assert_close(bare(params, inputs, **masks), found, 1e-12)
    d_state = normal(shapes_of(found["state"]), 0)
    gradients = by_full({}, d_state)
    assert_close(by_bare({}, d_state), gradients, 1e-12)

    online = bare.net.rtrl(3)
    assert online.advance(bare.put(params), bare.put(inputs), **backend.put(masks)) == {}
    assert_close(bare.get(online.gradient({}, bare.put(d_state))), gradients["d_params"], 1e-10)


def test_a_network_may_have_neither_outputs_nor_state(backend):
    net = Caller(backend, Recurrence(Eq(y[t], W @ x[t]), outputs=[]))
    found, gradients = net.vjp(net.init(), net.draw(3, 2))
    assert found == net(net.init(), net.draw(3, 2)) == {"outputs": {}, "state": {}}
    assert not gradients()["d_params"]["W"].any()


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_long_call_with_none_ends_as_one_with_outputs_does(backend):
    steps, rng = 9000, np.random.default_rng(0)
    full, bare = (srngen.compile(DRIVEN, backend=backend, outputs=each) for each in (None, []))
    symbols, resets = rng.integers(2, size=(steps, 4)), rng.random((steps, 4)) < 0.2
    symbols[1024:, 0] = -1
    call = full.init(), {"x": symbols}, None, np.array([1024, steps, 0, 8193], "uint16"), resets.astype(int)
    assert_close(bare(*call)[1], full(*call)[1], 1e-6)
    symbols[8000, 1] = 2
    with pytest.raises(InputError, match=r"symbol 2 at \(8000, 1\)"):
        bare(*call)


def peak_of(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def call_of(kind, steps):
    if kind == "free":
        return {"steps": steps}
    inputs = {"x": np.ones((steps, 1), int) if kind == "symbols" else np.ones((steps, 1, 2), "float32")}
    if kind == "converted":
        return {"inputs": {"x": inputs["x"].astype(float)}}
    masks = {"lengths": [steps - 1], "resets": np.zeros((steps, 1), bool)}
    return {"inputs": inputs} | (masks if kind != "plain" else {})


@pytest.mark.parametrize("kind", ["free", "plain", "masked", "converted", "symbols"])
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_inference_with_none_allocates_nothing_that_grows(backend, kind, exhaustive):
    net = srngen.compile(FREE if kind == "free" else DRIVEN, backend=backend, outputs=[])
    # A Python loop of a million traced steps takes too long for every run.
    lengths = (100_000, 1_000_000) if backend == "cpu" or exhaustive else (9000, 14_000)
    _, short, long = (peak_of(net, net.init(), **call_of(kind, steps)) for steps in (2, *lengths))
    assert long <= short + 16_000 and long < 400_000


@pytest.mark.parametrize("kind", ["free", "masked"])
def test_training_with_none_allocates_only_its_tape_and_the_inputs_gradients(kind):
    net = srngen.compile(FREE if kind == "free" else DRIVEN, backend="cpu", outputs=[])

    def train(**call):
        _, state, pullback = net.vjp(net.init(), **call)
        pullback({}, state)

    _, short, long = (peak_of(train, **call_of(kind, steps)) for steps in (2, 500_000, 1_000_000))
    # For each step: h on the tape; and then the tape's copy of x and its three flags, and the gradient of x.
    floats = 2 if kind == "free" else 2 + 2 + 3 + 2
    assert long - short <= 500_000 * 4 * floats * 1.05


@pytest.mark.parametrize("saved", [None, [], ["h"]])
def test_the_choice_survives_pickling_and_is_no_matter_to_a_weights_file(tmp_path, saved):
    net = pickle.loads(pickle.dumps(srngen.compile(DRIVEN, backend="numpy", outputs=saved)))
    assert list(net(net.init(), {"x": np.ones((1, 1, 2))})[0]) == (["y"] if saved is None else saved)
    save_weights(path := tmp_path / "weights.safetensors", net, net.init())
    for outputs in None, [], ["h", "y"]:
        assert_same(load_weights(path, srngen.compile(DRIVEN, outputs=outputs)), net.init())
    edited = Recurrence(Eq(h[t], tanh(W @ x[t] + h[t - 3])), Eq(y[t], 2 * h[t]), outputs=[], name="driven")
    with pytest.raises(InputError, match="other values"):
        load_weights(path, srngen.compile(edited))
