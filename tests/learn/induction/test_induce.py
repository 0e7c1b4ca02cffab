"""Automata, their extraction from networks, and `srngen induce`."""

import json
import re
from itertools import islice
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from typer.testing import CliRunner

import srngen
from benchmarks.induction import (
    FAMILIES,
    TOMITA,
    Problem,
    all_strings,
    equivalent,
    is_minimal,
    random_machine,
)
from srngen import InputError
from srngen.cli import app
from srngen.learn import DFA, Adam, Sample, extract, induce, squared_error
from srngen.learn.drawing import save_picture
from srngen.learn.induction.clustering import ward_ladder

DEFINITIONS = {
    1: lambda s: re.fullmatch("1*", s),
    2: lambda s: re.fullmatch("(10)*", s),
    3: lambda s: not re.search("(?<!1)1(11)*(?!1).*(?<!0)0(00)*(?!0)", s),
    4: lambda s: "000" not in s,
    5: lambda s: s.count("0") % 2 == s.count("1") % 2 == 0,
    6: lambda s: s.count("0") % 3 == s.count("1") % 3,
    7: lambda s: re.fullmatch("0*1*0*1*", s),
}


def tomita(grammar, longest=9):
    return Problem(TOMITA[grammar], all_strings(longest))


def is_exact(found, machine):
    return len(found) == len(machine) and equivalent(found, machine)


@pytest.mark.parametrize("grammar", TOMITA)
def test_the_reference_machines_are_tomitas_grammars(grammar):
    assert is_minimal(TOMITA[grammar])
    assert all(TOMITA[grammar].accepts(s) == bool(DEFINITIONS[grammar](s)) for s in all_strings(10))


def test_minimising_keeps_the_language_and_gives_one_form():
    rng = np.random.default_rng(0)
    for _ in range(100):
        table, accepting = rng.integers(7, size=(7, 2)), np.flatnonzero(rng.random(7) < 0.3)
        dfa = DFA("ab", 3, accepting.tolist(), table.tolist())
        assert equivalent(dfa, dfa.minimised()) and is_minimal(dfa.minimised())
        renamed = DFA("ab", 3, (6 - accepting).tolist(), (6 - table[::-1]).tolist())
        assert renamed.minimised() == dfa.minimised()


def test_misses_counts_the_labelled_strings_only():
    strings = all_strings(7)[::3]
    expected = sum(TOMITA[3].accepts(s) != TOMITA[7].accepts(s) for s in strings)
    assert TOMITA[3].misses(Problem(TOMITA[7], strings).sample()) == expected > 0


def test_a_machine_is_forced_only_by_a_sample_that_tells_its_states_apart():
    assert TOMITA[4].is_forced_by(tomita(4, 5).sample())
    assert not TOMITA[4].is_forced_by(tomita(4, 2).sample())


def test_weighted_ward_is_scipys_on_repeated_points():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(12, 3)), rng.integers(1, 9, 12)
    tree = linkage(points.repeat(weights, axis=0), "ward")
    ladder = list(ward_ladder(((points[:, None] - points) ** 2).sum(axis=-1), weights))
    assert [groups.max() + 1 for groups in ladder] == list(range(12, 0, -1))
    for groups in ladder:
        expected = cut_tree(tree, groups.max() + 1)[weights.cumsum() - 1, 0]
        np.testing.assert_equal(groups[:, None] == groups, expected[:, None] == expected)


def test_extraction_reads_the_network_and_not_the_labels():
    """Weights that are Tomita's third machine yield it, and never the seventh that the labels describe."""
    machine, net = TOMITA[3], srngen.compile("giles", {"H": 5}, backend="numpy")
    W = np.full(net.shapes["W"], -12.0)
    for state, successors in enumerate(machine.transitions):
        W[successors, state, [0, 1]] = 12
    W[0, machine.accepting, 2] = 12
    params = net.init() | {"W": W}
    assert extract(net, params, tomita(3).sample(), end_marker=True) == (machine.minimised(), 0)
    assert extract(net, params, tomita(7).sample(), end_marker=True).misses > 100


def test_extraction_during_training_goes_from_wrong_to_exact():
    sample, rng = tomita(6).sample(), np.random.default_rng(0)
    net = srngen.compile("second_order")
    params, optimiser, history = net.init(), Adam(0.02), []
    for step in range(400):
        if step % 50 == 0:
            history.append(extract(net, params, sample))
        symbols = np.vstack([np.full(32, 2), rng.integers(2, size=(6, 32))])
        outputs, _, pullback = net.vjp(params, {"x": symbols})
        targets = np.full(outputs["h"].shape, np.nan)
        targets[..., 0] = np.array([-1, 1, 0])[symbols].cumsum(axis=0) % 3 == 0
        params = optimiser.step(params, pullback({"h": squared_error(outputs["h"], targets)[1]}).params)
    assert history[0].misses > 100
    assert is_exact(history[-1].dfa, TOMITA[6])


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.exhaustive) for s in range(1, 10))])
@pytest.mark.parametrize("grammar", TOMITA)
def test_tomitas_grammars_are_learnt_exactly(grammar, seed):
    assert is_exact(induce(tomita(grammar).sample(), seed=seed).dfa, TOMITA[grammar])


