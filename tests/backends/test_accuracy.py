"""Every scalar function and its slopes against mpmath, from the tiniest arguments to the largest."""

import platform
from functools import cache
from itertools import product

import numpy as np
import pytest
import sympy
from sympy.codegen import cfunctions

import srngen
from srngen import Input, Recurrence, Var, t
from srngen.primitives import DEFINITIONS, PRIMITIVES
from tests.support.calls import Caller
from tests.support.oracles.functions import FUNCTIONS, WITH_A_CONSTANT, exact

# The error allowed, in units of eps, relative to the result and to its change with each argument.
BOUND = 8
# A result within this factor of underflow or overflow may do so.
MARGIN = 1024
# Of the values, only these are allowed for their conditioning.
CONDITIONED = ("asec", "acsc", "acoth", "asech", "sigmoid", "**")
# These slopes are computed from the value, which spares the tape the argument. Their error is absolute.
FROM_THE_VALUE = {"tanh", "sigmoid"}
# An exponent such as 1 / 3 is rounded, which costs the logarithm of the base.
ROUNDED_EXPONENT = {"cbrt", "real_root", "**1/10", "**"}


def spelled(name):
    if name in WITH_A_CONSTANT:
        function, *arguments = WITH_A_CONSTANT[name]
        return lambda x: spelled(function)(*(x if each is None else each for each in arguments))
    if name in ("/", "**"):
        return (lambda x, y: x / y) if name == "/" else pow
    if name.startswith("**"):
        return lambda x: x ** sympy.Rational(name[2:])
    if name == "real_root":
        return lambda x: sympy.real_root(x, 3)
    return next(getattr(module, name) for module in (sympy, cfunctions, srngen) if hasattr(module, name))


@cache
def points(dtype, arity, count):
    """Rows of arguments: every magnitude, ordinary ones more densely, and the edges."""
    limits, rng = np.finfo(dtype), np.random.default_rng(0)

    def spread(count):
        return np.ldexp(
            rng.uniform(1, 2, count), np.linspace(limits.minexp, limits.maxexp - 1, count, dtype=int)
        )

    if arity == 1:
        # Poles, zeros and ends of domains; the last is where sinc first turns.
        landmarks = [1, np.pi / 2, np.pi, 4.493409457909064]
        near = np.outer(landmarks, 1 + np.outer([1, -1], limits.eps ** np.array([0.2, 0.5, 1])))
        overflow = np.log(float(limits.max)) + np.array([-7, -0.01, 0.5])
        edges = [1, 3e-4, limits.tiny, limits.max, *near.flat, *overflow]
        sizes = [*spread(count), *np.exp(rng.uniform(-8, 6, count)), *edges]
    else:
        sizes = [*spread(round(count**0.5)), 1e-3, 0.3, 1, 2, 7.5]
    numbers = np.array([0, np.inf, -np.inf, *sizes, *np.negative(sizes)], dtype).tolist()
    return np.array(list(product(numbers, repeat=arity)))


@cache
def expectations(name, dtype, count):
    """For the value and then each slope: the true results, and the size that their errors are relative to."""
    formulas = FUNCTIONS[name]
    rows, expected = points(dtype, len(formulas) - 1, count), []
    for order, formula in enumerate(formulas):
        true, moves = np.transpose([exact(formula, row) for row in rows.tolist()])
        with np.errstate(all="ignore"):
            size = abs(true) + (moves if order or name.startswith(CONDITIONED) else 0)
            if name in ROUNDED_EXPONENT:
                size += np.nan_to_num(abs(true * np.log(abs(rows[:, 0]))) / 16, posinf=0)
        expected.append((true, np.maximum(size, 1) if order and name in FROM_THE_VALUE else size))
    return expected


def computed(backend, dtype, arguments):
    """The value and slopes of each function at its rows of arguments. One network holds them all."""
    width = max(map(len, arguments.values()))
    equations, inputs = [], {}
    for name, rows in arguments.items():
        given = {f"{name} {k}": np.resize(column, (1, 1, width)) for k, column in enumerate(rows.T)}
        equations.append(sympy.Eq(Var(name, width)[t], spelled(name)(*(Input(x, width)[t] for x in given))))
        inputs |= given
    spec = Recurrence(*equations, outputs=[Var(name, width) for name in arguments])
    forward, gradients = Caller(backend, spec, dtype).vjp({}, inputs)
    results = forward["outputs"] | gradients(dict.fromkeys(arguments, np.ones((1, 1, width))))["d_inputs"]
    return {
        name: [results[x][0, 0, : len(rows)].astype(float) for x in results if x.split()[0] == name]
        for name, rows in arguments.items()
    }


