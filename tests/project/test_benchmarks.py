"""The benchmark's peers compute what srngen does, and its harness checks, saves and reports them."""

import csv
from dataclasses import replace
from functools import partial
from operator import itemgetter
from statistics import geometric_mean

import numpy as np
import pytest
from typer.testing import CliRunner

pytest.importorskip("jax")
pytest.importorskip("torch")

import torch

import srngen
from benchmarks import __main__ as command
from benchmarks import contest, draws, features, records, report, transforms
from benchmarks.cells import CELLS, FAMILY_OF
from benchmarks.contestants import jax_scan, ours, peer_entries
from benchmarks.memory import HostMeter
from benchmarks.problem import MODES, Entry, Problem
from benchmarks.records import Record, Result
from benchmarks.rows import Row
from tests.support.command import ROOT

TINY = Row(5, 3, 7, 6)
ON_NUMPY = Entry("srngen", "", partial(ours.direct, backend="numpy"))


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def worst(contestant, expected):
    values = contest.fetch(contestant)
    assert {name: value.shape for name, value in values.items()} == {
        name: value.shape for name, value in expected.items()
    }
    return contest.worst_error(values, expected)[1]


def tiny(name, mode, steps=TINY.T):
    has_parts = any(row.heads > 1 for rows in CELLS[name].rows.values() for row in rows)
    return Problem(name, Row(steps, 3, 7, 27, heads=9) if has_parts else TINY._replace(T=steps), mode, "cpu")


@pytest.mark.parametrize("name", CELLS)
def test_peers_agree_in_outputs_and_gradients(name, exhaustive):
    # Twenty steps span more than a chunk, a season and a filter's order.
    problem = tiny(name, "training", TINY.T if FAMILY_OF[name] == "dense" else 20)
    expected = contest.fetch(ON_NUMPY.build(problem))
    assert set(expected) == {"output", "input", *problem.other_outputs, *problem.trainable}
    assert all(np.any(value) for value in expected.values())
    entries = peer_entries(problem)
    # JAX has to compile, so it stands in only where PyTorch has no form.
    cheap = [entry for entry in entries if entry.peer != "jax"] or entries[:1]
    # The gap junctions see small differences between potentials near -65.
    tolerance = 1e-3 if name == "hh_population" else 1e-4
    for entry in entries if exhaustive else cheap:
        assert worst(entry.build(problem), expected) < tolerance, (entry.peer, entry.variant)


def test_one_head_agrees():
    problem = Problem("slstm", TINY, "inference", "cpu")
    expected = contest.fetch(ON_NUMPY.build(problem))
    assert max(worst(entry.build(problem), expected) for entry in peer_entries(problem)) < 1e-4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", [pytest.param("inference", marks=pytest.mark.exhaustive), "training"])
def test_the_layer_and_the_peers_agree_with_the_direct_call(device, mode):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    if reason := jax_scan.why_absent(device):
        pytest.skip(reason)
    problem = Problem("elman", TINY, mode, device)
    entries = [
        Entry("srngen", "", ours.direct),
        Entry("layer", "", ours.through_layer),
        *peer_entries(problem),
    ]
    results = contest.hold(problem, entries, seconds=0)
    assert [result.failure for result in results] == [None] * len(entries)


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_peer_with_one_wrong_gradient_is_not_timed(factor):
    def build(problem):
        right = ON_NUMPY.build(problem)
        return replace(right, run=lambda: right.run() | {"W_hh": right.run()["W_hh"] * factor})

    results = contest.hold(Problem("lstm", TINY, "training", "cpu"), [ON_NUMPY, Entry("jax", "", build)], 0)
    record = Record("lstm", str(TINY), "training", "", 1, 1, results)
    assert results[1].failure.startswith("W_hh differs")
    assert (results[1].seconds, record.ratio, record.sound) == (None, None, False)


