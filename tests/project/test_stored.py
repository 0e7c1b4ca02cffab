"""What users stored with the release at e3cc87c opens, and gives the results that it gave then."""

import json
import pickle
import re
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import srngen
from srngen.learn import DFA, describe_weights, load_weights
from tests.data.e3cc87c.make import FOLDER, accepted, module_results, modules, network_results

MODULES = ["layer", "stacked_layer", "lstm", "projected_lstm", "gru", "rnn"]


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def released(name):
    return load_file(FOLDER / f"{name}.results.safetensors")


def group(results, prefix):
    return {key.removeprefix(prefix): value for key, value in results.items() if key.startswith(prefix)}


def assert_as_released(results, name):
    expected = released(name)
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(results[key], value, rtol=1e-10, atol=1e-12, err_msg=key, strict=True)


def test_weights():
    path = FOLDER / "weights.safetensors"
    assert describe_weights(path) == ("gru", {"X": 2, "H": 3})
    net = srngen.compile(*describe_weights(path), "numpy", "float64")
    assert_as_released(network_results(net, load_weights(path, net)), "network")


def test_an_automaton():
    automaton = DFA(**json.loads((FOLDER / "automaton.json").read_text()))
    assert accepted(automaton) == json.loads((FOLDER / "automaton.accepted.json").read_text())


@pytest.mark.sweep
def test_a_pickled_recurrence(backend):
    net = backend.compile(unpickled("recurrence"), sizes={"H": 3}, dtype="float64")
    assert_as_released(network_results(net, net.init(0)), "recurrence")


def test_a_pickled_recurrence_whose_init_is_a_lambda():
    net = srngen.compile(unpickled("lambda_init"), {"H": 3}, "numpy", "float64")
    # The lambda is stored as the bytecode of Python 3.11, which no other Python can run.
    params = net.init(0) if sys.version_info[:2] == (3, 11) else group(released("lambda_init"), "params.")
    assert_as_released(network_results(net, params), "lambda_init")


def test_a_pickled_network():
    net = unpickled("network")
    assert (net.spec.name, net.backend, net.memory_limit) == ("gru", "numpy", 2**24)
    assert_as_released(network_results(net, net.init(0)), "network")


@pytest.mark.parametrize("name", MODULES)
def test_a_pickled_module(name):
    assert_as_released(module_results(unpickled(name)), name)


def test_state_dicts_load_into_new_modules():
    for name, module in modules().items():
        module.load_state_dict(
            {key: torch.tensor(value) for key, value in group(released(name), "state_dict.").items()}
        )
        assert_as_released(module_results(module), name)


def test_no_pickle_holds_an_absolute_path():
    paths = [
        path for file in FOLDER.glob("*.pickle") for path in re.findall(rb"[\w./-]+\.py", file.read_bytes())
    ]
    assert paths and not [path for path in paths if path.startswith(b"/")]
