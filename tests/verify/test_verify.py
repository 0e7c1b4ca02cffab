"""`verify` passes what is right, fails what is wrong, and says so when it cannot tell."""

import ast
from pathlib import Path

import numpy as np
import pytest
import sympy
from rich.console import Console
from sympy import Abs, Eq, Heaviside, Max, Min, Piecewise, acosh, asin, atan, exp, log, sign, sin, sqrt, tanh

import srngen
from srngen import (
    Input,
    InputError,
    Param,
    Recurrence,
    Var,
    dims,
    layer_norm,
    relu,
    reshape,
    scalars,
    sigmoid,
    softmax,
    split,
    stop_gradient,
    surrogate,
    t,
    total,
)
from srngen.derive import activity, slopes
from srngen.language import bundled
from srngen.online import Online
from srngen.primitives import DEFINITIONS, PRIMITIVES
from srngen.verify import Status, assert_verified, verify
from srngen.verify.expansion import expand
from srngen.verify.layout import Layout
from srngen.verify.shrinking import tiny_sizes
from srngen.verify.trial import Trial

X, H = dims(X=6, H=9)
x, h = Input("x", X), Var("h", H)
W, U, b = Param("W", H, X), Param("U", H, H), Param("b", H)
drive = W @ x[t] + U @ h[t - 1] + b
ORACLES = {"scalar expansion", "finite differences"}


def cell(value):
    return Recurrence(Eq(h[t], value), outputs=[h])


def on_numpy(spec, order=1, **options):
    return verify(spec, backends=["numpy"], order=order, **options)


def checks(report, status):
    return {row.check for row in report.rows if row.status is status}


def assert_all_passed(report):
    assert report.ok and all(row.status is Status.PASSED for row in report.rows), str(report)


@pytest.mark.parametrize("name", bundled())
def test_every_bundled_spec_passes_every_case_at_full_precision(name):
    report = on_numpy(name, order=2)
    assert_all_passed(report)
    assert not any(row.reason for row in report.rows), str(report)
    assert {row.tolerance for row in report.rows} == {1e-10, 1e-4} and not report.warnings
    # Only an exact tie between computed values may be out of reach.
    assert all(" tie " in each.what or "exactly 0" in each.what for each in report.coverage.unchecked)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", bundled())
def test_every_bundled_spec_passes_on_the_cpu_backend(name):
    assert_all_passed(verify(name, backends=["cpu"]))


def test_each_backend_has_its_rows(backend):
    report = verify("jordan", {"X": 2, "H": 5, "Y": 3}, backends=[backend.name])
    assert_all_passed(report)
    assert {f"{backend.name} float32", f"{backend.name} RTRL"} | ORACLES <= checks(report, Status.PASSED)
    own = "" if backend.name == "numpy" else f"{backend.name} "
    assert {f"{own}forward mode", f"{own}second order"} <= checks(report, Status.PASSED)


def plant(monkeypatch, function, change):
    """Change the compiler's derivative of one function."""
    right = slopes.slope

    def wrong(expr, argument, value):
        slope = right(expr, argument, value)
        return change(slope, argument) if isinstance(expr, function) else slope

    for module in (slopes, activity):
        monkeypatch.setattr(module, "slope", wrong)


