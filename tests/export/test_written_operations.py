"""Indexing, windows, convolution, inner gradients and complex values are written as on paper, and rightly."""

import numpy as np
import pytest
import scipy.sparse
from sympy import Abs, Eq, I, exp, re, tanh

from srngen import (
    Input,
    Param,
    Recurrence,
    Var,
    amax,
    amin,
    arange,
    argmax,
    constant,
    conv,
    cumsum,
    grad,
    log_softmax,
    logsumexp,
    one_hot,
    scatter_add,
    softmax,
    t,
    take,
    take_along_axis,
    total,
)
from srngen.export import Build, explanation, named_backends
from srngen.export.derivation import GradientEquations, derivation
from tests.export.test_derivation import assert_github_renders, compare_with_network, maths_of

x, h, y, s, F = Input("x", 3), Var("h", 3), Var("y", 3), Var("s"), Var("F", 3, 3)
W, w = Param("W", 3, 3), Param("w", 3)
image, M, line, v = Input("x", 4, 3, 2), Var("M", 4, 3, 2), Input("x", 5, 1), Var("v", 5, 1)
z, decay = Var("z", 3, complex=True, initial=I * w), Param("a", 3, complex=True)


def indices(name, values):
    return Param(name, *np.shape(values), init=values, trainable=False)


def recurrence(*equations):
    return Recurrence(*equations, outputs=[equations[-1].lhs.declaration])


def sparse(size=3):
    A, state = constant(scipy.sparse.eye_array(size, k=1)), Var("h", size)
    return Recurrence(
        Eq(state[t], tanh(A @ state[t - 1] + Param("w", size) * Input("u")[t])), outputs=[state]
    )


edges = Param("w", 4) * take(h[t - 1], indices("r", [0, 2, -1, 1]))
grid = take(x[t], [[0, 1], [2, -1]])
loss = total((F[t - 1] @ x[t] - W @ x[t]) ** 2)
entropy = logsumexp(F[t - 1] @ x[t]) - total(softmax(F[t - 1] @ w) * x[t]) + amax(F[t - 1] @ x[t] + w)

