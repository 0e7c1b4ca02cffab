"""A call's arrays are read as what they are, and a pullback does not depend on them staying so."""

import numpy as np
import pytest
from sympy import Eq, Heaviside, Max, Min, Piecewise, floor, log, sign, tanh

import srngen
from srngen import Input, InputError, Param, Recurrence, Static, Var, t
from srngen.runtime import budget
from srngen.runtime.needs import Segmentation
from srngen.verify import verify
from tests.support.calls import Caller, assert_close, assert_same, cotangents

T, B = 6, 3


def cell():
    """Its gradients need the Input, a Static in the step, and a Static in the initial value alone."""
    x, gain, plan = Input("x", 3), Static("gain", 2), Static("plan", 2)
    h = Var("h", 2, initial=tanh(Param("V", 2, 2) @ plan))
    step = tanh(Param("W", 2, 3) @ x[t] + gain * (Param("U", 2, 2) @ h[t - 2]))
    return Recurrence(Eq(h[t], step), outputs=[h])


def masks():
    return {"lengths": np.array([6, 0, 4]), "resets": np.arange(T)[:, None] == [2, 0, 3]}


def spoil(*groups):
    for group in groups:
        for array in group.values():
            array[...] = array * 0 + 1 if array.dtype.kind != "b" else ~array


@pytest.mark.parametrize(
    "segmentation", [None, Segmentation(4, B), Segmentation(4, 2, recompute=True)], ids=str
)
@pytest.mark.parametrize("carried", [False, True])
def test_a_pullback_is_right_after_all_that_its_call_saw_is_refilled(
    backend, monkeypatch, segmentation, carried
):
    run = Caller(backend, cell())
    params, inputs, options = run.init(), run.draw(T, B), masks()
    state = run(params, inputs, **options)["state"] if carried else None
    expected = run.differentiate(params, inputs, state=state, **options)
    given = [run.put(each) for each in cotangents(expected["outputs"], expected["state"])]
    if segmentation:
        *_, runner = run.net._runners.values()
        runner.budget._within_limit.cache_clear()
        monkeypatch.setattr(budget.Budget, "_choices", lambda *_: [segmentation])

    params, inputs, options, state = map(run.put, (params, inputs, options, state))
    outputs, final, pullback = run.net.vjp(params, inputs, state, **options)
    spoil(params, inputs, options, state or {}, outputs, final)
    for part, found in pullback(*given)._asdict().items():
        assert_close(run.get(found), expected[f"d_{part}"], 1e-12)


class Holder:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [Holder, memoryview, np.ma.array, lambda x: x.view(np.recarray)])
def test_an_array_behind_another_object_is_kept_too(wrap):
    net = srngen.compile("elman", backend="numpy", dtype="float64")
    x = np.random.default_rng(0).standard_normal((T, B, *net.shapes["x"]))
    outputs, _, pullback = net.vjp(net.init(), {"x": wrap(x)})
    expected = pullback(outputs).params
    x[...] = 0
    assert_same(pullback(outputs).params, expected)


def test_only_what_the_backward_pass_reads_is_copied_and_only_once():
    net = srngen.compile("elman", backend="numpy")

    def kept(dtype, wrt):
        x = np.ones((T, B, *net.shapes["x"]), dtype)
        call = net.interface.check(backend := net.backend_for()[0], net.init(), {"x": x})
        call.borrowed = True
        return list(net.runner(backend, call, wrt).forward(call)[2].inputs)

    assert kept("float32", None) == ["x"]
    assert kept("float64", None) == kept("float32", frozenset({"x"})) == []


