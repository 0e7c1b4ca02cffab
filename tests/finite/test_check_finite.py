"""`check_finite` names the sub-expression, step and sequence where a NaN or an infinity began."""

import re
import tracemalloc
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from sympy import Eq, I, Piecewise, exp, im, log, oo, sqrt, tanh

import srngen
from srngen import (
    Input,
    Param,
    Recurrence,
    Static,
    Var,
    constant,
    logsumexp,
    scatter_add,
    softmax,
    t,
    take,
    total,
)
from srngen.finite.replay import Checkpoints
from srngen.finite.trail import farthest
from tests.support.recurrences import recurrences, seeded

x, h, y = Input("x", 3), Var("h", 3), Var("y", 3)
W, w = Param("W", 3, 3), Param("w", 3, init=1)
T, B = 8, 3


def line_with(text):
    """The first line of this file that holds some text."""
    lines = Path(__file__).read_text().splitlines()
    return f"test_check_finite.py:{next(n for n, line in enumerate(lines, 1) if text in line)}: "


def changed(value, *place, steps=T):
    array = np.ones((steps, B, 3), "float32")
    array[place] = value
    return array


def check(spec, x=None, params=None, compiled=None, **options):
    """The message, or None."""
    net = srngen.compile(spec, **{"backend": "numpy"} | (compiled or {}))
    inputs = x if isinstance(x, dict) else {"x": changed(1) if x is None else x}
    try:
        return net.check_finite(net.init() | (params or {}), inputs, **options)
    except FloatingPointError as error:
        return str(error)


def logarithmic():
    return Recurrence(
        Eq(y[t], h[t] * 2),
        Eq(h[t], tanh(W @ h[t - 1] + w * log(x[t]))),
        outputs=[y],
    )


def test_weights_for_each_sequence_get_the_same_message():
    net = srngen.compile(logarithmic(), backend="numpy", per_sequence=["W"])
    with pytest.raises(FloatingPointError) as caught:
        net.check_finite(net.init(batch=B), {"x": changed(-0.5, 5, 1, 2)})
    assert str(caught.value) == check(logarithmic(), changed(-0.5, 5, 1, 2))
    (params := net.init(batch=B))["W"][1, 2, 0] = np.nan
    with pytest.raises(FloatingPointError, match=r"params\['W'\]\[1, 2, 0\] is NaN"):
        net.check_finite(params, {"x": changed(1)})


def test_the_message_has_the_line_the_sub_expression_the_step_and_the_sequence(backend):
    net = backend.compile(logarithmic())
    params = backend.put(net.init())
    assert net.check_finite(params, backend.put({"x": changed(1)})) is None
    with pytest.raises(FloatingPointError) as caught:
        net.check_finite(params, backend.put({"x": changed(-0.5, 5, 1, 2)}))
    assert str(caught.value).splitlines() == [
        line_with("w * log(x[t])") + "log(x[t]) is NaN at step 5 of sequence 1.",
        "    Eq(h[t], tanh(W @ h[t - 1] + w * log(x[t]))),",
        "Element [2] is computed from -0.5. It reaches outputs['y'].",
    ]


def test_the_earliest_of_several_is_named_even_with_no_outputs():
    given = changed(-1, 6, 0, 0) * changed(-1, 2, 2, 1)
    for outputs in ["y"], []:
        assert "at step 2 of sequence 2." in check(logarithmic(), given, compiled={"outputs": outputs})


def test_a_named_formula_has_its_own_line_and_a_function_hides_its_workings():
    logits = log(x[t] - 1)
    spec = Recurrence(Eq(y[t], softmax(logits)), outputs=[y])
    message = check(spec, changed(1, 4, 0) + changed(0, 4, 0))
    assert message.startswith(line_with("logits = log") + "log(x[t] - 1) is -inf at step 4 of sequence 0.")
    assert f"It becomes NaN in softmax(logits), at {line_with('Eq(y[t], softmax(logits))')[:-2]}." in message