def faults(name, dtype, count, results):
    limits, expected = np.finfo(dtype), expectations(name, dtype, count)
    rows, value = points(dtype, len(expected) - 1, count), expected[0][0]
    for order, (found, (true, size)) in enumerate(zip(results, expected[: len(results)], strict=True)):
        right = abs(found - true) <= BOUND * float(limits.eps) * size + MARGIN * float(limits.tiny)
        right &= np.isfinite(true)
        # The sign is left open, as it is at a pole.
        right |= (abs(true) > limits.max / MARGIN) & np.isinf(found) & (np.isinf(true) | (found * true > 0))
        if order:
            # There is no slope to ask for without a value, nor from two arguments whose value overflows.
            right |= np.isnan(value) | np.isnan(true) | ((abs(value) > limits.max) & (rows.shape[1] > 1))
        else:
            # Where there is no limit at infinity, C may still define a value.
            right |= np.isnan(true) & (np.isnan(found) | np.isinf(rows).any(axis=1))
        for k in np.flatnonzero(~right)[:3]:
            yield f"{name}{chr(39) * order} at {rows[k]} is {found[k]}, not {true[k]}"


def check(backend, dtype, count):
    arguments = {name: points(dtype, len(formulas) - 1, count) for name, formulas in FUNCTIONS.items()}
    results = computed(backend, dtype, arguments)
    with np.errstate(all="ignore"):
        found = [fault for name in FUNCTIONS for fault in faults(name, dtype, count, results[name])]
    assert not found, "\n".join(found)


def test_every_function_is_swept():
    listed = {function.__name__.lower() for function in {*PRIMITIVES, *DEFINITIONS} - {sympy.Pow}}
    identities = {"surrogate", "re", "im", "conjugate", "unevaluatedexpr"}
    # Only derivatives hold a guarded product, as the slope of a power does.
    assert listed - identities - {"guardedproduct"} <= {name.lower() for name in FUNCTIONS}


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.sweep)])
def test_values_and_slopes_are_within_the_bound(backend, dtype, exhaustive):
    check(backend, dtype, count=200 if exhaustive else 10)


@pytest.mark.exhaustive
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86-64")
@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize("flags", ["-march=haswell", "-march=k8"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_narrower_vectors_are_within_the_bound(backend, monkeypatch, flags, dtype):
    monkeypatch.setenv("SRNGEN_CFLAGS", flags)
    check(backend, dtype, count=200)


@pytest.mark.sweep
def test_nan_comes_out_of_every_function(backend):
    rows = {1: np.array([[np.nan]]), 2: np.array([[np.nan, 2], [2, np.nan]])}
    results = computed(backend, "float32", {name: rows[len(x) - 1] for name, x in FUNCTIONS.items()})
    assert not [name for name, (value, *_) in results.items() if not np.isnan(value).all()]


def test_the_slope_of_sinc_near_zero(backend):
    _, slopes = computed(backend, "float32", {"sinc": np.array([[3e-4], [0]])})["sinc"]
    np.testing.assert_allclose(slopes, [-1e-4, 0], rtol=1e-6)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "nearest"), [("float32", 16367173 * 2.0**72), ("float64", 6381956970095103 * 2.0**797)]
)
def test_whole_powers_are_exact_and_angles_keep_their_digits(backend, dtype, nearest):
    """`nearest` is the number of that type that comes closest to a multiple of pi / 2."""
    eps = np.finfo(dtype).eps
    powers = [(x, y, x**y) for x in range(-50, 300) for y in range(54) if abs(x**y) < 2 / float(eps)]
    powers = np.array(powers + [(x * x, 0.5, x) for x in range(300)], float)
    angles = np.array([nearest, *(np.pi / 2 * 3.0 ** np.arange(30))], dtype).astype(float)
    found = computed(backend, dtype, {"**": powers[:, :2], "sin": angles[:, None]})
    np.testing.assert_array_equal(found["**"][0], powers[:, 2])
    true = [[exact(formula, [x])[0] for x in angles] for formula in FUNCTIONS["sin"]]
    np.testing.assert_allclose(found["sin"], true, rtol=4 * eps)
