"""A fault in any branch either fails `verify`, or has its line named as unchecked."""

import pytest

from srngen.language import bundled
from srngen.runtime.runner import Runner
from srngen.verify import Status, verify
from tests.support.command import srngen
from tests.support.mutants import faults_in

HEAD = """\
from sympy import Eq, Max, Min, Mod, Piecewise, tanh
from srngen import Input, Param, Recurrence, Var, dims, t
X, H = dims(X=3, H=5)
x, h, step = Input("x", X), Var("h", H), Var("step")
W, U, V, b = Param("W", H, X), Param("U", H, H), Param("V", H, H), Param("b", H)
drive = W @ x[t] + U @ h[t - 1] + b
"""
# The line of the first statement after it.
LINE = 7


@pytest.fixture
def write(tmp_path):
    def cell(value, clocked=False):
        clock = "Eq(step[t], step[t - 1] + 1), " * clocked
        path = tmp_path / "cell.py"
        path.write_text(f"{HEAD}value = {value}\ncell = Recurrence({clock}Eq(h[t], value), outputs=[h])\n")
        return path

    return cell


def failed(report):
    return {row.check for row in report.rows if row.status is Status.FAILED}


def lines_named(report):
    return {str(each.where) for each in report.coverage.unchecked}


def changes_nothing(fault):
    """A surrogate drops its value's slope and its stand-in's value, and bam's second sign reads a sign."""
    if fault.argument is None:
        return (fault.path.stem, fault.function) == ("lif", "sigmoid")
    last_line = max(x.line for x in faults_in(fault.path))
    return fault.function == "Heaviside" or (fault.path.stem == "bam" and fault.line == last_line)


BUNDLED = [fault for path in bundled().values() for fault in faults_in(path) if not changes_nothing(fault)]
SAMPLE = {("indrnn", "relu", 2), ("lif", "stop_gradient", 0), ("hopfield", "sign", 1)}


def in_sample(fault):
    return (fault.path.stem, fault.function, fault.side) in SAMPLE and fault.argument == 0


@pytest.mark.parametrize(
    "fault",
    [pytest.param(x, id=str(x), marks=[] if in_sample(x) else pytest.mark.exhaustive) for x in BUNDLED],
)
def test_a_fault_in_a_bundled_spec_fails_or_is_named(fault, monkeypatch):
    fault.plant(monkeypatch)
    report = verify(fault.path, backends=[], order=1)
    if not failed(report):
        assert fault.at_a_tie and f"{fault.path.name}:{fault.line}" in lines_named(report), str(report)


def clocked(condition):
    return f"Piecewise((tanh(drive), {condition}), (h[t - 1] / 2 + W @ x[t], True))"


# A cell, and the function and side that ordinary draws never take.
FAR = {
    "a clip at 6": ("Min(drive / 4, 6)", "Min", 0),
    "exactly 6": ("Min(drive, 6)", "Min", 2),
    "a clock of 16": (clocked("Eq(Mod(step[t], 16), 0)"), "Piecewise", 0),
    "a clock of 1,000": (clocked("Eq(Mod(step[t], 1000), 0)"), "Piecewise", 0),
    "a late start": (clocked("step[t] > 5000"), "Piecewise", 0),
    "a floor far below": ("Max(drive, -1e5) / 1e5", "Max", 1),
    "a narrow dead zone": (clocked("x[t][0] ** 2 < 1e-9"), "Piecewise", 0),
    "a long period": ("Mod(tanh(drive) + (W @ x[t]) ** 2 + 2, 500) / 500", "Mod", 1),
    "a clip on a slow sum": ("Min(h[t - 1] + tanh(drive) / 100, 50)", "Min", 0),
    "a clip on a weight": ("tanh(drive) * Min(b, 6)", "Min", 0),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[] if x in ("a clip at 6", "a clock of 16") else pytest.mark.exhaustive)
        for x in FAR
    ],
)
def test_the_draws_reach_a_far_branch(name, write, monkeypatch):
    value, function, side = FAR[name]
    path = write(value, clocked="step" in value)
    right = verify(path, backends=[], order=1)
    assert right.ok and all("tie" in each.what for each in right.coverage.unchecked), str(right)
    fault = next(x for x in faults_in(path) if (x.function, x.side, x.argument) == (function, side, 0))
    fault.plant(monkeypatch)
    assert "scalar expansion" in failed(verify(path, backends=[], order=1))


@pytest.mark.sweep
def test_each_backend_is_taken_to_the_far_branch(backend, write, monkeypatch):
    path = write(FAR["a clip at 6"][0])
    next(x for x in faults_in(path) if x.side == 0).plant(monkeypatch, backend.name)
    first = "scalar expansion" if backend.name == "numpy" else f"{backend.name} float64"
    assert first in failed(verify(path, backends=[backend.name], order=1))


@pytest.mark.parametrize(
    ("value", "what"),
    [
        ("Min(tanh(drive), 6)", "Min(6, tanh(drive)), where 6 is the smallest"),
        # It is taken, but its slope is lost under the tanh.
        ("tanh(Min(drive, 40))", "Min(40, drive), where 40 is the smallest"),
        ("tanh(drive) + 1e-30 * tanh(W @ x[t])", "in its slope by 1.0e-30*tanh(W @ x[t])"),
        ("tanh(drive + V @ h[t - 20000])", "h[t - 20000], where it reads a step of the same call"),
    ],
)
def test_what_no_draw_reaches_is_named_by_its_line(value, what, write, monkeypatch):
    monkeypatch.setattr("srngen.verify.search.BUDGET", 1000)
    report = verify(write(value), backends=[], order=1)
    assert report.ok and not report.complete and report.coverage.reached < report.coverage.total
    assert lines_named(report) == {f"cell.py:{LINE}"} and what in str(report), str(report)


def test_the_command_shows_the_coverage(write):
    text = srngen("verify", write("Min(tanh(drive), 6)"), "--backend=numpy")
    assert "verified, but see below" in text and f"cell.py:{LINE}: unchecked: Min(6, tanh(drive))" in text


def test_a_branch_that_the_ranges_rule_out_is_named(write):
    path = write("tanh(drive) * Min(b, 6)")
    report = verify(path, backends=[], order=1, ranges={"b": (-1, 1)})
    assert "Min(6, b), where 6 is the smallest" in str(report)


def test_a_long_lag_is_followed_within_one_call(write, monkeypatch):
    path, right = write("tanh(drive + V @ h[t - 90])"), Runner.backward
    assert verify(path, backends=[], order=1).complete

    def wrong(runner, call, *rest):
        d_params, *others = right(runner, call, *rest)
        return d_params | {"V": d_params["V"] * (1.01 if call.steps > 90 else 1)}, *others

    monkeypatch.setattr(Runner, "backward", wrong)
    assert "gradient of V differs, with 94 steps" in str(verify(path, backends=[], order=1))
