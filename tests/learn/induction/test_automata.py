"""Automata and samples that users make themselves: each means what it says, or is refused."""

import json

import numpy as np
import pytest

from srngen import InputError
from srngen.learn import DFA, Sample
from srngen.learn.drawing import save_picture
from tests.support.command import srngen

HAS_A = DFA(("a", "b"), 0, (1,), ((1, 0), (1, 1)))


def test_a_machine_equals_its_json_and_may_be_made_of_arrays(tmp_path):
    DFA("ab", np.int64(0), np.array([1]), np.array([[1, 0], [1, 1]])).save_json(tmp_path / "a")
    text = (tmp_path / "a").read_text()
    assert text == '{"alphabet": ["a", "b"], "start": 0, "accepting": [1], "transitions": [[1, 0], [1, 1]]}\n'
    assert {DFA(**json.loads(text))} == {HAS_A}
    assert DFA(**json.loads(text) | {"start": 1}) != HAS_A


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[-1, 0], [1, 1]]}, "no state -1"),
        ({"accepting": ["1"]}, "no state '1'"),
        ({"start": 2}, "no state 2"),
        ({"transitions": [[1], [1, 1]]}, "needs 2 states"),
        ({"alphabet": "aa"}, "repeats a symbol"),
    ],
)
def test_a_malformed_machine_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        DFA(**vars(HAS_A) | change)


def test_a_string_that_can_be_read_two_ways_is_refused():
    dfa = DFA(["0", "1", "10"], 0, [1], [[0, 0, 1], [1, 1, 1]])
    assert dfa.accepts(["10"]) and not dfa.accepts("01")
    with pytest.raises(InputError, match="list of symbols"):
        dfa.accepts("10")


def test_a_proof_of_minimality_goes_by_symbols_and_counts_every_state():
    sample = Sample.of({"": False, "a": True}, alphabet="ba")
    assert HAS_A.is_forced_by(sample)
    assert not DFA("ab", 0, [1], [[1, 0], [1, 1], [2, 2]]).is_forced_by(sample)


@pytest.mark.parametrize(
    ("labels", "alphabet", "message"),
    [
        ({"a": "False"}, None, "should be True or False"),
        ({"a": -1}, None, "should be True or False"),
        ({"ab": True, ("a", "b"): False}, None, "contradict"),
        ({"a": True}, "aba", "repeats a symbol"),
    ],
)
def test_a_sample_that_would_be_misread_is_refused(labels, alphabet, message):
    with pytest.raises(InputError, match=message):
        Sample.of(labels, alphabet)


def test_a_picture_needs_a_format(tmp_path):
    with pytest.raises(InputError, match="suffix"):
        save_picture(HAS_A, tmp_path / "a")


def test_the_command_names_the_symbols_that_it_knows_nothing_of(tmp_path):
    (tmp_path / "strings").write_text("2 3\n1 0\n0 1 1\n")
    assert "No labelled string holds 0, 2;" in srngen("induce", tmp_path / "strings", "--backend=numpy")