def test_random_ten_state_machines_are_learnt_exactly():
    assert sum(is_exact(induce(p.sample()).dfa, p.machine) for p in FAMILIES["random"].problems(2)) >= 18


@pytest.mark.parametrize("family", ["large", "sparse", "wide", "subsequence"])
def test_harder_samples_are_learnt_exactly(family):
    (problem,) = islice(FAMILIES[family].problems(2), 1)
    assert is_exact(induce(problem.sample()).dfa, problem.machine)


@pytest.mark.parametrize(
    "options",
    [
        {"spec": "giles", "rtrl": True},
        {"spec": "pollack"},
        {"spec": "lstm", "sizes": {"H": 8}},
        {"spec": "narx", "backend": "numpy"},
        {"spec": "sigma_pi", "sizes": {"H": 8}, "backend": "numpy"},
        {"rtrl": True, "sizes": {"H": 6}},
    ],
    ids=str,
)
def test_other_networks_and_gradients_learn_too(options):
    assert is_exact(induce(tomita(4, 7).sample(), **options).dfa, TOMITA[4])


@pytest.mark.parametrize(
    ("labels", "alphabet", "states"),
    [({"": True}, "", 1), ({"a": False, "b": False}, "ab", 1), ({"": True, "a": False}, "ab", 2)],
)
def test_the_smallest_samples(labels, alphabet, states):
    dfa, misses = induce(Sample.of(labels, alphabet), backend="numpy")
    assert (len(dfa), misses) == (states, 0)
    assert {string: dfa.accepts(string) for string in labels} == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "jordan_plan"}, "one Input, a vector"),
        ({"spec": "giles", "sizes": {"X": 2}}, "2 symbols and a marker need 3"),
        ({"attempts": 0}, "At least one attempt"),
    ],
)
def test_unfit_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        induce(tomita(1, 3).sample(), **options)


def test_symbols_stay_text_in_dot_and_in_pictures(tmp_path):
    dfa = DFA(["<b>", '"\\', "$\\x$", "&lt;"], 0, [1], [[0, 1, 1, 1], [0, 0, 1, 0]])
    dfa.save_dot(tmp_path / "a.dot")
    text = (tmp_path / "a.dot").read_text()
    assert '0 -> 0 [label="<b>"]' in text and r'0 -> 1 [label="\"\\, $\\x$, &amp;lt;"]' in text
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_picture(dfa, tmp_path / "a.svg")
    assert {"<b>", "$\\x$"} <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


@pytest.mark.parametrize("states", [1, 2, 12])
def test_a_machine_of_any_size_is_drawn(states, tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_picture(random_machine(states, "ab", np.random.default_rng(0)), tmp_path / "a.svg")
    assert set(map(str, range(states))) <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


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
    assert "Network 1, step" in result.stderr and "4-state machine agrees" in result.stdout
    assert json.loads((tmp_path / "out/a.json").read_text()) == {
        "alphabet": ["0", "1"],
        "start": 0,
        "accepting": [0],
        "transitions": [[1, 2], [0, 3], [3, 0], [2, 1]],
    }
    assert "0 [shape=doublecircle]" in (tmp_path / "out/a.dot").read_text()
    assert (tmp_path / "out/a.png").read_bytes().startswith(b"\x89PNG")


def test_an_untidy_file_in_the_other_format_gives_the_same_machine(command, tmp_path):
    problem = tomita(3)
    rows = [f" {string} \t{problem.machine.accepts(string)}\r\n\r\n" for string in problem.strings]
    command(problem.abbadingo(), "--json=clean.json")
    command("\ufeff" + "".join(rows[::-1] + rows[:9]), "--json=untidy.json")
    assert (tmp_path / "clean.json").read_text() == (tmp_path / "untidy.json").read_text()


def test_the_command_fails_and_counts_the_misses_when_no_machine_agrees(command, tmp_path):
    rng = np.random.default_rng(0)
    labels = {string: rng.random() < 0.5 for string in all_strings(8)}
    text = "".join(f"{string}\t{label}\n" for string, label in labels.items())
    result = command(text, "--attempts=1", "--size=H=6", "--json=a.json")
    best = DFA(**json.loads((tmp_path / "a.json").read_text()))
    misses = sum(best.accepts(string) != label for string, label in labels.items())
    assert result.exit_code == 1 and f"the best misses {misses} of 511" in result.stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a\tTRUE\na\tFALSE", [], "strings.txt:2: The labels contradict"),
        ("a\tTRUE", ["--json=strings.txt"], "named twice"),
        ("a\tTRUE", ["--dot=."], "is a folder"),
        ("a\tTRUE", ["--plot=a.txt"], ".png, .svg or .pdf"),
        ("a\tTRUE", ["--size=H"], "as in H=64"),
    ],
)
def test_the_command_finds_a_mistake_before_it_trains(command, text, options, message, tmp_path):
    result = command(text, *options)
    assert result.exit_code == 2 and message in result.stderr and "Network" not in result.stderr
    assert (tmp_path / "strings.txt").read_text() == text
