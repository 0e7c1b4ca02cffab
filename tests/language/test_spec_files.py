"""What SymPy would do to a formula without a trace is refused, or prevented, in a spec's file."""

import math
import pickle
import sys
from math import inf, nan

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, SpecError, Var, t
from tests.support.calls import Caller

HEADER = """\
import numpy as np
import sympy
from sympy import *
from srngen import *

x, noise, h, g = Input("x", 3), Input("noise", 3), Var("h", 3), Var("g", 3)
U, b, plan, v = Param("U", 3, 3), Param("b", 3), Static("plan", 3), x[t] + h[t - 1]
"""


@pytest.fixture
def write(tmp_path):
    def write(body):
        path = tmp_path / "cell.py"
        path.write_text(f"{HEADER}{body}\ncell = Recurrence(Eq(h[t], value), outputs=[h])\n", "utf-8")
        return path

    return write


# The lines that define `value`, of which the first is at fault, and what the message must say.
REFUSED = {
    "Max": ("value = v / Max(abs(v))", "amax"),
    "Min": ("value = v - sympy.Min(v)", "amin"),
    "Max with an axis": ("value = Max(v, axis=0)", "amax"),
    "Max passed on": ("def scaled(e, norm): return e / norm(abs(e))\nvalue = scaled(v, Max)", "amax"),
    "Max of the elements": ("value = v / Max(*x[t])", "amax"),
    "Python's max": ("value = v / max(abs(v))", "amax"),
    "Add": ("value = v / Add(v**2)", "total"),
    "Or": ("value = Piecewise((v, Or(v > 0)), (0, True))", "any element"),
    "NumPy's sum": ("value = v / np.sum(v**2)", "total"),
    "NumPy's max": ("value = v / np.max(abs(v))", "amax"),
    "NumPy's dot": ("value = np.dot(2 * U, v)", "@"),
    "==": ("value = Piecewise((v, Mod(v, 4) == 0), (0, True))", "Eq(a, b)"),
    "!= among conditions": ("value = Piecewise((v, (v > 1) | (x[t] != 0)), (0, True))", "Ne(a, b)"),
    "== as a number": ("value = v * (v == 0)", "Eq(a, b)"),
    "Input less itself": ("value = v + noise[t] - noise[t]", "Input noise"),
    "Input times 0": ("shaken = 0.0 * tanh(U @ noise[t])\nvalue = U @ v + shaken", "Input noise"),
    "in place": ("value = v + noise[t]; value -= noise[t]", "Input noise"),
    "Input by diff": ("value = diff(v**2 + noise[t], x[t])", "Input noise"),
    "Input by Max": ("value = Max(v, v - exp(noise[t]))", "Input noise"),
    "Param": ("value = v * b / b", "Param b"),
    "Static": ("value = v * plan**0", "Static plan"),
    "Var": ("value = v + 0 * g[t - 1]", "Var g"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_at_its_line(write, name):
    body, advice = REFUSED[name]
    with pytest.raises(SpecError) as caught:
        srngen.load(write(body))
    headline, _, *rest = str(caught.value).splitlines()
    assert headline.startswith("cell.py:8: ")
    assert advice in " ".join([headline, *rest])


@pytest.mark.parametrize(
    "body",
    [
        "value = Max(*[v]) + Max(total(v)) + Max(v, 0) + np.sum([v, v]) + np.square(v + 1)",
        "value = v if v != 0 and not any(v == each for each in (1, b)) else b",
        "unused = U @ noise[t]\nvalue = Piecewise((b, False), (v + 0 * x[t - 1], True))",
        "value = (b * sigmoid(b)).subs(b, v) + diff(b * v, b)",
        "value = as_tensor(0) * x[t] + h[t - 1]",
        "z = Symbol('z')\nvalue = (sin(atan(v * z)) / sqrt(1 + (v * z) ** 2 + 1e-12)).subs(z, v)",
        "value = v * (z := Symbol('z'))\nfor _ in range(7): value += tanh(value)\nvalue = value.subs(z, v)",
        "M = ImmutableMatrix([v, 2 * v])\nvalue = (M.transpose() * M)[0]",
        "value, found = (tanh(v) + sigmoid(tanh(v))).replace(tanh, sin, map=True)\n"
        "assert found == {tanh(v): sin(v)}",
        "match 1 + 2j:\n    case 1 + 2j: value = v",
        "from dataclasses import dataclass\n@dataclass\nclass Gain:\n    k: 'int' = 1 + 1\n"
        "    def __post_init__(self): super().__init__(); self.k *= 2\nvalue = eval('v') * Gain().k",
    ],
)
def test_what_only_looks_like_a_mistake_loads(write, body):
    assert srngen.load(write(body)).declarations.keys() == {"x", "h"}
    assert not [name for name in sys.modules if name.startswith("<")]


def test_a_long_sum_loads_and_is_watched_to_its_end(write):
    terms = " + 3 * 2 - 5" * 1000
    spec = srngen.load(write(f"value = v * (0{terms})"))
    assert spec.equations["h"].value.coeff(spec.inputs["x"][t]) == 1000
    with pytest.raises(SpecError, match=r"cell.py:8: .*Input noise"):
        srngen.load(write(f"value = 0{terms} + v + noise[t] - noise[t]"))


def test_a_cancelled_name_is_refused_in_a_script_too():
    x, u, h, w, gain = Input("x"), Input("u"), Var("h"), Param("w"), 0
    drive = w * x[t]
    with pytest.raises(SpecError, match="Input u"):
        Recurrence(Eq(h[t], drive + gain * tanh(u[t])), outputs=[h])
    with pytest.raises(SpecError, match="Param w"):
        Recurrence(Eq(h[t], x[t] + drive - drive), outputs=[h])
    assert Recurrence(Eq(h[t], drive + (u[t] if gain else 0)), outputs=[h]).inputs.keys() == {"x"}


# A formula of x[t], a point, and its value there.
KEPT = [
    ("Piecewise((1, x[t] > -oo), (2, True))", [-inf, 0, inf], [2, 1, 1]),
    ("Piecewise((1, Eq(x[t], -oo)), (2, True))", [-inf, 0, inf], [1, 2, 2]),
    ("Piecewise((1, Ne(x[t], x[t])), (2, True))", [nan, 0, inf], [1, 2, 2]),
    ("Piecewise((1 / exp(x[t]), exp(x[t]) > 0), (2, True))", [-200, 0, 0], [2, 1, 1]),
    ("x[t] - oo", [0, 1, -1], [-inf] * 3),
    ("log(1 - x[t] + 1e-20)", [1, 0, 1], [math.log(1e-20), 0, math.log(1e-20)]),
    ("exp(log(x[t]) + x[t][0])", [1, 0, 2], [math.e, 0, 2 * math.e]),
    ("exp(log(x[t][1]) + x[t])", [100, 1e-30, 100], [1e-30 * math.exp(100), 1e-30, 1e-30 * math.exp(100)]),
    ("cos(atan2(x[t], x[t][0]))", [0, 0, 1], [1, 1, 0]),
    ("sin(atan(x[t]))", [1e30, 0, -1e30], [1, 0, -1]),
    ("transpose(tanh(x[t][:, None] * x[t] ** 2))[0]", [1, 2, 0], np.tanh([1, 2, 0])),
    ("(tanh(x[t]) + sigmoid(tanh(x[t]))).replace(tanh, Abs)", [0, 0, -100], [0.5, 0.5, 101]),
]


def test_these_are_computed_as_written(backend, tmp_path):
    lines = [f'x = Input("x{i}", 3); equations += [Eq(y[{i}][t], {row[0]})]' for i, row in enumerate(KEPT)]
    start = f'equations, y = [], [Var(f"y{{i}}", 3) for i in range({len(KEPT)})]'
    path = tmp_path / "cell.py"
    path.write_text("\n".join([HEADER, start, *lines, "cell = Recurrence(*equations, outputs=y)"]), "utf-8")
    inputs = {f"x{i}": np.array([[point]], float) for i, (_, point, _) in enumerate(KEPT)}
    outputs = Caller(backend, path, "float32")({}, inputs)["outputs"]
    for i, (formula, _, value) in enumerate(KEPT):
        np.testing.assert_allclose(outputs[f"y{i}"][0, 0], value, rtol=2e-5, atol=1e-7, err_msg=formula)


def test_a_formula_that_doubles_at_each_level_loads(write):
    path = write("value = v\nfor _ in range(24): value = tanh(value) + value / (2 + sin(value))")
    expected = x = np.array([[[-1.0, 0.5, 2]]])
    for _ in range(24):
        expected = np.tanh(expected) + expected / (2 + np.sin(expected))
    found = srngen.compile(path, backend="numpy", dtype="float64")({}, {"x": x})[0]["h"]
    np.testing.assert_allclose(found, expected)


def test_an_init_is_pickled_without_what_watched_it(write):
    stored = pickle.dumps(srngen.load(write("value = v + Param('w', 3, init=lambda _, n: 2 * np.ones(n))")))
    assert b"srngen.language.watching" not in stored
    assert srngen.compile(pickle.loads(stored), backend="numpy").init()["w"].tolist() == [2, 2, 2]