@pytest.mark.parametrize("steps", [1, T])
def test_rtrl_is_right_after_all_that_it_saw_is_refilled(backend, steps):
    run, found = Caller(backend, cell()), []
    for refilled in False, True:
        params, inputs = run.put(run.init()), run.put(run.draw(steps, B))
        options = run.put({"lengths": np.array([steps, 0, 1]), "resets": masks()["resets"][:steps]})
        online = run.net.rtrl(B)
        online.advance(params, inputs, **options)
        state = online.state
        outputs = online.advance(params, inputs, **options)
        if refilled:
            spoil(params, inputs, options, state, outputs, online.state)
        found.append(run.get(online.gradient(run.put({"h": np.ones((B, 2))}))))
    assert_same(*found)


@pytest.mark.parametrize("name", ["x", "plan"])
def test_integers_that_lack_an_axis_of_size_one_are_refused(backend, name):
    x, plan, y = Input("x", 1), Static("plan", 1), Var("y", 1)
    run = Caller(backend, Recurrence(Eq(y[t], x[t] + plan), outputs=[y]))
    inputs = {"x": np.zeros((T, B, 1), int), "plan": np.zeros((B, 1), int)}
    assert not run({}, inputs)["outputs"]["y"].any()
    inputs[name] = inputs[name][..., 0]
    with pytest.raises(InputError, match=rf"inputs\['{name}'\] has shape .*; it needs \((T, )?B, 1\)"):
        run({}, inputs)


@pytest.mark.parametrize("value", [0.5, np.nan, 2, -1])
def test_resets_that_are_not_flags_are_refused(backend, value):
    run, resets = Caller(backend, "elman"), np.zeros((T, B), type(value))
    resets[4, 1] = value
    with pytest.raises(InputError, match=rf"resets has {value} at \(4, 1\); it takes booleans"):
        run(run.init(), run.draw(T, B), resets=resets)


def test_resets_may_be_zeros_and_ones_with_anything_in_the_padding(backend):
    run, options = Caller(backend, cell()), masks()
    expected = run(run.init(), run.draw(T, B), **options)
    options["resets"] = options["resets"].astype(float)
    options["resets"][4:, 2] = np.nan
    assert_same(run(run.init(), run.draw(T, B), **options), expected)


@pytest.mark.parametrize("which", ["params", "inputs", "state", "lengths", "resets"])
def test_masked_elements_are_refused(which):
    net = srngen.compile("elman", backend="numpy")
    given = {"params": net.init(), "inputs": {"x": np.ones((T, B, *net.shapes["x"]))}, **masks()}
    given["state"] = net(**given)[1]
    holder, name = (given, which) if which in masks() else (given[which], next(iter(given[which])))
    holder[name] = np.ma.array(holder[name], mask=True)
    with pytest.raises(InputError, match=rf"^{which}.* has masked elements"):
        net(**given)


def test_a_nan_passes_through_all_but_a_condition(backend):
    v = Input("x")[t]
    passing = [sign(v), Heaviside(v), floor(v), Max(v, 0), Min(v, 0), Piecewise((0, v > 0), (v, True))]
    values = [*passing, Piecewise((log(v), v > 0), (0, True)), v ** Param("p", init=0)]
    ys = [Var(f"y{number}") for number in range(len(values))]
    run = Caller(backend, Recurrence(*(Eq(y[t], x) for y, x in zip(ys, values, strict=True)), outputs=ys))
    outputs = run(run.init(), {"x": np.full((1, 1), np.nan)})["outputs"]
    np.testing.assert_equal([outputs[y.name].item() for y in ys], [np.nan] * len(passing) + [0, 1])


@pytest.mark.parametrize("wrt", [3, [["x"]], [3, "q"]])
def test_wrt_must_be_names(wrt):
    net = srngen.compile("elman", backend="numpy")
    with pytest.raises(InputError, match=r"^wrt "):
        net.vjp(net.init(), {"x": np.ones((T, B, *net.shapes["x"]))}, wrt=wrt)


def test_verify_gives_no_symbols_to_a_vector_of_one_element():
    assert verify("elman", sizes={"X": 1, "H": 2, "Y": 1}, backends=["numpy"]).ok
