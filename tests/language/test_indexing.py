"""Indexing, gathers and scatters, constants, windows and convolution, against NumPy and PyTorch."""

from math import inf, nan

import numpy as np
import pytest
import torch
from scipy import sparse
from sympy import Eq, Mod, Piecewise, exp, floor, tanh

import srngen
from srngen import (
    Input,
    Param,
    Recurrence,
    SpecError,
    Var,
    arange,
    argmax,
    concat,
    constant,
    conv,
    cumsum,
    dims,
    einsum,
    eye,
    logsumexp,
    matmul,
    one_hot,
    reshape,
    scatter_add,
    split,
    t,
    take,
    take_along_axis,
    total,
    transpose,
    zeros,
)
from srngen.ir.nodes import Gather
from srngen.language.expressions import shape_of
from srngen.lowering.equations import lower
from tests.support.calls import Caller, assert_close, normal
from tests.support.formulas import assert_formulas
from tests.support.twins import assert_twins

N, D, C, K = dims(N=4, D=5, C=3, K=3)
INDICES = [
    *("[2, 0, 1]", "[-1, 0, -4, 0]", "[[0, 1], [3, 3]]", "np.array([1])", "range(3)", "..., [2, 2]"),
    *("::-1", "::2", "1::2", "::-2", "::3", "1:3:4", "-2:0:-1", ":, ::2", ":, 1::2", ":, 3:0:-2, ::-1"),
    *("[0, 1], [4, -2]", "[[0], [3]], :, [0, 1]", ":, [0, 1], [[2], [0]]", "0, :, [1, 2]", ":, 0, [1, 2]"),
    *("None, [1, 2], ::2, None", "[1], ..., 0", "[1, 2], None, [0, 1]"),
]


def indexed_in_numpy(v, index):
    places = eval(f"places[{index}]", {"np": np, "places": np.arange(v.numel()).reshape(v.shape)})
    return v.flatten()[places.copy()]


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(4, 5, 3), (N, D, C)], ids=["integers", "sizes"])
def test_indices_mean_what_they_do_in_numpy(backend, shape):
    indices = INDICES + ["[True, False, False, True]"] * (shape[0] == 4)
    cases = {
        index: (eval(f"lambda v: v[{index}]"), lambda v, index=index: indexed_in_numpy(v, index))
        for index in indices
    }
    assert_twins(backend, cases, *shape)


def applied(formula, size):
    """To 0, 1, 2, ..., in a spec whose default size is 4."""
    value = formula(Input("x", N)[t])
    y = Var("y", *shape_of(value))
    net = srngen.compile(Recurrence(Eq(y[t], value), outputs=[y]), {"N": size}, backend="numpy")
    return net({}, {"x": np.arange(float(size))[None, None]})[0]["y"][0, 0].tolist()


@pytest.mark.parametrize("size", [5, 6])
@pytest.mark.parametrize("index", ["::2", "1::2", "::-2", "1:-1:2", "2::3"])
def test_a_stride_works_at_any_size(index, size):
    formula = eval(f"lambda v: v[{index}]")
    assert applied(formula, size) == formula(list(range(size)))


def test_the_two_halves_of_any_axis_make_up_its_size():
    assert applied(lambda v: concat(v[::2], v[1::2]) - v, 5) == [0, 1, 2, -2, -1]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda v: v[::2] * v[1::2], [0, 6, 20]),
        (lambda v: v[::2] @ v[1::2], 26),
        (lambda v: concat(v[None, ::2], v[None, 1::2]), [[0, 2, 4], [1, 3, 5]]),
        (lambda v: v[::2] + zeros(N // 2), [0, 2, 4]),
    ],
)
def test_the_two_halves_have_one_shape_where_the_axis_is_even(formula, expected):
    assert applied(formula, 6) == expected
    with pytest.raises(SpecError, match=r"test_indexing.py:\d+: .* they are (3 and 2|2 and 3)"):
        applied(formula, 5)


def test_a_stride_that_divides_its_axis_gathers_nothing():
    y = Var("y", N / 2)
    spec = Recurrence(Eq(y[t], Input("x", N)[t][1::2]), outputs=[y])
    assert not any(isinstance(node, Gather) for node in lower(spec, {"N": 8}).step.nodes)


def test_split_and_reshape_take_what_numpy_does():
    assert applied(lambda v: split(v, [1, -2])[1], 6) == [1, 2, 3]
    assert applied(lambda v: reshape(v, (-1, 2)), 6) == [[0, 1], [2, 3], [4, 5]]


