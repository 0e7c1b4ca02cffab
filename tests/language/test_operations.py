"""Each operation and declaration of the language means what the reference says."""

import numpy as np
import pytest
import torch
from sympy import Eq, Max, Piecewise, log, sqrt, tanh, transpose

import srngen
from srngen import (
    Input,
    Param,
    Recurrence,
    Var,
    as_tensor,
    concat,
    dims,
    einsum,
    layer_norm,
    matmul,
    mean,
    reshape,
    sigmoid,
    softmax,
    split,
    t,
    total,
)
from srngen.language.sizes import show
from tests.support.against_oracle import assert_matches
from tests.support.calls import Caller, assert_close, assert_same, normal
from tests.support.oracles import oracle, zeros

N, D = dims(N=3, D=5)
OPERANDS = {"s": (), "u": (N,), "v": (D,), "A": (N, D), "Q": (D, D), "C": (N, D, D)}

# The result's shape, the formula, and the same in PyTorch; the arguments' names give their shapes.
OPERATIONS = {
    "matrix @ vector": ((N,), lambda A, v: A @ v, lambda A, v: A @ v),
    "vector @ matrix": ((D,), lambda u, A: u @ A, lambda u, A: u @ A),
    "vector @ vector": ((), lambda v: v @ v, lambda v: v @ v),
    "matrix @ matrix": ((N, D), lambda A, Q: A @ Q, lambda A, Q: A @ Q),
    "vector @ cube": ((D, D), lambda u, C: u @ C, lambda u, C: torch.tensordot(u, C, 1)),
    "plain @ tensor": ((N,), lambda A, v: tanh(A) @ v, lambda A, v: A.tanh() @ v),
    "matmul": ((N,), lambda A, v: matmul(2 * A, v + 1), lambda A, v: 2 * A @ (v + 1)),
    "transpose": ((D,), lambda A, u: A.T @ u, lambda A, u: u @ A),
    "outer product": ((D, N), lambda u, v: einsum("i,j->ji", u, v), lambda u, v: torch.outer(v, u)),
    "heads": ((N, D), lambda C, A: einsum("nij,nj->ni", C, A), lambda C, A: (C * A[:, None]).sum(2)),
    "diagonal": ((D,), lambda Q: einsum("ii->i", Q), lambda Q: Q.diag()),
    "lone index": ((D,), lambda A, v: einsum("ij,k->k", A, v), lambda A, v: A.sum() * v),
    "scalar operand": ((D,), lambda s, v: einsum(",i->i", s, v), lambda s, v: s * v),
    "broadcast": ((N, D, D), lambda s, v, Q, C: s * C + v * Q, lambda s, v, Q, C: s * C + v * Q),
    "column": ((N, D), lambda u, v: reshape(u, N, 1) * v, lambda u, v: torch.outer(u, v)),
    "right side broadcasts": ((N, D), lambda v: 2 * v, lambda v: (2 * v).expand(3, 5)),
    "size in arithmetic": ((D,), lambda v: v / sqrt(D) + N / D, lambda v: v / 5**0.5 + 3 / 5),
    "total": ((N,), lambda A, v: total(A + v), lambda A, v: (A + v).sum(1)),
    "mean": ((N, D), lambda C: mean(C), lambda C: C.mean(2)),
    "softmax": ((N, D), lambda A: softmax(A), lambda A: A.softmax(1)),
    "softmax far from zero": ((D,), lambda v: softmax(v + 1000), lambda v: v.softmax(0)),
    "layer_norm": ((N, D), lambda A: layer_norm(A), lambda A: torch.layer_norm(A, [5])),
    "concat": ((2 * N + D,), lambda u, v: concat(u, 2 * v, u), lambda u, v: torch.cat([u, 2 * v, u])),
    "concat of matrices": ((N + D, D), lambda A, Q: concat(A, Q), lambda A, Q: torch.cat([A, Q])),
    "split": ((D,), lambda A: split(reshape(A, N * D) + 1, 1)[0][:D], lambda A: A[0] + 1),
    "split of a concat": ((D,), lambda v: split(concat(v, v * v) + 1, 2)[1], lambda v: v * v + 1),
    "overlapping slices": ((D - 1,), lambda v: v[1:] * v[: D - 1], lambda v: v[1:] * v[:4]),
    "slice of a matrix": ((2, D), lambda A: A[1:3], lambda A: A[1:3]),
    "index": ((D,), lambda A, v: A[1] * v[-1], lambda A, v: A[1] * v[-1]),
    "new axis": ((N, D), lambda u, v: u[:, None] * v[None], lambda u, v: torch.outer(u, v)),
    "ellipsis": ((N, 1, 2), lambda C: C[..., None, 0, -2:], lambda C: C[..., None, 0, -2:]),
    "as_tensor": ((D,), lambda A: as_tensor(2 * A + 1).T[:, 1], lambda A: 2 * A[1] + 1),
    "SymPy's transpose": ((D, D), lambda Q: transpose(Q) + Q.transpose(), lambda Q: 2 * Q.T),
    "reshape": ((D, N), lambda A: reshape(A, D, N), lambda A: A.reshape(5, 3)),
}
SAMPLE = {("heads", "state"), ("softmax", "state")}