def test_it_uses_the_networks_dtype():
    spec = Recurrence(Eq(h[t], h[t - 1] + exp(x[t])), outputs=[h])
    assert "exp(x[t]) is inf at step 3 of sequence 2." in check(spec, changed(100, 3, 2, 0))
    assert check(spec, changed(100, 3, 2, 0), compiled={"dtype": "float64"}) is None


def test_it_flushes_tiny_numbers_where_the_kernels_do():
    spec = Recurrence(Eq(y[t], log(w * x[t] + h[t - 1])), Eq(h[t], 0), outputs=[y])
    given = {"x": changed(1e-20, 1, 2), "params": {"w": np.full(3, 1e-20)}}
    assert check(spec, **given) is None
    assert re.search(
        r"log\(.*\) is -inf at step 1 of sequence 2", check(spec, **given, compiled={"backend": "cpu"})
    )


def test_what_the_caller_gave_is_named_as_such():
    s = Static("s", 3)
    spec = Recurrence(Eq(h[t], tanh(W @ h[t - 2] + x[t - 3] + s)), outputs=[h])
    net = srngen.compile(spec, backend="numpy")
    clean = {"x": changed(1), "s": np.ones((B, 3))}
    state = net(net.init(), clean)[1]

    def spoiled(array, *place):
        (array := array.copy())[place] = np.nan
        return array

    cases = {
        "inputs['x'][2, 1, 0] is NaN, and is used at step 2 of sequence 1": {
            "x": clean | {"x": spoiled(clean["x"], 2, 1, 0)}
        },
        "inputs['s'][2, 1] is NaN": {"x": clean | {"s": spoiled(clean["s"], 2, 1)}},
        "params['W'][1, 2] is NaN": {"params": {"W": spoiled(np.ones((3, 3)), 1, 2)}},
        "state['x'][2, 1, 0] is NaN": {"state": state | {"x": spoiled(state["x"], 2, 1, 0)}},
        "d_outputs['h'][4, 2, 1] is NaN": {"d_outputs": {"h": spoiled(changed(1), 4, 2, 1)}},
        "d_state['h'][1, 2, 0] is NaN": {"d_state": {"h": spoiled(state["h"], 1, 2, 0)}},
    }
    for expected, arguments in cases.items():
        assert expected in check(spec, **{"x": clean} | arguments)


def test_padding_and_what_a_reset_clears_do_no_harm():
    given, cotangent = changed(np.nan, slice(4, None), 1), {"y": changed(np.nan, slice(4, None), 1)}
    assert check(logarithmic(), given, lengths=[8, 4, 0], d_outputs=cotangent) is None
    assert "[4, 1, 0] is NaN" in check(logarithmic(), given, lengths=[8, 5, 0])

    resets, hidden = np.zeros((T, B), bool), {"outputs": []}
    resets[3] = True
    assert check(logarithmic(), changed(-1, 1, 0), compiled=hidden, resets=resets) is None
    both = changed(-1, 1, 0) * changed(-1, 3, 0)
    assert "at step 3 of sequence 0" in check(logarithmic(), both, compiled=hidden, resets=resets)


def test_a_branch_not_taken_is_not_blamed():
    spec = Recurrence(Eq(y[t], Piecewise((log(x[t]), x[t] > 0), (sqrt(x[t] + 5), True))), outputs=[y])
    assert check(spec, changed(-1, 2), d_outputs={"y": changed(1)}) is None
    assert "sqrt(x[t] + 5) is NaN at step 2" in check(spec, changed(-6, 2, 0, 1) * changed(-1, 2, 0, 0))


def hidden_markov():
    A, prior, score = Param("A", 3, 3), Param("prior", 3), Var("score")
    alpha = Var("alpha", 3, initial=prior)
    spec = Recurrence(
        Eq(alpha[t], logsumexp(A + alpha[t - 1]) + log(x[t])),
        Eq(score[t], logsumexp(alpha[t])),
        outputs=[score],
    )
    with np.errstate(divide="ignore"):
        return spec, {"A": np.log(np.eye(3) + np.eye(3, k=-1)), "prior": np.log([1, 0, 0])}