def test_padding_can_be_kept_out_of_one_hot():
    def padded(v):
        return Piecewise((one_hot(v - 1, 2), v[:, None] >= 1), (0, True))

    assert applied(padded, 3) == [[0, 0], [1, 0], [0, 1]]


ROWS, FIXED = [3, 0, 3, 1, 0], np.arange(15.0).reshape(5, 3) / 7
GATHERS = {
    "take": (lambda v: take(v, [[1, -1], [0, 0]]), lambda v: v[torch.tensor([[1, -1], [0, 0]])]),
    "take one": (lambda v: take(v, N - 2, axis=0), lambda v: v[2]),
    "take last": (lambda v: take(v, argmax(v[0]), axis=-1), lambda v: v[..., v[0].argmax(-1)]),
    "take flat": (lambda v: take(v, argmax(v, None), axis=None), lambda v: v.max()),
    "by a tensor": (lambda v: v[argmax(v[:, 0, 0]), [0, D - 1]], lambda v: v[v[:, 0, 0].argmax(), [0, 4]]),
    "rounded": (
        lambda v: take(v[0, :, 0], Mod(floor(3 * v[1]), D)),
        lambda v: v[0, :, 0][(3 * v[1]).floor().long() % 5],
    ),
    "along": (
        lambda v: take_along_axis(v, argmax(v**2, 1, keepdims=True), 1),
        lambda v: v.take_along_dim((v**2).argmax(1, True), 1),
    ),
    "along, broadcast": (
        lambda v: take_along_axis(v[:1], argmax(v, keepdims=True), axis=-1),
        lambda v: v[:1].take_along_dim(v.argmax(-1, True), -1),
    ),
    "scatter": (
        lambda v: scatter_add(v[0, :5], ROWS, N + 1),
        lambda v: torch.zeros(5, 3, dtype=v.dtype).index_add(0, torch.tensor(ROWS), v[0]),
    ),
    "count": (
        lambda v: v[0, 0] * scatter_add(1, argmax(v), C),
        lambda v: v[0, 0] * v.argmax(-1).flatten().bincount(minlength=3),
    ),
    "one_hot": (lambda v: v * one_hot(argmax(v), C), lambda v: v * (v == v.amax(-1, True))),
    "argmax": (
        lambda v: v[0, :, 0] + argmax(v, (0, 2)),
        lambda v: v[0, :, 0] + v.movedim(1, 0).flatten(1).argmax(1),
    ),
}
ARRANGEMENTS = {
    "cumsum": (cumsum, lambda v: v.cumsum(-1)),
    "cumsum 1": (lambda v: cumsum(v, axis=1), lambda v: v.cumsum(1)),
    "cumsum flat": (lambda v: cumsum(v[0], axis=None), lambda v: v[0].flatten().cumsum(0)),
    "transpose": (transpose, lambda v: v.permute(2, 1, 0)),
    "transpose so": (lambda v: transpose(v, 1, -1, 0), lambda v: v.permute(1, 2, 0)),
    "concat": (
        lambda v: concat(v, zeros(N, 2, C), v**2, axis=-2),
        lambda v: torch.cat([v, 0 * v[:, :2], v**2], 1),
    ),
    "split": (lambda v: split(v, 3, axis=-1)[1], lambda v: v[..., 1:2]),
    "eye": (lambda v: v[0] * eye(D, C) + v[1] @ eye(C), lambda v: v[0] * torch.eye(5, 3) + v[1]),
    "arange": (
        lambda v: v * arange(C) + arange(2 * C, 0, -2),
        lambda v: v * torch.arange(3) + torch.arange(6, 0, -2),
    ),
    "constant": (lambda v: v[:, :5, :3] * constant(FIXED), lambda v: v * torch.tensor(FIXED)),
    "two constants": (
        lambda v: v[0, 0, 0] * constant([1, 2]) + constant([2, 1]),
        lambda v: v[0, 0, 0] * torch.tensor([1, 2]) + torch.tensor([2, 1]),
    ),
}


@pytest.mark.sweep
@pytest.mark.parametrize("cases", [GATHERS, ARRANGEMENTS], ids=["gathers", "arrangements"])
def test_operations_match_pytorch(backend, cases):
    assert_twins(backend, cases, N, D, C)


