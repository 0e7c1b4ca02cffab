"""JAX's transforms, against the same recurrence written with `lax.scan`."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import checkpoint, grad, hessian, jacfwd, jacrev, jit, lax, vmap

import srngen.jax
from srngen.runtime.runner import Runner
from tests.support.delayed_cell import AXES, B, H, M, draw, mapped_over, spec


@cache
def network(backend):
    net = srngen.jax.compile(spec(), backend=backend)

    def ours(params, x, s, state=None, lengths=None, resets=None):
        y, final = net(params, {"x": x, "s": s}, None if state is None else {"h": state}, lengths, resets)
        return y["h"], final["h"]

    return ours


def plain(params, x, s, state=None, lengths=None, resets=None):
    start = jnp.broadcast_to(jnp.tanh(params["start"]), (2, x.shape[1], H))
    live = jnp.ones(x.shape[:2], bool) if lengths is None else jnp.arange(len(x))[:, None] < lengths

    def step(state, now):
        x, live, reset = now
        before = jnp.where(reset[:, None], start, state)
        h = jnp.tanh(x @ params["W"].T + before[1] @ params["U"].T + s * before[0])
        return jnp.where(live[:, None], jnp.stack([before[1], h]), state), jnp.where(live[:, None], h, 0)

    return lax.scan(
        step, start if state is None else state, (x, live, live & (False if resets is None else resets))
    )[::-1]


def assert_same(transform, *arguments, backend="numpy"):
    expected, found = (jit(transform(f))(*arguments) for f in (plain, network(backend)))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9, strict=True), found, expected)


def loss(f):
    def total(*arguments):
        return sum(jnp.sin(y).ravel() @ np.cos(np.arange(y.size)) for y in jax.tree.leaves(f(*arguments)))

    return total


def along(f):
    """Forward mode by the first argument."""
    return lambda first, *rest: jax.jvp(lambda a: f(a, *rest), (first,), (jax.tree.map(jnp.cos, first),))[1]


def scanned(f):
    """Three calls, each from the state that the last one left."""

    def run(params, x, s, _, *masks):
        return lax.scan(
            lambda h, gain: f(params, gain * x, s, h, *masks)[::-1], jnp.ones((2, *s.shape)), jnp.arange(3.0)
        )

    return run


def transposed_twice(f):
    def run(params, *rest):
        results, pullback = jax.vjp(lambda params: f(params, *rest), params)
        return jax.linear_transpose(pullback, results)((params,))

    return run


TRANSFORMS = {
    "hessian": lambda f: hessian(loss(f)),
    "grad(grad)": lambda f: grad(loss(grad(loss(f)))),
    "grad(jvp(checkpoint))": lambda f: grad(along(loss(checkpoint(f)))),
}
MORE_TRANSFORMS = {
    "grad": lambda f: jax.value_and_grad(loss(f), (0, 1, 2)),
    "jvp": along,
    "grad(jvp)": lambda f: grad(along(loss(f))),
    "grad(checkpoint(scan))": lambda f: grad(loss(checkpoint(scanned(f)))),
    "jacrev": lambda f: jacrev(f, (0, 1, 2)),
    "jacfwd": lambda f: jacfwd(f, (0, 1, 2)),
    "jacfwd(jacfwd)": lambda f: jacfwd(jacfwd(f)),
    "jacrev(jacfwd)": lambda f: jacrev(jacfwd(loss(f), 1)),
    "jacrev(jacrev)": lambda f: jacrev(jacrev(loss(f))),
    "jvp(jvp)": lambda f: along(along(f)),
    "jvp(grad(jit))": lambda f: along(grad(loss(jit(f)))),
    "hessian(scan)": lambda f: hessian(loss(scanned(f))),
    "grad(grad(scan(checkpoint)))": lambda f: grad(loss(grad(loss(scanned(checkpoint(f)))))),
    "linear_transpose(vjp)": transposed_twice,
    "grad(jvp(grad))": lambda f: grad(loss(along(grad(loss(f))))),
}


def cases(usual, more):
    """Each form of a network costs a compile, which on numpy takes a tenth as long."""
    return [
        pytest.param(
            name, kernels, marks=[] if name in usual and kernels == "numpy" else pytest.mark.exhaustive
        )
        for name in [*usual, *more]
        for kernels in ("numpy", "cpu")
    ]


@pytest.mark.parametrize(("name", "kernels"), cases(TRANSFORMS, MORE_TRANSFORMS))
def test_a_transform(name, kernels):
    params, x, s, _, *masks = draw()
    assert_same((TRANSFORMS | MORE_TRANSFORMS)[name], params, x, s, None, *masks, backend=kernels)


@pytest.mark.parametrize(("name", "kernels"), cases([], sorted(AXES)))
def test_vmap_and_gradients_on_either_side(name, kernels, exhaustive):
    axes = AXES[name]

    def both(f):
        inner, outer = vmap(grad(loss(f), (0, 1, 2, 3)), axes), grad(loss(vmap(f, axes)), (0, 1, 2, 3))
        return lambda *given: (inner(*given), outer(*given))

    for batch in [B, 1][: 1 + exhaustive]:
        assert_same(both, *mapped_over(axes, draw(batch=batch), draw(M, batch=batch)), backend=kernels)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kernels", ["numpy", "cpu"])
@pytest.mark.parametrize(("outer", "inner"), [("params", "inputs"), ("inputs", "params")])
def test_vmap_of_vmap(outer, inner, kernels):
    outer, inner = AXES[outer], AXES[inner]
    arguments = mapped_over(outer, mapped_over(inner, draw(), draw(M)), draw(2))
    assert_same(lambda f: vmap(vmap(along(grad(loss(f))), inner), outer), *arguments, backend=kernels)
    assert_same(lambda f: vmap(grad(loss(vmap(f, inner))), outer), *arguments, backend=kernels)


def test_second_derivatives_at_zero_cotangents_and_tangents():
    params, x, s, _, *masks = draw()

    def at_zero(f):
        def run(x):
            def call(x):
                return f(params, x, s, None, *masks)

            results, pullback = jax.vjp(call, x)
            by_tangent = jacrev(lambda v: jax.jvp(call, (x,), (v,))[1])(0 * x)
            return by_tangent, jacrev(pullback)(jax.tree.map(jnp.zeros_like, results))

        return run

    assert_same(at_zero, x)


@pytest.fixture
def launches(monkeypatch):
    """The cpu kernels that ran, each with whether it wrote its results straight to XLA's buffers."""
    made, kernel = [], Runner._kernel

    def watched(runner, name, into):
        def run(*given):
            results = kernel(runner, name, into)(*given)
            if runner.kernels[name].tape is not None:
                destinations = set(map(id, jax.tree.leaves(into)))
                made.append((name, destinations.issuperset(map(id, jax.tree.leaves(results[0])))))
            return results

        return run

    monkeypatch.setattr(Runner, "_kernel", watched)
    return made


