"""A long sum in a spec's file stays a sum that SymPy can see into."""

import numpy as np
import pytest

import srngen

EULER = """
from sympy import Eq, sin
from srngen import Input, Param, Recurrence, Var, as_tensor, t

h, a = Var("h", initial=1), Param("a", init=0.7)
v = h[t - 1]
for _ in range({}):
    v = v + 0.01 * as_tensor(sin(a * v + Input("x")[t]))
cell = Recurrence(Eq(h[t], v), outputs=[h])
"""


def load(folder, steps):
    (path := folder / f"euler{steps}.py").write_text(EULER.format(steps))
    return srngen.load(path)


POLYNOMIAL = """
from sympy import Eq, Poly, expand, integrate, series
from srngen import Input, Recurrence, Var, t

h, y, u = Var("h", initial=1), Var("y"), Input("x")[t]
p = sum((k + 1) * u**k for k in range(1, 14))
first, longer = Eq(y[t], p), p + h[t - 1]
cell = Recurrence(first, Eq(h[t], h[t - 1] + {}), outputs=[h, y])
"""
P = np.polynomial.Polynomial([0, *range(2, 15)])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("expand(longer).coeff(u, 2)", 3),
        ("expand(p + u * p).coeff(u, 2)", 5),
        ("longer.subs(2 * u + 3 * u**2, 7)", P(0.5) - 1.75 + 7 + 1),
        ("Poly(longer, u).nth(2)", 3),
        ("integrate(longer, u)", P.integ()(0.5) + 0.5),
        ("series(longer, u, 0, 3).removeO()", 2.75),
    ],
)
def test_sympy_sees_each_term_of_a_long_sum_that_is_used_and_then_extended(tmp_path, formula, expected):
    (path := tmp_path / "polynomial.py").write_text(POLYNOMIAL.format(formula))
    net = srngen.compile(path, backend="numpy", dtype="float64")
    np.testing.assert_allclose(net(net.init(), {"x": np.full((1, 1), 0.5)})[0]["h"], [[1 + expected]])


def test_sub_steps_add_up_as_written(tmp_path):
    net, v = srngen.compile(load(tmp_path, 40), backend="numpy", dtype="float64"), 1.0
    for _ in range(40):
        v += 0.01 * np.sin(0.7 * v + 0.5)
    np.testing.assert_allclose(net(net.init(), {"x": np.full((1, 1), 0.5)})[0]["h"], [[v]], rtol=1e-13)


def test_a_long_sum_may_hold_a_function_that_is_replaced_later(tmp_path):
    source = EULER.format(20).replace('as_tensor(sin(a * v + Input("x")[t]))', "f((_ + 1) * a + 0 * v)")
    source = source.replace("v = h[t - 1]", 'from sympy import Function\nf, v = Function("f"), h[t - 1]')
    (path := tmp_path / "later.py").write_text(source.replace("Eq(h[t], v)", "Eq(h[t], v.replace(f, sin))"))
    net = srngen.compile(path, backend="numpy", dtype="float64")
    expected = 1 + 0.01 * np.sin(0.7 * np.arange(1, 21)).sum()
    np.testing.assert_allclose(net(net.init(), {}, steps=1, batch=1)[0]["h"], [[expected]], rtol=1e-13)
