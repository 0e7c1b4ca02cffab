"""The examples whose findings hold over many seeds. With --exhaustive, each runs as many as it reports."""

from itertools import product

import numpy as np
import pytest
import typer
from scipy.integrate import cumulative_trapezoid

import srngen
from benchmarks.induction import TOMITA
from examples import associative_recall, echo_state, full_gradient, rooms


@pytest.fixture
def seeds(exhaustive):
    return {} if exhaustive else {"seeds": 2}


def test_the_full_gradient_fits_every_grammar_and_the_truncated_one_does_not(run, seeds):
    full, truncated = map(np.isfinite, run("full_gradient", **seeds).values())
    assert full.mean() > 0.9 and full[7 - 1].all()
    assert 0.5 < truncated.mean() < 0.86 and not truncated[7 - 1].any()


@pytest.mark.parametrize("grammar", TOMITA)
def test_the_grammars_are_tomitas(grammar):
    for string in ("".join(bits) for length in range(9) for bits in product("01", repeat=length)):
        assert bool(full_gradient.TOMITA[grammar](string)) == TOMITA[grammar].accepts(string)


def test_truncation_keeps_pollacks_answers_and_one_step_of_his_gradient():
    cut = srngen.compile(full_gradient.cascaded(truncated=True), backend="numpy", dtype="float64")
    whole = srngen.compile("pollack", {"X": 2, "H": full_gradient.H}, "numpy", dtype="float64")
    params, (symbols, _) = whole.init(0), full_gradient.sample(4)
    last = np.zeros((*symbols.shape, 1))
    last[-1] = 1
    found, _, pullback = cut.vjp(params, {"I": symbols})
    expected, _, tail = whole.vjp(params, {"I": symbols[-2:]}, whole(params, {"I": symbols[:-2]})[1])
    np.testing.assert_allclose(found["O"][-2:], expected["O"])
    for name, gradient in tail({"O": last[-2:]}).params.items():
        np.testing.assert_allclose(pullback({"O": last}).params[name], gradient)


@pytest.mark.parametrize("count", [8, pytest.param(32, marks=pytest.mark.exhaustive)])
def test_a_linear_network_learns_the_ring_of_rooms(run, count):
    wrong, echoes = run("rooms", rooms=count, seeds=2)
    assert wrong.max() < 1e-4
    np.testing.assert_allclose(echoes, np.eye(2 * count)[[count, count]], atol=0.1)


@pytest.mark.parametrize("count", [3, 63])
def test_the_walk_is_that_of_a_robot_that_takes_one_step_at_a_time(count):
    inputs, targets = rooms.walk(np.random.default_rng(0), count, 500)
    for actions, lights, wanted in zip(inputs["action"].T, inputs["light"].T[0], targets.T[0], strict=True):
        room, known = 0, {}
        for action, light, target in zip(actions, lights, wanted, strict=True):
            room = (room + (action == rooms.UP) * 1 - (action == rooms.DOWN)) % count
            if room in known:
                assert target == light == (-known[room] if action == rooms.TOGGLE else known[room])
            else:
                assert np.isnan(target)
            known[room] = light


def test_more_rooms_than_an_integer_has_bits_are_refused(run):
    with pytest.raises(typer.BadParameter, match="2 to 63"):
        run("rooms", rooms=64)


def test_relaxation_gives_the_limit_of_backpropagation_and_teaches_xor(run, seeds):
    finding = run("fixed_points", **seeds)
    assert abs(finding["paths"][:, -1] - [0.1, 0.9, 0.9, 0.1]).max() < 0.01
    assert abs(np.diff(finding["paths"][:, -2:], axis=1)).max() < 1e-9
    assert finding["gaps"][:, 0].min() > 0.1 and finding["gaps"][:, -1].max() < 1e-12


def test_sigma_pi_alone_cannot_subtract(run, seeds):
    runs = run("shared_weights", **seeds)
    assert runs.pop(("subtraction", "sigma-pi"))[:, -1].max() < 0.3
    assert len(runs) == 5 and all((accuracy == 1).all() for accuracy in runs.values())


def test_recall_mends_a_cue_until_too_many_patterns_are_stored(run, seeds):
    runs = run("associative_recall", **seeds)
    for memory, most in {"Hopfield": 31, "BAM": 51}.items():
        wrong = runs[memory][..., -1]
        assert wrong[:, most >= associative_recall.STORED].max() < 0.01
        assert wrong[:, -1].min() > associative_recall.FLIPPED


def test_an_echo_state_network_follows_mackey_glass_and_stays_bounded(run, seeds):
    network, linear = run("echo_state", **seeds).values()
    assert network[:, 84 - 1].max() < 0.01 and linear[0, 84 - 1] > 0.3
    assert network[:, :300].max() < 0.15 and network.max() < 2


def test_the_series_obeys_the_mackey_glass_equation():
    values = echo_state.series(300)
    now, before = values[17:], values[:-17]
    change = cumulative_trapezoid(0.2 * before / (1 + before**10) - 0.1 * now)
    np.testing.assert_allclose(now[1:] - now[0], change, atol=0.02)
    assert np.ptp(values) > 0.8
