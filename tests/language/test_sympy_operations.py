"""SymPy's own operations reach inside tensors, or raise. None drops a term."""

import pickle

import numpy as np
import pytest
import sympy
from scipy import sparse
from sympy import Derivative, Eq, Heaviside, Piecewise, Sum, Symbol, diff, sin, tanh

import srngen
from srngen import (
    Input,
    Param,
    Recurrence,
    SpecError,
    Var,
    amax,
    arange,
    argmax,
    as_tensor,
    concat,
    constant,
    conv,
    cumsum,
    dims,
    einsum,
    eye,
    grad,
    layer_norm,
    mean,
    one_hot,
    relu,
    scatter_add,
    sigmoid,
    softmax,
    softplus,
    stop_gradient,
    surrogate,
    t,
    take,
    take_along_axis,
    total,
    transpose,
    zeros,
)
from srngen.language.sizes import show
from srngen.verify import verify
from tests.support.calls import Caller, assert_close, normal

H, X, K = dims(H=3, X=2, K=2)
first, second = Input("first", H), Input("second", H)
h, z, U, k = first[t], second[t], Param("U", H, H), Symbol("k")


def everything(v):
    return layer_norm(softmax(v) + concat(sigmoid(v)[1:], relu(U @ v)[:1])) * amax(v) + einsum(
        "ij,i->j", U.T, v
    )


def deep(v):
    for _ in range(150):
        v = sigmoid(v)
    return v


# What SymPy is asked for, and the same written out.
PAIRS = {
    "energy": lambda: (diff((h - z) ** 2 / 2 + softplus(h), h), h - z + sigmoid(h)),
    "second derivative": lambda: (diff(softplus(2 * h), h, 2), 4 * sigmoid(2 * h) * sigmoid(-2 * h)),
    "method": lambda: (as_tensor(h * relu(h)).diff(h), 2 * relu(h)),
    "beside a product": lambda: (diff(sigmoid(U @ z) * h**2, h), 2 * h * sigmoid(U @ z)),
    "by a product written again": lambda: (diff(softplus(U @ h), U @ h), sigmoid(U @ h)),
    "by a weight declared again": lambda: (diff(softplus(U), Param("U", H, H)) @ h, sigmoid(U) @ h),
    "surrogate": lambda: (diff(surrogate(Heaviside(h), like=softplus(h)), h), sigmoid(h)),
    "by one slice of two": lambda: (diff(h[0] * sigmoid(h[1]) * h[2], h[0]), sigmoid(h[1]) * h[2]),
    "stopped": lambda: (diff(stop_gradient(U @ h) * h, h), U @ h),
    "Derivative": lambda: (Derivative(softplus(h), h).doit(), sigmoid(h)),
    "subs": lambda: ((h + sigmoid(h)).subs(h, z), z + sigmoid(z)),
    "into every kind": lambda: ((h + everything(h)).subs(h, h * z), h * z + everything(h * z)),
    "swap": lambda: ((h + U @ z).subs({h: z, z: h}, simultaneous=True), z + U @ h),
    "a whole Input": lambda: ((h + U @ first[t - 1]).subs(first, second), z + U @ second[t - 1]),
    "the step": lambda: ((h + U @ z).subs(t, t - 1), first[t - 1] + U @ second[t - 1]),
    "a lag": lambda: ((U @ first[t - K]).subs(K, 1), U @ first[t - 1]),
    "a number": lambda: ((U @ h + mean(h) * z).subs(h, 2), 2 * total(U) + 2 * z),
    "a product written again": lambda: (sigmoid(U @ h).subs(U @ h, z), sigmoid(z)),
    "a function": lambda: ((U @ tanh(h)).subs(tanh, sin), U @ sin(h)),
    "xreplace": lambda: ((h + U @ h).xreplace({h: z}), z + U @ z),
    "xreplace in a tensor": lambda: ((U @ sigmoid(h)).xreplace({h: z}), U @ sigmoid(z)),
    "swap in slices": lambda: ((h[0] * (U @ z)[1]).subs({h: z, z: h}, simultaneous=True), z[0] * (U @ h)[1]),
    "replace": lambda: ((U @ sigmoid(h)).replace(h, 2 * h), U @ sigmoid(2 * h)),
    "simplify": lambda: (sympy.simplify((U @ h) * (sin(h) ** 2 + sympy.cos(h) ** 2) / 2.0), U @ h / 2),
    "expand": lambda: (sympy.expand((h + sigmoid(h)) ** 2), (h + sigmoid(h)) ** 2),
    "Sum": lambda: (Sum(sigmoid(h) ** k, (k, 1, 2)).doit(), sigmoid(h) + sigmoid(h) ** 2),
}