def test_a_peer_that_raises_is_reported_and_the_rest_go_on():
    def build(problem):
        raise MemoryError("no room")

    entries = [ON_NUMPY, Entry("jax", "", build), replace(ON_NUMPY, peer="loop")]
    results = contest.hold(Problem("gru", TINY, "inference", "cpu"), entries, 0)
    record = Record("gru", str(TINY), "inference", "", 1, 1, results)
    assert record.sound and record.best().peer == "loop"
    assert "jax: MemoryError: no room" in report.markdown([record])


def test_the_report_takes_the_fastest_float32_peer(tmp_path):
    def record(cell, seconds, shortcut=""):
        results = [
            Result("srngen", "", False, seconds=seconds),
            Result("jax", "unroll=1", False, seconds=0.016),
            Result("jax", "unroll=8", False, seconds=0.008, shortcut=shortcut),
            Result("jax", "unroll=8", True, seconds=0.001),
        ]
        return Record(cell, "1000,1,8,16", "training", "a machine", 1e9, 500_000, results)

    both = [record("lstm", 0.001), record("s4d", 0.016, "FFT")]
    report.write_csv(both, tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text("utf-8").splitlines() == [
        "mode,cell,T,B,X,H,ratio,srngen_us,jax_us,jax_tf32_us,share_of_rate,srngen_mb,best_peer_mb,family,peer_skips_work_by",
        "training,lstm,1000,1,8,16,8.00,1.00,8.00,1.00,0.50,,,dense,",
        "training,s4d,1000,1,8,16,0.50,16.00,8.00,1.00,0.03,,,state_space,FFT",
    ]
    for line in (
        "- all: Geometric mean 2.00x, lowest 0.50x. 1 of 2 rows",
        "- dense: Geometric mean 8.00x, lowest 8.00x. 1 of 1 rows",
        "- state_space: Geometric mean 0.50x",
        "- s4d 1000,1,8,16, at 0.50x: the peer skips work by FFT.",
    ):
        assert line in report.markdown(both)


def test_the_published_csv_has_the_columns_and_rows_of_a_whole_run(tmp_path):
    published = rows_of(ROOT / "docs" / "cpu.csv")
    peers = "srngen", "torch.nn", "jax", "loop", "torch"
    results = [Result(peer, "", False, seconds=1) for peer in peers]
    whole_run = command.select("cpu", list(CELLS), None, MODES)
    report.write_csv(
        [Record(cell, str(row), mode, "", 1, 1, results) for cell, row, mode in whole_run],
        tmp_path / "cpu.csv",
    )
    written = rows_of(tmp_path / "cpu.csv")
    assert list(published[0]) == list(written[0])
    key = itemgetter("mode", "cell", *"TBXH")
    assert sorted(map(key, published)) == sorted(map(key, written))


@pytest.mark.parametrize(("page", "digits"), [("README.md", 1), ("docs/performance.md", 2)])
@pytest.mark.parametrize("mode", MODES)
def test_the_docs_sum_up_the_published_csv(page, digits, mode):
    ratios = [float(row["ratio"]) for row in rows_of(ROOT / "docs" / "cpu.csv") if row["mode"] == mode]
    line = f"| {report.TITLES[mode]} | {geometric_mean(ratios):.{digits}f}x | {min(ratios):.{digits}f}x |"
    assert line in (ROOT / page).read_text("utf-8")


def test_the_host_meter_sees_a_freed_peak():
    meter = HostMeter()
    before = meter.restart()
    np.ones(50_000_000, np.uint8)
    assert meter.peak() - before == pytest.approx(50e6, rel=0.2)
    assert meter.restart() - before < 10e6


def test_the_command_refuses_to_drop_jax_on_a_gpu(tmp_path, monkeypatch):
    def unknown(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("jax.devices", unknown)
    result = CliRunner().invoke(command.app, ["--device=cuda", f"--out={tmp_path}"])
    assert result.exit_code == 2 and "benchmarks-cuda13" in result.output


@pytest.mark.parametrize("peer", ["jax", "flashrnn"])
def test_the_command_fails_if_a_peer_runs_in_no_row(tmp_path, monkeypatch, peer):
    monkeypatch.setitem(command.PRODUCT_SIZES, "cpu", 16)
    monkeypatch.setattr(jax_scan, "jitted", lambda *_, **__: 1 / 0)
    options = f"--cell elman --row {TINY} --mode inference --peer {peer} --seconds 0".split()
    result = CliRunner().invoke(command.app, [*options, "--out", str(tmp_path)])
    assert result.exit_code == 1 and f"leave them out: {peer}." in result.output


def test_the_command_runs_in_parts(tmp_path, monkeypatch):
    monkeypatch.setitem(command.PRODUCT_SIZES, "cpu", 16)
    options = f"--cell elman --row {TINY} --peer torch.nn --seconds 0 --minutes 0 --resume".split()
    for saved in 1, 2, 2:
        result = CliRunner().invoke(command.app, [*options, "--out", str(tmp_path)])
        assert result.exit_code == 0, result.output
        assert len((tmp_path / "cpu.jsonl").read_text().splitlines()) == saved
    rows = records.load(tmp_path / "cpu.jsonl")
    assert [(row.mode, row.best().peer) for row in rows] == [
        ("inference", "torch.nn"),
        ("training", "torch.nn"),
    ]
    written = [(row["mode"], row["cell"], row["H"]) for row in rows_of(tmp_path / "cpu.csv")]
    assert written == [("inference", "elman", "6"), ("training", "elman", "6")]
    assert (tmp_path / "cpu.md").read_text("utf-8").count("Geometric mean") == 2
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cell lsmt", "'lsmt' is not one of"),
        ("--family dnese", "'dnese' is not one of"),
        ("--row 1,2,3", "'1,2,3' is neither"),
        ("--row 1,2,3,0", "'1,2,3,0' is neither"),
        ("--row 99", "No cpu row"),
        ("--report", "No rows are saved"),
    ],
)
def test_a_bad_option_is_named(options, message, tmp_path):
    result = CliRunner().invoke(command.app, [*options.split(), "--out", str(tmp_path)])
    assert result.exit_code == 2 and message in result.output


