"""`Network.jvp`, against a recurrence whose tangents can be written down."""

import numpy as np
import pytest
from sympy import Eq

import srngen
from srngen import Input, InputError, Param, Recurrence, Var, t
from tests.support.calls import assert_close

T, B = 4, 3
x, h = Input("x", 2), Var("h", 2, initial=Param("start", 2))
SPEC = Recurrence(Eq(h[t], Param("decay", 2, trainable=False) * h[t - 1] + Param("w", 2) * x[t]), outputs=[h])
rng = np.random.default_rng(0)
PARAMS, D_PARAMS = ({name: rng.normal(size=2) for name in SPEC.params} for _ in range(2))
X, D_X = rng.normal(size=(2, T, B, 2))
H, D_H = rng.normal(size=(2, B, 2))


@pytest.fixture(scope="module")
def net():
    return srngen.compile(SPEC, backend="numpy", dtype="float64")


def by_hand(h, d_h, x=X, d_x=0 * X, w=PARAMS["w"], d_w=0):
    steps = []
    for now, d_now in zip(x, d_x, strict=True):
        h, d_h = PARAMS["decay"] * h + w * now, PARAMS["decay"] * d_h + d_w * now + w * d_now
        steps.append((h, d_h))
    outputs, d_outputs = np.array(steps).swapaxes(0, 1)
    return [{"h": each} for each in (outputs, h, d_outputs, d_h)]


def assert_same(found, expected):
    assert_close(dict(enumerate(found)), dict(enumerate(expected)), 1e-13)


def test_every_tangent_at_once_but_that_of_a_frozen_param(backend):
    net = backend.compile(SPEC, dtype="float64")
    arrays = [backend.put(each) for each in (PARAMS, {"x": X}, D_PARAMS, {"x": D_X})]
    found = net.jvp(*arrays[:2], d_params=arrays[2], d_inputs=arrays[3])
    assert_same(
        map(backend.get, found), by_hand(PARAMS["start"], D_PARAMS["start"], d_x=D_X, d_w=D_PARAMS["w"])
    )


def test_a_tangent_that_is_left_out_or_none_is_zero(net):
    assert_same(net.jvp(PARAMS, {"x": X}), by_hand(PARAMS["start"], 0))
    found = net.jvp(PARAMS, {"x": X}, d_params={"w": None}, d_inputs={"x": D_X}, d_state={"h": None})
    assert_same(found, by_hand(PARAMS["start"], 0, d_x=D_X))


def test_a_given_state_takes_the_place_of_the_learned_start(net):
    state, d_state = {"h": H.copy()}, {"h": D_H.copy()}
    found = net.jvp(PARAMS, {"x": X}, state, d_params={"start": D_PARAMS["start"]}, d_state=d_state)
    assert_same(found, by_hand(H, D_H))
    assert np.array_equal(state["h"], H) and np.array_equal(d_state["h"], D_H)


def test_with_no_state_its_tangent_adds_to_that_of_the_learned_start(net):
    for _ in range(2):
        found = net.jvp(PARAMS, {"x": X}, d_params={"start": D_PARAMS["start"]}, d_state={"h": D_H})
        assert_same(found, by_hand(PARAMS["start"], D_PARAMS["start"] + D_H))
        assert_same(net.jvp(PARAMS, {"x": X}, d_state={"h": D_H}), by_hand(PARAMS["start"], D_H))


def test_symbols_serve_as_inputs_and_have_no_tangent(net):
    symbols = np.arange(T * B).reshape(T, B) % 2
    found = net.jvp(PARAMS, {"x": symbols}, d_params={"w": D_PARAMS["w"]})
    assert_same(found, by_hand(PARAMS["start"], 0, x=np.eye(2)[symbols], d_w=D_PARAMS["w"]))
    for tangent in D_X, D_X[..., 0]:
        with pytest.raises(InputError, match="x is given as symbols"):
            net.jvp(PARAMS, {"x": symbols}, d_inputs={"x": tangent})


@pytest.mark.parametrize("w", [H, np.broadcast_to(H[0], H.shape)], ids=["own", "repeated"])
def test_a_param_of_each_sequence_has_a_tangent_for_each(w):
    net = srngen.compile(SPEC, backend="numpy", dtype="float64", per_sequence=["w"])
    found = net.jvp(PARAMS | {"w": w}, {"x": X}, d_params={"w": D_H, "start": D_PARAMS["start"]})
    assert_same(found, by_hand(PARAMS["start"], D_PARAMS["start"], w=w, d_w=D_H))
    with pytest.raises(InputError, match=r"d_params\['w'\] has shape \(2,\)"):
        net.jvp(PARAMS | {"w": w}, {"x": X}, d_params={"w": D_H[0]})


@pytest.mark.parametrize(
    ("tangents", "message"),
    [
        ({"d_params": {"x": D_X}}, "d_params has the unknown name 'x'"),
        ({"d_inputs": {"w": D_H[0]}}, "d_inputs has the unknown name 'w'"),
        ({"d_state": {"c": D_H}}, "d_state has the unknown name 'c'"),
        ({"d_params": [D_H[0]]}, "d_params must be a dict"),
        ({"d_inputs": {"x": D_X[1:]}}, r"d_inputs\['x'\] has shape \(3, 3, 2\)"),
        ({"d_state": {"h": D_H[0]}}, r"d_state\['h'\] has shape \(2,\)"),
    ],
)
def test_a_wrong_tangent_is_named(net, tangents, message):
    with pytest.raises(InputError, match=message):
        net.jvp(PARAMS, {"x": X}, **tangents)
