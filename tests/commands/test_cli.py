"""The commands, as a user meets them. What `generate` writes is in test_generate.py."""

import re

import pytest

from srngen.derive import slopes
from srngen.language.loading import bundled
from tests.support.command import CELL, python, srngen


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cell.py").write_text(CELL)
    return tmp_path


def test_help_names_every_command_and_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "srngen", "--help")
    assert re.findall(r"^  ([a-z]+) ", done.stdout, re.MULTILINE) == [
        *("list", "generate", "verify", "explain", "induce")
    ]
    assert not re.search(r"\| +(numpy|sympy|jinja2|rich)$", done.stderr, re.MULTILINE)


def test_list_gives_a_line_for_each_bundled_spec_under_its_family():
    paragraphs = [paragraph.splitlines() for paragraph in srngen("list").split("\n\n")]
    families = {family: dict(line.split(maxsplit=1) for line in lines) for family, *lines in paragraphs}
    assert sorted(name for names in families.values() for name in names) == sorted(bundled())
    assert families["Simple recurrent networks"]["jordan"].startswith("Jordan network")


def test_output_survives_a_narrow_encoding():
    assert "jordan" in python("-m", "srngen", "list", PYTHONIOENCODING="cp1252").stdout


def test_a_mistake_in_a_spec_is_shown_at_its_line_with_no_traceback(folder):
    (folder / "cell.py").write_text(CELL.replace('Param("U", H, H)', 'Param("U", H, X)'))
    done = python("-m", "srngen", "generate", "cell.py", cwd=folder, status=2)
    assert done.stderr.splitlines() == [
        "cell.py:13: U @ y[t - 1] contracts an axis of size X with one of size H.",
        "    Eq(h[t], sigmoid(leak) * h[t - 2] + tanh(W @ x[t] + U @ y[t - 1])),",
        "U is declared with shape (H, X) on line 9; it needs (H, H) here.",
    ]
    assert not done.stdout and not (folder / "generated").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify missing.py", "'missing.py' is neither a file nor a bundled spec"),
        ("explain .", "'.' is neither a file nor a bundled spec"),
        ("induce missing.txt", "missing.txt"),
        ("explain cell.py --size H", "--size takes a name and a positive integer"),
        ("explain cell.py --size H=1.5", "--size takes a name and a positive integer"),
        ("explain cell.py --size H=0", "H must be a positive integer"),
        ("explain cell.py --size H=10000000", "the limit is"),
        ("generate cell.py elman --size Q=3", "cell has no size 'Q'"),
        ("generate cell.py --arch sm_10", "sm_10"),
        ("generate cell.py --strategy fast", "Unknown strategy 'fast'"),
        ("generate cell.py --cpu z80", "Unknown processor 'z80'; choose from avx512"),
        ("generate cell.py --dtype float16", "float16"),
        ("generate cell.py --symbols W", "no vector Input or Static named 'W'; it has x, plan"),
        ("generate cell.py --backend numpy --out cell.py", "Not a directory"),
        ("verify cell.py --range x=1", "--range takes a name and two numbers"),
        ("verify cell.py --range z=0:1", "unknown name 'z'"),
    ],
)
def test_a_mistake_in_a_command_is_named(arguments, message):
    assert message in srngen(*arguments.split(), status=2)


def test_verify_says_what_ran_and_what_could_not(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    table = srngen("verify", "cell.py", "--size=H=4", "--range=x=-1:1")
    assert "cell (H=4, X=3): verified" in table
    for row in ("scalar expansion +passed", "finite differences +passed", "The cpu backend does not run"):
        assert re.search(row, table)


def test_verify_exits_with_1_on_a_wrong_derivative(monkeypatch):
    right = slopes.slope
    monkeypatch.setattr(slopes, "slope", lambda expr, *rest: right(expr, *rest) * (1 + expr.is_Function))
    assert "NOT verified" in srngen("verify", "cell.py", "--backend=numpy", status=1)


def test_explain_gives_the_equations_the_schedule_the_tape_and_the_kernel():
    text = srngen("explain", "elman", "--size", "H=10", "--size", "X=3")
    assert "d_U_h = sum_t(outer(d_h_pre[t], h[t - 1]))" in text
    forward = text.partition("Forward pass")[2].partition("Backward pass")[0]
    products = re.findall(r"(\w+) the loop +(\d+) +\d+ +(\S+ @ \S+)", forward)
    assert products == [
        ("before", "30", "W_h @ x"),
        ("in", "100", "U_h @ h_prev"),
        ("after", "40", "W_y @ h"),
    ]
    assert "Tape: 14 values, or 56 bytes" in text
    assert re.search(r"Backend cuda\n.*resident, because", text, re.DOTALL)


def test_explain_shows_a_look_up_and_a_loop_for_each_layer():
    assert "S @ W[I]" in srngen("explain", "giles", "--symbols", "I", "--backend", "cpu")
    assert "in loop 2" in srngen("explain", "rmlp", "--backend", "numpy")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", bundled())
def test_every_bundled_spec_is_explained(name):
    assert "Backward pass" in srngen("explain", name)
