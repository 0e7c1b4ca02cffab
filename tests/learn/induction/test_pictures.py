"""Automata as DOT and as pictures."""

from itertools import combinations, product
from string import ascii_lowercase
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from aalpy.utils import load_automaton_from_file
from matplotlib.figure import Figure

from benchmarks.induction.machines import protocol, random_machine
from srngen import InputError
from srngen.learn import DFA
from srngen.learn.drawing import INCHES_PER_UNIT, draw, save_picture
from srngen.learn.induction.captions import captions

WORDS = ["open", "close", "read ahead", "write", "x->y", "a&b", "label", "sync,ack"]


def test_symbols_stay_text_in_dot_and_in_pictures(tmp_path):
    dfa = DFA(["<b>", '"\\', "$\\x$", "&lt;"], 0, [1], [[0, 1, 1, 1], [0, 0, 1, 0]])
    dfa.save_dot(tmp_path / "a.dot")
    text = (tmp_path / "a.dot").read_text()
    assert all(f"[label={label}]" in text for label in ('"<b>"', r'"\"\\"', r'"$\\x$"', '"&amp;lt;"'))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_picture(dfa, tmp_path / "a.svg")
    assert {"<b>", "$\\x$"} <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


@pytest.mark.parametrize("states", [1, 2, 12])
def test_a_machine_of_any_size_is_drawn(states, tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_picture(random_machine(states, "ab", np.random.default_rng(0)), tmp_path / "a.svg")
    assert set(map(str, range(states))) <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_aalpy_loads_the_dot(tmp_path):
    dfa = DFA(**vars(random_machine(5, WORDS, np.random.default_rng(0))) | {"start": 3})
    dfa.save_dot(tmp_path / "a.dot")
    loaded = load_automaton_from_file(tmp_path / "a.dot", "dfa")
    for string in product(WORDS, repeat=3):
        assert loaded.execute_sequence(loaded.initial_state, string)[-1] == dfa.accepts(string)


def test_many_symbols_become_ranges_keys_and_the_rest():
    alphabet = [*ascii_lowercase, *(f"word{number}" for number in range(20))]
    dfa = DFA(alphabet, 0, [1], [[1] * 5 + [0] * 41, [0] * 34 + [1] * 12])
    _, arrows, notes = captions(dfa)
    assert arrows == {(0, 1): "a\N{EN DASH}e", (0, 0): "(other)", (1, 0): "[1]", (1, 1): "(other)"}
    assert notes == ["[1] a\N{EN DASH}z, " + ", ".join(alphabet[26:34])]


def test_a_dead_state_that_would_crowd_the_picture_becomes_a_note():
    states, arrows, notes = captions(protocol(10, WORDS, np.random.default_rng(0)))
    assert states == list(range(9)) and 9 not in np.ravel(list(arrows)) and "state 9" in notes[0]


def test_captions_of_words_do_not_cover_each_other():
    figure = Figure()
    draw(random_machine(5, WORDS, np.random.default_rng(0)), axes := figure.add_axes((0, 0, 1, 1)))
    figure.set_size_inches(INCHES_PER_UNIT * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1))
    figure.draw_without_rendering()
    assert not any(a.overlaps(b) for a, b in combinations([t.get_window_extent() for t in axes.texts], 2))


def test_a_huge_machine_is_refused(tmp_path):
    with pytest.raises(InputError, match="too large to draw"):
        save_picture(DFA("a", 0, [], [[0]] * 301), tmp_path / "a.png")
