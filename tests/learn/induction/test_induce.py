"""Automata, their extraction from networks, and `induce`."""

import pickle
import re
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage

import srngen
from benchmarks.induction import (
    FAMILIES,
    TOMITA,
    Problem,
    all_strings,
    equivalent,
    is_minimal,
)
from srngen import InputError
from srngen.learn import DFA, Adam, Sample, extract, induce, squared_error
from srngen.learn.induction.clustering import ward_ladder
from srngen.learn.induction.judging import Judge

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


def first(family, seed=2):
    return next(FAMILIES[family].problems(seed))


@pytest.mark.parametrize(
    "family", ["dense-70", "long-count", pytest.param("wide-16", marks=pytest.mark.exhaustive)]
)
def test_harder_samples_are_learnt_exactly(family):
    problem = first(family)
    assert is_exact(induce(problem.sample(), seconds=100).dfa, problem.machine)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["noisy", "noisy-sparse"])
def test_the_exact_machine_comes_back_from_noisy_labels(family):
    problems = islice(FAMILIES[family].problems(2), 20)
    assert sum(is_exact(induce(p.sample(), noise=0.05).dfa, p.machine) for p in problems) >= 18


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_size_counts_against_misses_under_noise(noise):
    problem = first("noisy")
    dfa, misses = induce(problem.sample(), noise=noise)
    assert is_exact(dfa, problem.machine) and misses == len(problem.flipped)


def test_the_result_is_a_pair_that_names_its_method():
    reports = []
    best = pickle.loads(pickle.dumps(induce(tomita(4).sample(), progress=reports.append)))
    assert best == (TOMITA[4].minimised(), 0) == reports[-1].best and best.method.startswith("merging")
    assert best.found_rule and not best.timed_out


def test_a_search_that_is_out_of_time_still_gives_a_machine():
    best = induce(sample := first("hopeless").sample(), seconds=1e-9)
    assert len(best.dfa) == 1 and best.misses == best.dfa.misses(sample) > 0 and best.timed_out


def test_setting_up_counts_against_the_seconds(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def slow_judge(*arguments):
        clock.now += 5
        return Judge(*arguments)

    monkeypatch.setattr("srngen.learn.induction.search.time", clock)
    monkeypatch.setattr("srngen.learn.induction.search.Judge", slow_judge)
    best = induce(tomita(4).sample(), seconds=3)
    assert best.timed_out and len(best.dfa) == 1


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
    best = induce(tomita(4, 7).sample(), seconds=300, **options)
    assert is_exact(best.dfa, TOMITA[4]) and "network" in best.method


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
        ({"noise": 5}, "from 0 to below 0.5"),
        ({"seconds": float("nan")}, "positive number of seconds"),
        ({"backend": "nosuch"}, "Unknown backend 'nosuch'"),
        ({"attempts": 0}, "At least one attempt"),
    ],
)
def test_unfit_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        induce(tomita(1, 3).sample(), **options)
