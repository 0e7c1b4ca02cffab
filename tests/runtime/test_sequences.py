"""Lags, initial values, state, lengths, resets, steps and symbols: alone, and all at once."""

import numpy as np
import pytest
import torch
from sympy import Eq, log, tanh

from srngen import Input, Param, Recurrence, Static, Var, dims, sigmoid, t
from tests.support.against_oracle import assert_matches
from tests.support.calls import Caller, assert_close, assert_same, cotangents, normal, shapes_of
from tests.support.oracles import oracle, zeros


def delay_spec():
    """Every kind of memory that a spec can have."""
    X, H, K = dims(X=2, H=5, K=3)
    x, plan = Input("x", X), Static("plan", X)
    W, V, P = Param("W", H, X), Param("V", H, X), Param("P", H, X)
    U, R, h_0 = Param("U", H, H), Param("R", X, H), Param("h_0", H)
    h, c, y = Var("h", H, initial=tanh(P @ plan + h_0)), Var("c", H, initial=0.5), Var("y", X)
    return Recurrence(
        Eq(y[t], log(1 + (R @ h[t]) ** 2) * x[t - 1] + plan),
        Eq(c[t + 1], sigmoid(h[t]) * c[t] + c[t - 1] / 4),
        Eq(h[t], tanh(W @ x[t] + V @ x[t - 2] + U @ h[t - 1] + c[t] * h[t - K])),
        outputs=[y, c],
    )


def delay_start(p):
    h = torch.tanh(p.P @ p.plan + p.h_0)
    return {"x": [zeros(p.X)] * 2, "h": [h] * p.K, "c": [zeros(p.H) + 0.5] * 2}


@oracle(start=delay_start, statics=("plan",))
def delay_oracle(p, now, past):
    (x_2, x_1), (c_1, c) = past.x, past.c
    h = torch.tanh(p.W @ now.x + p.V @ x_2 + p.U @ past.h[-1] + c * past.h[0])
    y = torch.log(1 + (p.R @ h) ** 2) * x_1 + p.plan
    state = {"x": [x_1, now.x], "h": [*past.h[1:], h], "c": [c, torch.sigmoid(h) * c + c_1 / 4]}
    return {"y": y, "c": c}, state


DELAYS = delay_spec()
T, B = 10, 4
LENGTHS = np.array([10, 0, 3, 7])
# Resets at the first and last steps, twice running, within a lag of each other, and in the padding.
RESETS = np.zeros((T, B), bool)
RESETS[[0, 4, 5, 9], 0] = RESETS[2, 1] = RESETS[[2, 3], 2] = RESETS[[3, 5, 8], 3] = True
PADDING = np.arange(T)[:, None] >= LENGTHS
STATE = normal({"x": (2, B, 2), "h": (3, B, 5), "c": (2, B, 5)}, seed=5)


@pytest.fixture
def run(backend):
    return Caller(backend, DELAYS)


def window(arrays, steps=slice(None), rows=slice(None)):
    return {name: x[rows] if name == "plan" else x[steps, rows] for name, x in arrays.items()}


def joined(parts, axis=0):
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def summed(parts):
    return {name: sum(part[name] for part in parts) for name in parts[0]}


def in_chunks(run, params, inputs, cuts, lengths=None, resets=None):
    """What `differentiate` gives, from one call a chunk: the state goes forwards and its cotangent back."""
    spans = [slice(start, stop) for start, stop in zip([0, *cuts], [*cuts, T], strict=True)]
    state, outputs, pullbacks = None, [], []
    for span in spans:
        forward, pullback = run.vjp(
            params,
            window(inputs, span),
            state=state,
            lengths=None if lengths is None else lengths.clip(span.start, span.stop) - span.start,
            resets=None if resets is None else resets[span],
        )
        state = forward["state"]
        outputs.append(forward["outputs"])
        pullbacks.append(pullback)

    (d_outputs, d_state), grads = cotangents(joined(outputs), state), []
    for span, pullback in zip(spans[::-1], pullbacks[::-1], strict=True):
        grads.insert(0, pullback(window(d_outputs, span), d_state))
        d_state = grads[0]["d_state"]
    d_x, d_plan = ([part["d_inputs"][name] for part in grads] for name in ("x", "plan"))
    return {
        "outputs": joined(outputs),
        "state": state,
        "d_params": summed([part["d_params"] for part in grads]),
        "d_inputs": {"x": np.concatenate(d_x), "plan": sum(d_plan)},
        "d_state": d_state,
    }


