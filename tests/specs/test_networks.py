"""What each network is known for, it does."""

import functools
import itertools

import numpy as np
import pytest
import torch

from tests.support.calls import Caller, assert_close, assert_same

pytestmark = pytest.mark.sweep


def with_flips(patterns, count):
    """Each pattern with `count` of its signs flipped."""
    signs = np.where(np.arange(patterns.shape[1]) < count, -1, 1)
    return patterns * np.random.default_rng(1).permuted(np.broadcast_to(signs, patterns.shape), axis=1)


def test_hopfield_recalls_stored_patterns_from_noisy_probes(backend):
    run = Caller(backend, "hopfield", sizes={"H": 64, "P": 3})
    params = run.init()
    recalled = run(params, {"probe": with_flips(params["patterns"], 10)}, steps=5)["outputs"]["s"]
    assert_same(recalled[-1], params["patterns"])


def test_bam_recalls_both_halves_of_a_pair_from_a_noisy_one(backend):
    run = Caller(backend, "bam")
    params = run.init()
    recalled = run(params, {"probe": with_flips(params["patterns_a"], 10)}, steps=4)["outputs"]
    assert_same(recalled["a"][-1], params["patterns_a"])
    assert_same(recalled["b"][-1], params["patterns_b"])


@pytest.mark.parametrize(("height", "width"), [(3, 5), (4, 1), (1, 2)])
def test_dag_network_is_a_recursion_over_the_grid(backend, height, width):
    run = Caller(backend, "dag_rnn", sizes={"X": 3, "H": 5, "width": width})
    params, x = run.init(), run.draw(T=height * width, B=1)["x"]

    @functools.cache
    def node(row, column):
        edges = [(row, column - 1), (row - 1, column)]
        incoming = sum((node(*edge) for edge in edges if min(edge) >= 0), np.zeros(5))
        return np.tanh(params["U"] @ x[row * width + column, 0] + params["W"] @ incoming + params["b"])

    rows, columns = np.divmod(np.arange(height * width)[:, None], width)
    found = run(params, {"x": x, "left": 1.0 * (columns > 0), "up": 1.0 * (rows > 0)})["outputs"]["h"]
    assert_close(found[:, 0], [node(*cell) for cell in np.ndindex(height, width)], run.tolerance)


def test_second_order_contains_first_order(backend):
    sizes = {"X": 3, "H": 5}
    first, second = Caller(backend, "elman", sizes=sizes), Caller(backend, "second_order", sizes=sizes)
    params, inputs = first.init(), first.draw(T=6, B=2)
    hidden = {name: params[name] for name in ("W_h", "U_h", "b_h")}
    expected = first(params, inputs)["state"]
    assert_close(second(hidden | {"W": np.zeros((5, 5, 3))}, inputs)["state"], expected, second.tolerance)
    assert not np.allclose(second(second.init() | hidden, inputs)["state"]["h"], expected["h"])


def test_sigma_pi_cannot_tell_its_last_two_indices_apart_and_second_order_can(backend):
    sigma_pi, giles = (
        Caller(backend, "sigma_pi", sizes={"H": 5}),
        Caller(backend, "giles", sizes={"H": 5, "X": 5}),
    )
    params, inputs = giles.init(), giles.draw(T=6, B=2)
    W, swapped = params["W"], params["W"].swapaxes(1, 2)

    found = sigma_pi.differentiate({"W": W}, inputs)
    assert_close(sigma_pi.differentiate({"W": swapped}, inputs), found, sigma_pi.tolerance)
    assert_close(found["d_params"]["W"].swapaxes(1, 2), found["d_params"]["W"], sigma_pi.tolerance)

    plain, other = giles(params, inputs), giles(params | {"W": swapped}, inputs)
    assert not np.allclose(plain["outputs"]["y"], other["outputs"]["y"])


def test_giles_network_runs_an_automaton_written_into_its_weights(backend):
    run = Caller(backend, "giles", sizes={"H": 2, "X": 2})
    W = np.full((2, 2, 2), -20.0)
    for state, symbol in np.ndindex(2, 2):
        W[state ^ symbol, state, symbol] = 20
    bits = np.random.default_rng(0).integers(2, size=(12, 3))
    accepted = run(run.init() | {"W": W}, {"I": bits})["outputs"]["y"][..., 0]
    np.testing.assert_allclose(accepted, bits.cumsum(axis=0) % 2 == 0, atol=1e-6)


def test_mozer_bachrach_applies_the_matrix_of_each_action(backend):
    run = Caller(backend, "mozer_bachrach", sizes={"H": 5, "X": 3})
    params, actions = run.init(), np.array([2, 0, 0, 1])
    expected = np.linalg.multi_dot([*params["W"][actions[::-1]], params["x_0"]])
    assert_close(run(params, {"a": actions[:, None]})["state"]["x"][0], expected, run.tolerance)


