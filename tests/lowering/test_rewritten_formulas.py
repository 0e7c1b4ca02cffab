"""Formulas that SymPy rewrites, or whose exponentials overflow, keep their range and their accuracy."""

import math
from math import inf

import numpy as np
import pytest
from sympy import Abs, Eq, Max, Piecewise, erfc, exp, floor, log, oo, sqrt, tanh
from sympy.codegen.cfunctions import log1p, log2

from srngen import (
    Input,
    Param,
    Recurrence,
    Var,
    amax,
    amin,
    as_tensor,
    mean,
    reshape,
    sigmoid,
    softmax,
    t,
    total,
)
from srngen.verify import verify
from tests.support.calls import Caller
from tests.support.formulas import assert_formulas

LOG_2 = math.log(2)


def hill(c, K, n):
    return (c / K) ** n / (1 + (c / K) ** n)


def hill_cases(K, n):
    at_K = n / (4 * K)
    return {
        f"Hill, {K}": (lambda v: hill(v[0], K, n), [([K], 0.5, [at_K]), ([0], 0, [0])]),
        f"Hill, given {K}": (lambda v: hill(v[0], v[1], n), [([K, K], 0.5, [at_K, -at_K])]),
        f"clipped Hill, {K}": (lambda v: hill(Max(v[0], 0), K, n), [([K], 0.5, [at_K])]),
        f"Hill, given {K} and {n}": (lambda v: hill(v[0], v[1], v[2]), [([K, K, n], 0.5, [at_K, -at_K, 0])]),
    }


def of_elements(cases):
    """Each function gets the elements as symbols that stay the same, so that SymPy can rewrite with them."""
    return {name: (lambda v, f=f: f([v[i] for i in range(4)]), rows) for name, (f, rows) in cases.items()}


