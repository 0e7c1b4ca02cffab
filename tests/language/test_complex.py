"""Complex values, against PyTorch's."""

import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from sympy import Abs, Eq, I, Piecewise, arg, conjugate, exp, im, log, re, sign, sqrt
from sympy.codegen.cfunctions import expm1

import srngen
from srngen import (
    Input,
    Param,
    Recurrence,
    SpecError,
    Static,
    Var,
    as_tensor,
    concat,
    constant,
    conv,
    cumsum,
    dims,
    einsum,
    mean,
    reshape,
    scatter_add,
    sigmoid,
    stop_gradient,
    t,
    take,
    total,
)
from srngen.verify import verify
from tests.support.calls import Caller, assert_close, normal
from tests.support.formulas import assert_formulas
from tests.support.twins import assert_twins

FIXED = np.array([[1, 2j, 0], [0, 0, -1 + 1j], [3, 0, 0]])
# These read the same in PyTorch.
ALIKE = ["v * v[0] - 2j * v + 1", "v / v[0]", "v[0] ** 3 + v**-2", "v @ v.T", "v[[2, 0], ::2]", "2**v"]
ELEMENTWISE = {text: (eval(f"lambda v: {text}"),) * 2 for text in ALIKE} | {
    "parts": (
        lambda v: re(v) * im(v[0]) + I * sigmoid(re(v * v[1])),
        lambda v: v.real * v[0].imag + 1j * (v * v[1]).real.sigmoid(),
    ),
    "conjugate": (lambda v: conjugate(v * v[0]) * v, lambda v: (v * v[0]).conj() * v),
    "Abs": (lambda v: Abs(v) + I * Abs(v + 1) ** 2, lambda v: v.abs() + 1j * (v + 1).abs() ** 2),
    "Abs, as SymPy expands it": (
        lambda v: sigmoid(Abs(2 + exp(I * re(v)))),
        lambda v: (2 + (1j * v.real).exp()).abs().sigmoid(),
    ),
    "Abs of a quotient, as SymPy expands it": (
        lambda v: sigmoid(Abs(exp(I * re(v)) / (2 + exp(I * im(v))) + 0.5)),
        lambda v: ((1j * v.real).exp() / (2 + (1j * v.imag).exp()) + 0.5).abs().sigmoid(),
    ),
    "sign": (sign, torch.sgn),
    "diff of Abs": (
        lambda v: sigmoid(Abs((a := as_tensor(re(v))) + I * as_tensor(im(v))).diff(a)),
        lambda v: (v.real / v.abs()).sigmoid(),
    ),
    "exp": (lambda v: exp(v / 2 - 1.5) + exp(I * re(v)), lambda v: (v / 2 - 1.5).exp() + (1j * v.real).exp()),
    "expm1": (lambda v: 1e9 * expm1(v / 1e9) + expm1(v), lambda v: 1e9 * (v / 1e9).expm1() + v.expm1()),
    "polar": (lambda v: log(v) + sqrt(v) * arg(v), lambda v: v.log() + v.sqrt() * v.angle()),
    "Piecewise": (
        lambda v: Piecewise((v, re(v) > 0), (I * im(v[0]), True)),
        lambda v: torch.where(v.real > 0, v, 1j * v[0].imag),
    ),
    "stopped": (lambda v: v * stop_gradient(v), lambda v: v * v.detach()),
}
SHAPED = {
    "einsum": (
        lambda v: einsum("ij,jk,k,k->i", v, re(v), v[0], I * im(v[1])),
        lambda v: v @ (v.real + 0j) @ (v[0] * 1j * v[1].imag),
    ),
    "sums": (
        lambda v: total(v, axis=0) * mean(v, axis=None) + cumsum(v),
        lambda v: v.sum(0) * v.mean() + v.cumsum(-1),
    ),
    "concat": (
        lambda v: reshape(concat(v, re(v), I * im(v), axis=1), 27),
        lambda v: torch.cat([v, v.real, 1j * v.imag], 1).flatten(),
    ),
    "broadcast": (lambda v: as_tensor(re(v) + I * im(v[0, 0]))[1], lambda v: v[1].real + 1j * v[0, 0].imag),
    "take": (
        lambda v: scatter_add(take(v, [2, 0, 1]), [1, 1, 0], 2),
        lambda v: torch.stack([v[1], v[2] + v[0]]),
    ),
    "conv": (lambda v: conv(v, v[:, :, None], "valid"), lambda v: (v * v).sum()[None, None]),
    "constant": (lambda v: constant(FIXED) @ v, lambda v: torch.tensor(FIXED) @ v),
    "sparse": (lambda v: constant(sparse.csr_array(FIXED)) @ v, lambda v: torch.tensor(FIXED) @ v),
    "swapped": (lambda v: im(v[0] @ v[1]).subs({v: I * v}, simultaneous=True), lambda v: -(v[0] @ v[1]).imag),
}


