"""Every scalar function's second derivatives, against mpmath's differences of the textbook's slopes."""

from itertools import product

import numpy as np
import pytest
import sympy
from mpmath import mp

from srngen import Input, Recurrence, Var, t
from srngen.verify.layout import Layout
from srngen.verify.runner import Runner
from srngen.verify.trial import GRADIENT, TANGENT, Trial
from tests.backends.test_accuracy import FROM_THE_VALUE, spelled
from tests.support.oracles.functions import FUNCTIONS, exact

# The error allowed, in units of eps, relative to the result and to its change with each argument.
BOUND = 64
SIZES = {1: [1e-9, 1e-4, 0.03, 0.4, 0.999, 1, 1.001, 1.7, 3, 12.5, 40, 800, 1e9], 2: [1e-9, 0.3, 1, 2, 7.5]}


def points(arity, dtype):
    numbers = np.array([0, *SIZES[arity], *np.negative(SIZES[arity])], dtype).tolist()
    return np.array(list(product(numbers, repeat=arity)))


def absolute(name, value):
    """Some are differences of nearly equal terms, and so only as exact as those."""
    return 1 / float(value or 1) if name.startswith("hypot") else name in (*FROM_THE_VALUE, "softplus")


def differentiated(slope, by):
    """NaN at a kink, a pole or an end of the domain, where the two sides disagree."""

    def formula(*point):
        with mp.workprec(320):
            step = mp.ldexp(1, -100)
            below, at, above = (
                slope(*point[:by], point[by] + n * step, *point[by + 1 :]) for n in (-1, 0, 1)
            )
            left, right = (at - below) / step, (above - at) / step
            if not all(abs(x - y) < 1e-15 * (1 + abs(x)) for x, y in [(left, right), (above, below)]):
                return mp.nan
            return (left + right) / 2 if abs(left + right) > abs(left - right) else mp.zero

    return formula


def hessians(backend, dtype):
    """For each function and pair of its arguments, the second derivative at each point."""
    rows = {name: points(len(formulas) - 1, dtype) for name, formulas in FUNCTIONS.items()}
    equations, inputs = [], {}
    for name, arguments in rows.items():
        # Sequence k has a tangent of 1 for argument k.
        for k, column in enumerate(arguments.T):
            inputs[f"{name} {k}"] = np.tile(column, (1, 2, 1))
            inputs[TANGENT.format(f"{name} {k}")] = np.ones((1, 2, len(column))) * np.eye(2)[:, [k]]
        operands = [Input(f"{name} {k}", len(arguments))[t] for k in range(arguments.shape[1])]
        equations.append(sympy.Eq(Var(name, len(arguments))[t], spelled(name)(*operands)))
    spec = Recurrence(*equations, outputs=[Var(name, len(rows[name])) for name in rows])
    cotangents = {TANGENT.format(name): np.ones((1, 2, len(rows[name]))) for name in rows}
    trial = Trial(Layout(spec, {}), 1, 2, {}, inputs, cotangents, seeded=tuple(spec.inputs))
    with np.errstate(all="ignore"):
        results = Runner(backend.compile(spec, dtype=dtype)).second_derivatives(trial)
    for name, arguments in rows.items():
        for first, second in product(range(arguments.shape[1]), repeat=2):
            yield name, first, second, arguments, results[GRADIENT.format(f"{name} {second}")][0, first]


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.exhaustive)])
def test_second_derivatives_are_within_the_bound(backend, dtype):
    limits, faults, compared = np.finfo(dtype), [], set()
    for name, first, second, rows, results in hessians(backend, dtype):
        value, *slopes = FUNCTIONS[name]
        for row, found in zip(rows.tolist(), results, strict=True):
            if not all(abs(exact(each, row)[0]) < limits.max**0.5 for each in (value, *slopes)):
                continue
            true, moves = exact(differentiated(slopes[first], second), row)
            if abs(true) < limits.max**0.5:
                compared.add(name)
                size = abs(true) + moves + absolute(name, value(*map(mp.mpf, row)))
                if not abs(found - true) <= BOUND * limits.eps * size + limits.tiny**0.5:
                    faults.append(f"{name} by {first} and {second} at {row} is {found}, not {true}")
    assert not faults, "\n".join(faults)
    assert compared == set(FUNCTIONS)