ONCE = [("forward", True), ("backward", True)]
PER_SAMPLE = (None, 0, None, None, None, None)


@pytest.mark.parametrize(
    ("transform", "axes", "expected"),
    [
        (lambda f: jax.value_and_grad(loss(f)), None, ONCE),
        (lambda f: grad(loss(scanned(f))), None, sorted(ONCE * 3, reverse=True)),
        (lambda f: vmap(jit(grad(loss(jit(f)))), PER_SAMPLE), PER_SAMPLE, ONCE),
        (lambda f: along(grad(loss(f))), None, [ONCE[0], *ONCE]),
    ],
    ids=["grad", "scan", "vmap", "hessian-vector product"],
)
def test_each_pass_runs_once_and_in_place(launches, transform, axes, expected):
    params, x, s, _, *masks = mapped_over(axes, draw(), draw(M))
    assert_same(transform, params, x, s, None, *masks, backend="cpu")
    assert launches == expected


def test_a_tape_whose_rows_were_mixed_is_not_used():
    def branched(f):
        def either(params, x, s, _, lengths, resets, flag):
            return lax.cond(
                flag, lambda: loss(f)(params, x, s, None, lengths, resets), lambda: params["W"].sum()
            )

        return vmap(grad(either), (*PER_SAMPLE, 0))

    assert_same(
        branched, *mapped_over(PER_SAMPLE, draw(), draw(M)), np.array([True, False, True]), backend="cpu"
    )