def test_an_infinity_that_logsumexp_absorbs_is_no_error_and_is_not_blamed():
    spec, params = hidden_markov()
    assert check(spec, changed(0, 3, 1, 2), params, d_outputs={"score": np.ones((T, B))}) is None
    assert "log(x[t]) is NaN at step 0 of sequence 1" in check(spec, changed(-1, 0, 1, 2), params)
    assert "log(x[t]) is -inf at step 5 of sequence 2" in check(spec, changed(0, 5, 2), params)


def test_an_overflow_that_is_saturated_is_no_error():
    spec = Recurrence(Eq(h[t], tanh(exp(w * x[t])) + 1 / (1 + exp(x[t])) + h[t - 1]), outputs=[h])
    assert check(spec, changed(1000), d_outputs={"h": changed(1)}) is None


def test_an_initial_value_is_named_also_in_a_call_of_no_steps():
    root = Var("h", 3, initial=sqrt(w))
    spec = Recurrence(Eq(root[t], root[t - 1] + x[t]), outputs=[root])
    for given in changed(1), changed(1, steps=0):
        assert line_with("initial=sqrt(w)") + "sqrt(w) is NaN" in check(spec, given, {"w": -np.ones(3)})
        message = check(spec, given, {"w": np.zeros(3)}, d_state={"h": np.ones((B, 3))})
        assert "the gradient through sqrt(w) is inf" in message
    floor = Var("h", 3, initial=-oo)
    assert "initial value of h is -inf" in check(Recurrence(Eq(floor[t], floor[t - 1] + x[t]), outputs=floor))


@pytest.mark.parametrize("wrt", [None, ["w"]])
def test_a_gradient_is_followed_back_through_later_steps(wrt):
    spec = Recurrence(Eq(h[t], w * x[t]), Eq(y[t], sqrt(h[t - 2] + 1)), outputs=[y])
    given = changed(-1, 3, 2, 1)
    assert check(spec, given) is None
    message = check(spec, given, d_outputs={"y": changed(1)}, wrt=wrt)
    assert "the gradient through sqrt(h[t - 2] + 1) is inf at step 5 of sequence 2." in message
    assert f"reaches the gradient of {'params' if wrt else 'inputs'}" in message


def test_a_gradient_that_overflows_only_in_its_sum():
    spec = Recurrence(Eq(y[t], w * x[t]), outputs=[y])
    assert "gradient of w overflows" in check(spec, changed(1e38), d_outputs={"y": changed(1)})


def test_a_symbol_reads_only_its_own_column():
    score = Var("score")
    spec = Recurrence(Eq(score[t], total(W @ x[t])), outputs=[score])
    table, symbols = np.ones((3, 3)), np.zeros((T, B), int)
    table[0, 1] = table[2, 2] = -np.inf
    assert check(spec, symbols, {"W": table}) is None
    symbols[6, 1] = 2
    assert "params['W'][2, 2] is -inf, and is used at step 6 of sequence 1" in check(
        spec, symbols, {"W": table}
    )


def test_windows_indices_constants_and_complex_values_are_followed():
    pick, z = Input("pick"), Var("z", 3, complex=True)
    spec = Recurrence(Eq(h[t], x[t]), Eq(y[t], take(h[t - 3 : t], pick[t])), outputs=[y])
    picks = np.ones((T, B))
    assert "inputs['x'][2, 1, 0] is NaN" in check(spec, {"x": changed(np.nan, 2, 1, 0), "pick": picks})
    picks[5, 2] = 3
    message = check(spec, {"x": changed(1), "pick": picks})
    assert (
        "take(h[t - 3 : t], pick[t]) is NaN at step 5 of sequence 2." in message and "out of range" in message
    )

    spec = Recurrence(Eq(y[t], scatter_add(x[t] * constant([1, 1, np.inf]), [1, 0, 0], 3)), outputs=[y])
    assert "Element [2] of a constant is inf" in check(spec)
    spec = Recurrence(Eq(z[t], I * z[t - 1] + x[t]), Eq(y[t], w * tanh(sqrt(im(z[t]) + 0.5))), outputs=[y])
    assert ": sqrt(im(z[t]) + 0.5) is NaN at step 3 of sequence 1." in check(spec, changed(-2, 2, 1))


