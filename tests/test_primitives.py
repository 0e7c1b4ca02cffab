"""A new primitive is one entry in one table, and one that cannot be printed never reaches a compiler."""

import math
import re
import subprocess

import numpy as np
import pytest
import sympy
from sympy import Eq

import srngen
from srngen import Input, Param, Recurrence, Var, t
from srngen.backends.cpu import TARGETS, CpuBackend
from srngen.backends.cuda import CudaBackend
from srngen.backends.numpy import NumpyBackend
from srngen.derive import slopes
from srngen.export import Build
from srngen.export.derivation import derivation
from srngen.primitives import PRIMITIVES, Handwritten, Primitive
from srngen.scalars import Sigmoid
from srngen.verify import Status, verify

RENDERERS = {
    "numpy": NumpyBackend(),
    "c": CpuBackend(TARGETS["avx2"]),
    "cuda": CudaBackend.for_arch("sm_90"),
}


class CubeRoot(sympy.Function):
    """SymPy can evaluate it, and knows nothing else of it. NumPy and SciPy have no such name."""

    def _eval_evalf(self, precision):
        x = self.args[0]
        return (sympy.sign(x) * sympy.cbrt(abs(x)))._evalf(precision) if x.is_number else None


@pytest.fixture(autouse=True)
def forget_slopes():
    """The tests give one class several entries in turn."""
    slopes.slope.cache_clear()


def cube_root(**changes):
    entry = {"slope": lambda call, x, value: value / (3 * x), "numpy": "cbrt", "c": "cbrt", "cuda": "cbrt"}
    return Primitive(**entry | changes)


def cell(function):
    x, w, h = Input("x", 2), Param("w", 2), Var("h", 2)
    return Recurrence(Eq(h[t], function(x[t] + w * h[t - 1])), outputs=[h])


def rendered(spec, language):
    return "".join(Build(spec, {}).render(RENDERERS[language]).values())


def assert_computes(backend, function, value, slope):
    """Two steps of the cell, against the chain rule by hand."""
    x, w = np.array([[[0.7, -2.0]], [[-3.0, 0.4]]]), np.array([0.5, -0.25])
    net = backend.compile(cell(function), dtype="float64")
    outputs, _, pullback = net.vjp(backend.put({"w": w}), backend.put({"x": x}))
    gradients = pullback(backend.put({"h": np.ones_like(x)}))
    second = x[1] + w * value(x[0])
    np.testing.assert_allclose(backend.get(outputs["h"]), [value(x[0]), value(second)], 1e-13)
    np.testing.assert_allclose(backend.get(gradients.params["w"]), (slope(second) * value(x[0]))[0], 1e-13)


def test_one_entry_runs_on_every_backend(backend, monkeypatch):
    with pytest.raises(srngen.SpecError, match="CubeRoot is an unknown function"):
        cell(CubeRoot)
    monkeypatch.setitem(PRIMITIVES, CubeRoot, cube_root())
    assert_computes(backend, CubeRoot, np.cbrt, lambda v: abs(v) ** (-2 / 3) / 3)


def test_a_function_that_libmvec_lacks_is_called_lane_by_lane(monkeypatch):
    class Trunc(sympy.Function):
        pass

    monkeypatch.setitem(PRIMITIVES, Trunc, Primitive(slope=lambda call, x, value: sympy.S.Zero))
    net = srngen.compile(cell(Trunc), backend="cpu")
    outputs, _ = net({"w": np.ones(2)}, {"x": np.array([[[1.5, -math.pi]]])})
    assert outputs["h"].tolist() == [[[1, -3]]]


@pytest.mark.parametrize(("divisor", "order", "status"), [(3, 2, Status.PASSED), (3.001, 1, Status.FAILED)])
def test_verify_judges_the_entry_without_one_of_its_own(divisor, order, status, monkeypatch):
    monkeypatch.setitem(PRIMITIVES, CubeRoot, cube_root(slope=lambda call, x, value: value / (divisor * x)))
    report = verify(cell(CubeRoot), backends=[], order=order)
    assert [row.status for row in report.rows] == [status] * 2 * order, str(report)