@pytest.mark.parametrize("state", [None, STATE], ids=["initial", "continued"])
@pytest.mark.parametrize(
    "masks",
    [{}, {"lengths": LENGTHS}, {"resets": RESETS}, {"lengths": LENGTHS, "resets": RESETS}],
    ids=lambda masks: "+".join(masks) or "plain",
)
def test_delays_match_the_oracle(run, state, masks):
    assert_matches(delay_oracle, run, run.init(), run.draw(T, B), state=state, **masks)


@pytest.mark.sweep
@pytest.mark.parametrize("lag", [1, 2, 25])
def test_a_symbolic_lag_keeps_its_axis_at_any_depth(backend, lag):
    run = Caller(backend, DELAYS, sizes={"K": lag})
    params, inputs = run.init(), run.draw(T, B)
    assert run(params, inputs)["state"]["h"].shape == (lag, B, 5)
    assert_matches(delay_oracle, run, params, inputs, lengths=LENGTHS, resets=RESETS)


@pytest.mark.sweep
def test_an_input_lagged_by_a_size_expression_is_zero_before_the_start(backend):
    (K,) = dims(K=2)
    x, y = Input("x"), Var("y")
    run = Caller(backend, Recurrence(Eq(y[t], x[t - 2 * K - 1]), outputs=[y]))
    x = run.draw(T=8, B=2)["x"]
    expected = {"outputs": {"y": np.concatenate([np.zeros((5, 2)), x[:3]])}, "state": {"x": x[3:]}}
    assert_same(run({}, {"x": x}), expected)


@pytest.mark.sweep
def test_depth_is_the_defined_step_less_the_earliest_read(backend):
    (H,) = dims(H=3)
    now, lagged = Input("now", H), Input("lagged", H)
    unread, ahead, shown, deep = (Var(name, H, initial=7) for name in ["unread", "ahead", "shown", "deep"])
    spec = Recurrence(
        Eq(unread[t], now[t] + lagged[t - 1]),
        Eq(ahead[t + 1], unread[t]),
        Eq(shown[t + 1], ahead[t + 1]),
        Eq(deep[t + 1], deep[t - 2] + 1),
        outputs=[shown, deep],
    )
    run = Caller(backend, spec)
    inputs = run.draw(T=4, B=2)
    found = run({}, inputs)
    assert shapes_of(found["state"]) == {"lagged": (2, 3), "shown": (2, 3), "deep": (3, 2, 3)}
    assert_same(found["outputs"]["shown"][:2], np.stack([np.full((2, 3), 7), inputs["now"][0]]))
    assert_same(found["outputs"]["deep"][:, 0, 0], [7, 8, 8, 8])
    assert_same(found["state"]["deep"][:, 0, 0], [8, 8, 9])


@pytest.mark.parametrize("cuts", [[4], [1, 2, 2, 9]], ids=["4+6", "shorter than the lags"])
@pytest.mark.parametrize("masks", [{}, {"lengths": LENGTHS, "resets": RESETS}], ids=["plain", "masked"])
def test_chunks_equal_the_whole(run, cuts, masks):
    params, inputs = run.init(), run.draw(T, B)
    whole = run.differentiate(params, inputs, **masks)
    assert_close(in_chunks(run, params, inputs, cuts, **masks), whole, run.tolerance)


