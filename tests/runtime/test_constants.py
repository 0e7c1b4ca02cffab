"""A spec's constants reach every way of running it, and indices may be given as integers."""

import pickle

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, InputError, Param, Recurrence, Static, Var, arange, constant, one_hot, t, take
from tests.support.calls import Caller, assert_close

MATRIX, START = np.arange(9).reshape(3, 3) / 9 - 0.4, np.array([0.5, -1, 2])


def cell(matrix, start):
    w = Param("w", 3)
    h = Var("h", 3, initial=start * w)
    return Recurrence(Eq(h[t], tanh(matrix @ h[t - 1] + w * Input("x", 3)[t])), outputs=[h], name="cell")


def with_frozen_params():
    return cell(Param("A", 3, 3, init=MATRIX, trainable=False), Param("s", 3, init=START, trainable=False))


def test_a_constant_acts_as_a_frozen_param_that_no_one_gives(backend):
    fixed, frozen = (
        Caller(backend, cell(constant(MATRIX), constant(START))),
        Caller(backend, with_frozen_params()),
    )
    params, inputs, resets = frozen.init(), frozen.draw(5, 2), np.arange(10).reshape(5, 2) == 5
    assert list(fixed.init()) == ["w"]
    own, expected = {"w": params["w"]}, frozen.differentiate(params, inputs, resets=resets)
    assert_close(fixed.differentiate(own, inputs, resets=resets), expected, 1e-12)

    online = fixed.net.rtrl(2)
    online.advance(fixed.put(own), fixed.put(inputs))
    state = frozen(params, inputs)["state"]
    found = pickle.loads(pickle.dumps(online)).gradient({}, fixed.put(state))
    assert_close(fixed.get(found), frozen.vjp(params, inputs)[1]({}, state)["d_params"], 1e-10)


def indexed():
    y, order, first = Var("y", 3), Param("order", 3, init=[2, 0, 1], trainable=False), Static("first", 3)
    picked = take(take(take(Param("w", 3), order), first), Input("i", 3)[t - 1])
    return Recurrence(Eq(y[t], picked + one_hot(Input("j", 3)[t], 3)[0]), outputs=[y])


def test_indices_may_be_integers_and_are_never_taken_for_symbols():
    net, rng = srngen.compile(indexed(), backend="numpy"), np.random.default_rng(0)
    params = {"w": np.array([10, 20, 30.0]), "order": np.array([2, 0, 1], "int16")}
    inputs = {
        "first": rng.integers(3, size=(3, 3)),
        **{name: rng.integers(3, size=(4, 3, 3)) for name in "ij"},
    }
    table = params["w"][params["order"]][inputs["first"]]
    expected = np.take_along_axis(table[None], inputs["i"][:-1], -1) + np.eye(3)[inputs["j"][1:, :, 0]]
    np.testing.assert_array_equal(net(params, inputs)[0]["y"][1:], expected)
    for name, array in inputs.items():
        with pytest.raises(InputError, match=rf"inputs\['{name}'\] has shape"):
            net(params, inputs | {name: array[..., 0]})


def test_a_one_hot_vector_from_which_an_index_is_computed_may_come_as_symbols():
    y = Var("y")
    spec = Recurrence(Eq(y[t], take(constant(START), Input("x", 3)[t] @ arange(3))), outputs=[y])
    found = srngen.compile(spec, backend="numpy")({}, {"x": np.array([[2, 0]])})[0]["y"]
    assert found.tolist() == [[START[2], START[0]]]