PLANTED = {
    "a slope off by a millionth": (tanh(drive), tanh, lambda slope, _: slope * 1.000001),
    "a slope that is NaN": (tanh(drive), tanh, lambda _, v: sqrt(-1 - sin(v) ** 2, evaluate=False)),
    "a wrong slope in a chaotic cell": (sin(30 * drive), sin, lambda slope, _: slope * 1.01),
    "a wrong slope on a restricted domain": (tanh(W @ acosh(x[t])), acosh, lambda slope, _: -slope),
    "a leaking stop_gradient": (
        tanh(drive) * stop_gradient(drive),
        scalars.Surrogate,
        lambda *_: sympy.S.One,
    ),
    "a lost surrogate": (
        surrogate(sign(drive), like=tanh(drive)),
        scalars.Surrogate,
        lambda *_: sympy.S.Zero,
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_both_oracles_catch_a_planted_derivative(fault, monkeypatch):
    value, function, change = PLANTED[fault]
    assert_all_passed(on_numpy(cell(value)))
    plant(monkeypatch, function, change)
    report = on_numpy(cell(value))
    assert not report.ok
    assert checks(report, Status.FAILED) >= ORACLES, str(report)


def test_a_slope_that_is_wrong_only_at_the_kink_is_caught(monkeypatch):
    plant(monkeypatch, Max, lambda _, v: scalars.Where(v >= 0, 1, 0))
    (failure,) = (row for row in on_numpy(cell(relu(drive))).rows if row.status is Status.FAILED)
    assert failure.check == "scalar expansion" and "exact zeros" in failure.reason


def test_a_wrong_backend_is_caught(monkeypatch):
    right = srngen.Network.__call__

    def wrong(net, *args, **options):
        outputs, state = right(net, *args, **options)
        return {name: array * 1.001 for name, array in outputs.items()}, state

    monkeypatch.setattr(srngen.Network, "__call__", wrong)
    (failure,) = (row for row in on_numpy("gru").rows if row.status is Status.FAILED)
    assert failure.check == "numpy float32" and "output h" in failure.reason and "inference" in failure.reason


def test_a_wrong_online_gradient_is_caught(monkeypatch):
    right = Online.gradient
    monkeypatch.setattr(Online, "gradient", lambda online, d_outputs, d_state: right(online, d_outputs))
    assert checks(on_numpy("lstm"), Status.FAILED) == {"numpy RTRL"}


def test_assert_verified_shows_the_report(monkeypatch):
    assert assert_verified("elman", {"H": 5}, backends=[]).sizes["H"] == 5
    plant(monkeypatch, tanh, lambda slope, _: -slope)
    with pytest.raises(AssertionError, match=r"NOT verified\n  scalar expansion: failed.*gradient of"):
        assert_verified("elman", backends=[])


def spike(v):
    return surrogate(Heaviside(v), like=atan(2 * v))


tau = Param("tau", H, init=0.01)
AWKWARD = {
    "chaos": sin(30 * drive),
    "explosive growth": 40 * drive,
    "many thresholds": surrogate(sympy.floor(3000 * drive) / 3000, like=drive),
    "cancellation": (sigmoid(tanh(drive) / 1000) - 0.5) * 1000,
    "a log of the input": tanh(W @ log(x[t]) + U @ h[t - 1]),
    "a log of a product": tanh(log(W @ x[t])) + h[t - 1] / 2,
    "an input below one": tanh(W @ asin(x[t]) + U @ h[t - 1]),
    "a root of a small weight": tanh(drive * sqrt(tau)),
    "a gradient that is zero but for rounding": softmax(drive + Param("shift")),
    "gradients that are all zero but for rounding": softmax(total(drive) + h[t - 1]),
    "a norm that starts at its singular point": tanh(drive + sqrt(total(h[t - 1] ** 2))),
    "a steep logistic, written out": 1 / (1 + exp(-1000 * (drive - 1.0))) + sigmoid(drive),
    "a coefficient past float64": tanh(exp(-1000 * (sigmoid(W @ x[t] / 100 + 9) - 1.0))),
    "a branch with no slope": Piecewise((sqrt(drive), drive > 0), (0, True)),
    "tiny values": 1e-12 * tanh(drive),
    "a normalised zero": tanh(W @ x[t] + layer_norm(h[t - 1])),
    "a root of a magnitude": tanh(U @ h[t - 1] + sqrt(Abs(W @ x[t]))),
    "a pole under a bounded function": tanh(drive + atan(1 / (W @ x[t]))),
    "a state that starts at a pole": tanh(drive * log(h[t - 1] ** 2 + relu(b))),
    "a spike that resets its neuron": (0.9 * h[t - 1] + drive) * (1 - spike(h[t - 1] - 1)),
    "a chaotic map with no input": Param("rate", H, init=3.9) * sigmoid(8 * h[t - 1]) * (1 - h[t - 1] / 3),
    "a lag of a thousand steps": tanh(drive + Param("V", H, H) @ h[t - 1000]),
    "a remainder that ties": tanh(drive) + sign(sympy.Mod(surrogate(drive, like=b), drive)),
    "a sum that ties": sign(Param("J", H, H, init=0.1) @ sign(drive)) + tanh(drive),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_cell_raises_no_false_alarm(name):
    assert_all_passed(on_numpy(cell(AWKWARD[name]), order=2))


def test_a_threshold_that_float32_itself_misses_is_no_failure():
    clock = Var("clock", initial=2**24)
    spec = Recurrence(
        Eq(clock[t], clock[t - 1] + 1), Eq(h[t], Heaviside(clock[t] - 2**24, 0) * tanh(drive)), outputs=[h]
    )
    report = on_numpy(spec)
    assert report.ok and not report.complete
    assert "Not with whole sequences" in report.backends[0].reason and "Rounding in float32" in str(report)


def test_nan_is_never_agreement_and_ranges_mend_it():
    spec = cell(tanh(W @ log(x[t] - 100) + U @ h[t - 1]))
    report = on_numpy(spec)
    assert not report.ok and not checks(report, Status.PASSED) and not checks(report, Status.FAILED)
    assert "ranges" in str(report)
    assert_all_passed(on_numpy(spec, ranges={"x": (101, 103)}))


# Only derivatives hold a guarded product.
FUNCTIONS = sorted(
    {*PRIMITIVES, *DEFINITIONS} - {scalars.GuardedProduct}, key=lambda function: function.__name__
)
BINARY = (sympy.Pow, sympy.atan2, sympy.Mod, Max, Min, scalars.Surrogate, sympy.codegen.cfunctions.hypot)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_function_of_the_language(function):
    operands = [x[t], Input("y", X)[t]] if function in BINARY else [x[t]]
    v = Var("v", X)
    with sympy.evaluate(False):
        value = function(*operands)
    assert_all_passed(verify(Recurrence(Eq(v[t], value * x[t]), outputs=[v]), backends=[]))


@pytest.mark.parametrize(
    ("function", "value", "slopes"),
    [
        (lambda p, q: relu(p), 0, (0, 0)),
        (lambda p, q: Abs(p), 0, (0, 0)),
        (lambda p, q: Heaviside(p), 0.5, (0, 0)),
        (lambda p, q: Max(p, q), 0, (0.5, 0.5)),
        (lambda p, q: Min(p, q, 0), 0, (0, 0)),
        (lambda p, q: Max(p, q, -1), 0, (0.5, 0.5)),
        (lambda p, q: sqrt(Max(0, p - 4)) + q, 0, (0, 1)),
        (lambda p, q: (p + 3) * stop_gradient(p + 2), 6, (2, 0)),
        (lambda p, q: surrogate(Heaviside(p), like=sigmoid(8 * q)), 0.5, (0, 2)),
        (lambda p, q: Piecewise((log(p), p > 0), (3 * q, True)), 0, (0, 3)),
    ],
)
def test_the_expansion_has_the_documented_slopes_at_zero(function, value, slopes):
    p, q, v, w = Param("p"), Param("q"), Var("v"), Var("w")
    spec = Recurrence(Eq(v[t], function(p, q)), Eq(w[t], p + q), outputs=[v])
    trial = Trial(Layout(spec, {}), 1, 1, {"p": np.zeros(()), "q": np.zeros(())}, {}, {"v": np.ones((1, 1))})
    with np.errstate(all="ignore"):
        result = expand(trial)
    assert (result["output v"], result["gradient of p"], result["gradient of q"]) == (value, *slopes)


def test_tiny_sizes_keep_every_constraint():
    width, heads, lag, wide = dims(width=768, heads=12, lag=50, wide=100)
    u, z, v = Input("u", wide), Var("z", width), Var("v", heads, width / heads)
    first, _, last = split(z[t - (lag - 7)], 3)
    gain = Param("gain", width, init=np.linspace(0, 1, 768))
    spec = Recurrence(
        Eq(z[t], tanh(gain * total(u[t][9:11]) + total(first * last) / width)),
        Eq(v[t], reshape(z[t], heads, width / heads)),
        outputs=[v],
    )
    sizes = tiny_sizes(spec, spec.sizes())
    assert sizes["width"] % 3 == 0 == sizes["width"] % sizes["heads"]
    assert sizes["lag"] > 7 and sizes["wide"] >= 11
    assert len(set(sizes.values())) == 4 and max(sizes.values()) <= 36
    assert_all_passed(verify(spec, backends=[]))


def test_fixed_sizes_too_large_to_expand_leave_the_other_oracle(monkeypatch):
    monkeypatch.setattr("srngen.verify.expansion.MAX_SCALARS", 10_000)
    v = Var("v", 120)
    report = on_numpy(Recurrence(Eq(v[t], tanh(Param("A", 120, 120) @ v[t - 1] + 1)), outputs=[v]))
    assert report.ok and checks(report, Status.NOT_RUN) == {"scalar expansion", "numpy RTRL, tiny sizes"}
    assert "dims" in str(report) and report.coverage.unchecked and not report.coverage.reached


def test_rtrl_that_is_too_large_is_checked_at_tiny_sizes():
    report = on_numpy("elman", sizes={"H": 150})
    assert_all_passed(report)
    assert "numpy RTRL, tiny sizes" in checks(report, Status.PASSED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": ["tpu"]}, "tpu"),
        ({"ranges": {"z": (0, 1)}}, "'z'"),
        ({"ranges": {"x": (1, 0)}}, "low, high"),
        ({"ranges": {"x": 3}}, "low, high"),
        ({"sizes": {"Q": 3}}, "'Q'"),
    ],
)
def test_a_mistaken_argument_is_named(options, message):
    with pytest.raises(InputError, match=message):
        verify("elman", **options)


def test_the_table_keeps_names_as_text(monkeypatch):
    v = Var("v", H)
    spec = Recurrence(Eq(v[t], tanh(Param("[/red]", H))), outputs=[v], name="[bold]cell")
    plant(monkeypatch, tanh, lambda slope, _: -slope)
    console = Console(width=120)
    with console.capture() as capture:
        console.print(on_numpy(spec))
    for text in ("[bold]cell", "NOT verified", "gradient of [/red]", "passed"):
        assert text in capture.get()


def test_the_oracles_import_nothing_of_the_compiler():
    paths = Path(srngen.verify.__file__).parent.glob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    stages = {module.split(".")[1] for module in modules if module.startswith("srngen.")}
    assert stages == {"errors", "language", "network", "scalars", "verify"}