def test_a_pullback_keeps_the_weights_the_state_and_the_masks_as_they_were(run):
    params, inputs = run.put(run.init()), run.put(run.draw(T, B))
    masks = run.put({"lengths": LENGTHS.copy(), "resets": RESETS.copy()})
    state = run.put({name: x.copy() for name, x in STATE.items()})
    outputs, final, pullback = run.net.vjp(params, inputs, state=state, **masks)
    d_outputs, d_state = map(run.put, cotangents(outputs, final))
    expected = [run.get(part) for part in pullback(d_outputs, d_state)]
    for x in (params | masks).values():
        x[...] = 0
    for x in state.values():
        x[...] = 0
    for found, before in zip(pullback(d_outputs, d_state), expected, strict=True):
        assert_same(run.get(found), before)


def test_rows_padded_with_nan_equal_separate_runs(run):
    lengths = np.array([5, 0, 3])
    params, inputs = run.init(), run.draw(T=5, B=3)
    padding = np.arange(5)[:, None] >= lengths
    inputs["x"][padding] = np.nan
    forward, pullback = run.vjp(params, inputs, lengths=lengths)
    d_outputs, d_state = cotangents(**forward)
    found = forward | pullback(d_outputs, d_state)

    d_params = []
    for b, length in enumerate(lengths):
        live, row = slice(length), slice(b, b + 1)
        alone, pullback = run.vjp(params, window(inputs, live, row))
        alone |= pullback(window(d_outputs, live, row), window(d_state, rows=row))
        d_params.append(alone.pop("d_params"))
        for part, expected in alone.items():
            steps = slice(None) if part.endswith("state") else live
            assert_close(window(found[part], steps, row), expected, run.tolerance, part)
    assert_close(found["d_params"], summed(d_params), run.tolerance)
    assert not found["outputs"]["c"][padding].any()
    assert not found["d_inputs"]["x"][padding].any()
    assert (found["state"]["c"][:, 1] == 0.5).all()


@pytest.mark.parametrize("filler", [np.nan, np.inf])
def test_padding_of_inputs_and_cotangents_changes_nothing(run, filler):
    params, inputs, masks = run.init(), run.draw(T, B), {"lengths": LENGTHS, "resets": RESETS}
    expected = run.differentiate(params, inputs, **masks)
    d_outputs, d_state = cotangents(expected["outputs"], expected["state"])
    for padded in (inputs["x"], *d_outputs.values()):
        padded[PADDING] = filler
    forward, pullback = run.vjp(params, inputs, **masks)
    assert_same(forward | pullback(d_outputs, d_state), expected)


def test_a_reset_equals_two_runs_and_no_gradient_crosses_it(run):
    params, inputs, resets = run.init(), run.draw(T, B), np.zeros((T, B), bool)
    resets[3] = True
    before, after = slice(3), slice(3, None)
    forward, pullback = run.vjp(params, inputs, state=STATE, resets=resets)
    first = run(params, window(inputs, before), state=STATE)
    second, second_pullback = run.vjp(params, window(inputs, after))
    assert_close(forward["outputs"], joined([first["outputs"], second["outputs"]]), run.tolerance)
    assert_close(forward["state"], second["state"], run.tolerance)

    d_outputs, d_state = cotangents(**forward)
    for d in d_outputs.values():
        d[before] = 0
    found, expected = pullback(d_outputs, d_state), second_pullback(window(d_outputs, after), d_state)
    assert_close(found["d_params"], expected["d_params"], run.tolerance)
    assert_close(window(found["d_inputs"], after), expected["d_inputs"], run.tolerance)
    assert not found["d_inputs"]["x"][before].any()
    assert not any(d.any() for d in found["d_state"].values())


def test_a_reset_clears_a_state_of_nan(run):
    params, inputs, resets = run.init(), run.draw(T, B), np.zeros((T, B), bool)
    resets[0] = True
    spoilt = {name: np.full_like(x, np.nan) for name, x in STATE.items()}
    expected = run.differentiate(params, inputs, state=STATE, resets=resets)
    assert_same(run.differentiate(params, inputs, state=spoilt, resets=resets), expected)


def test_initial_values_get_gradient_only_where_they_are_used(run):
    params, inputs = run.init(), run.draw(T, B)
    assert run.differentiate(params, inputs)["d_params"]["h_0"].all()
    assert run.differentiate(params, inputs, state=STATE, resets=RESETS)["d_params"]["h_0"].all()
    assert not run.differentiate(params, inputs, state=STATE)["d_params"]["h_0"].any()


