"""Each example runs, draws its plot, and finds what it says that it finds."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import srngen
from benchmarks.induction import TOMITA, equivalent
from examples import characters, lyapunov, seeds, sunspots
from srngen.learn import describe_weights, load_weights, save_weights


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


def test_lips_round_early_and_half_as_far_before_a_spread_vowel(run):
    before_u, before_i = run("coarticulation").T
    assert before_u[0] < 0.15 and before_i[-1] < 0.15 and before_u[-1] > 0.85
    assert (np.diff(before_u[:4]) > 0).all()
    assert (before_u[2:4] > before_i[2:4] + 0.25).all()
    assert before_u[3] > 0.85 and 0.35 < before_i[3] < 0.65


def test_the_error_dips_at_every_third_bit(run):
    errors = run("temporal_xor").reshape(-1, 3)
    assert errors.mean() == pytest.approx(1 / 6, abs=0.01)
    assert errors[:, 2].max() < 0.02 and errors[:, :2].min() > 0.24


def test_a_network_that_learns_henons_map_has_its_saddle_and_its_exponents(run):
    finding = run("lyapunov")
    np.testing.assert_allclose(finding["fixed points"], [[lyapunov.SADDLE] * 2], atol=0.01)
    np.testing.assert_allclose(np.sort(finding["eigenvalues"]), [[-1.924, 0.156]], atol=0.05)
    np.testing.assert_allclose(finding["exponents"], [0.419, -1.623], rtol=0.05)


def test_some_seeds_learn_parity_and_others_do_not(run):
    accuracy = run("seeds")
    assert len(accuracy) == 64 and (accuracy == 1).sum() >= 16 and (accuracy < 0.7).sum() >= 16


def test_a_seed_learns_in_the_sweep_as_it_does_alone():
    together, alone = (seeds.sweep(each, updates=20)[0] for each in (range(64), [37]))
    np.testing.assert_allclose(together[:, 37], alone[:, 0], rtol=1e-4)
    assert abs(together[:, 36] - alone[:, 0]).max() > 1e-3


def test_a_character_model_beats_bigrams_and_its_samples_are_mostly_words(run):
    finding = run("characters")
    assert finding["network"] < 0.8 * finding["bigrams"] and finding["words"] > 0.5


def test_the_character_sampler_draws_from_the_reader_s_distribution():
    reader, sampler = (
        srngen.compile(f"{characters.SPECS}:{name}", {"V": 4, "H": 3}, "numpy")
        for name in ("reader", "sampler")
    )
    params = {name: 3 * x for name, x in reader.init().items()}
    noise = np.random.default_rng(0).gumbel(size=(5, 100, 4)).astype("float32")
    tokens = sampler(params, {"noise": noise})[0]["token"]
    logits = reader(params, {"previous": np.vstack([np.zeros((1, 100)), tokens[:-1]])})[0]["logits"]
    assert np.array_equal(tokens, (logits + noise).argmax(-1)) and len(np.unique(tokens)) > 1


def test_the_demo_beats_persistence_and_matches_an_autoregression(run, tmp_path):
    network, autoregression, persistence = run("sunspots").values()
    assert network < 0.65 * persistence and network < 1.2 * autoregression
    assert list((tmp_path / "jordan").glob("*.cu"))
    weights = tmp_path / "sunspots.safetensors"
    assert "U_h" in load_weights(weights, srngen.compile(*describe_weights(weights)))


def test_the_demo_knows_nothing_of_later_years(tmp_path, monkeypatch, capsys):
    """Other counts in the held-out years change neither the search nor the weights."""
    for name, value in {"STEPS": 5, "PLAIN_STEPS": 1, "RECIPES": sunspots.RECIPES[-2:]}.items():
        monkeypatch.setattr(sunspots, name, value)
    monkeypatch.setattr(sunspots, "generate_and_verify", lambda *_: None)
    dataset, searches, weights, errors = sunspots.sunspots.load_pandas(), [], [], []
    monkeypatch.setattr(sunspots.sunspots, "load_pandas", lambda: dataset)
    for _ in range(2):
        errors.append(sunspots.main(tmp_path))
        searches.append(
            [line for line in capsys.readouterr().out.splitlines() if "% " in line and "│" in line]
        )
        weights.append(load_file(tmp_path / "sunspots.safetensors"))
        dataset.data.loc[dataset.data["YEAR"] >= sunspots.FIRST_HELD_OUT_YEAR, "SUNACTIVITY"] /= 2
    assert len(searches[0]) == 2 and searches[0] == searches[1] and errors[0] != errors[1]
    np.testing.assert_equal(*weights)


def test_the_demos_forecasts_use_only_earlier_years():
    series, recipe = np.random.default_rng(0).uniform(size=60), sunspots.RECIPES[-1]
    changed = np.concatenate([series[:40], 1 - series[40:]])
    params = sunspots.network(recipe.horizon).init(0)
    for forecasts in (
        lambda values: sunspots.network_forecasts(values, recipe, params, np),
        lambda values: sunspots.autoregression_forecasts(values, 40),
    ):
        # Counted from the end, -20 is the forecast of the first value that is held out.
        np.testing.assert_equal(forecasts(series)[:-19], forecasts(changed)[:-19])
        assert forecasts(series)[-19] != forecasts(changed)[-19]


@pytest.mark.parametrize("horizon", [1, 6])
def test_the_demos_plain_loop_has_the_generated_gradients(horizon):
    rng, params = np.random.default_rng(0), sunspots.network(horizon).init(0)
    x, targets = rng.normal(size=(30, 4, 1)), rng.uniform(size=(30, 4, horizon))
    targets[-1, :, -1] = np.nan
    plain = sunspots.plain_gradients(params, x, targets)
    generated = sunspots.generated_gradients(params, x, targets)
    assert plain.keys() == generated.keys()
    for name, gradient in generated.items():
        np.testing.assert_allclose(plain[name], gradient, rtol=1e-4, atol=1e-6, strict=True)


@pytest.mark.parametrize("backend", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_the_demo_trains_alike_on_gpu_arrays(backend, tmp_path):
    series, recipe = np.random.default_rng(0).uniform(size=12), sunspots.RECIPES[-1]

    def forecasts(xp):
        params, _ = sunspots.train(series[:8], recipe, xp, steps=3)
        save_weights(tmp_path / "weights.safetensors", sunspots.network(recipe.horizon), params)
        return sunspots.network_forecasts(series, recipe, params, xp)

    # A network keeps its kernels, which must not outlive an emulated device.
    sunspots.network.cache_clear()
    np.testing.assert_allclose(forecasts(backend.xp), forecasts(np), rtol=1e-3)
    sunspots.network.cache_clear()
