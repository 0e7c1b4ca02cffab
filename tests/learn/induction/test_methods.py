"""Each method of `induce`, and each step after it, on its own."""

import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import srngen
from benchmarks.induction import FAMILIES, TOMITA, Problem, all_strings, equivalent
from benchmarks.induction.machines import counter
from benchmarks.induction.problems import LONG, Family, shuffled
from srngen.learn import DFA, Sample
from srngen.learn.induction import summary
from srngen.learn.induction.annealing import STICKY, UNIFORM, anneal, stochastic_automaton
from srngen.learn.induction.description import Description
from srngen.learn.induction.exceptions import with_exceptions
from srngen.learn.induction.folding import IMPOSSIBLE, Folding, Move
from srngen.learn.induction.judging import Judge
from srngen.learn.induction.merging import Beam, evidence_driven, rpni
from srngen.learn.induction.methods import merging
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


def test_random_labels_get_the_smaller_agreeing_machine_and_no_advice():
    rng = np.random.default_rng(0)
    sample = Sample.of({"".join(rng.choice(list("ab"), 20)): rng.random() < 0.5 for _ in range(400)})
    judge = Judge(sample, 0)
    finish(judge.consider(table := finish(rpni(Folding(sample))), "RPNI"))
    best = judge.final()
    assert best.dfa.misses(sample) == 0 and len(best.dfa) <= len(table) and not best.patched
    text = summary.of_result(best, sample, None)
    assert "No rule was found" in text and "--noise" not in text


@pytest.mark.parametrize("count", [12, pytest.param(100, marks=pytest.mark.exhaustive)])
def test_breaking_ties_keeps_the_sample_and_gains_on_other_strings(count):
    gain = 0
    for problem in islice(Family(20, 2, 230, range(9), source=shuffled).problems(0), count):
        judge = Judge(sample := problem.sample(), 0)
        for _ in merging(judge, np.random.default_rng(0)):
            if judge.considered >= 6:
                break
        first = judge.best().dfa
        finish(judge.break_ties(np.random.default_rng(0)))
        chosen = judge.best().dfa
        assert chosen.misses(sample) == 0 and len(chosen) <= len(first)
        gain += problem.accuracy(chosen.accepts) - problem.accuracy(first.accepts)
    # The gain on one problem is far less than its spread, so only many show it.
    assert gain > 0 or count < 100


def test_the_benchmark_also_averages_the_problems_that_every_learner_finished():
    pytest.importorskip("aalpy")
    from benchmarks.induction.__main__ import Run, mean_errors

    ours = [Run(0.9, False, True, 1), Run(0.7, False, True, 1)]
    peer = [Run(0.8, False, True, 1), Run(0.5, False, False, 40)]
    assert mean_errors({"ours": ours, "peer": peer}).splitlines() == [
        "Mean error on all 2 problems: ours 0.200, peer 0.350",
        "Mean error on the 1 that every learner finished: ours 0.100, peer 0.200",
    ]


def test_a_part_of_the_short_strings_holds_out_the_rest():
    problem = next(FAMILIES["part-of-short"].problems(0))
    assert len(problem.strings) == 500
    assert sorted([*problem.strings, *problem.held_out]) == sorted(all_strings(9, "ab"))
