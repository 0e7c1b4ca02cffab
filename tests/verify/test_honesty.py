"""`verify` does not pass what it never compared."""

import sys

import numpy as np
import pytest
from sympy import Eq, Max, exp, oo, sin, sqrt, tanh

from srngen import (
    Input,
    InputError,
    Network,
    Param,
    Recurrence,
    Static,
    Var,
    dims,
    softmax,
    stop_gradient,
    t,
    total,
)
from srngen.online import Online
from srngen.runtime.runner import Runner
from srngen.verify import Status, assert_verified, verify
from tests.support.command import srngen

X, H = dims(X=3, H=5)
x, h = Input("x", X), Var("h", H)
W, U, b, c = Param("W", H, X), Param("U", H, H), Param("b", H), Param("c", H)
drive = W @ x[t] + U @ h[t - 1] + b


def cell(value):
    return Recurrence(Eq(h[t], value), outputs=[h])


def reasons(report, status=Status.FAILED):
    return {row.check: row.reason for row in report.rows if row.status is status}


def spoil(monkeypatch, name, change):
    """Change one weight's gradient, given the runner and the call."""
    right = Runner.backward

    def wrong(runner, call, *rest):
        d_params, *others = right(runner, call, *rest)
        return d_params | {name: change(d_params[name], runner, call)}, *others

    monkeypatch.setattr(Runner, "backward", wrong)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_a_backend_that_is_named_runs_or_fails(no_gpu):
    text = srngen("verify", "elman", "--backend", "cuda", status=1)
    assert "NOT verified" in text and "CuPy" in text
    with pytest.raises(AssertionError, match="cuda: failed"):
        assert_verified(cell(tanh(drive)), backends=["cuda"])


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_so_does_the_cpu_backend_without_a_compiler(compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    assert list(reasons(verify(cell(tanh(drive)), backends="cpu"))) == ["cpu"]


def test_a_named_backend_none_of_whose_calls_fit_fails():
    report = verify(cell(tanh(drive)), backends=["numpy"], order=1, memory_limit=1)
    assert not report.ok and "none of its checks ran" in reasons(report)["numpy"]


def test_with_none_named_an_absent_backend_is_told_and_nothing_is_advised(no_gpu, monkeypatch):
    monkeypatch.setenv("CC", "false")
    text = srngen("verify", "elman")
    assert "): verified\n" in text and "The cuda backend does not run on this machine" in text
    assert "cupy" not in text.lower() and "install" not in text


def test_nan_in_float32_at_the_cells_own_init_is_reported():
    # It passes float32's range after some 160 steps, which no draw lasts.
    report = verify(cell(1.73 * h[t - 1] + W @ x[t] + b), backends=["numpy"], order=1)
    assert report.ok and not report.complete and "but see below" in report.title
    [warning] = report.warnings
    assert "In float32 at its own init" in warning and "84% of the output h is NaN or infinite" in warning
    assert warning in str(report)


def test_so_is_a_nan_that_tamer_draws_avoid_until_ranges_rule_it_out():
    spec = cell(tanh(W @ sqrt(x[t]) + U @ h[t - 1]))
    assert "standard normal x" in verify(spec, backends=[], order=1).warnings[0]
    assert verify(spec, backends=[], order=1, ranges={"x": (0.1, 4)}).complete


def test_so_are_gradients_that_overflow_beside_finite_outputs():
    [warning] = verify(cell(sin(30 * drive)), backends=[], order=1).warnings
    assert "gradients are NaN or infinite" in warning


@pytest.mark.parametrize("scale", [1e-3, 1e-20])
def test_a_wrong_small_gradient_does_not_hide_beside_large_ones(scale, monkeypatch):
    spec = cell(tanh(drive + scale * c))
    assert verify(spec, backends=["numpy"], order=1).complete
    spoil(monkeypatch, "c", lambda d, runner, _: d * (1.001 if runner.dtype == np.float32 else 1 + 1e-8))
    found = reasons(verify(spec, backends=["numpy"], order=1))
    assert found.keys() >= {"scalar expansion", "finite differences", "numpy float32"}
    assert "gradient of c" in found["scalar expansion"]


def test_one_arrays_rounding_does_not_excuse_another(monkeypatch):
    spec = cell(softmax(drive + Param("shift")))
    spoil(monkeypatch, "b", lambda d, *_: d * (1 + 1e-8))
    assert "gradient of b" in reasons(verify(spec, backends=[], order=1))["scalar expansion"]


def test_a_gradient_that_cancels_is_held_to_its_rounding(monkeypatch):
    spoil(monkeypatch, "shift", lambda d, *_: d + 1e-11)
    found = reasons(verify(cell(softmax(drive + Param("shift"))), backends=[], order=1))
    assert "gradient of shift" in found["scalar expansion"]


def test_a_miss_on_the_first_draw_alone_fails(monkeypatch):
    spoil(monkeypatch, "W", lambda d, _, call: d * (1 + 5e-10 * (np.nanmax(call.inputs["x"]) > 1.5)))
    assert "scalar expansion" in reasons(verify(cell(tanh(drive)), backends=[], order=1))


def test_a_state_gradient_that_is_never_finite_is_named():
    mass = Var("mass", H)
    zero = mass[t] - stop_gradient(mass[t])
    spec = Recurrence(Eq(mass[t], mass[t - 1] * 2), Eq(h[t], tanh(drive + sqrt(zero))), outputs=[h])
    report = verify(spec, backends=[], order=1)
    assert not report.complete and "state gradient of mass was never finite" in str(report)


def test_a_state_that_starts_infinite_is_checked_in_every_kind_of_call():
    peak = Var("peak", H, initial=-oo)
    spec = Recurrence(Eq(peak[t], Max(peak[t - 1], drive)), Eq(h[t], exp(drive - peak[t])), outputs=[h])
    report = verify(spec, backends=["numpy"], order=1)
    assert report.ok and not any(row.reason for row in report.rows), str(report)


def test_a_fault_behind_an_infinite_start_fails(monkeypatch):
    peak = Var("peak", H, initial=-oo)
    decay = exp(peak[t - 1] - peak[t])
    spec = Recurrence(Eq(peak[t], Max(peak[t - 1], drive)), Eq(h[t], decay + tanh(drive)), outputs=[h])
    spoil(monkeypatch, "W", lambda d, runner, _: d * (1.01 if runner.dtype == np.float32 else 1))
    assert list(reasons(verify(spec, backends=["numpy"], order=1))) == ["numpy float32"]


def test_inference_on_symbols_is_checked(monkeypatch):
    right = Runner.infer

    def wrong(runner, call):
        outputs, state = right(runner, call)
        return {name: array + bool(call.symbols) for name, array in outputs.items()}, state

    monkeypatch.setattr(Runner, "infer", wrong)
    assert (
        "symbols in inference"
        in reasons(verify(cell(tanh(drive)), backends=["numpy"], order=1))["numpy float32"]
    )


def test_rtrl_is_taken_to_the_far_branches(monkeypatch):
    right = Online.advance

    def wrong(online, params, inputs, **options):
        clipped = inputs["x"] if inputs["x"].dtype.kind == "i" else inputs["x"].clip(-5, 5)
        return right(online, params, {"x": clipped}, **options)

    monkeypatch.setattr(Online, "advance", wrong)
    report = verify(cell(tanh(drive) * total(Max(x[t], 6))), backends=["numpy"], order=1)
    assert list(reasons(report)) == ["numpy RTRL"]


@pytest.mark.parametrize(
    ("options", "is_wrong", "kind"),
    [
        ({}, lambda call: call.batch > 64, "a batch of 67"),
        ({"steps": 300, "batch": 4}, lambda call: call.steps >= 300, "a batch of 4 and 300 steps"),
    ],
)
def test_a_large_call_is_checked(options, is_wrong, kind, monkeypatch):
    spoil(monkeypatch, "U", lambda d, _, call: d * (1.01 if is_wrong(call) else 1))
    [reason] = reasons(verify(cell(tanh(drive)), backends=["numpy"], order=1, **options)).values()
    assert reason == f"The gradient of U differs, with {kind}."


def test_one_wrong_element_in_a_large_call_is_found(monkeypatch):
    right = Network.__call__

    def wrong(net, *arguments, **options):
        outputs, state = right(net, *arguments, **options)
        outputs["h"][-1, 50:51, 0] += 0.01
        return outputs, state

    monkeypatch.setattr(Network, "__call__", wrong)
    assert "a batch of 67 in inference" in str(verify(cell(tanh(drive)), backends=["numpy"], order=1))


def test_a_long_call_under_a_memory_limit_runs_in_segments(monkeypatch):
    plan, counts, right = Static("plan", X), [], Runner.backward
    y = Var("y", H, initial=tanh(W @ plan))
    spec = Recurrence(Eq(h[t], tanh(drive + y[t - 3])), Eq(y[t], h[t] * c + W @ x[t - 1]), outputs=[y])

    def counted(runner, call, recording, *rest):
        counts.append(len(recording.saved))
        return right(runner, call, recording, *rest)

    monkeypatch.setattr(Runner, "backward", counted)
    report = verify(spec, backends=["numpy"], order=1, steps=2000, batch=9, memory_limit=400_000)
    assert report.complete and max(counts) > 4, str(report)


@pytest.mark.parametrize("option", ["steps", "batch", "memory_limit"])
def test_a_mistaken_size_of_call_is_named(option):
    with pytest.raises(InputError, match=option):
        verify("elman", **{option: 0})