def test_families_and_cells_add_up():
    assert command.named_cells(["lstm", "read_out"], ["short"]) == ["wide_gru", "read_out", "lstm"]
    assert command.named_cells(None, None) == list(CELLS)


@pytest.mark.parametrize("name", ["bucket", "crf"])
def test_the_layer_takes_further_inputs_and_gives_further_outputs(name):
    problem = tiny(name, "training")
    assert worst(ours.through_layer(problem), contest.fetch(ON_NUMPY.build(problem))) < 1e-4


def test_indices_are_compared_by_the_share_that_differs():
    expected, found = np.zeros(10_000, np.float32), np.zeros(10_000, np.int32)
    found[:3] = 50
    assert contest.worst_error({"back": found}, {"back": expected}) == ("back", 3e-4)


def test_no_potential_of_the_spiking_cell_is_near_its_threshold(monkeypatch):
    monkeypatch.setattr(draws, "SPIKE_MARGIN", 0.01)
    problem = tiny("delay_lif", "inference", steps=50)
    net = srngen.compile("delay_lif", problem.sizes, "numpy", outputs=["v"])
    v = net(problem.params, {"x": problem.x})[0]["v"]
    assert abs(v - 1).min() >= 0.01 and (v > 1).any()


def test_giles_recursion_in_jax_is_the_gradient():
    problem = Problem("giles", Row(5, 1, 3, 4), "training", "cpu")
    problem.cotangent[:-1], problem.cotangent[-1] = 0, 1
    _, gradient = features.giles_rtrl(problem.params["W"], problem.params["S_0"], problem.x[:, 0], unroll=1)
    np.testing.assert_allclose(gradient, ON_NUMPY.build(problem).run()["W"], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(x, marks=[pytest.mark.exhaustive] * (x is not transforms.hvp_torch), id=x.__name__)
        for x in transforms.TRANSFORMS
    ],
)
def test_the_transforms_agree_with_their_peers(transform):
    generated, peers = transforms.agreeing(transform(Problem("gru", TINY, "training", "cpu")))
    with pytest.raises(ArithmeticError, match="differs"):
        transforms.agreeing((generated, [lambda: {name: 2 * x for name, x in peers[0]().items()}]))