POWERS = {
    **hill_cases(3e-10, 4),
    **hill_cases(1e-8, 5),
    **hill_cases(1e12, 4),
    "fractional Hill": (lambda v: hill(Abs(v[0]), v[1], 4.5), [([1e-10, 1e-10], 0.5, [1.125e10, -1.125e10])]),
    "repression": (lambda v: 1 / (1 + (1e-8 / v[0]) ** 5), [([1e-8], 0.5, [1.25e8])]),
    "two Hills": (lambda v: hill(v[0], 1e-9, 5) * hill(v[1], v[2], 4), [([1e-9, 1e11, 1e11], 0.25, None)]),
    "decaying Hill": (lambda v: hill(v[0], 1e-8, 5) * exp(-v[1]), [([1e-8, 0], 0.5, [1.25e8, -0.5])]),
    "exponential in a power": (lambda v: (exp(v[0]) / v[1]) ** 4, [([-30, math.exp(-30)], 1, None)]),
    "power by a shifted exp": (lambda v: v[0] ** 2 * exp(v[1] - 100.0), [([2, 100], 4, [4, 4])]),
    "power of a product": (lambda v: (v[0] * v[1]) ** 3, [([1e20, -1e-20], -1, [-3e-20, 3e20])]),
    "merged powers": (lambda v: v[0] * (v[0] / v[1]) ** 4, [([1e-12, 1e-12], 1e-12, [5, -4])]),
    "roots stay apart": (lambda v: sqrt(v[0]) * sqrt(v[1]), [([1e-30, 1e-30], 1e-30, [0.5, 0.5])]),
    "two ratios": (lambda v: v[0] / v[1] * (v[2] / v[3]), [([1e-25] * 4, 1, [1e25, -1e25] * 2)]),
    "folded constants": (lambda v: v[0] / 1e-25 * (v[1] / 1e-25), [([1e-25, 2e-25], 2, [2e25, 1e25])]),
    "tiny folded constants": (lambda v: v[0] / 1e25 * (v[1] / 1e25), [([1e25, 2e25], 2, [2e-25, 1e-25])]),
    "ratio of exps": (lambda v: exp(v[0]) / exp(v[1]), [([-100, -100], 1, [1, -1])]),
}
SUMS = {
    "scaled difference": (
        lambda v: (v[0] - v[1]) / 1e-3,
        [([1000 + 2**-14, 1000], 1e3 / 2**14, [1e3, -1e3])],
    ),
    "huge scale": (lambda v: 1e30 * (v[0] - v[1]), [([1e10, 1e10], 0, [1e30, -1e30])]),
    "offset": (lambda v: (v[0] - 1000) / 0.003, [([1000 + 2**-14], 2**-14 / 0.003, None)]),
    "decimal offset": (lambda v: (v[0] - 273.15) * 300, [([273.15], 0, [300])]),
    "whole thirds": (lambda v: floor((v[0] - 1) / 3), [([3 * k + 1], k, None) for k in (2, 4, 8)]),
    "whole numbers stay whole": (
        lambda v: floor(7 * v[0] + 100),
        [([k], 7 * k + 100, None) for k in (1, 2, 3)],
    ),
    "complement plus epsilon": (lambda v: log(1 - v[0] + 1e-12), [([1], math.log(1e-12), [-1e12])]),
    "squashing": (lambda v: log(1 - tanh(v[0]) ** 2 + 1e-6), [([20], math.log(1e-6), None)]),
    "difference plus epsilon": (lambda v: 1 / (v[0] - v[1] + 1e-8), [([5, 5], 1e8, [-1e16, 1e16])]),
    "less its own maximum": (
        lambda v: exp(v[0] + v[1] + v[2] - Max(v[0] + v[1] + v[2], v[3])),
        [([1e8, 3, 7], 1, None), ([3, 7, 1e8], 1, None), ([3, 1e8, 7], 1, None)],
    ),
    "normal tail": (lambda v: erfc(-v[0]) / 2, [([-6], math.erfc(6) / 2, [math.exp(-36) / math.pi**0.5])]),
    "infinity in a condition": (
        lambda v: Piecewise((v[0], v[0] > as_tensor(-oo)), (7, True)),
        [([-inf], 7, [0]), ([-3e38], -3e38, [1])],
    ),
}
# What SymPy simplifies has its value wherever the written formula has one.
SIMPLIFIED = {
    "x / x": (lambda v: v[0] / v[0] + v[1], [([3, 1], 2, [0, 1])]),
    "root of a square": (lambda v: sqrt(v[0] ** 2), [([-1e30], 1e30, [-1]), ([0], 0, [0])]),
    "exp of log": (lambda v: exp(log(v[0])), [([1e-30], 1e-30, [1])]),
    "log of exp": (lambda v: log(exp(v[0])), [([-200], -200, [1])]),
}
EXPONENTIALS = {
    "log of softmax": (
        lambda v: log(softmax(v[:2])),
        [
            ([0, -90], [0, -90], None),
            ([-200, 0], [-200, 0], [1, -1]),
            ([1e30, 1e30], [-LOG_2] * 2, [0.5, -0.5]),
        ],
    ),
    "log of one probability": (lambda v: log2(softmax(v[:2])[1]), [([0, -200], -200 / LOG_2, None)]),
    "log of total": (
        lambda v: log(total(exp(v[:2]))),
        [([-200, -200], LOG_2 - 200, [0.5, 0.5]), ([200, -inf], 200, [1, 0]), ([-inf, -inf], -inf, None)],
    ),
    "log of mean": (lambda v: log(mean(exp(2 * v[:2]))), [([-200, -200], -400, [1, 1])]),
    "over a first axis": (
        lambda v: log(total(exp(reshape(v, 2, 2)), axis=0)),
        [([200, -200, 200, -200], [200 + LOG_2, LOG_2 - 200], [0.5, 0, 0.5, 0])],
    ),
    "over two axes": (
        lambda v: log(total(exp(reshape(v, 2, 2)), axis=None)),
        [([200] * 4, 200 + 2 * LOG_2, [0.25] * 4)],
    ),
    "log of a sum": (lambda v: log(exp(v[0]) + exp(v[1])), [([-200, -200], LOG_2 - 200, [0.5, 0.5])]),
    "with a constant": (
        lambda v: log(1 + total(exp(v[:2]))),
        [([200, 0], 200, [1, 0]), ([0, -200], LOG_2, None)],
    ),
    "mixture": (
        lambda v: log(total(softmax(v[:2]) * exp(v[2:]))),
        [([0, 0, -200, -200], -200, [0, 0, 0.5, 0.5])],
    ),
    "log of a complement": (lambda v: log(1 - sigmoid(v[0])), [([200], -200, [-1])]),
    "log1p of a complement": (lambda v: log1p(-sigmoid(v[0])), [([200], -200, [-1])]),
    "log of two gates": (lambda v: log(sigmoid(v[0]) * sigmoid(v[1])), [([-100, -100], -200, [1, 1])]),
    "log of a literal logistic": (lambda v: log(1 / (1 + exp(-v[0]))), [([-200], -200, [1])]),
    "far-shifted logistic": (
        lambda v: 1 / (1 + exp(1e3 * (v[0] - 8.0))),
        [([8], 0.5, [-250]), ([0], 1, [0])],
    ),
    "scaled logistic": (
        lambda v: -2.5 * (e := exp(v[0])) / (2 + e),
        [([200], -2.5, [0]), ([-200], 0, [0]), ([LOG_2], -1.25, [-0.625])],
    ),
    "through as_tensor": (lambda v: log(1 + as_tensor(exp(v[0]))), [([200], 200, [1])]),
    "literal softmax": (
        lambda v: exp(v[:2]) / total(exp(v[:2])),
        [([1e30, 1e30], [0.5, 0.5], [0.25, -0.25]), ([-200, -200], [0.5, 0.5], [0.25, -0.25])],
    ),
    "its logarithm": (lambda v: log(exp(v[:2]) / total(exp(v[:2]))), [([200, 400], [-200, 0], [1, -1])]),
    "choice of two": (lambda v: exp(v[0]) / (exp(v[0]) + exp(v[1])), [([200, 200], 0.5, [0.25, -0.25])]),
    "weighted mean": (
        lambda v: total(exp(v[:2]) * v[2:]) / total(exp(v[:2])),
        [([200, 200, 1, 3], 2, [-0.5, 0.5, 0.5, 0.5])],
    ),
    "literal tanh": (lambda v: ((e := exp(v[0])) - 1 / e) / (e + 1 / e), [([-200], -1, [0]), ([0], 0, [1])]),
    "the other one": (
        lambda v: ((e := exp(2 * v[0])) - 1) / (e + 1),
        [([200], 1, [0]), ([-200], -1, [0]), ([0], 0, [1])],
    ),
    "scaling to the range": (
        lambda v: (v - amin(v)) / (amax(v) - amin(v) + 1e-8),
        [([5] * 4, [0] * 4, None)],
    ),
}
FAMILIES = {
    "powers": of_elements(POWERS),
    "sums": of_elements(SUMS | SIMPLIFIED),
    "exponentials": EXPONENTIALS,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_slopes_in_float32(backend, family):
    assert_formulas(backend, FAMILIES[family], width=4)


def test_a_change_is_taken_before_anything_is_added_to_it(backend):
    clock, b, y = Input("clock"), Param("b"), Var("y")
    run = Caller(backend, Recurrence(Eq(y[t], clock[t] - clock[t - 1] + b), outputs=[y]), "float32")
    assert run({"b": np.array(0.25)}, {"clock": np.array([[1e7], [1e7 + 2]])})["outputs"]["y"][1] == 2.25


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES)
def test_the_regrouped_formulas_are_the_written_ones(family):
    """The oracle of `verify` computes them as SymPy leaves them."""
    x, equations = Input("x", 4), {}
    for name, (formula, _) in FAMILIES[family].items():
        value = as_tensor(formula(x[t]))
        y = Var(name, *value.shape)
        equations[y] = Eq(y[t], value)
    spec = Recurrence(*equations.values(), outputs=list(equations))
    report = verify(spec, backends=[], ranges={"x": (0.5, 0.9)})
    assert report.ok, report
