"""What a caller may pass, and may rely on: layouts, extreme sizes, ownership of arrays, repeatability."""

import copy
from concurrent.futures import ThreadPoolExecutor

import jinja2
import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, Var, dims, t
from tests.support.against_oracle import assert_matches
from tests.support.calls import Caller, assert_close, assert_same, cotangents
from tests.support.oracles import ORACLES

SIZES = {"X": 5, "H": 11}
T, B = 7, 3


@pytest.fixture
def run(backend):
    return Caller(backend, "lstm", "float32", sizes=SIZES)


def each(change, arrays):
    return {name: change(x) for name, x in arrays.items()}


def native_problem(run):
    """Params, inputs, a state and two cotangents, as the backend's own arrays of the network's own type."""
    params, inputs = run.init(), run.draw(T, B)
    forward = run(params, inputs)
    arrays = (params, inputs, forward["state"], *cotangents(**forward))
    return [run.put(each(np.float32, part)) for part in arrays]


def native_results(run, params, inputs, state, d_outputs, d_state):
    outputs, final, pullback = run.net.vjp(params, inputs, state=state)
    grads = pullback(d_outputs, d_state)
    return [*run.net(params, inputs, state=state), outputs, final, grads.params, grads.inputs, grads.state]


def snapshot(run, parts):
    return copy.deepcopy(dict(enumerate(map(run.get, parts))))


def overwrite(arrays):
    for x in arrays.values():
        if getattr(x.flags, "writeable", True):
            x[...] = 12345


