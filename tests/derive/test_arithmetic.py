"""Scalar formulas where a careless derivation or a fast approximation goes wrong."""

import inspect
from math import inf, nan

import numpy as np
import pytest
import sympy
import torch
from sympy import (
    Abs,
    Eq,
    Heaviside,
    Max,
    Min,
    Mod,
    Ne,
    Piecewise,
    Rational,
    exp,
    floor,
    log,
    pi,
    sign,
    sqrt,
    tanh,
)

from srngen import Input, Recurrence, Var, relu, sigmoid, softplus, stop_gradient, surrogate, t
from tests.support.calls import Caller

# A formula, then rows of: its arguments, its value, its slope in each argument. None is left unchecked.
CASES = {
    "literal logistic": (lambda a: 1 / (1 + exp(-a)), [(-100, 0, 0), (100, 1, 0), (0, 0.5, 0.25)]),
    "literal softplus": (lambda a: log(1 + exp(a)), [(100, 100, 1), (-100, 0, 0), (1000, 1000, 1)]),
    "shifted logistic": (lambda a: 1 / (1 + exp(-50 * (a - 2.0))), [(2, 0.5, 12.5), (-20, 0, 0)]),
    "shifted exp": (lambda a: exp(-(a - 1) / 0.01), [(1, 1, -100)]),
    "exp of a difference": (lambda a, b: exp(a - b), [(200, 200, 1, 1, -1)]),
    "exp": (exp, [(-1000, 0, 0), (1000, inf, inf), (-inf, 0, 0), (nan, nan, nan)]),
    "sigmoid": (sigmoid, [(-1e30, 0, 0), (1e30, 1, 0), (-inf, 0, 0), (inf, 1, 0), (nan, nan, nan)]),
    "softplus": (softplus, [(-1e30, 0, 0), (1e30, 1e30, 1), (0, np.log(2), 0.5), (nan, nan, nan)]),
    "tanh": (tanh, [(-1e30, -1, 0), (inf, 1, 0), (1e-20, 1e-20, 1), (nan, nan, nan)]),
    "fractions": (lambda a: a / 2 + Rational(1, 3), [(1, 5 / 6, 0.5)]),
    "huge integer": (lambda a: 10**20 * a, [(3, 3e20, 1e20)]),
    "pi": (lambda a: pi * a, [(2, 2 * np.pi, np.pi)]),
    "power": (lambda a, b: a**b, [(0, 2, 0, 0, 0), (2, 3, 8, 12, 8 * np.log(2))]),
    "relu": (relu, [(0, 0, 0), (-1, 0, 0), (2, 2, 1), (nan, nan, None)]),
    "Abs": (Abs, [(0, 0, 0), (-2, 2, -1), (nan, nan, None)]),
    "sign": (sign, [(0, 0, 0), (-2, -1, 0), (nan, nan, None)]),
    "Heaviside": (lambda a: Heaviside(a), [(0, 0.5, 0), (-1, 0, 0), (1e-30, 1, 0), (nan, nan, None)]),
    "clamp": (lambda a: Min(Max(a, -1), 1), [(-1, -1, 0), (1, 1, 0), (0.5, 0.5, 1), (nan, nan, None)]),
    "Min of two": (lambda a, b: Min(a, b), [(1, 1, 1, 0.5, 0.5), (1, 2, 1, 1, 0), (1, nan, nan, None, None)]),
    "Max of three": (lambda a, b, c: Max(a, b, c), [(1, 1, 1, 1, *[1 / 3] * 3), (2, 1, 2, 2, 0.5, 0, 0.5)]),
    "Max with a constant": (lambda a, b: Max(a, b, 0), [(0, 0, 0, 0, 0), (1, 1, 1, 0.5, 0.5)]),
    "floor": (floor, [(-0.5, -1, 0), (2, 2, 0), (1e20, 1e20, 0)]),
    "Mod": (lambda a, b: Mod(a, b), [(-1, 3, 2, 1, 1), (7, -3, -2, 1, 3)]),
    "Mod by a number": (lambda a: Mod(a, 1), [(-0.25, 0.75, 1), (2, 0, 1), (nan, nan, None)]),
    "wrapped angle": (lambda a: (a + pi) % (2 * pi) - pi, [(4, 4 - 2 * np.pi, 1)]),
    "floor division": (lambda a, b: a // b, [(-7, 2, -4, 0, 0)]),
    "guarded product": (
        lambda a, b: Piecewise((b * a * log(a), a > 0), (0, True)),
        [(-1, 1, 0, 0, 0), (0, 1, 0, 0, 0)],
    ),
    "swish": (lambda a: a / (1.0 + exp(-a)), [(-100, 0, None), (100, 100, 1)]),
    "logistic as a ratio": (lambda a: exp(a) / (1 + exp(a)), [(100, 1, 0), (-100, 0, 0)]),
    "scaled logistic": (lambda a: 1 / (2 * (1 + exp(-a))), [(-100, 0, 0), (0, 0.25, 0.125)]),
    "logistic as a power": (lambda a: (1 + exp(-a)) ** -1.0, [(-100, 0, 0), (0, 0.5, 0.25)]),
    "raised softplus": (lambda a: log(2 + exp(a)), [(100, 100, 1), (0, np.log(3), 1 / 3)]),
    "log of sigmoid": (lambda a: log(sigmoid(a)), [(-200, -200, 1), (200, 0, 0)]),
    "root of a clamp": (lambda a: sqrt(Max(0, a**2 - 4)), [(1, 0, 0), (3, 5**0.5, 3 / 5**0.5)]),
    "clamp of a root": (lambda a: Max(sqrt(a), 1), [(0, 1, 0), (4, 2, 0.25)]),
    "guarded log": (lambda a: Piecewise((log(a), a > 0), (2 * a, True)), [(-1, -2, 2), (0, 0, 2), (1, 0, 1)]),
    "guarded ratio": (
        lambda a, b: Piecewise((a / b, Ne(b, 0)), (0, True)),
        [(1, 0, 0, 0, 0), (1, 1, 1, 1, -1)],
    ),
    "elu": (lambda a: Piecewise((0, Eq(a, 7)), (a, a > 0), (exp(a) - 1, True)), [(1000, 1000, 1), (7, 0, 0)]),
    "partly stopped": (lambda a: a * stop_gradient(a) + stop_gradient(sqrt(a)), [(4, 18, 4), (0, 0, 0)]),
    "straight through": (lambda a: surrogate(floor(a), like=a**2), [(1.5, 1, 3)]),
}

SMOOTH = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh", "erf", "erfc"]
SMOOTH += ["exp", "log", "sqrt", "tanh"]


def smooth_case(name):
    points = torch.tensor([2.0**-10, 0.125, 0.5, 0.875], dtype=torch.float64, requires_grad=True)
    values = getattr(torch, name)(points)
    (slopes,) = torch.autograd.grad(values.sum(), points)
    return lambda a: getattr(sympy, name)(a), torch.stack([points, values, slopes], 1).tolist()


def arity(formula):
    return 1 if isinstance(formula, sympy.FunctionClass) else len(inspect.signature(formula).parameters)


def evaluate(backend, cases, dtype, in_loop):
    """The values and slopes of each case at each of its rows. One network holds them all, to compile once.

    In the loop, the formula reads its own previous value too, which is zero at the only step.
    """
    equations, outputs, inputs = [], [], {}
    points = max(len(rows) for _, rows in cases.values())
    for name, (formula, rows) in cases.items():
        result, first = Var(name, points), Var(f"{name} first", points)
        arguments = [Input(f"{name} {k}", points) for k in range(arity(formula))]
        equations.append(Eq(first[t], arguments[0][t] + (result[t - 1] if in_loop else 0)))
        equations.append(Eq(result[t], formula(first[t], *(argument[t] for argument in arguments[1:]))))
        outputs.append(result)
        inputs |= {
            a.name: np.resize([float(row[k]) for row in rows], (1, 1, points))
            for k, a in enumerate(arguments)
        }

    forward, pullback = Caller(backend, Recurrence(*equations, outputs=outputs), dtype).vjp({}, inputs)
    slopes = pullback({name: np.ones((1, 1, points)) for name in cases})["d_inputs"]
    return {
        name: np.stack(
            [forward["outputs"][name], *(slopes[f"{name} {k}"] for k in range(arity(formula)))], -1
        )
        for name, (formula, _) in cases.items()
    }


def check(backend, cases, dtype, in_loop):
    results = evaluate(backend, cases, dtype, in_loop)
    found, expected = {}, {}
    for name, (formula, rows) in cases.items():
        assert results[name].dtype == dtype
        for row, result in zip(rows, results[name][0, 0], strict=False):
            point, numbers = row[: arity(formula)], row[arity(formula) :]
            for label, right, number in zip(["value", "d/da", "d/db", "d/dc"], numbers, result, strict=False):
                if right is not None:
                    key = f"{name} at {point}: {label}"
                    found[key], expected[key] = float(number), right
    assert found == pytest.approx(expected, rel=30 * float(np.finfo(dtype).eps), abs=1e-37, nan_ok=True)


@pytest.mark.parametrize(
    ("dtype", "in_loop"),
    [
        ("float32", True),
        pytest.param("float32", False, marks=pytest.mark.sweep),
        pytest.param("float64", True, marks=pytest.mark.sweep),
        pytest.param("float64", False, marks=pytest.mark.sweep),
    ],
)
def test_values_and_slopes_at_hard_points(backend, dtype, in_loop):
    check(backend, CASES, dtype, in_loop)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_smooth_functions_are_accurate_to_the_type(backend, dtype):
    check(backend, {name: smooth_case(name) for name in SMOOTH}, dtype, True)


@pytest.mark.parametrize(
    ("dtype", "left"), [("float32", 0), pytest.param("float64", 1, marks=pytest.mark.sweep)]
)
def test_arithmetic_is_in_the_type_asked_for(backend, dtype, left):
    x, running = Input("x"), Var("running")
    run = Caller(backend, Recurrence(Eq(running[t], running[t - 1] + x[t]), outputs=[running]), dtype)
    assert run({}, {"x": np.array([[1e8], [1], [-1e8]])})["state"]["running"] == left