@pytest.mark.sweep
@pytest.mark.parametrize("cases", [ELEMENTWISE, SHAPED], ids=["elementwise", "shaped"])
def test_operations_match_pytorch(backend, cases):
    assert_twins(backend, cases, 3, 3, complex=True)


def test_abs_and_division_keep_their_range(backend):
    def z(v):
        return as_tensor(v[0] + I * v[1])

    cases = {
        "Abs": (
            lambda v: Abs(v[0] + I * v[1]),
            [([3e30, 4e30], 5e30, [0.6, 0.8]), ([3e-30, -4e-30], 5e-30, [0.6, -0.8]), ([0, 0], 0, [0, 0])],
        ),
        "quotient": (
            lambda v: re(as_tensor(v[2] / z(v))),
            [
                ([3e30, 4e30, 25e30], 3, [0.28e-30, -0.96e-30, 0.12e-30]),
                ([3e-30, 4e-30, 25e-30], 3, [0.28e30, -0.96e30, 0.12e30]),
            ],
        ),
    }
    assert_formulas(backend, cases, 3)


def cell():
    H, K = dims(H=3, K=2)
    x, start = Input("x", H, complex=True), Static("start", H, complex=True)
    w, z, y = (
        Param("w", K, complex=True),
        Var("z", H, initial=I * start, complex=True),
        Var("y", H, initial=im(start)),
    )
    mixed = w @ z[t - K : t]
    return Recurrence(Eq(z[t], mixed + x[t - 1] * y[t - 1]), Eq(y[t], sigmoid(re(mixed))), outputs=[z, y])


def test_every_array_has_a_last_axis_of_2(backend):
    run = Caller(backend, pickle.loads(pickle.dumps(cell())))
    params, inputs = run.init(), normal({"x": (4, 1, 3, 2), "start": (1, 3, 2)}, seed=0)
    found = run(params, inputs)
    w, x, start = (array @ [1, 1j] for array in (params["w"], inputs["x"][:, 0], inputs["start"][0]))
    z, y = [1j * start] * 2, start.imag
    for previous in 0, *x[:-1]:
        mixed = w @ z[-2:]
        z, y = [*z, mixed + previous * y], 1 / (1 + np.exp(-mixed.real))
    assert_close(found["outputs"]["z"][:, 0], np.stack([np.real(z), np.imag(z)], -1)[2:], run.tolerance)
    assert {name: x.shape for name, x in found["state"].items()} == {
        "x": (1, 3, 2),
        "z": (2, 1, 3, 2),
        "y": (1, 3),
    }


def test_integers_for_a_complex_scalar_are_not_symbols():
    z = Var("z", complex=True)
    net = srngen.compile(Recurrence(Eq(z[t], Input("x", complex=True)[t]), outputs=[z]), backend="numpy")
    with pytest.raises(srngen.InputError, match=r"needs \(T, B, 2\)"):
        net({}, {"x": np.ones((3, 1), int)})


def test_verify_passes():
    assert verify(cell(), backends=["numpy"]).ok


def drawn(init):
    z = Var("z", 3, complex=True)
    spec = Recurrence(Eq(z[t], Param("w", 3, init=init, complex=True)), outputs=[z])
    return srngen.compile(spec, backend="numpy").init()["w"].tolist()


@pytest.mark.parametrize(
    ("init", "pair"),
    [
        (2, [2, 0]),
        (1 - 2j, [1, -2]),
        (1 + I / 2, [1, 0.5]),
        ([3, 4], [3, 4]),
        (np.full(3, 1j), [0, 1]),
        (lambda rng, shape: np.ones(shape), [1, 1]),
        (lambda rng, shape: np.full(shape[:-1], 2j), [0, 2]),
    ],
)
def test_an_init_is_pairs_or_complex_numbers(init, pair):
    assert drawn(init) == [pair] * 3


@pytest.mark.parametrize("init", [np.ones(3), np.ones((3, 1)), np.full((3, 2), 1j), "1j"])
def test_any_other_init_is_refused(init):
    with pytest.raises(SpecError, match=r"(?s)\(3, 2\).*re and im"):
        drawn(init)


def test_the_abs_of_a_quotient_that_sympy_multiplies_out_is_real():
    angle, size = Input("angle"), Var("size")
    value = exp(I * angle[t]) / (2 + exp(I * angle[t - 1])) + 0.3
    net = srngen.compile(
        Recurrence(Eq(size[t], Abs(value)), outputs=[size]), backend="numpy", dtype="float64"
    )
    found = net({}, {"angle": np.array([[0.2], [0.9]])})[0]["size"][1, 0]
    assert found == pytest.approx(abs(np.exp(0.9j) / (2 + np.exp(0.2j)) + 0.3))
