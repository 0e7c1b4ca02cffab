"""The bundled specs: each matches an independent loop, and none gets special treatment."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sympy import Eq, atan, sin, tanh

import srngen
from srngen import Input, Param, Recurrence, Var, dims, t
from srngen.language import bundled
from tests.support.against_oracle import assert_matches, expected_by
from tests.support.calls import Caller, assert_close, normal, shapes_of
from tests.support.oracles import ORACLES, oracle, zeros

ROOT = Path(__file__).parents[2]
SIZES = {"X": 5, "H": 11, "Y": 3, "N": 3, "D": 7, "P": 3, "K": 3, "width": 4, "height": 2}
CORE = ["jordan", "elman", "pollack", "giles", "lstm", "gru"]
# What the compiled backends run by default: the core, and each further kind of loop.
SAMPLE = {
    *((name, "float32") for name in CORE),
    *((name, "float64") for name in ["lstm", "layer_norm_lstm", "slstm", "mlstm", "lif"]),
}


def odd_sizes(name):
    return {size: SIZES[size] for size in srngen.load(name).dims}


def trained(run):
    """Weights off their initial values, where a gain of 1 or a bias of 0 would hide a mistake."""
    params = run.init()
    noise = normal(shapes_of(params), seed=4)
    return {
        name: (x + 0.125 * noise[name] if run.net.spec.params[name].trainable else x).astype(x.dtype)
        for name, x in params.items()
    }


def problem(run, T, B):
    inputs = run.draw(T, B)
    # These are masks and choices, not signals.
    inputs |= {name: (inputs[name] > 0).astype(float) for name in inputs.keys() & {"zone_c", "zone_h"}}
    return inputs, {} if run.net.spec.inputs else {"steps": T}


def test_every_spec_has_an_oracle():
    assert ORACLES.keys() == bundled().keys()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=[] if (name, dtype) in SAMPLE else pytest.mark.sweep)
        for name in ORACLES
        for dtype in ["float32", "float64"]
    ],
)
def test_spec_matches_its_oracle(backend, name, dtype):
    run = Caller(backend, name, dtype, sizes=odd_sizes(name))
    inputs, steps = problem(run, T=7, B=3)
    assert_matches(ORACLES[name], run, trained(run), inputs, **steps)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("units", [32, 50])
@pytest.mark.parametrize("name", CORE)
def test_core_spec_matches_its_oracle_at_larger_sizes(backend, name, units, dtype):
    run = Caller(backend, name, dtype, sizes={"H": units})
    assert_matches(ORACLES[name], run, run.init(), run.draw(T=30, B=9))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ORACLES)
def test_spec_matches_its_oracle_when_continued_padded_and_reset(backend, name):
    run = Caller(backend, name, sizes=odd_sizes(name))
    params, (inputs, steps) = trained(run), problem(run, T=6, B=3)
    state = run(params, inputs, **steps)["state"]
    resets = np.zeros((6, 3), bool)
    resets[3, 0] = resets[1, 2] = True
    options = {"state": state, "lengths": np.array([6, 0, 4]), "resets": resets}
    assert_matches(ORACLES[name], run, params, inputs, **steps, **options)


@pytest.mark.parametrize("name", ORACLES)
def test_default_weights_keep_values_and_gradients_bounded(name):
    T, B = 300, 2
    net = srngen.compile(name, backend="numpy")
    rng = np.random.default_rng(0)
    inputs = {each: rng.standard_normal((B, *net.shapes[each])) for each in net.spec.statics}
    for each in net.spec.inputs:
        shape = (T, B, *net.shapes[each])
        inputs[each] = rng.standard_normal(shape) if each in ("x", "u", "noise") else rng.random(shape)
    if name == "mozer_bachrach":
        inputs["a"] = rng.integers(net.sizes["X"], size=(T, B))
    outputs, _, pullback = net.vjp(net.init(seed=0), inputs, **({} if net.spec.inputs else {"steps": T}))
    last = np.arange(T) == T - 1
    grads = pullback({each: (np.ones_like(y).T * last).T for each, y in outputs.items()})
    assert all(0 < np.abs(y[T // 2 :]).max() < 100 for y in outputs.values())
    assert all(np.abs(d).max() < 100 for d in grads.state.values())


@pytest.mark.parametrize("name", bundled())
def test_spec_is_a_page_on_the_public_names(name):
    source = bundled()[name].read_text(encoding="utf-8")
    module = ast.parse(source)
    imports = [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom)]
    assert {node.module.replace(".codegen.cfunctions", "") for node in imports} == {"sympy", "srngen"}
    used = {alias.name for node in imports if node.module == "srngen" for alias in node.names}
    assert used <= set(srngen.__all__)
    assert ast.get_docstring(module).splitlines()[0].endswith(".")
    assert len(source.splitlines()) <= 50


def test_the_compiler_names_no_cell():
    stages = ["language", "ir", "derive", "schedule", "runtime", "backends"]
    cells = re.compile(rf"(?<![a-z])({'|'.join(bundled())})(?![a-z]|_cache)", re.IGNORECASE)
    for path in (path for stage in stages for path in (ROOT / "srngen" / stage).rglob("*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(module):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""  # a docstring may give a cell as an example
        assert not cells.search(ast.unparse(module)), path
    for path in (path for path in (ROOT / "srngen" / "templates").rglob("*") if path.is_file()):
        assert not cells.search(path.read_text(encoding="utf-8")), path


@pytest.mark.sweep
def test_fifty_equations(backend):
    (H,) = dims(H=3)
    x, W, units = Input("x", H), Param("W", H, H), [Var(f"v{k}", H) for k in range(50)]
    sources = [W @ units[-1][t - 1] + x[t], *(unit[t] for unit in units[:-1])]
    equations = [Eq(v[t], tanh(source + v[t - 1] / 4)) for v, source in zip(units, sources, strict=True)]

    @oracle(start=lambda p: {f"v{k}": zeros(p.H) for k in range(50)})
    def chain(p, now, past):
        state, value = {}, p.W @ past.v49 + now.x
        for k in range(50):
            state[f"v{k}"] = value = torch.tanh(value + getattr(past, f"v{k}") / 4)
        return {"v49": value}, state

    run = Caller(backend, Recurrence(*equations, outputs=[units[-1]]))
    assert_matches(chain, run, run.init(), run.draw(T=3, B=2))


@pytest.mark.sweep
def test_thirty_nested_normalisations(backend):
    def nest(value, functions):
        for function in functions * 15:
            value = function(value + value * value)
        return value

    (H,) = dims(H=5)
    x, h = Input("x", H), Var("h", H)
    spec = Recurrence(Eq(h[t], nest(h[t - 1] + x[t], [srngen.layer_norm, srngen.softmax])), outputs=[h])

    @oracle(start=lambda p: {"h": zeros(p.H)})
    def nested(p, now, past):
        h = nest(past.h + now.x, [lambda v: torch.layer_norm(v, v.shape), lambda v: v.softmax(0)])
        return {"h": h}, {"h": h}

    run = Caller(backend, spec)
    params, inputs = run.init(), run.draw(T=2, B=2)
    forward = run(params, inputs)
    assert_close(
        forward["outputs"], expected_by(nested, run, params, inputs, forward)["outputs"], run.tolerance
    )


@pytest.mark.sweep
def test_thirty_nested_functions(backend):
    def nest(value, functions):
        for function in functions * 10:
            value = function(value + 0.25)
        return value

    (H,) = dims(H=3)
    x, h, W = Input("x", H), Var("h", H), Param("W", H, H)
    spec = Recurrence(Eq(h[t], nest(W @ h[t - 1] + x[t], [tanh, sin, atan]) + x[t]), outputs=[h])

    @oracle(start=lambda p: {"h": zeros(p.H)})
    def nested(p, now, past):
        h = nest(p.W @ past.h + now.x, [torch.tanh, torch.sin, torch.atan]) + now.x
        return {"h": h}, {"h": h}

    run = Caller(backend, spec)
    assert_matches(nested, run, run.init(), run.draw(T=3, B=2))
