"""Each method of `induce`, and each step after it, on its own."""

import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import srngen
from benchmarks.induction import FAMILIES, TOMITA, Problem, all_strings, equivalent
from benchmarks.induction.machines import counter
from benchmarks.induction.problems import LONG, Family
from srngen.learn import DFA, Sample
from srngen.learn.induction.annealing import STICKY, UNIFORM, anneal, stochastic_automaton
from srngen.learn.induction.description import Description
from srngen.learn.induction.exceptions import with_exceptions
from srngen.learn.induction.folding import IMPOSSIBLE, Folding, Move
from srngen.learn.induction.merging import Beam, evidence_driven, rpni
from srngen.learn.induction.permutations import guesses
from srngen.learn.induction.polishing import polish


def finish(work):
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


def machine(table, sample):
    return Description(table, sample.tree).dfa(sample.alphabet)


def test_evidence_is_the_log_ratio_of_the_labels_likelihoods():
    sample, noise = Sample.of({"": True, "a": True, "aa": False, "b": False, "ab": False}), 0.1

    def likelihood(*labels, share=3 / 7):
        right = Counter(labels)
        return sum(
            prior * (1 - noise) ** right[truth] * noise ** right[not truth]
            for truth, prior in [(True, share), (False, 1 - share)]
        )

    merged = likelihood(True, True, False) * likelihood(False, False)
    apart = math.prod(map(likelihood, sample.labels.values()))
    assert Folding(sample, noise).evidence(0, 0, 1, 0) == pytest.approx(math.log(merged / apart))
    assert Folding(sample).evidence(0, 0, 1, 0) == IMPOSSIBLE


def test_moves_that_are_taken_back_leave_no_trace():
    sample = Problem(TOMITA[4], all_strings(6)).sample()
    used, fresh = Folding(sample, novelty=1), Folding(sample, novelty=1)
    finish(evidence_driven(used, Beam(50, 4, 20)))
    for folding in used, fresh:
        folding.go_to((Move(0, 0, 1, 1),))
    assert sorted(used.fringe()) == sorted(fresh.fringe())
    assert used.evidence(0, 1, 2, 0) == pytest.approx(fresh.evidence(0, 1, 2, 0))


@pytest.mark.parametrize("grammar", TOMITA)
def test_rpni_learns_tomitas_grammars(grammar):
    sample = Problem(TOMITA[grammar], all_strings(8)).sample()
    assert machine(finish(rpni(Folding(sample))), sample) == TOMITA[grammar].minimised()


def test_a_beam_or_a_guide_succeeds_where_greedy_merging_fails():
    wins = Counter()
    for seed in range(3):
        problem = next(Family(12, 2, 250, range(6, 13)).problems(seed))
        sample = problem.sample()
        guide = sample.tree.states(np.array(problem.machine.transitions)).tolist()
        for name, options in {
            "greedy": [Beam()],
            "beam": [Beam(300, 4, 20)],
            "guide": [Beam(), guide],
        }.items():
            dfa = machine(finish(evidence_driven(Folding(sample), *options)), sample)
            assert dfa.misses(sample) == 0
            wins[name] += problem.accuracy(dfa.accepts) > 0.9
    assert wins["greedy"] < wins["beam"] <= wins["guide"] == 3


def test_the_paths_of_walks_are_evidence_and_shorten_the_description():
    problem = next(FAMILIES["walks"].problems(2))
    sample = problem.sample()
    by_labels, by_paths = (
        Description(finish(evidence_driven(Folding(sample, novelty=novelty), Beam())), sample.tree)
        for novelty in (0, 1)
    )
    assert by_paths.length < by_labels.length and by_paths.misses == 0
    accuracies = [problem.accuracy(each.dfa(sample.alphabet).accepts) for each in (by_labels, by_paths)]
    assert accuracies[0] < 0.9 < accuracies[1]


@pytest.mark.parametrize(
    ("family", "prior"),
    [(Family(5, 16, 1500, range(10)), UNIFORM), (Family(4, 16, 1000, LONG, counter), STICKY)],
)
def test_annealing_finds_a_machine_over_many_symbols(family, prior):
    problem = next(family.problems(7))
    sample, net = problem.sample(), srngen.compile(stochastic_automaton(), {"X": 17}, threads=1)
    *_, (_, table) = anneal(net, sample.tree, 500, prior, np.random.default_rng(0))
    assert problem.accuracy(machine(table, sample).accepts) > 0.98


@pytest.mark.parametrize(
    "table", [[[1, 6], [2, 0], [3, 1], [4, 2], [5, 3], [6, 4], [0, 5]], TOMITA[5].transitions]
)
def test_a_permutation_machine_is_found_from_long_strings(table):
    problem = next(Family(0, 2, 200, LONG, lambda *_: DFA("ab", 0, [2], table)).problems(0))
    sample = problem.sample()
    found = next(
        table
        for _, misses, table in islice(guesses(sample.tree, 2, np.random.default_rng(0)), 50)
        if not misses
    )
    assert equivalent(machine(found, sample), problem.machine)


def test_polishing_removes_a_copied_state_and_mends_a_transition():
    sample = Problem(TOMITA[4], all_strings(8)).sample()
    spoilt = Description(np.array([[1, 4], [2, 0], [3, 1], [3, 3], [1, 4]]), sample.tree)
    assert spoilt.misses > 0
    assert equivalent(finish(polish(spoilt, 511)).dfa(sample.alphabet), TOMITA[4])


@pytest.mark.parametrize("letters", [2, 16])
def test_exceptions_mend_the_sample_and_little_else(letters):
    problem = next(Family(5, letters, 400, range(25), noise=0.2).problems(0))
    problem = problem._replace(strings=["", *problem.strings], flipped=problem.flipped | {""})
    patched = with_exceptions(problem.machine, problem.sample())
    assert all(patched.accepts(string) == label for string, label in problem.labels().items())
    assert problem.accuracy(patched.accepts) > 0.97