def recurrence(values):
    outputs = [Var(name, H) for name in values]
    # Every spec gets the same declarations.
    rest = as_tensor(0) * (U @ (h + z))
    return Recurrence(*(Eq(y[t], values[y.name] + rest) for y in outputs), outputs=outputs)


@pytest.fixture(scope="module")
def specs():
    pairs = {name: pair() for name, pair in PAIRS.items()}
    return [recurrence({name: pair[side] for name, pair in pairs.items()}) for side in (0, 1)]


def test_they_give_what_would_be_written_out(backend, specs):
    run, written = Caller(backend, specs[0]), srngen.compile(specs[1], backend="numpy", dtype="float64")
    params, inputs = run.init(), run.draw(T=3, B=2)
    assert_close(run(params, inputs)["outputs"], written(params, inputs)[0], run.tolerance)


def test_the_slope_of_relu_at_0_is_0():
    assert diff(relu(h), h).subs(h, 0) == 0


def test_verify_reads_a_number_that_took_a_vector_s_place():
    assert verify(recurrence({"y": (U @ h + softmax(h) * z).subs(h, 2)}), backends=[]).ok


@pytest.mark.exhaustive
def test_they_go_deeper_than_python_s_stack():
    def value(formula):
        net = srngen.compile(recurrence({"y": formula}), backend="numpy", dtype="float64")
        return net(net.init(), {"first": np.ones((1, 1, 3)), "second": np.zeros((1, 1, 3))})[0]["y"]

    assert_close(value(deep(h).subs(h, z)), value(deep(z)), 0)
    assert 0 < value(diff(deep(h), h)).max() < 4.0**-150


def test_a_deep_substitution_leaves_nothing_behind():
    assert not deep(h).subs(h, z).has(h)


def test_what_they_made_can_be_pickled(specs):
    assert pickle.loads(pickle.dumps(specs[0])).equations == specs[0].equations