@pytest.mark.parametrize(
    ("name", "role"),
    [
        pytest.param(name, role, marks=[] if (name, role) in SAMPLE else pytest.mark.sweep)
        for name in OPERATIONS
        for role in ["weight", "input", "state"]
    ],
)
def test_operation_matches_pytorch(backend, name, role):
    """The role of the operands decides whether the operation runs once, outside the loop or inside it."""
    shape, formula, reference = OPERATIONS[name]
    names = formula.__code__.co_varnames
    gain, y = Input("gain"), Var("y", *shape)
    feedback = reshape(y[t - 1], np.prod(shape, dtype=object))[0] / 8
    operands = {
        "weight": [Param(each, *OPERANDS[each]) for each in names],
        "input": [Input(each, *OPERANDS[each])[t] for each in names],
        "state": [sigmoid(Input(each, *OPERANDS[each])[t] + feedback) for each in names],
    }[role]
    run = Caller(backend, Recurrence(Eq(y[t], gain[t] * formula(*operands) + y[t - 1] / 2), outputs=[y]))

    @oracle(start=lambda p: {"y": zeros(*run.net.shapes["y"])})
    def cell(p, now, past):
        operands = [getattr(p if role == "weight" else now, each) for each in names]
        if role == "state":
            operands = [torch.sigmoid(operand + past.y.flatten()[0] / 8) for operand in operands]
        y = now.gain * reference(*operands) + past.y / 2
        return {"y": y}, {"y": y}

    assert_matches(cell, run, run.init(), run.draw(T=3, B=2))


def test_normalising_a_zero_or_constant_vector_has_finite_gradients(backend):
    k, c, unit, normed = Input("k", D), Input("c", D), Var("unit", D), Var("normed", D)
    key, value = k[t] + unit[t - 1], c[t] + normed[t - 1]
    spec = Recurrence(
        Eq(unit[t], key / Max(sqrt(total(key * key)), 1e-12)),
        Eq(normed[t], layer_norm(value)),
        outputs=[unit, normed],
    )
    run, d = Caller(backend, spec, "float32"), np.arange(5.0).reshape(1, 1, 5)
    forward, pullback = run.vjp({}, {"k": 0 * d, "c": 0 * d + 4})
    assert_same(forward["outputs"], {"unit": 0 * d, "normed": 0 * d})
    expected = {"k": 1e12 * d, "c": (d - d.mean()) / 1e-5**0.5}
    assert_close(pullback({"unit": d, "normed": d})["d_inputs"], expected, run.tolerance)


@pytest.mark.sweep
def test_a_product_in_a_branch_not_taken_adds_exactly_zero(backend):
    x, W, y = Input("x", D), Param("W", D, D, init=1), Var("y", D)
    v = x[t] + y[t - 1]
    value = Max(W @ log(v), -3) + Piecewise((softmax(W @ sqrt(v - 1)), v > 1), (0, True))
    run = Caller(backend, Recurrence(Eq(y[t], value), outputs=[y]))
    found = run.differentiate(run.init(), {"x": np.zeros((1, 2, 5))})
    assert_same(found["outputs"], {"y": np.full((1, 2, 5), -3)})
    assert not any(d.any() for part in ("d_params", "d_inputs", "d_state") for d in found[part].values())