# Each spec, and what its explanation has to say.
CASES = {
    "window": (
        recurrence(
            Eq(h[t], tanh(total(Param("K", 4, 3) * x[t - 3 : t + 1], axis=0) + w @ h[t - 3 : t] + x[t - 2]))
        ),
        [
            "sum_j(w[j] * h[t + j - 3][i])",
            "d_w = sum_t(h[t - 3 : t] @ d_h_pre[t])",
            "d_h_pre[t + 3 - j][i] * w[j]",
        ],
    ),
    "delays": (
        recurrence(Eq(h[t], take_along_axis(x[t - 4 : t], indices("d", [[-1, 2, 0]]), 0)[0] * w)),
        ["h[t][i] = x[t - 4 : t][d[i], i] * w[i]"],
    ),
    "edges": (
        recurrence(Eq(h[t], tanh(scatter_add(edges, indices("c", [0, 2, 2, 1]), 3)) + x[t])),
        ["sum_j(h[t - 1][r[j]] * w[j] if c[j] == i)", "if r[j] == i)"],
    ),
    "lists and strides": (
        recurrence(
            Eq(h[t], w * h[t - 1][[2, 0, 1]] + x[t][::-1] * take(w, arange(3) - 1) + total(x[t][::2]))
        ),
        ["C_1 = [2, 0, 1]", "h[t - 1][C_1[i]]", "x[t][2 - i]", "w[i - 1]"],
    ),
    "a table of indices": (
        recurrence(Eq(h[t], scatter_add(grid**2, [[2, 1], [0, 2]], 3) * w + W[[0, -1, 1], [1, -2, 0]])),
        ["sum_j(sum_k(x[t][C_1[k, j]] ** 2 if C_2[k, j] == i))"],
    ),
    "extremes": (
        recurrence(Eq(h[t], amax(W + h[t - 1]) + x[t]), Eq(y[t], argmax(W + h[t - 1]) + amin(h[t]) * h[t])),
        ["max_j(h[t - 1][j] + W[i, j])", "argmax_j(h[t - 1][j] + W[i, j])", "min(h[t])"],
    ),
    "logsumexp": (
        recurrence(Eq(h[t], logsumexp(W + h[t - 1]) + x[t]), Eq(s[t], logsumexp(h[t]))),
        ["logsumexp_j(h[t - 1][j] + W[i, j])", "s[t] = logsumexp(h[t])", "exp(h[t] - s[t])"],
    ),
    "softmax": (
        recurrence(
            Eq(h[t], softmax(W @ h[t - 1] + x[t])), Eq(y[t], log_softmax(h[t]) + one_hot(argmax(h[t]), 3))
        ),
        ["h[t] - logsumexp(h[t])", "where(argmax_j(h[t][j]) == i, 1, 0)"],
    ),
    "cumsum": (recurrence(Eq(h[t], w * cumsum(h[t - 1]) + x[t])), ["sum_j(h[t - 1][j] if i >= j)"]),
    "same": (
        recurrence(Eq(M[t], tanh(conv(M[t - 1], Param("K", 3, 2, 2, 2)) + image[t]))),
        ["sum_lmn(K[l, m, n, k] * M[t - 1][i + l - 1, j + m, n] if 0 <= i + l - 1 < 4 and j + m < 3)"],
    ),
    "circular": (
        recurrence(Eq(v[t], conv(v[t - 1], Param("K", 3, 1, 1), "circular") + line[t])),
        ["sum_j(K[j] * v[t - 1][mod(i + j - 1, 5)])", "d_v[t + 1][mod(i + 1 - j, 5)] * K[j]"],
    ),
    "valid": (
        recurrence(Eq(h[t], conv(line[t], Param("K", 3, 1, 1), "valid")[:, 0])),
        ["h[t][i] = sum_j(K[j] * x[t][i + j])", "sum_j(d_h_out[t][i - j] * K[j] if 0 <= i - j < 3)"],
    ),
    "grad": (
        Recurrence(Eq(F[t], F[t - 1] - grad(loss, F[t - 1]) / 8), Eq(y[t], F[t] @ x[t]), outputs=[y]),
        ["grad(loss[t], F[t - 1])[i, j] = 2 * u_1[t][i] * x[t][j]"],
    ),
    "grad through reductions": (
        recurrence(Eq(F[t], F[t - 1] + W - grad(entropy, F[t - 1]))),
        ["[t], F[t - 1])[i, j] = "],
    ),
    "complex": (
        recurrence(Eq(z[t], decay * z[t - 1] + x[t]), Eq(y[t], re(z[t - 2]) + Abs(z[t] * exp(I * w)))),
        ["z_im[t] = z_im[t - 1] * a_re + z_re[t - 1] * a_im", "z_im[t] = w    for t < 0", "d_a_im = "],
    ),
    "sparse": (sparse(), ["A @ h[t - 1]", "A.T @ "]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_equations_are_right_and_read_as_on_paper(name):
    spec, expected = CASES[name]
    for found, computed in compare_with_network(spec, {}):
        np.testing.assert_allclose(found, computed, rtol=1e-8, atol=1e-10, equal_nan=False)
    assert_github_renders(derivation(Build(spec, {})))
    text = explanation(Build(spec, {}), named_backends(["numpy"], "", ""))
    equations = text.partition("\nRTRL")[0]
    assert not [each for each in expected if each not in equations], equations
    # No guard of an index shows. The slope of a modulus does have a case for an infinite side.
    unguarded = "\n".join(line for line in equations.splitlines() if "hypot" not in line)
    assert not [word for word in ("nan", "inf", "floor", "surrogate", "stop_gradient") if word in unguarded]


def test_the_page_explains_the_notation_that_it_uses():
    edges, complex_page = (derivation(Build(CASES[name][0], {})) for name in ("edges", "complex"))
    assert r"\sum_{j \,:\, c_{j} = i}" in "".join(maths_of(edges))
    assert "counts from the end" in edges and "counts from the end" not in complex_page
    assert r"| $`z_{\mathrm{im}}`$ | `im(z)` | Var |" in complex_page
    assert "| $`A`$ | `A` | constant | `(3, 3)` |" in derivation(Build(sparse(), {}))


def test_a_sparse_matrix_too_large_to_be_dense_is_written_by_its_non_zeros():
    assert_github_renders(derivation(Build(sparse(100_000), {})))


def test_a_recurrence_shows_its_gradient():
    shown = GradientEquations(CASES["logsumexp"][0])
    assert repr(shown).splitlines()[0] == "u_1[t][i] = logsumexp_j(h[t - 1][j] + W[i, j])"
    assert "d_x[t] = d_h[t]" in repr(shown).splitlines()
    assert (
        shown._repr_latex_().startswith(r"$$\begin{aligned}")
        and r"\bar{W}_{ij} &= \sum_{t}" in shown._repr_latex_()
    )
