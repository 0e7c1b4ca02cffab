"""Each example runs, draws its plot, and finds what it says that it finds."""

from importlib import import_module

import numpy as np
import pytest

import srngen
from benchmarks.induction import TOMITA, equivalent
from srngen.learn import describe_weights, load_weights


@pytest.fixture
def run(tmp_path):
    def run(name):
        finding = import_module(f"examples.{name}").main(tmp_path)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return finding

    return run


def test_giles_protocol_gives_the_exact_machine_before_the_network_is_right(run):
    history = run("giles_rtrl")
    assert history[-1].network_misses == 0 and history[-1].working_set < 200
    assert equivalent(history[-1].machine.dfa, TOMITA[4])
    assert any(cycle.network_misses and equivalent(cycle.machine.dfa, TOMITA[4]) for cycle in history)


def test_pollacks_network_is_right_far_past_its_training_length(run):
    accuracy = run("pollack_recogniser")
    assert len(accuracy) == 200 and accuracy.min() > 0.99


def test_each_plan_runs_free_in_its_own_order_given_a_memory(run):
    orders = run("serial_order")
    assert orders[0.5] == ["AAAB" * 6, "ABAC" * 6, "CBBA" * 6, "BCAC" * 6]
    assert not orders[0][0].startswith("AAAB")


def test_lips_round_early_only_before_a_rounded_vowel(run):
    before_u, before_i = run("coarticulation").T
    assert before_u[0] < 0.15 and before_i[-1] < 0.15 and before_u[-1] > 0.85
    assert (np.diff(before_u[:4]) > 0).all()
    assert (before_u[2:4] > before_i[2:4] + 0.25).all()


def test_the_error_dips_at_every_third_bit(run):
    errors = run("temporal_xor").reshape(-1, 3)
    assert errors.mean() == pytest.approx(1 / 6, abs=0.01)
    assert errors[:, 2].max() < 0.02 and errors[:, :2].min() > 0.24


def test_the_demo_beats_persistence_and_matches_an_autoregression(run, tmp_path):
    network, autoregression, persistence = run("sunspots").values()
    assert network < 0.65 * persistence and network < 1.2 * autoregression
    assert list((tmp_path / "jordan").glob("*.cu"))
    weights = tmp_path / "sunspots.safetensors"
    assert "U_h" in load_weights(weights, srngen.compile(*describe_weights(weights)))


def test_the_demos_forecasts_know_nothing_of_later_years(tmp_path, monkeypatch):
    sunspots = import_module("examples.sunspots")
    monkeypatch.setattr(sunspots, "STEPS", 5)
    series = np.random.default_rng(0).uniform(size=60)
    changed = np.concatenate([series[:40], 1 - series[40:]])
    for forecasts in (
        lambda values: sunspots.network_forecasts(values, 40, np, tmp_path),
        lambda values: sunspots.autoregression_forecasts(values, 40),
    ):
        # Counted from the end, -20 is the forecast of the first value that is held out.
        np.testing.assert_equal(forecasts(series)[:-19], forecasts(changed)[:-19])
        assert forecasts(series)[-19] != forecasts(changed)[-19]


@pytest.mark.parametrize("backend", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_the_demo_trains_alike_on_gpu_arrays(backend, tmp_path, monkeypatch):
    sunspots = import_module("examples.sunspots")
    monkeypatch.setattr(sunspots, "STEPS", 3)
    series = np.random.default_rng(0).uniform(size=12)
    expected = sunspots.network_forecasts(series, 8, np, tmp_path)
    np.testing.assert_allclose(
        sunspots.network_forecasts(series, 8, backend.xp, tmp_path), expected, rtol=1e-3
    )
