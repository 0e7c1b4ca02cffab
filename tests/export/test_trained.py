"""`generate --weights` and `--name`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from sympy import Eq

import srngen as library
from srngen import Input, Param, Recurrence, Var, t
from srngen.export import Build, read_trained
from srngen.learn import save_weights
from srngen.torch import Layer
from tests.support.calls import assert_close, assert_same
from tests.support.command import srngen
from tests.support.streams import Stream

SIZES = {"X": 2, "H": 5, "Y": 1}
GENERATE = ["generate", "elman", "--backend=cpu", *(f"--size={x}={n}" for x, n in SIZES.items())]
FILE = Path("weights.safetensors")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net():
    return library.compile("elman", SIZES, "numpy")


def read(spec="elman", sizes=SIZES):
    return read_trained(FILE, Build(library.load(spec), sizes))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_saved_weights_run_under_another_name(net, tmp_path):
    save_weights(FILE, net, params := net.init(seed=1))
    srngen(*GENERATE, "--weights", FILE, "--name=fuzz")
    folder = tmp_path / "generated" / "fuzz"
    assert not list(folder.glob("elman*")) and "fuzz_trained" in (folder / "README.md").read_text()
    stream, inputs = Stream(folder, stem="fuzz"), {"x": np.random.default_rng(0).normal(size=(9, 2, 2))}
    assert_close(stream.play(stream.trained, inputs, 9, 2), net(params, inputs)[0], 1e-5)
    save_weights(FILE, net, net.init(seed=2))
    assert "fuzz_stream.c is out of date" in srngen(
        *GENERATE, "--weights", FILE, "--name=fuzz", "--check", status=1
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_a_state_dict_is_read_by_the_specs_names(dtype):
    names = ["a.b", "a_b", "type", "type_", "dropout", "W"]
    h = Var("h", 2)
    terms = sum(Param(x, *[2][: n % 2], init=n + 0.5) for n, x in enumerate(names))
    spec = Recurrence(Eq(h[t], Input("x", 2)[t] + terms), outputs=[h])
    safetensors.torch.save_file(Layer(spec).to(dtype).state_dict(), FILE)
    assert_same(read(spec, {}).params, library.compile(spec, backend="numpy").init())


def test_a_layer_inside_a_model_is_found_and_the_rest_is_reported():
    model = torch.nn.ModuleDict({"amp": Layer("elman", SIZES), "head": torch.nn.Linear(1, 1, bias=False)})
    safetensors.torch.save_file(model.state_dict(), FILE)
    assert_same(read().params, {x: v.numpy() for x, v in model["amp"].state_dict().items()})
    assert "also has 'head.weight', which the C leaves out" in srngen(*GENERATE, "--weights", FILE)
    model["other"] = Layer("elman", SIZES)
    safetensors.torch.save_file(model.state_dict(), FILE)
    with pytest.raises(library.InputError, match=r"under each of 'amp\.', 'other\.'"):
        read()


def test_of_two_layers_the_one_whose_shapes_fit_is_taken():
    model = torch.nn.ModuleDict({"a": Layer("elman", SIZES | {"H": 3}), "b": Layer("elman", SIZES)})
    safetensors.torch.save_file(model.state_dict(), FILE)
    assert_same(read().params, {x: v.numpy() for x, v in model["b"].state_dict().items()})


def test_a_type_that_numpy_lacks_is_named():
    weights = Layer("elman", SIZES).state_dict()
    safetensors.torch.save_file(weights | {"b_y": weights["b_y"].to(torch.float8_e5m2)}, FILE)
    with pytest.raises(library.InputError, match=r"b_y in weights\.safetensors has the type F8_E5M2"):
        read()


def test_saved_weights_are_refused_where_load_weights_would_refuse_them():
    text = (
        "from sympy import Eq, sin, tanh\nfrom srngen import Input, Param, Recurrence, Var, t\n"
        "y = Var('y')\namp = Recurrence(Eq(y[t], tanh(Param('w') * Input('x')[t])), outputs=[y])\n"
    )
    Path("amp.py").write_text(text)
    save_weights(FILE, net := library.compile("amp.py", backend="numpy"), net.init())
    Path("other.py").write_text(text.replace("amp", "other"))
    Path("edited").mkdir()
    Path("edited/amp.py").write_text(text.replace("tanh(", "sin("))
    options = "--backend=cpu", "--weights", FILE, "--name=amp"
    assert "it was saved from amp" in srngen("generate", "other.py", *options, status=2)
    message = srngen("generate", "edited/amp.py", *options, status=2)
    assert "give other values for y" in message and "--no-check-equations" in message
    assert not Path("generated").exists()
    assert "Wrote" in srngen("generate", "edited/amp.py", *options, "--no-check-equations")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"U_h": None}, "U_h is missing"),
        ({"U_h": None, "U_h_l0": np.ones((5, 5))}, "It has 'U_h_l0'"),
        ({"W_h": np.ones((2, 5))}, "W_h has shape (2, 5), not (5, 2)"),
        ({"b_y": np.array([1e300])}, "b_y in weights.safetensors is too large for float32"),
        ({"b_y": np.array([np.nan])}, "weights.safetensors has NaN in b_y"),
    ],
)
def test_a_faulty_array_is_named_and_nothing_is_written(net, change, message):
    safetensors.numpy.save_file({x: v for x, v in (net.init() | change).items() if v is not None}, FILE)
    assert message in srngen(*GENERATE, "--weights", FILE, status=2)
    assert not Path("generated").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--weights", FILE, "--size=H=7"], "It was saved with --size H=5."),
        (["--weights", "absent"], "Cannot read weights from absent"),
        (["--weights", __file__], "Cannot read weights from"),
        (["--weights", FILE, "gru"], "--weights is for one spec"),
        (["--name=two", "gru"], "--name is for one spec"),
        (["--name=../my amp"], "such as my_amp"),
    ],
)
def test_a_bad_option_is_named(net, arguments, message):
    save_weights(FILE, net, net.init())
    assert message in srngen(*GENERATE, *arguments, status=2)
    assert not Path("generated").exists()


def test_weights_need_the_cpu_backend():
    assert "add --backend cpu" in srngen("generate", "elman", "--backend=numpy", "--weights", FILE, status=2)