def test_a_long_call_is_searched_in_bounded_memory():
    net = srngen.compile(logarithmic(), backend="cpu", outputs=[])
    params, peaks = net.init(), []
    for steps in 20_000, 20_000, 400_000:
        given = {"x": changed(-1, 12_345, 1, steps=steps)}
        tracemalloc.start()
        with pytest.raises(FloatingPointError, match=r"log.* is NaN at step 12345 of sequence 1"):
            net.check_finite(params, given)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 500_000


def test_a_gradient_that_explodes_over_many_segments():
    u = Input("u", 3)
    spec = Recurrence(Eq(h[t], 1.01 * h[t - 1] + u[t]), outputs=[h])
    steps, cotangent, overflow = 15_000, np.float32(1), 15_000
    with np.errstate(over="ignore"):
        while np.isfinite(cotangent):
            cotangent, overflow = cotangent * np.float32(1.01), overflow - 1
    d_state = {"h": np.eye(3) * [0, 1, 0]}
    message = check(spec, {"u": changed(0, steps=steps)}, compiled={"backend": "cpu"}, d_state=d_state)
    assert f"the gradient through 1.01*h[t - 1] is inf at step {overflow} of sequence 1." in message


def check_random(example):
    """With one given number spoiled, it raises exactly if a result is not finite, and finds the cause."""
    net, rng = srngen.compile(example.spec, backend="numpy"), np.random.default_rng(example.seed)
    trial = next(example.trials())
    call = {
        name: getattr(trial, name)
        for name in ("params", "inputs", "state", "lengths", "resets", "steps", "batch")
    }
    group = "inputs" if trial.inputs and rng.random() < 0.5 else "params"
    if names := [name for name, array in call[group].items() if array.dtype.kind == "f"]:
        array = call[group][name := names[rng.integers(len(names))]].copy()
        array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf, 1e30, 0])
        call[group] = call[group] | {name: array}
    outputs, state, pullback = net.vjp(**call)
    d_outputs, d_state = ({name: np.ones_like(x) for name, x in each.items()} for each in (outputs, state))
    results = [x for each in (outputs, state, *pullback(d_outputs, d_state)) for x in each.values()]
    if all(np.isfinite(x).all() for x in results):
        return net.check_finite(**call, d_outputs=d_outputs, d_state=d_state)
    with pytest.raises(
        FloatingPointError, match=r"^drawn.py:\d+: .* is (NaN|-?inf).* at step \d+ of sequence"
    ):
        net.check_finite(**call, d_outputs=d_outputs, d_state=d_state)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@seeded(8)
@hypothesis.given(recurrences())
def test_a_random_spec_is_followed_to_a_beginning(example):
    check_random(example)


def test_checkpoints_give_every_position_and_hold_few():
    checkpoints = Checkpoints((), lambda value, start, stop: (*value, *range(start, stop)), 64)
    checkpoints.offer(64, tuple(range(64)))
    for position in [*range(127, -1, -1), 77, 3, 100]:
        assert checkpoints.at(position) == tuple(range(position)) and len(checkpoints.recent) <= 6


def test_a_run_is_followed_to_its_end_either_way():
    for end in range(40):
        assert farthest(range(end + 1).__contains__, 0, 30) == min(end, 30)
        assert farthest(range(end, 40).__contains__, 39, 5) == max(end, 5)
