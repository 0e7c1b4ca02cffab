"""A spec's formulas grow in line with its loops."""

import numpy as np

import srngen
from srngen.language.composite import walk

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


def test_sub_steps_do_not_each_hold_all_the_terms_before_them(tmp_path):
    few, many = (sum(len(x.args) for x in walk(*load(tmp_path, steps).formulas)) for steps in (39, 156))
    assert many < 4.5 * few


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