def test_the_derivation_writes_it_and_its_slope(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, CubeRoot, cube_root(latex=(r"\sqrt[3]{", "}")))
    text = derivation(Build(cell(CubeRoot), {}))
    assert r"\sqrt[3]{" in text and r"\frac{1}{3} \, \frac{\bar{h}[t] \odot h[t]}{" in text


@pytest.mark.parametrize("language", ["c", "cuda"])
def test_only_the_primitives_in_use_are_defined(language):
    # The comment that holds this name looks like a call.
    x, h = Input("op_cosh(x)", 2), Var("h", 2)
    text = rendered(
        Recurrence(Eq(h[t], sympy.sin(x[t]) + srngen.sigmoid(h[t - 1]) ** 2), outputs=[h]), language
    )
    defined = set(re.findall(r"(?:vec|real) op_(\w+)\(", text))
    assert defined - {"where", "max", "min", "abs", "sqrt", "rsqrt", "powi"} == {"sin", "cos", "sigmoid"}


@pytest.mark.parametrize("language", ["c", "cuda"])
def test_what_a_macro_calls_is_defined_before_it(language, monkeypatch):
    spelling = Handwritten("tanh", "atan", "atan2", "pow", "sigmoid")
    monkeypatch.setitem(PRIMITIVES, Sigmoid, Primitive(c=spelling, cuda=spelling))
    defined = re.findall(r"(?:vec|real) op_(\w+)\(", rendered(cell(srngen.sigmoid), language))
    assert set(spelling.macros[:-1]) <= set(defined[: defined.index("sigmoid")])


UNPRINTABLE = {
    "no such function": (
        dict.fromkeys(RENDERERS, "cuberoot"),
        "cuberoot cannot be printed.*no (ufunc|function)",
    ),
    "too few arguments": (dict.fromkeys(RENDERERS, "hypot"), "hypot of 1 argument"),
    "no such macro": (dict.fromkeys(RENDERERS, Handwritten("root")), r"\.j2 has no macro root"),
    "another's macro": (
        dict.fromkeys(RENDERERS, Handwritten("sigmoid")),
        "must be called cuberoot, not sigmoid",
    ),
    "a defined function": ({"formula": sympy.cot}, "uses cot, which is in DEFINITIONS"),
    "no slope": ({"slope": None}, "no derivative of CubeRoot"),
    "an unknown slope": ({"slope": lambda call, x, value: sympy.zeta(x)}, "uses zeta"),
    "an unknown formula": ({"formula": sympy.gamma}, "uses gamma"),
}


@pytest.mark.parametrize("language", RENDERERS)
@pytest.mark.parametrize("fault", UNPRINTABLE)
def test_what_cannot_be_printed_is_refused(fault, language, monkeypatch):
    changes, message = UNPRINTABLE[fault]
    monkeypatch.setitem(PRIMITIVES, CubeRoot, cube_root(**changes))
    with pytest.raises(srngen.SpecError, match=message):
        rendered(cell(CubeRoot), language)


def test_no_compiler_is_started_for_it(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, CubeRoot, cube_root(c=""))
    net = srngen.compile(cell(CubeRoot), backend="cpu")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("A compiler was started."))
    with pytest.raises(srngen.SpecError, match=r"math\.h has no function cuberoot"):
        net(net.init(), {"x": np.ones((1, 1, 2))})


@pytest.mark.parametrize(
    ("name", "constant", "message"), [("Sqrt", False, "is taken"), ("Opaque", True, "cannot evaluate Opaque")]
)
def test_a_class_that_would_be_misprinted_is_refused(name, constant, message, monkeypatch):
    function = type(name, (sympy.Function,), {})
    monkeypatch.setitem(PRIMITIVES, function, cube_root())
    with pytest.raises(srngen.SpecError, match=message):
        rendered(cell(lambda v: v * function(2) if constant else function(v)), "c")
