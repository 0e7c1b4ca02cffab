"""The example and the benchmark of the standalone C."""

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.standalone import __main__ as benchmark
from benchmarks.standalone import builds
from benchmarks.standalone.builds import Model, generated
from examples import distortion


@pytest.mark.exhaustive
def test_a_c_program_sounds_like_the_circuit(tmp_path):
    finding = distortion.main(tmp_path)
    assert finding["error to signal"] < 0.003 and finding["C against PyTorch"] < 1e-5
    assert (tmp_path / "distortion.png").read_bytes().startswith(b"\x89PNG")


def test_the_circuit_is_a_low_pass_for_small_signals_and_clips_large_ones():
    step, decay = np.ones((200, 1)), 1 / (1 + 1 / (distortion.R * distortion.C * distortion.RATE))
    quiet, loud = (distortion.circuit(level * step, np.zeros(1))[:, 0] for level in (0.01, 4))
    np.testing.assert_allclose(quiet, 0.01 * (1 - decay ** np.arange(1, 201)), rtol=1e-3)
    assert 0.55 < loud[-1] < 0.65


def test_the_benchmark_checks_each_contestant_before_it_times_it(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "SAMPLES", 128)
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    ours = generated(models := [Model("GRU", 4)], ["-O1"], tmp_path)
    lines = list(benchmark.table(models, ours, {"itself": [ours]}))
    assert lines[2].startswith("| GRU | 4 |") and "geometric mean" in lines[-2]
    with pytest.raises(ArithmeticError, match="GRU4 is off by"):
        list(benchmark.table(models, ours, {"silent": [lambda model, x, y, block: lambda: y.fill(0)]}))


def test_each_peer_is_built_with_and_without_our_tuning_and_the_faster_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "rtneural", lambda models, flags, *rest: flags)
    peers = builds.peer_builds([], ["-O3"], tmp_path, tmp_path)
    assert peers == {x: [["-O3"], ["-O3", *builds.TUNING]] for x in ("Eigen", "xsimd")}
    monkeypatch.setattr(benchmark, "checked", lambda *arguments: (None, 0))
    monkeypatch.setattr(benchmark, "nanoseconds", lambda calls: [90, 60, 70, 80, 30, 20])
    assert "| GRU | 4 | 60 | 70 | 30 | 2.00 | 20 | 3.00 |" in benchmark.table([Model("GRU", 4)], None, peers)


def test_the_benchmark_names_what_a_checkout_lacks(tmp_path):
    result = CliRunner().invoke(benchmark.app, [str(tmp_path)])
    assert result.exit_code == 2 and "--recursive" in result.output
