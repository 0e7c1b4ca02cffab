"""What a selection discards changes no value and no gradient, even if it is NaN or infinite.

Each case is run twice: with such values in the discarded places, and with ordinary ones there.
"""

from math import inf, nan

import numpy as np
import pytest
from sympy import Eq, Max, Min, Ne, Piecewise, exp, log, sin, sqrt, tanh
from sympy.codegen.cfunctions import log1p

import srngen
from srngen import Input, Param, Recurrence, Static, Var, einsum, matmul, t
from srngen.derive.guards import Guards
from srngen.pipeline import Variant, lower_variant
from tests.support.calls import Caller, assert_close

T, B = 4, 2
x, shut, h = Input("x", 3), Input("shut"), Var("h", 3)
w, W, R = Param("w", 3), Param("W", 3, 3), Param("R", 3, 4, 4)
s, S, u = Static("s", 3), Static("S", 3, 3), Input("u", 3, 4)
keep = Param("keep", 3, init=[0, 1, 1], trainable=False)
inner, heads = Var("inner", 3), Var("heads", 3, 4)
started = Var("started", 3, initial=sin(sqrt(w)) * sin(sqrt(s)))
drive = x[t] + h[t - 1]


def kept(value, flag=keep):
    return Piecewise((value, flag > 0), (0, True))


def cell(value, *more):
    return [Eq(h[t], tanh(value)), *more]


def by_head(value):
    return [Eq(heads[t], tanh(kept(value, keep[:, None])))]


# The equations; then for each array to spoil, the discarded places, and a bad and a harmless value for them.
FIRST, FIRST_HEAD, FIRST_ROW = np.s_[..., 0], np.s_[..., 0, :], np.s_[..., 0, 1]
CASES = {
    "weight": (cell(kept(sin(sqrt(w)) * drive)), {"w": (FIRST, -1, 1)}),
    "static": (cell(kept(sin(sqrt(s)) * drive)), {"s": (FIRST, -1, 1)}),
    "row of a weight": (cell(kept(W @ drive)), {"W": (FIRST_ROW, nan, 1)}),
    "row of a derived weight": (cell(kept(matmul(sin(sqrt(W)), drive))), {"W": (FIRST_ROW, -1, 1)}),
    "row of a static": (cell(kept(matmul(log(S), w * drive))), {"S": (FIRST_ROW, 0, 1)}),
    "row of a product of weights": (cell(kept(log(W) @ w) * drive), {"W": (FIRST_ROW, -1, 1)}),
    "row of three factors": (cell(kept(einsum("ij,j,j->i", log(W), w, drive))), {"W": (FIRST_ROW, -1, 1)}),
    "head of an input": (
        by_head(einsum("nij,nj->ni", R, log(u[t]) + heads[t - 1])),
        {"u": (FIRST_HEAD, -1, 1)},
    ),
    "head of a weight": (
        by_head(einsum("nij,nj->ni", log(R), u[t] + heads[t - 1]) / 9),
        {"R": (np.s_[0], -1, 1)},
    ),
    "head of a lagged input": (by_head(einsum("nij,nj->ni", R, u[t - 1])), {"u": (FIRST_HEAD, inf, 1)}),
    "earlier step": (
        cell(kept(inner[t - 1]) + drive, Eq(inner[t], sin(sqrt(w) * x[t]))),
        {"w": (FIRST, -1, 1)},
    ),
    "earlier step under a flag": (
        cell(Piecewise((0, Ne(shut[t], 0)), (inner[t - 1], True)) + w * drive, Eq(inner[t], sin(sqrt(s)))),
        {"s": (FIRST, -1, 1)},
    ),
    "initial value": (
        cell(started[t], Eq(started[t], kept(started[t - 1]) + drive)),
        {"w": (FIRST, -1, 1), "s": (FIRST, -1, 1)},
    ),
    "weight under Max": (cell(Max(log(w) * s, -9) * drive), {"w": (FIRST, 0, 1e-30)}),
    "row under Max": (cell(Max(matmul(log(W), drive + 1), -9) / 9), {"W": (FIRST_ROW, 0, 1e-30)}),
    "row under Min": (cell(Min(matmul(-log1p(-W / 2), drive + 1), 9) / 9), {"W": (FIRST_ROW, 2, 2 - 1e-12)}),
    "overflow under exp": (cell(exp(-exp(s * w) * x[t]) + drive), {"s": (FIRST, 1e4, 50)}),
    "overflow under tanh": (cell(exp(w) * x[t] + h[t - 1]), {"w": (FIRST, 1e4, 50)}),
    "earlier step under Max": (
        cell(Max(inner[t - 1], -9) / 9 + drive, Eq(inner[t], log(s) * w)),
        {"s": (FIRST, 0, 1e-30)},
    ),
}
# The compiled backends run these by default.
SAMPLE = {"weight", "row of a derived weight", "head of an input", "overflow under exp"}
NAMES = [pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.sweep) for name in CASES]