LAYOUTS = {
    "transposed": lambda x: x.T.copy().T,
    "every other": lambda x: x.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "unaligned": lambda x: x.reshape(-1)[[0, *range(x.size)]][1:].reshape(x.shape),
    "float64": lambda x: x.astype("float64"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_equals_a_contiguous_copy(run, layout):
    problem = native_problem(run)
    found = native_results(run, *(each(LAYOUTS[layout], part) for part in problem))
    assert_same(snapshot(run, found), snapshot(run, native_results(run, *problem)))
    assert {x.dtype for part in found for x in part.values()} == {np.dtype("float32")}
    assert {type(x) for part in found for x in part.values()} == {type(problem[1]["x"])}


def test_expanded_arrays_equal_contiguous_copies(run):
    params, *others = native_problem(run)
    expanded = [each(lambda x: np.broadcast_to(x[:1, :1], x.shape), part) for part in others]
    found = native_results(run, params, *expanded)
    expected = native_results(run, params, *(each(lambda x: x.copy(), part) for part in expanded))
    assert_same(snapshot(run, found), snapshot(run, expected))


@pytest.mark.parametrize("dtype", ["float16", "int32", "bool"])
def test_other_real_inputs_are_cast(run, dtype):
    params, x = run.init(), (run.draw(T, B)["x"] > 0).astype(dtype)
    assert_same(run(params, {"x": x}), run(params, {"x": x.astype("float32")}))


def test_a_call_changes_none_of_its_arguments(run):
    problem = native_problem(run)
    before = snapshot(run, problem)
    native_results(run, *problem)
    assert_same(snapshot(run, problem), before)


def test_no_later_call_changes_a_returned_array(run):
    problem = native_problem(run)
    results = native_results(run, *problem)
    before = snapshot(run, results)
    native_results(run, *(each(lambda x: -x, part) for part in problem))
    assert_same(snapshot(run, results), before)


@pytest.mark.parametrize("steps", [0, 1, T])
def test_returned_arrays_are_read_only_or_safe_to_edit(run, steps):
    params, inputs, state, d_outputs, d_state = native_problem(run)
    inputs, d_outputs = each(lambda x: x[:steps], inputs), each(lambda x: x[:steps], d_outputs)
    outputs, final, pullback = run.net.vjp(params, inputs, state=state)
    grads = pullback(d_outputs, d_state)
    returned = [outputs, final, grads.params, grads.inputs, grads.state]
    everything = [*returned, params, inputs, state, d_outputs, d_state]
    original = snapshot(run, everything)
    for position, arrays in enumerate(returned):
        for name, x in arrays.items():
            expected = snapshot(run, everything)
            overwrite({name: x})
            found = snapshot(run, everything)
            del expected[position][name], found[position][name]
            assert_same(found, expected)
    again = pullback(d_outputs, d_state)
    assert_same(run.get(again.params), original[2])


@pytest.mark.sweep
def test_an_output_that_only_copies_is_not_a_view_of_its_source(backend):
    x, w, echo, twin, weight = Input("x", 3), Param("w", 3), Var("echo", 3), Var("twin", 3), Var("weight", 3)
    spec = Recurrence(Eq(echo[t], x[t]), Eq(twin[t], echo[t]), Eq(weight[t], w), outputs=[echo, twin, weight])
    run = Caller(backend, spec)
    params, inputs, d_echo = run.put(run.init()), run.put(run.draw(T=1, B=1)), run.put(np.ones((1, 1, 3)))
    outputs, _, pullback = run.net.vjp(params, inputs)
    results = [outputs, pullback({"echo": d_echo}).inputs]
    before = snapshot(run, results)
    overwrite(params | inputs | {"d_echo": d_echo})
    assert_same(snapshot(run, results), before)
    overwrite({"echo": outputs["echo"]})
    assert_same(run.get(outputs)["twin"], before[0]["twin"])


def test_a_pullback_can_be_called_again_after_other_calls_and_keeps_its_weights(run):
    params, inputs, state, d_outputs, d_state = native_problem(run)
    expected = native_results(run, params, inputs, state, d_outputs, d_state)[-3:]
    pullback = run.net.vjp(params, inputs, state=state)[2]
    for _ in range(2):
        overwrite(params)
        native_results(run, params, each(lambda x: -x, inputs), state, d_outputs, d_state)
        grads = pullback(d_outputs, d_state)
        assert_same(snapshot(run, [grads.params, grads.inputs, grads.state]), snapshot(run, expected))


def test_weights_changed_in_place_are_used(run):
    params, *others = native_problem(run)
    halved = each(lambda x: x / 2, params)
    expected = snapshot(run, native_results(run, halved, *others))
    native_results(run, params, *others)
    for x in params.values():
        x /= 2
    assert_same(snapshot(run, native_results(run, params, *others)), expected)


def test_a_cotangent_left_out_counts_as_zero(run):
    forward, pullback = run.vjp(run.init(), run.draw(T, B))
    d_outputs, d_state = cotangents(**forward)
    no_outputs, no_state = each(np.zeros_like, d_outputs), each(np.zeros_like, d_state)
    assert_same(pullback(d_outputs), pullback(d_outputs, no_state))
    assert_same(pullback({}, {"c": d_state["c"]}), pullback(no_outputs, no_state | {"c": d_state["c"]}))
    assert_same(pullback({})["d_params"], each(np.zeros_like, run.init()))


@pytest.mark.sweep
def test_wrt_limits_the_gradients(run):
    params, inputs = run.init(), run.draw(T, B)
    full, found = run.differentiate(params, inputs), run.differentiate(params, inputs, wrt=["W_hh"])
    assert_close(found, full | {"d_params": {"W_hh": full["d_params"]["W_hh"]}, "d_inputs": {}}, 1e-6)


@pytest.mark.parametrize("where", ["x", "W_hh", "b_ih"])
def test_a_live_nan_comes_out(run, where):
    params, inputs = run.init(), run.draw(T, B)
    (params | inputs)[where].flat[0] = np.nan
    found = run.differentiate(params, inputs)
    assert np.isnan(found["outputs"]["h"][-1, 0]).all()
    assert np.isnan(found["d_params"]["W_hh"]).any()
    assert np.isnan(found["outputs"]["h"][:, 1:]).any() == (where != "x")


def test_the_same_call_gives_the_same_bits(run):
    params, inputs = run.init(), run.draw(T, B=B if run.backend.emulated else 37)
    first = run.differentiate(params, inputs)
    for _ in range(19):
        assert_same(run.differentiate(params, inputs), first)


def test_a_new_length_generates_no_code(run, monkeypatch):
    params = run.init()
    run(params, run.draw(T, B))
    run.differentiate(params, run.draw(T, B))
    monkeypatch.setattr(
        jinja2.Template, "new_context", lambda *_, **__: pytest.fail("a template was rendered")
    )
    for steps in (1, 2, 33, 0, 130):
        assert run(params, run.draw(steps, B))["outputs"]["h"].shape == (steps, B, 11)
        assert run.differentiate(params, run.draw(steps, B))["d_inputs"]["x"].shape == (steps, B, 5)


def test_one_step_of_one_sequence(run):
    assert_matches(ORACLES["lstm"], run, run.init(), run.draw(T=1, B=1))


@pytest.mark.parametrize("units", [1, 33, 1025])
def test_awkward_state_sizes(backend, units):
    run = Caller(
        backend, "elman", "float32", sizes={"X": 2, "H": 129 if backend.emulated and units > 129 else units}
    )
    assert_matches(ORACLES["elman"], run, run.init(), run.draw(T=3, B=2))


def leaky_sum():
    """With w = 1/2 and an input that is constant in time, its values and gradients have closed forms."""
    (H,) = dims(H=1)
    x, h, w = Input("x"), Var("h", H), Param("w", H, init=0.5)
    return Recurrence(Eq(h[t], w * h[t - 1] + x[t]), outputs=[h])


@pytest.mark.parametrize(("steps", "batch"), [(70_000, 1), (2, 70_000)])
def test_very_long_and_very_wide(backend, steps, batch):
    if backend.emulated:
        steps, batch = min(steps, 700), min(batch, 700)
    run, level = Caller(backend, leaky_sum()), np.linspace(1, 2, batch)
    forward, pullback = run.vjp(run.init(), {"x": np.tile(level, (steps, 1))})
    reach = 2 - 0.5 ** np.arange(steps)
    assert_close(forward["outputs"]["h"][..., 0], np.outer(reach, level), run.tolerance)
    grads = pullback({"h": np.ones((steps, batch, 1))})
    assert_close(grads["d_inputs"]["x"], np.outer(reach[::-1], np.ones(batch)), run.tolerance)
    assert_close(grads["d_params"]["w"], [reach[:-1] @ reach[-2::-1] * level.sum()], run.tolerance)


@pytest.mark.exhaustive
def test_a_tape_of_over_two_billion_elements(backend):
    """Takes 9 GB. A wrapped offset would put the last steps' values in the wrong place, or in none."""
    if backend.emulated:
        pytest.skip("too slow to emulate")
    steps, batch, (H,) = 2**13 + 4, 2**6, dims(H=2**12)
    x, h, y, w = Input("x"), Var("h", H), Var("y"), Param("w", H, init=0.5)
    spec = Recurrence(Eq(h[t], tanh(w * h[t - 1] + x[t])), Eq(y[t], h[t][-1]), outputs=[y])
    run, narrow = Caller(backend, spec, "float32", memory_limit=1e10), Caller(backend, spec, sizes={"H": 1})
    inputs, d_y = run.draw(steps, batch), {"y": np.ones((steps, batch))}
    (forward, pullback), (expected, narrow_pullback) = (r.vjp(r.init(), inputs) for r in (run, narrow))
    assert_close(forward["outputs"], expected["outputs"], run.tolerance)
    assert_close(pullback(d_y)["d_inputs"], narrow_pullback(d_y)["d_inputs"], run.tolerance)


def test_threads_may_share_a_network(run):
    if run.backend.emulated:
        pytest.skip("the emulated device takes one caller")
    params = run.init()
    problems = [run.draw(steps, batch) for steps in (40, 41) for batch in (1, 16)] * 5
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda inputs: run.differentiate(params, inputs), problems))
    for result, inputs in zip(found, problems, strict=True):
        assert_same(result, run.differentiate(params, inputs))


def test_without_a_compiler_auto_warns_once_and_cpu_raises(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="No C compiler") as caught:
        net = srngen.compile("lstm", sizes=SIZES)
        for _ in range(2):
            assert net(net.init(), {"x": np.ones((T, B, 5))})[0]["h"].shape == (T, B, 11)
    assert len(caught) == 1
    with pytest.raises(srngen.InputError, match="C compiler"):
        srngen.compile("lstm", backend="cpu")


def test_auto_runs_numpy_arrays_and_returns_them():
    auto, reference = (srngen.compile("lstm", sizes=SIZES, backend=name) for name in ("auto", "numpy"))
    params, inputs = auto.init(seed=0), {"x": np.ones((T, B, 5))}
    outputs, _ = auto(params, inputs)
    assert type(outputs["h"]) is np.ndarray
    assert_close(outputs, reference(params, inputs)[0], 1e-5)
