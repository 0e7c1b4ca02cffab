"""A spec means the same from any file, after pickling, and in another process."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Recurrence, SpecError, Var, sigmoid, t
from tests.support.calls import assert_same, normal

CELL = '''\
"""Zelle für θ."""
from sympy import Eq, Max, tanh
from srngen import Input, Param, Recurrence, Var, dims, relu, softmax, t

X, H, K = dims(X=2, H=3, K=2)
scale = 0.5
θ = Param("θ", H, X, init=lambda rng, shape: scale * rng.standard_normal(shape))
x, h = Input("x", X), Var("h", H, initial=tanh(Param("h_0", H)))
drive = θ @ x[t] + relu(h[t - 1]) * softmax(h[t - K])[0]
cell = Recurrence(Eq(h[t], Max(tanh(drive), -0.5)), outputs=[h])
'''


def results(spec, backend="numpy"):
    net = srngen.compile(spec, backend=backend)
    params = net.init(seed=0)
    outputs, state, pullback = net.vjp(params, normal({"x": (5, 2, 2)}, seed=1))
    return {"weights": params, "outputs": outputs, "state": state} | pullback(outputs)._asdict()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cell.py").write_text(CELL, encoding="utf-8")
    return tmp_path / "cell.py"


SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "declared encoding": lambda text: f"# coding: gb18030\n{text}".encode("gb18030"),
}


def test_a_spec_that_exits_does_not_end_the_caller(path):
    path.write_text(f"{CELL}raise SystemExit(0)", encoding="utf-8")
    with pytest.raises(SpecError, match=r"cell\.py:11: SystemExit"):
        srngen.load(path)


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(path, saved_as):
    expected = results(path)
    path.write_bytes(SAVED_AS[saved_as](CELL))
    assert srngen.load(path).doc == "Zelle für θ."
    assert_same(results(path), expected)

    path.write_bytes(SAVED_AS[saved_as](CELL.replace("θ @ x[t]", "θ @ h[t]")))
    with pytest.raises(SpecError, match=r"^cell\.py:(9|10): θ @ h\[t\] contracts .*\n    drive = θ @ h"):
        srngen.load(path)


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_a_file_that_python_cannot_read_is_told_so(path, encoding):
    path.write_text(CELL, encoding=encoding)
    with pytest.raises(SpecError, match=r"(?s)^cell\.py:\d.*UTF-8"):
        srngen.load(path)


@pytest.mark.parametrize("name", ["细胞 v1.2", "class", "lstm"])
def test_any_file_name_works_and_names_the_network(backend, path, name):
    (folder := path.parent / "données (2)").mkdir()
    renamed = folder / f"{name}.py"
    renamed.write_bytes(path.read_bytes())
    assert srngen.load(str(renamed)).name == name
    assert_same(results(renamed, backend.name), results(path, backend.name))


def test_an_edited_file_is_read_afresh(path):
    before = srngen.compile(path, backend="numpy").init()["θ"]
    path.write_text(CELL.replace("scale = 0.5", "scale = 2.0"), encoding="utf-8")
    assert_same(srngen.compile(path, backend="numpy").init()["θ"], 4 * before)


def test_a_file_may_train_its_cell_when_it_is_run_as_a_script(path):
    path.write_text(CELL + 'if __name__ == "__main__":\n    raise SystemExit(1)\n', encoding="utf-8")
    assert srngen.load(path).name == "cell"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_recurrence_and_a_network_can_be_copied(path, duplicate):
    spec, expected = srngen.load(path), results(path)
    path.unlink()
    assert_same(results(duplicate(spec)), expected)
    net = duplicate(srngen.compile(spec, sizes={"H": 4}, backend="numpy", dtype="float64"))
    assert (net.sizes, net.dtype, net.spec.name) == ({"H": 4, "K": 2, "X": 2}, "float64", "cell")


@pytest.mark.parametrize("name", srngen.language.bundled())
def test_every_bundled_spec_survives_pickling(name):
    spec = srngen.load(name)
    twin = pickle.loads(pickle.dumps(spec))
    assert (twin.equations, twin.aliases, twin.doc) == (spec.equations, spec.aliases, spec.doc)
    assert_same(*(srngen.compile(each, backend="numpy").init(seed=0) for each in (twin, spec)))


def test_a_deeply_nested_spec_survives_pickling():
    h, value = Var("h"), Input("x")[t]
    for _ in range(1000):
        value = sigmoid(value + 1)
    spec = Recurrence(Eq(h[t], value), outputs=[h])
    assert pickle.loads(pickle.dumps(spec)).equations == spec.equations


def test_a_second_process_gives_the_same_bits(path):
    script = (
        "import pickle, sys; from tests.language.test_portability import results;"
        "spec = pickle.load(sys.stdin.buffer);"
        "pickle.dump({name: results(spec, name) for name in ('numpy', 'cpu')}, sys.stdout.buffer)"
    )
    spec = srngen.load(path)
    path.unlink()
    finished = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(spec),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        check=True,
    )
    assert_same(pickle.loads(finished.stdout), {name: results(spec, name) for name in ("numpy", "cpu")})


def spec_with_gain(gain):
    h = Var("h")
    return Recurrence(Eq(h[t], tanh(sigmoid(gain * Input("x")[t])) + 1), outputs=[h])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_specs_made_by_forks_of_one_process_stay_apart():
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        specs = pool.map(spec_with_gain, [2, -3], chunksize=1)
    for spec, gain in zip(specs, [2, -3], strict=True):
        outputs, _ = srngen.compile(spec, backend="numpy")({}, {"x": np.ones((1, 1))})
        assert outputs["h"].item() == pytest.approx(np.tanh(1 / (1 + np.exp(-gain))) + 1)


def test_other_outputs_make_a_copy():
    spec = srngen.load("lstm")
    assert [var.name for var in spec.with_outputs(["f", spec.vars["c"]]).outputs] == ["f", "c"]
    assert spec.with_outputs([]).outputs == () and spec.outputs == (spec.vars["h"],)
    for names, cause in [(["W_ih"], "no Var 'W_ih'.*h"), (["c", "c"], "'c' twice"), (3, "no Var 3")]:
        with pytest.raises(srngen.InputError, match=cause):
            spec.with_outputs(names)