def problems(backend, name):
    """A network, and its params and inputs with the bad values and with the harmless ones."""
    equations, spoiled = CASES[name]
    run = Caller(backend, Recurrence(*equations, outputs=[heads if "head" in name else h]))
    rng = np.random.default_rng(0)
    params = {k: v if k == "keep" else rng.uniform(0.5, 1.5, v.shape) for k, v in run.init().items()}
    inputs = {k: rng.uniform(0.5, 1.5, v.shape) for k, v in run.draw(T, B).items()}

    def filled(arrays, choice):
        arrays = {k: v.copy() for k, v in arrays.items()}
        for k in arrays.keys() & spoiled.keys():
            arrays[k][spoiled[k][0]] = spoiled[k][choice]
        return arrays

    return run, *((filled(params, choice), filled(inputs, choice)) for choice in (1, 2))


def results(run, params, inputs, **options):
    forward, gradients = run.vjp(params, inputs, **options)
    return {"outputs": forward["outputs"]} | gradients({k: np.cos(v) for k, v in forward["outputs"].items()})


@pytest.mark.parametrize("name", NAMES)
def test_gradients_are_those_of_the_branches_taken(backend, name):
    run, bad, harmless = problems(backend, name)
    found, expected = results(run, *bad), results(run, *harmless)
    assert all(np.any(d) for d in expected["d_params"].values())
    assert_close(found, expected, 1e-12)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_lengths_and_resets_keep_the_guards(backend, name):
    run, bad, harmless = problems(backend, name)
    options = {"lengths": np.array([T, T - 1]), "resets": np.eye(T, B, -1, bool)}
    assert_close(results(run, *bad, **options), results(run, *harmless, **options), 1e-12)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_rtrl_follows_only_the_branches_taken(backend, name):
    run, bad, harmless = problems(backend, name)

    def gradient(params, inputs):
        online = run.net.rtrl(batch=B)
        outputs = run.get(online.advance(run.put(params), run.put(inputs)))
        return run.get(online.gradient(run.put({k: np.cos(v[-1]) for k, v in outputs.items()})))

    assert_close(gradient(*bad), gradient(*harmless), 1e-12)


def test_a_weight_outside_its_domain_has_gradient_zero(backend):
    run = Caller(backend, Recurrence(Eq(h[t], kept(sin(sqrt(w)) * x[t], w)), outputs=[h]), "float32")
    _, gradients = run.vjp({"w": np.array([-1.0, 1, 2])}, {"x": np.ones((T, B, 3))})
    slopes = [0, np.cos(1) / 2, np.cos(2**0.5) / 8**0.5]
    np.testing.assert_allclose(
        gradients({"h": np.ones((T, B, 3))})["d_params"]["w"], T * B * np.array(slopes), 1e-5
    )


def test_a_nan_in_a_row_that_is_taken_reaches_the_gradient(backend):
    run = Caller(backend, Recurrence(Eq(h[t], kept(W @ x[t])), outputs=[h]))
    params = run.init()
    params["W"][1, 2] = nan
    _, gradients = run.vjp(params, run.draw(T, B))
    assert np.isnan(gradients({"h": np.ones((T, B, 3))})["d_inputs"]["x"][..., 2]).all()


def test_lengths_and_resets_do_not_pay_for_the_guards_of_a_condition():
    spec = srngen.load("lstm")
    lowered, _ = lower_variant(spec, spec.sizes(None), Variant(lengths=True, resets=True))
    guards = Guards(lowered.step)
    assert guards.padded and not guards.conditional