def test_bad_indices_ties_and_infinities(backend):
    # Each row: the argument, the value, and the slope of the first element of the value.
    wrong = [3, -4, 0.5, nan, inf, -1e30]
    cases = {
        "take": (
            lambda v: take(v, v[2]),
            [([5, 7, -2], 7, [0, 1, 0]), *(([5, 7, index], nan, [0, 0, 0]) for index in wrong)],
        ),
        "one_hot": (
            lambda v: one_hot(v[0], 3),
            [([2], [0, 0, 1], [0]), ([-3], [1, 0, 0], [0]), *(([index], [nan] * 3, [0]) for index in wrong)],
        ),
        "scatter_add": (
            lambda v: scatter_add(v[:1], v[1:2], 3),
            [([5, 0], [5, 0, 0], [1, 0]), *(([5, index], [nan] * 3, None) for index in [-1, *wrong])],
        ),
        "argmax": (
            argmax,
            [
                ([1, 3, 3], 1, [0, 0, 0]),
                ([-inf] * 3, 0, [0, 0, 0]),
                ([1, 2, inf], 2, [0, 0, 0]),
                ([inf, nan, nan], 1, [0, 0, 0]),
                ([1, 2, nan], 2, [0, 0, 0]),
            ],
        ),
        "cumsum": (
            cumsum,
            [([1, -inf, 2], [1, -inf, -inf], [1, 0, 0]), ([1, 1e30, 1], [1, 1e30, 1e30], [1, 0, 0])],
        ),
    }
    assert_formulas(backend, cases, 3)


@pytest.mark.sweep
def test_a_hidden_markov_model_with_impossible_states_has_finite_gradients(backend):
    possible = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]], bool)
    mask, first = np.where(possible, 0, -inf), np.array([0, -inf, -inf, -inf])
    x, A, y = Input("x", 4), Param("A", 4, 4), Var("y")
    alpha = Var("alpha", 4, initial=constant(first))
    step = Eq(alpha[t], x[t] + logsumexp(alpha[t - 1][:, None] + A + constant(mask), axis=0))
    run = Caller(backend, Recurrence(step, Eq(y[t], logsumexp(alpha[t])), outputs=[y]))
    params, inputs = run.init(), run.draw(T=5, B=1)
    forward, pullback = run.vjp(params, inputs)
    found = pullback({"y": np.ones((5, 1))})

    A, x = (torch.tensor(each, requires_grad=True) for each in (params["A"], inputs["x"]))
    alpha, y = torch.tensor(np.exp(first)), []
    for evidence in x[:, 0]:
        alpha = alpha @ (A.exp() * torch.tensor(possible)) * evidence.exp()
        y.append(alpha.sum().log())
    sum(y).backward()
    assert_close(forward["outputs"]["y"][:, 0], torch.stack(y).detach().numpy(), run.tolerance)
    assert_close(
        found["d_params"] | found["d_inputs"], {"A": A.grad.numpy(), "x": x.grad.numpy()}, run.tolerance
    )


def uneven(rows, columns):
    """A full row, an empty one, and the rest with an element or two."""
    rng = np.random.default_rng(0)
    places = (
        [np.zeros(columns, int), *[np.arange(2, rows)] * 2],
        [np.arange(columns), *rng.integers(columns, size=(2, rows - 2))],
    )
    row, column = map(np.concatenate, places)
    return sparse.coo_array((rng.standard_normal(row.size), (row, column)), (rows, columns))


@pytest.mark.sweep
def test_sparse_products_match_dense_ones(backend):
    matrix = uneven(30, 40)
    A, M, fixed = constant(matrix), torch.tensor(matrix.toarray()), constant(sparse.csr_matrix((2, 40)))
    cases = {
        "vector": (lambda v: A @ v[:, 0], lambda v: M @ v[:, 0]),
        "matrix": (lambda v: A @ v, lambda v: M @ v),
        "from the left": (lambda v: v[:30, 0] @ A, lambda v: v[:30, 0] @ M),
        "transposed and scaled": (lambda v: v[0, 0] * A.T @ v[:30], lambda v: v[0, 0] * M.T @ v[:30]),
        "einsum": (lambda v: einsum("jc,ij,c->ci", v, A, v[0]), lambda v: (M @ v * v[0]).T),
        "as a dense one": (
            lambda v: total(exp(A) * v[:, 0]) + A[:, 3],
            lambda v: M.exp() @ v[:, 0] + M[:, 3],
        ),
        "squared": (lambda v: (A.T @ A) @ v, lambda v: M.T @ M @ v),
        "empty": (lambda v: fixed @ v + v[0], lambda v: v[0].expand(2, 2)),
    }
    assert_twins(backend, cases, 40, 2)