@pytest.mark.parametrize(
    ("steps", "masks"), [(0, {}), (T, {"lengths": np.zeros(B, int)})], ids=["T", "lengths"]
)
def test_no_steps_pass_the_state_and_its_cotangent_through(run, steps, masks):
    found = run.differentiate(run.init(), run.draw(steps, B), state=STATE, **masks)
    assert_same(found["outputs"], {"y": np.zeros((steps, B, 2)), "c": np.zeros((steps, B, 5))})
    assert_same(found["state"], STATE)
    assert_same(found["d_state"], cotangents(found["outputs"], STATE)[1])
    assert not any(d.any() for part in ("d_params", "d_inputs") for d in found[part].values())


def test_lengths_and_resets_may_be_lists(run):
    params, inputs = run.init(), run.draw(T, B)
    expected = run(params, inputs, lengths=LENGTHS, resets=RESETS)
    assert_same(run(params, inputs, lengths=LENGTHS.tolist(), resets=RESETS.tolist()), expected)


def test_a_spec_with_no_input_takes_steps(backend):
    rate, count = Static("rate"), Var("count", initial=Param("start", init=2))
    run = Caller(backend, Recurrence(Eq(count[t + 1], rate * count[t]), outputs=[count]))
    forward, pullback = run.vjp(run.init(), {"rate": np.array([3.0, 0.5])}, steps=3)
    assert_same(forward, {"outputs": {"count": [[2, 2], [6, 1], [18, 0.5]]}, "state": {"count": [54, 0.25]}})
    expected = {
        "d_params": {"start": 27.125},
        "d_inputs": {"rate": [54, 1.5]},
        "d_state": {"count": [27, 0.125]},
    }
    assert_same(pullback({}, {"count": np.ones(2)}), expected)


@pytest.mark.sweep
def test_with_no_arrays_at_all_the_state_gives_the_batch(backend):
    n = Var("n")
    run = Caller(backend, Recurrence(Eq(n[t], n[t - 1] + 1), outputs=[n]))
    assert_same(run({}, {}, steps=3)["outputs"]["n"], [[1], [2], [3]])
    assert_same(run({}, {}, steps=2, state={"n": np.array([0.0, 5.0])})["outputs"]["n"], [[1, 6], [2, 7]])


def without(found, *symbols):
    return found | {"d_inputs": {name: d for name, d in found["d_inputs"].items() if name not in symbols}}


@pytest.mark.parametrize(
    "names", [("x", "plan"), *(pytest.param((name,), marks=pytest.mark.sweep) for name in ("x", "plan"))]
)
def test_integers_stand_for_one_hot_symbols_and_have_no_gradient(run, names):
    rng = np.random.default_rng(0)
    symbols = {name: rng.integers(2, size=(T, B) if name == "x" else B) for name in names}
    params, inputs, masks = run.init(), run.draw(T, B), {"lengths": LENGTHS, "resets": RESETS}
    expected = run.differentiate(
        params, inputs | {name: np.eye(2)[s] for name, s in symbols.items()}, **masks
    )
    if "x" in symbols:
        symbols["x"][PADDING] = -100
    assert_close(
        run.differentiate(params, inputs | symbols, **masks), without(expected, *names), run.tolerance
    )


@pytest.mark.parametrize(
    "name", ["giles", *(pytest.param(name, marks=pytest.mark.sweep) for name in ["pollack"])]
)
def test_symbols_pick_slices_of_a_higher_order_weight(backend, name):
    run = Caller(backend, name, sizes={"X": 3, "H": 5})
    params, symbols = run.init(), np.random.default_rng(0).integers(3, size=(T, B))
    expected = without(run.differentiate(params, {"I": np.eye(3)[symbols]}), "I")
    for integer in (np.int64, np.uint8):
        assert_close(run.differentiate(params, {"I": symbols.astype(integer)}), expected, run.tolerance)
