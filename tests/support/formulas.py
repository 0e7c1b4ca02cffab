"""Runs many small formulas in one network, at chosen points."""

import numpy as np
from sympy import Eq

from srngen import Input, Recurrence, Var, t
from srngen.language.expressions import shape_of
from tests.support.calls import Caller


def assert_formulas(backend, cases, width, dtype="float32", tolerance=1e-5):
    """Each case is a function of a vector, with rows of a vector, its value and a gradient, or None.

    The gradient is that of the value's first element. Vectors are padded with ones to `width`.
    """
    batch = max(len(rows) for _, rows in cases.values())
    equations, inputs, seeds = {}, {}, {}
    for name, (formula, rows) in cases.items():
        value = formula(Input(f"{name} at", width)[t])
        y = Var(name, *shape_of(value))
        equations[y] = Eq(y[t], value)
        points = [[*point, *[1] * (width - len(point))] for point, _, _ in rows]
        inputs[f"{name} at"] = np.resize(np.array(points, float), (1, batch, width))
        seeds[name] = np.zeros((1, batch, *map(int, y.shape)))
        seeds[name].reshape(batch, -1)[:, 0] = 1
    run = Caller(backend, Recurrence(*equations.values(), outputs=list(equations)), dtype)
    forward, pullback = run.vjp({}, inputs)
    slopes, wrong = pullback(seeds)["d_inputs"], []
    for name, (_, rows) in cases.items():
        results = zip(rows, forward["outputs"][name][0], slopes[f"{name} at"][0], strict=False)
        for (point, value, slope), found, found_slope in results:
            for ours, right in [(found, value), (found_slope[: len(point)], slope)]:
                if right is not None and not np.allclose(ours, right, tolerance, 1e-37, equal_nan=True):
                    wrong.append(f"{name} at {point}: {ours}, not {right}")
    assert not wrong, "\n".join(wrong)
