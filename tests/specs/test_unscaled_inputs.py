"""The bundled specs on inputs and gates far larger than their weights were drawn for."""

import numpy as np
import pytest

from srngen.language import bundled
from tests.support.against_oracle import expected_by
from tests.support.calls import Caller, assert_close
from tests.support.oracles import ORACLES

XLSTM = {"X": 5, "N": 3, "D": 7}
# The other inputs are masks, edges and choices.
SIGNALS = {"x", "u", "I", "noise", "plan", "probe"}


def unscaled(run, deviation, T=12, B=5):
    inputs = {name: deviation * x if name in SIGNALS else 1.0 * (x > 0) for name, x in run.draw(T, B).items()}
    return inputs, {} if run.net.spec.inputs else {"steps": T}


def not_finite(found):
    return [(part, name) for part in found for name, x in found[part].items() if not np.isfinite(x).all()]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name[1:] == "lstm" else pytest.mark.sweep) for name in bundled()]
)
def test_values_and_gradients_stay_finite(backend, name):
    run = Caller(backend, name, "float32", sizes=XLSTM if name[1:] == "lstm" else None)
    for deviation in (0, 50, 1e4, 1e9):
        inputs, steps = unscaled(run, deviation)
        assert not not_finite(run.differentiate(run.init(), inputs, **steps)), deviation


@pytest.mark.parametrize("name", ["slstm", "mlstm"])
def test_xlstm_matches_its_plain_equations_on_inputs_of_deviation_fifty(backend, name):
    run = Caller(backend, name, "float32", sizes=XLSTM)
    params, (inputs, _) = run.init(), unscaled(run, 50)
    found = run.differentiate(params, inputs)
    forward = {part: found[part] for part in ("outputs", "state")}
    expected = expected_by(ORACLES[name], run, params, inputs, forward)
    for part in ("outputs", "state", "d_params", "d_inputs"):
        assert_close(found[part], expected[part], 1e-3, part)


@pytest.mark.parametrize("shift", [-100, 100, -1000])
def test_slstm_is_unchanged_by_a_shift_of_its_input_gate(backend, shift):
    run = Caller(backend, "slstm", "float32", sizes=XLSTM)
    params, inputs = run.init(), run.draw(T=12, B=5)

    def results(b_i):
        forward, gradients = run.vjp(params | {"b_i": b_i}, inputs)
        found = gradients({"h": np.ones_like(forward["outputs"]["h"])})
        # No shift matters, so this gradient is only rounding.
        assert np.abs(found["d_params"].pop("b_i")).max() < 1e-4
        return {"outputs": forward["outputs"], "d_params": found["d_params"], "d_inputs": found["d_inputs"]}

    assert_close(results(params["b_i"] + shift), results(params["b_i"]), 1e-6 * abs(shift))


def test_mlstm_with_its_input_gate_shut_recalls_nothing(backend):
    run = Caller(backend, "mlstm", "float32", sizes=XLSTM)
    params = run.init()
    for deviation in (1, 50):
        found = run.differentiate(params | {"b_i": params["b_i"] - 300}, unscaled(run, deviation)[0])
        assert not not_finite(found)
        assert np.abs(found["outputs"]["h"]).max() < 1e-20
