"""What the guide and the language reference say of long runs and of NaN."""

import re

import numpy as np
import sympy
from sympy import Abs, Eq, Heaviside, Max, Min, Piecewise, log, sign

import srngen
from srngen import Input, Param, Recurrence, Var, t
from tests.support.calls import Caller
from tests.support.command import ROOT
from tests.support.formulas import assert_formulas


def test_the_guide_s_clock_never_stops(backend):
    """Its state comes back to where it began, so step 2**24 is like step 0."""
    guide = (ROOT / "docs" / "guide.md").read_text("utf-8")
    (block,) = re.findall(r"### Time\n.*?```python\n(.*?)```", guide, re.DOTALL)
    names = {"x": Input("x", 1), "h": Var("h", 1), "W_h": Param("W_h", 1, 1, init=1), "tanh": sympy.tanh}
    exec(block, scope := names | {"Var": Var, "Eq": Eq, "t": t, "Recurrence": Recurrence})
    run, x = Caller(backend, scope["clocked"], "float32"), np.arange(1, 9).reshape(8, 1, 1) / 10
    found = run(run.init(), {"x": x})
    np.testing.assert_allclose(found["outputs"]["h"], np.tanh(x[[0] * 4 + [4] * 4]), rtol=1e-6)
    assert found["state"]["step"] == 0


def test_nan_passes_through_functions_and_not_through_conditions(backend):
    names = ["relu", "sigmoid", "softplus", "amax", "amin", "logsumexp", "log_softmax", "softmax"]
    passing = {name: getattr(srngen, name) for name in names}
    passing |= {f.__name__: f for f in (Abs, sign, Heaviside, sympy.floor)}
    passing |= {"Max": lambda v: Max(v, 1), "Min": lambda v: Min(v, 1)}
    cases = {name: (f, [([np.nan] * 2, np.nan, None)]) for name, f in passing.items()}
    cases["safe_log"] = (lambda v: Piecewise((log(v), v > 0), (0, True)), [([np.nan] * 2, 0, [0, 0])])
    assert_formulas(backend, cases, width=2)