def test_pineda_relaxes_to_a_fixed_point(backend):
    run = Caller(backend, "pineda", sizes={"H": 5})
    params, inputs = run.init(), run.draw(T=0, B=2)
    x = run(params, inputs, steps=100)["state"]["x"]
    assert_close(x, 1 / (1 + np.exp(-x @ params["W"].T)) + inputs["I"], 1e-6)


def test_reservoir_forgets_its_start_and_only_the_read_out_learns(backend):
    run = Caller(backend, "esn", sizes={"H": 9})
    params, inputs = run.init(), run.draw(T=200, B=1)
    assert np.abs(np.linalg.eigvals(params["W"])).max() == pytest.approx(0.9)
    found = run.differentiate(params, inputs)
    assert_close(run(params, inputs, state={"x": np.ones((1, 9))})["state"], found["state"], 1e-4)
    assert found["d_params"].keys() == {"W_out", "b_out"}


def test_under_dales_law_a_unit_has_one_sign_whatever_the_weights(backend):
    run = Caller(backend, "ctrnn", sizes={"X": 1, "H": 10, "Y": 1})
    params = run.init() | {"W": np.random.default_rng(0).standard_normal((10, 10)), "b": np.zeros(10)}
    silence = {"x": np.zeros((1, 10, 1)), "noise": np.zeros((1, 10, 10))}
    effects = run(params, silence, state={"h": np.zeros((10, 10)), "r": np.eye(10)})["state"]["h"]
    assert_same(np.sign(effects), np.outer(params["signs"], np.ones(10)))


def test_lif_neurons_spike_and_still_learn(backend):
    run = Caller(backend, "lif", sizes={"X": 3, "H": 5})
    found = run.differentiate(run.init(), run.draw(T=20, B=2))
    assert set(found["outputs"]["s"].flat) == {0, 1}
    assert np.all(found["d_params"]["W"] != 0)


@pytest.mark.parametrize("name", ["slstm", "mlstm"])
def test_xlstm_stabiliser_holds_where_the_input_gate_would_overflow(backend, name):
    run = Caller(backend, name, "float32", sizes={"X": 5, "N": 3, "D": 7})
    params = run.init()
    found = run.differentiate(params | {"b_i": params["b_i"] + 200}, run.draw(T=5, B=2))
    assert all(np.isfinite(x).all() for part in found.values() for x in part.values())


@pytest.mark.parametrize(("name", "module"), [("lstm", torch.nn.LSTM), ("gru", torch.nn.GRU)])
def test_weights_of_torch_nn_fit_as_they_are(backend, name, module):
    run, peer = Caller(backend, name, sizes={"X": 5, "H": 11}), module(5, 11, dtype=torch.float64)
    params = {
        own: peer.get_parameter(f"{kind}_{own[-2:]}_l0").detach().numpy()
        for kind, own in [("weight", "W_ih"), ("weight", "W_hh"), ("bias", "b_ih"), ("bias", "b_hh")]
    }
    inputs = run.draw(T=6, B=2)
    expected = peer(torch.tensor(inputs["x"]))[0].detach().numpy()
    assert_close(run(params, inputs)["outputs"]["h"], expected, run.tolerance)


def test_a_crf_s_loss_and_best_path_are_those_of_trying_every_path(backend):
    run, T = Caller(backend, "crf", sizes={"X": 2, "Y": 3}), 5
    params, x = {name: 3 * weight for name, weight in run.init().items()}, run.draw(T, 1)["x"]
    emissions, paths = (
        x[:, 0] @ params["W"].T + params["b"],
        np.array(list(itertools.product(range(3), repeat=T))),
    )
    scores = params["start"][paths[:, 0]] + params["A"][paths[:, :-1], paths[:, 1:]].sum(1)
    scores += emissions[np.arange(T), paths].sum(1)
    found = run(params, {"x": x, "tags": paths[100][:, None]})["outputs"]
    assert found["loss"].sum() == pytest.approx(np.logaddexp.reduce(scores) - scores[100])
    path = [int(found["last"][-1, 0])]
    for back in found["back"][-2::-1, 0]:
        path.insert(0, int(back[path[0]]))
    assert path == paths[scores.argmax()].tolist()


def test_a_delayed_neuron_fires_when_its_delays_bring_two_spikes_together(backend):
    run = Caller(backend, "delay_lif", sizes={"X": 2, "H": 2, "K": 10})
    delays, x = np.array([[7, 2], [2, 7]]), np.zeros((15, 1, 2))
    x[0, 0, 0] = x[5, 0, 1] = 1
    spikes = run({"W": np.full((2, 2), 0.6), "D": np.log(delays / (10 - delays))}, {"x": x})["outputs"]["s"]
    assert np.argwhere(spikes[:, 0]).tolist() == [[7, 0]]