@pytest.mark.parametrize("product", [matmul, lambda A, v: v @ (2 * A), lambda A, v: A.T @ v / 2])
def test_a_sparse_product_costs_its_non_zeros(product):
    matrix, h = uneven(20_000, 20_000), Var("h", 20_000)
    spec = Recurrence(Eq(h[t], product(constant(matrix), h[t - 1])), outputs=[h])
    assert max(node.size for node in lower(spec, {}).step.nodes) < 1.5 * matrix.nnz


def test_an_infinity_reaches_only_the_rows_that_read_it(backend):
    matrix = sparse.csr_array([[1.0, 2, 3], [0, 0, 0], [0, -1, 0], [2, 0, 0]])
    rows = [([inf, 1, 1], [inf, 0, -1, inf], None), ([1, 1, nan], [nan, 0, -1, 2], [1, 2, 3])]
    assert_formulas(backend, {"product": (lambda v: constant(matrix) @ v, rows)}, 3)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_a_constant_is_a_copy_and_no_param(kind):
    array, h = kind([[1.0, 2], [0, 3]]), Var("h", 2, initial=1)
    spec = Recurrence(Eq(h[t], constant(array) @ h[t - 1]), outputs=[h])
    array *= 0
    net = srngen.compile(spec, backend="numpy")
    assert net.init() == {} and net({}, steps=1)[0]["h"].tolist() == [[[3, 3]]]


def test_a_large_sparse_constant_is_not_made_dense():
    h = Var("h", 20_000)
    spec = Recurrence(Eq(h[t], tanh(constant(uneven(20_000, 20_000))) @ h[t - 1]), outputs=[h])
    with pytest.raises(SpecError, match="used as a dense matrix"):
        srngen.compile(spec, backend="numpy")


@pytest.mark.sweep
@pytest.mark.parametrize("padding", ["same", "valid", "circular"])
def test_convolution_matches_pytorch(backend, padding):
    def case(window):
        count, at = len(window), (0,) * (3 - len(window))
        corner = (*at, *(slice(size) for size in window), slice(None), None)

        def theirs(v):
            image, kernel = v[at].movedim(-1, 0)[None], v[corner] * v[0, 0, :3, 0]
            pads = [side for size in window[::-1] for side in ((size - 1) // 2, size // 2)]
            if padding != "valid":
                image = torch.nn.functional.pad(image, pads, "constant" if padding == "same" else padding)
            function = getattr(torch.nn.functional, f"conv{count}d")
            return function(image, kernel.permute(-1, -2, *range(count)))[0].movedim(0, -1)

        return lambda v: conv(v[at], v[corner] * v[0, 0, :3, 0], padding), theirs

    assert_twins(backend, {str(each): case(each) for each in [(3,), (4,), (2, 3), (3, 1, 2)]}, C, N, D, 2)


@pytest.mark.sweep
@pytest.mark.parametrize("length", [1, 4])
def test_windows_match_a_loop(backend, length):
    x, lag, h = Input("x", 2), Input("lag"), Var("h", 2, initial=0.5)
    a, b = Param("a", K + 1, 2), Param("b", K)
    value = (
        total(a * x[t - K : t + 1], axis=0)
        + b @ h[t - K : t]
        + take(h[t - K : t], lag[t]) * x[t - 3 : t - 1][0]
    )
    run = Caller(backend, Recurrence(Eq(h[t], tanh(value)), outputs=[h]), sizes={"K": length})
    params, inputs = run.init(), run.draw(T=7, B=1) | {"lag": np.arange(7.0)[:, None] ** 2 % length}
    forward, pullback = run.vjp(params, inputs)
    found = pullback(d := normal({"h": (7, 1, 2)}, seed=0))

    a, b, x = leaves = [torch.tensor(each, requires_grad=True) for each in (*params.values(), inputs["x"])]
    xs, hs = [0 * x[0, 0]] * 4, [0 * x[0, 0] + 0.5] * length
    for step, lag in enumerate(inputs["lag"][:, 0]):
        xs.append(x[step, 0])
        past = torch.stack(hs[-length:])
        hs.append(((a * torch.stack(xs[-length - 1 :])).sum(0) + b @ past + past[int(lag)] * xs[-4]).tanh())
    outputs = torch.stack(hs[length:])[:, None]
    slopes = torch.autograd.grad(outputs, leaves, torch.tensor(d["h"]))
    assert_close(forward["outputs"]["h"], outputs.detach().numpy(), run.tolerance)
    assert_close(forward["state"]["h"], outputs[-length:].detach().numpy(), run.tolerance)
    for ours, theirs in zip([*found["d_params"].values(), found["d_inputs"]["x"]], slopes, strict=True):
        assert_close(ours, theirs.numpy(), run.tolerance)