@pytest.mark.parametrize("reset_first", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_gru_resets_before_or_after_its_product_as_written(backend, reset_first):
    def step(x, h, p, sigmoid, tanh):
        r, z = sigmoid(p("W_r") @ x + p("U_r") @ h), sigmoid(p("W_z") @ x + p("U_z") @ h)
        recalled = p("U_n") @ (r * h) + p("b") if reset_first else r * (p("U_n") @ h + p("b"))
        return z * h + (1 - z) * tanh(p("W_n") @ x + recalled)

    def declare(name):
        return Param(name, *{"W": (D, N), "U": (D, D), "b": (D,)}[name[0]])

    @oracle(start=lambda p: {"h": zeros(p.D)})
    def cell(p, now, past):
        h = step(now.x, past.h, vars(p).get, torch.sigmoid, torch.tanh)
        return {"h": h}, {"h": h}

    x, h = Input("x", N), Var("h", D)
    run = Caller(backend, Recurrence(Eq(h[t], step(x[t], h[t - 1], declare, sigmoid, tanh)), outputs=[h]))
    assert_matches(cell, run, run.init(), run.draw(T=5, B=2))


def test_a_loss_may_sit_on_a_gate_or_on_the_cell(backend):
    x, f, c, h = Input("x", D), Var("f", D), Var("c", D), Var("h", D)
    W = Param("W", D, D)
    spec = Recurrence(
        Eq(h[t], tanh(c[t])),
        Eq(c[t], f[t] * c[t - 1] + W @ x[t]),
        Eq(f[t], sigmoid(Param("W", D, D) @ h[t - 1])),
        outputs=[f, c],
    )

    @oracle(start=lambda p: {"c": zeros(p.D), "h": zeros(p.D)})
    def cell(p, now, past):
        f = torch.sigmoid(p.W @ past.h)
        c = f * past.c + p.W @ now.x
        return {"f": f, "c": c}, {"c": c, "h": c.tanh()}

    run = Caller(backend, spec)
    assert run.init().keys() == {"W"}, "two equal declarations are one weight"
    assert_matches(cell, run, run.init(), run.draw(T=5, B=2))


NAMED = """\
{doc!r}
from sympy import Eq, tanh
from srngen import Input, Param, Recurrence, Static, Var, dims, t

names = {names!r}
(H,) = dims(**{{names[0]: 3}})
x, s, W, b = Input(names[1], H), Static(names[2], H), Param(names[3], H, H), Param(names[4], H)
h, g = Var(names[5], H, initial=b), Var(names[6], H)
spec = Recurrence(Eq(h[t], tanh(W @ h[t - 1] + x[t] + g[t - 1])), Eq(g[t], b * h[t] + s), outputs=[h, g])
"""
HOSTILE_DOC = 'Ends */ a comment, """ a docstring, {{ a template }} and a line \\\n#error no\n\\'
AWKWARD_NAMES = [
    ["T", "x0", "threadIdx", "class", "\N{GREEK SMALL LETTER SIGMA}", "h", "d_h"],
    ["B", "t", "np", "float", "tanh", "params", "state"],
    ["lambda", "a b", "a_b", "*/ '\"\n", "1", "_", "é"],
    ["size", "H", "T", "B", "NAN", "i", "I"],
]


@pytest.mark.parametrize(
    "names",
    [AWKWARD_NAMES[0], *(pytest.param(names, marks=pytest.mark.sweep) for names in AWKWARD_NAMES[1:])],
    ids=lambda names: names[0],
)
def test_any_name_and_any_docstring_work(backend, names, tmp_path):
    path = tmp_path / "1st cell.py"
    path.write_text(NAMED.format(doc=HOSTILE_DOC, names=names), encoding="utf-8")
    _, x, s, W, b, h, g = names

    @oracle(start=lambda p: {h: vars(p)[b], g: zeros(3)}, statics=(s,))
    def cell(*scopes):
        p, now, past = map(vars, scopes)
        new = torch.tanh(p[W] @ past[h] + now[x] + past[g])
        state = {h: new, g: p[b] * new + p[s]}
        return state, state

    run = Caller(backend, path)
    assert run.net.spec.doc == HOSTILE_DOC
    assert_matches(cell, run, run.init(), run.draw(T=3, B=2))


def test_specs_that_share_names_keep_their_own_declarations(backend):
    def spec(size, init, trainable, initial):
        (H,) = dims(H=size)
        x, h, w = Input("x", H), Var("h", H, initial=initial), Param("w", H, init=init, trainable=trainable)
        return Recurrence(Eq(h[t], w * h[t - 1] + x[t]), outputs=[h])

    settings = [(2, 3.0, True, 1), (2, 5.0, False, 2), (3, 3.0, True, 1)]
    for (size, init, trainable, initial), each in [(setting, spec(*setting)) for setting in settings]:
        run = Caller(backend, each)
        found = run.differentiate(run.init(), {"x": np.zeros((1, 1, size))})
        assert_same(found["state"], {"h": np.full((1, size), init * initial)})
        assert ("w" in found["d_params"]) == trainable


def test_a_lambda_made_twice_is_one_init_unless_it_captures_other_values():
    def weight(scale):
        return Param("w", init=lambda rng, shape: scale)

    y = Var("y")
    net = srngen.compile(Recurrence(Eq(y[t], weight(3) * weight(3)), outputs=[y]), backend="numpy")
    assert net.init() == {"w": 3}
    with pytest.raises(srngen.SpecError, match="declared two ways"):
        Recurrence(Eq(y[t], weight(3) * weight(4)), outputs=[y])


@pytest.mark.parametrize(
    "text",
    ["(Q @ v)*v", "A @ (Q @ v)", "softmax(A)[..., None, 1:D]", "layer_norm(relu(v) + 1)", "mean(A.T[0])"],
)
def test_an_expression_prints_as_it_was_written(text):
    operands = {name: Param(name, *shape) for name, shape in OPERANDS.items()}
    assert show(eval(text, vars(srngen.language) | operands | {"D": D})) == text


def test_init_is_a_number_an_array_a_function_or_scaled_by_fan_in():
    X, H = dims(X=400, H=3)
    weights = [
        Param("number", H, init=2),
        Param("array", H, init=np.array([1, 2, 3])),
        Param("function", H, init=lambda rng, shape: rng.integers(7, 8, shape), trainable=False),
        Param("default", H, X) @ Input("x", X)[t],
    ]
    y = Var("y", H)
    net = srngen.compile(Recurrence(Eq(y[t], sum(weights)), outputs=[y]), backend="numpy")
    params = net.init(seed=0)
    assert {x.dtype for x in params.values()} == {np.dtype("float32")}
    assert_same(net.init(seed=0), params)
    assert (net.init(seed=1)["default"] != params["default"]).all()
    assert 0.9 / 20 < np.abs(params.pop("default")).max() <= 1 / 20
    assert_same(params, {"number": [2, 2, 2], "array": [1, 2, 3], "function": [7, 7, 7]})


@pytest.mark.sweep
def test_what_sympy_simplifies_away_broadcasts_and_has_zero_gradient(backend):
    x, w, y, unused = Input("x", D), Param("w", D), Var("y", D), Var("unused", D)
    run = Caller(backend, Recurrence(Eq(y[t], x[t] - x[t] + 2), Eq(unused[t], w * x[t]), outputs=[y]))
    found = run.differentiate(normal({"w": (5,)}, seed=0), run.draw(T=2, B=3))
    assert_same(found["outputs"], {"y": np.full((2, 3, 5), 2)})
    assert_same(found["d_params"] | found["d_inputs"], {"w": np.zeros(5), "x": np.zeros((2, 3, 5))})


def test_a_spec_is_a_name_a_path_or_a_recurrence(tmp_path):
    bundled = srngen.load("jordan")
    copy = tmp_path / "mine.py"
    copy.write_bytes(srngen.language.bundled()["jordan"].read_bytes())
    assert srngen.load(bundled) is bundled
    assert [srngen.load(spec).name for spec in ("jordan", copy, str(copy))] == ["jordan", "mine", "mine"]
    nets = [srngen.compile(spec, backend="numpy") for spec in ("jordan", copy, bundled)]
    first, *others = (net(net.init(seed=0), {"x": np.ones((2, 1, 8))})[0] for net in nets)
    for other in others:
        assert_same(other, first)