REFUSED = {
    "diff through @": (lambda: diff(tanh(U @ h), h), r"(?s)U @ first\[t\].*grad\("),
    "diff through softmax": (lambda: diff(h + softmax(h), h), r"(?s)softmax\(first.*grad\("),
    "diff through a sum": (lambda: diff(total(h**2), h), "grad"),
    "diff by a slice of a whole": (lambda: diff(h[0] + total(h**2), h[0]), "used whole"),
    "diff by a slice of a factor": (lambda: diff(h * h[1:][0], h[1:][0]), "used whole"),
    "diff through a slice": (lambda: diff(sigmoid(h[1:]), h), "grad"),
    "diff through a window": (lambda: diff(first[t - 3 : t], first[t - 2]), "grad"),
    "a step of a window": (lambda: first[t - 3 : t].subs(first[t - 2], z), "whole window"),
    "an end of a window": (lambda: first[t - 3 : t].xreplace({first[t - 1]: z}), "whole window"),
    "diff by t": (lambda: diff(h, t), "no derivative by t"),
    "diff by an Input": (lambda: diff(h**2, first), "without a step"),
    "another shape": (lambda: (U @ h).subs(h, Param("v", X)), r"shape \(X,\)"),
    "a size in a shape": (lambda: mean(h).subs(H, 4), "sizes"),
    "a value for an Input": (lambda: sigmoid(h).subs(first, 0), r"first\[t\]"),
    "a pattern written again": (lambda: tanh(U @ h + z).subs(U @ h + z, z), "Python name"),
    "a symbol left inside": (lambda: recurrence({"y": (U @ h).subs(h, k)}), "stray"),
    "replace from outside": (lambda: (h + U @ h).replace(h, z), "subs"),
    "series": (lambda: sympy.series(sigmoid(h), h, 0, 2), "series"),
    "limit": (lambda: sympy.limit(sigmoid(h), h, 0), "limit"),
    "unevaluated Derivative": (lambda: as_tensor(Derivative(sigmoid(h), h)), "doit"),
    "unevaluated Sum": (lambda: as_tensor(Sum(h**k, (k, 0, 2))), "doit"),
    "Sum over steps": (lambda: Sum(h, (t, 0, 2)).doit(), "not a step"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_done_is_refused(name):
    action, message = REFUSED[name]
    with pytest.raises(SpecError, match=message):
        action()


def test_a_variable_inside_a_tensor_is_not_taken_for_a_constant():
    assert sigmoid(h).has(h) and h in tanh(U @ h).free_symbols and not sigmoid(h).has(z)
    assert not sympy.solve(h + sigmoid(h) - z, h)
    with pytest.raises(ValueError):
        sympy.integrate(sigmoid(h), h)
    with pytest.raises(TypeError):
        np.dot(U, h)


@pytest.mark.parametrize(
    ("expr", "latex", "pretty"),
    [
        (Param("W", 3, 3), "W", "W"),
        (Param("alpha_h") ** 2, r"\alpha_{h}^{2}", None),
        (Param("a $b_{"), r"\mathrm{a\ \$b\_\{}", "a $b_{"),
        (first[t - K], r"first\left[t - K\right]", "first[t - K]"),
        (U.T @ (2 * U), r"{{U^{\top}} \, \left(2 U\right)}", "U.T @ (2⋅U)"),
        (U * (U @ U), r"\left({U \, U}\right) U", "(U @ U)⋅U"),
        (softmax(U)[1:], r"{{\mathrm{softmax}\left(U\right)}\left[1:\right]}", "softmax(U)[1:]"),
    ],
)
def test_a_tensor_prints_as_mathematics(expr, latex, pretty):
    assert sympy.latex(expr) == latex
    assert latex in expr._repr_latex_()
    assert pretty in (None, sympy.pretty(expr, use_unicode=True))


def test_any_expression_prints_in_bounded_time():
    doubled = h
    for _ in range(100):
        doubled = sigmoid(doubled) * relu(doubled)
    for expr in (doubled, deep(h), Eq(z, Piecewise((everything(h), h > 0), (surrogate(h, z) ** 2, True)))):
        for printer in (str, sympy.pretty, sympy.latex):
            assert "sigmoid" in (text := printer(expr)) and len(text) < 100_000
        assert text.count(r"\left") == text.count(r"\right") and text.count("{") == text.count("}")


def each_new_kind(v, signal):
    """A vector of 3 from each operation that indexes, convolves or differentiates."""
    matrix = as_tensor(v[:, None] * v)
    return {
        "take": take(v, argmax(v)) * v[::-1]
        + take_along_axis(matrix, argmax(matrix, keepdims=True), 1)[:, 0],
        "scatter_add": scatter_add(v[[2, 0]], [1, 1], 3) + one_hot(argmax(v), 3),
        "constant": constant(np.eye(3)) @ v + constant(sparse.eye_array(3, k=1)) @ cumsum(v),
        "eye": eye(3) @ transpose(matrix) @ concat(arange(2), zeros(1)),
        "conv": conv(v[:, None], matrix[:, :1, None], "circular")[:, 0],
        "window": total(signal[t - K : t + 1], axis=0),
        "grad": grad(total(sigmoid(v) ** 2), v),
        "complex": sympy.im(sympy.exp(sympy.I * v) @ as_tensor(matrix + sympy.I)),
    }


def test_every_new_kind_is_substituted_printed_and_pickled():
    a, b = Input("a", 3), Input("b", 3)

    def outputs(values):
        spec = Recurrence(*(Eq(Var(name, 3)[t], value) for name, value in values.items()), outputs=[])
        spec = pickle.loads(pickle.dumps(spec.with_outputs(values)))
        text = spec._repr_latex_()
        assert text.count(r"\left") == text.count(r"\right") and text.count("{") == text.count("}")
        return srngen.compile(spec, backend="numpy")({}, normal({"b": (4, 1, 3)}, seed=0))[0]

    moved = {name: value.subs(a, b).subs(t, t - 1) for name, value in each_new_kind(a[t], a).items()}
    written = each_new_kind(b[t - 1], b) | {"window": total(b[t - K - 1 : t], axis=0)}
    assert_close(outputs(moved), outputs(written), 1e-6)
    for name, value in moved.items():
        assert show(value) == show(written[name]) and "b[t - " in sympy.pretty(value, wrap_line=False)


def test_a_notebook_names_a_constant_and_shows_complex_values_as_written():
    A, z = constant(np.eye(2)), Var("z", 2, complex=True)
    assert (
        r"z\left[t\right] &= \left({A \, z"
        in Recurrence(Eq(z[t], sympy.I * (A @ z[t - 1])), outputs=[])._repr_latex_()
    )


def test_a_notebook_shows_a_recurrence_s_equations():
    assert r"h\left[t\right] &= o\left[t\right] \tanh" in srngen.load("lstm")._repr_latex_()
