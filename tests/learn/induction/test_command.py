"""`srngen induce`."""

import json
import re
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benchmarks.induction import FAMILIES, TOMITA, Problem, all_strings
from srngen.cli import app
from srngen.learn import DFA, read_sample
from srngen.learn.induction.search import Search
from tests.support.command import ROOT


def tomita(grammar, longest=9):
    return Problem(TOMITA[grammar], all_strings(longest))


def written(path):
    return DFA(**json.loads(path.read_text()))


@pytest.fixture
def command(tmp_path, monkeypatch):
    def command(text, *options):
        (tmp_path / "strings.txt").write_bytes(text.encode())
        return CliRunner().invoke(app, ["induce", "strings.txt", *options])

    monkeypatch.chdir(tmp_path)
    return command


def test_the_command_writes_json_dot_and_a_picture(command, tmp_path):
    result = command(tomita(5).abbadingo(), "--json=out/a.json", "--dot=out/a.dot", "--plot=out/a.png")
    assert result.exit_code == 0
    assert "Method: merging" in result.stdout and "4-state machine agrees" in result.stdout
    assert json.loads((tmp_path / "out/a.json").read_text()) == {
        "alphabet": ["0", "1"],
        "start": 0,
        "accepting": [0],
        "transitions": [[1, 2], [0, 3], [3, 0], [2, 1]],
    }
    assert "0 [label=0 shape=doublecircle]" in (tmp_path / "out/a.dot").read_text()
    assert (tmp_path / "out/a.png").read_bytes().startswith(b"\x89PNG")


def test_an_untidy_file_in_the_other_format_gives_the_same_machine(command, tmp_path):
    problem = tomita(3)
    rows = [f" {string} \t{problem.machine.accepts(string)}\r\n\r\n" for string in problem.strings]
    command(problem.abbadingo(), "--json=clean.json")
    command("\ufeff" + "".join(rows[::-1] + rows[:9]), "--json=untidy.json")
    assert (tmp_path / "clean.json").read_text() == (tmp_path / "untidy.json").read_text()


def test_the_command_fails_if_time_runs_out_before_a_machine_fits(command, tmp_path):
    result = command(tomita(5).abbadingo(), "--seconds=1e-9", "--json=a.json")
    assert result.exit_code == 1 and "time ran out" in result.stderr
    assert "misses 171 of 1,023" in result.stdout and len(written(tmp_path / "a.json")) == 1


FLIPPED = ["10", "0110", "100011", "1101101", "00001111"]


def flipped_table():
    labels = tomita(4, 8)._replace(flipped=frozenset(FLIPPED)).labels()
    return "".join(f"{string},{int(label)}\n" for string, label in labels.items())


def test_noise_lists_the_doubted_rows(command, tmp_path):
    result = command(text := flipped_table(), "--noise=0.02", "--json=a.json")
    assert result.exit_code == 0 and written(tmp_path / "a.json") == TOMITA[4].minimised()
    doubted = re.findall(r"strings.txt:(\d+): doubted: (.*)", result.stdout)
    assert [row.split(",")[0] for _, row in doubted] == FLIPPED
    assert all(text.splitlines()[int(number) - 1] == row for number, row in doubted)


def test_without_noise_every_label_holds_and_the_simpler_machine_is_named(command):
    result = command(flipped_table(), "--seconds=3")
    assert result.exit_code == 0 and "agrees with every string" in result.stdout
    assert "A 4-state machine misses 5" in result.stdout and "--noise 0.0098" in result.stdout


def test_other_strings_are_split_like_the_samples_and_scored(command, tmp_path):
    (tmp_path / "other.csv").write_text("up,0\ndown,0\nleft,0\n")
    result = command(",1\nup,0\ndown,1\nup up,1\nup down,0\ndown up,0\n", "--test=other.csv")
    assert "other.csv: 0.6667 (2 of 3 strings)" in result.stdout and "'left' on line 3" in result.stdout


def test_skipped_lines_are_printed(command, tmp_path):
    (tmp_path / "other.txt").write_text("Held out\n1 2\n1 1 a\n")
    result = command("My strings\nseq,ok\n,1\na,0\nb,1\n", "--test=other.txt")
    assert re.findall("(.*): skipped as a header or title: (.*)", result.stderr) == [
        ("strings.txt:1", "My strings"),
        ("strings.txt:2", "seq,ok"),
        ("other.txt:1", "Held out"),
    ]


def test_a_machine_too_large_to_draw_is_a_warning(command, tmp_path, monkeypatch):
    monkeypatch.setattr("srngen.learn.drawing.MAX_STATES", 3)
    result = command(tomita(4, 6).abbadingo(), "--plot=a.png", "--json=a.json")
    assert result.exit_code == 0 and "Warning: a.png is not drawn" in result.stderr
    assert len(written(tmp_path / "a.json")) == 4 and not (tmp_path / "a.png").exists()


@pytest.mark.parametrize("during_search", [False, True])
def test_ctrl_c_while_the_result_is_built_loses_nothing(command, tmp_path, monkeypatch, during_search):
    def after_ctrl_c(method):
        return lambda self: signal.raise_signal(signal.SIGINT) or method(self)

    for name in ["result", "__iter__"] if during_search else ["result"]:
        monkeypatch.setattr(Search, name, after_ctrl_c(getattr(Search, name)))
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = command(tomita(4, 6).abbadingo(), "--json=a.json")
    assert signal.signal(signal.SIGINT, inherited) is signal.default_int_handler
    assert (result.exit_code, len(written(tmp_path / "a.json"))) == ((130, 1) if during_search else (0, 4))


def test_ctrl_c_writes_the_best_machine_so_far(tmp_path):
    problem = next(FAMILIES["hopeless"].problems(1))
    (tmp_path / "strings.txt").write_text(problem.abbadingo())
    arguments = ["induce", tmp_path / "strings.txt", "--seconds=300", "--json", tmp_path / "a.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "srngen", *arguments],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an order to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "misses 0" in line)
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.stderr.read() and process.wait() == 130
    assert written(tmp_path / "a.json").misses(read_sample(tmp_path / "strings.txt")) == 0


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a\tTRUE\na\tFALSE", [], "strings.txt:2: The labels contradict"),
        ("a\tTRUE", ["--json=strings.txt"], "named twice"),
        ("a\tTRUE", ["--test=absent.txt"], "absent.txt"),
        ("a\tTRUE", ["--noise=5"], "below 0.5"),
        ("a\tTRUE", ["--dot=."], "is a folder"),
        ("a\tTRUE", ["--plot=a.txt"], ".png, .svg or .pdf"),
        ("a\tTRUE", ["--size=H"], "as in H=64"),
    ],
)
def test_the_command_finds_a_mistake_before_it_trains(command, text, options, message, tmp_path):
    result = command(text, *options)
    assert result.exit_code == 2 and message in result.stderr and "machine misses" not in result.stderr
    assert (tmp_path / "strings.txt").read_text() == text
