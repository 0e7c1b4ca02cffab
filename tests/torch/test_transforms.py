"""create_graph=True, forward mode and torch.func, against a plain loop."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.utils._pytree import tree_map

from srngen import InputError
from srngen.backends.numpy import NumpyBackend
from srngen.torch import GRU, Layer
from srngen.torch.devices import Device
from tests.support import delayed_cell
from tests.support.delayed_cell import AXES, B, H, M, T, X, mapped_over, spec
from tests.support.pytorch import assert_close, loss_of


def ours(params, x, s, state=None, lengths=None, resets=None):
    state = None if state is None else {"h": state}
    y, final = functional_call(LAYER, params, (x, state), {"s": s, "lengths": lengths, "resets": resets})
    return y, final["h"]


def plain(params, x, s, state=None, lengths=None, resets=None):
    start = params["start"].tanh().expand(2, x.shape[1], H)
    state, outputs = start if state is None else state, []
    for step in range(len(x)):
        before = state if resets is None else torch.where(resets[step, :, None], start, state)
        h = torch.tanh(x[step] @ params["W"].T + before[1] @ params["U"].T + s * before[0])
        live = torch.tensor(True) if lengths is None else (step < lengths)[:, None]
        state = torch.where(live, torch.stack([before[1], h]), state)
        outputs.append(torch.where(live, h, 0))
    return torch.stack(outputs), state


LAYER = Layer(spec(), dtype=torch.float64)


@pytest.fixture(params=["numpy", pytest.param("cpu", marks=pytest.mark.exhaustive)])
def kernels(request, monkeypatch):
    """Each form of a network costs a compile, which on numpy takes a tenth as long."""
    if request.param == "numpy":
        monkeypatch.setattr("srngen.torch.cell.device_of", lambda _: ON_NUMPY)


ON_NUMPY = Device(NumpyBackend())


def draw(*front, batch=B):
    return tree_map(torch.from_numpy, delayed_cell.draw(*front, batch=batch))


def assert_same(transform, *arguments):
    expected = transform(plain)(*arguments)
    torch.testing.assert_close(transform(ours)(*arguments), expected, rtol=1e-9, atol=1e-9)


def loss(f):
    return lambda *arguments: loss_of([y.sin() for y in f(*arguments)])


def along(f):
    """Forward mode by the first argument."""
    return lambda first, *rest: jvp(lambda a: f(a, *rest), (first,), (tree_map(torch.cos, first),))[1]


def squares(f):
    return lambda *arguments: sum(x.square().sum() for x in f(*arguments).values())


def pulled(f):
    def back(params, x, s, *rest):
        results, pullback = vjp(lambda *given: f(*given, *rest), params, x, s)
        return pullback(tree_map(torch.cos, results))

    return back


TRANSFORMS = {
    "grad": lambda f: grad(loss(f), (0, 1, 2)),
    "vjp": pulled,
    "jvp": along,
    "jacrev": lambda f: jacrev(f, (0, 1, 2)),
    "jacfwd": lambda f: jacfwd(f, (0, 1, 2)),
    "hessian": lambda f: hessian(loss(f)),
    "jacfwd(jacfwd)": lambda f: jacfwd(jacfwd(f)),
    "jacrev(jacfwd)": lambda f: jacrev(jacfwd(loss(f), 1)),
    "jacrev(jacrev)": lambda f: jacrev(jacrev(loss(f))),
    "jvp(jvp)": lambda f: along(along(f)),
    "jvp(grad)": lambda f: along(grad(loss(f))),
    "grad(jvp)": lambda f: grad(along(loss(f))),
    "grad(grad)": lambda f: grad(squares(grad(loss(f)))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform(name, kernels, exhaustive):
    params, x, s, state, lengths, resets = draw()
    assert_same(TRANSFORMS[name], params, x, s, None, lengths, resets)
    if exhaustive:
        assert_same(TRANSFORMS[name], params, x, s, state)


def test_derivatives_by_the_state(kernels):
    assert_same(lambda f: lambda *given: (jacfwd(f, 3)(*given), hessian(loss(f), 3)(*given)), *draw())


def test_a_third_derivative(kernels):
    assert_same(lambda f: along(grad(squares(grad(loss(f))))), *draw()[:3])


@pytest.mark.parametrize("name", AXES)
@pytest.mark.parametrize("batch", [1, B])
def test_vmap_and_gradients_on_either_side(name, batch, kernels, tapes):
    axes = AXES[name]
    arguments = mapped_over(axes, draw(batch=batch), draw(M, batch=batch))
    assert_same(lambda f: vmap(f, axes), *arguments)
    assert_same(lambda f: vmap(grad(loss(f), (0, 1, 2, 3)), axes), *arguments)
    assert_same(lambda f: grad(loss(vmap(f, axes)), (0, 1, 2, 3)), *arguments)
    assert len(tapes) == 2


@pytest.mark.parametrize(("outer", "inner"), [("params", "inputs"), ("inputs", "params"), ("state", "masks")])
def test_vmap_of_vmap(outer, inner, kernels):
    outer, inner = AXES[outer], AXES[inner]
    arguments = mapped_over(outer, mapped_over(inner, draw(), draw(M)), draw(2))
    assert_same(lambda f: vmap(vmap(grad(loss(f)), inner), outer), *arguments)
    assert_same(lambda f: vmap(grad(loss(vmap(f, inner))), outer), *arguments)


def test_vmap_of_second_derivatives_along_any_axis(kernels):
    (params, _, *rest), x = draw(), draw(M)[1].movedim(0, 2)
    axes = (None, 2, None, None, None, None)
    assert_same(lambda f: vmap(along(grad(loss(f))), axes, 1), params, x, *rest)
    assert_same(lambda f: grad(squares(vmap(grad(loss(f)), axes))), params, x, *rest)


def test_a_gradient_penalty_and_batched_gradients(device, tapes):
    def penalised(f):
        def gradients(params, x, s):
            (slope,) = torch.autograd.grad(loss(f)(params, x, s), x, create_graph=True)
            rows = torch.arange(M * slope.numel()).view(M, *slope.shape).to(slope).cos()
            batched = torch.autograd.grad(
                slope, [*params.values()], rows, retain_graph=True, is_grads_batched=True
            )
            return slope, batched, torch.autograd.grad(slope.square().sum(), [*params.values()])

        return gradients

    assert_same(penalised, *tree_map(lambda x: x.to(device).requires_grad_(), draw()[:3]))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_dual_tensors(mode, kernels):
    def pushed(f):
        def tangents(params, x, s):
            with mode(), forward_ad.dual_level():
                return [
                    forward_ad.unpack_dual(y).tangent for y in f(params, forward_ad.make_dual(x, x.cos()), s)
                ]

        return tangents

    assert_same(pushed, *draw()[:3])


def test_gradcheck_with_its_batched_checks(kernels):
    params, x, s, state, *masks = draw()
    given = [each.requires_grad_() for each in (params["U"], x, state)]

    def call(U, x, state):
        return ours(params | {"U": U}, x, s, state, *masks)

    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(
        call, given, check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert torch.autograd.gradgradcheck(call, given, check_fwd_over_rev=True, **checks)


def test_second_derivatives_at_zero_cotangents_and_tangents(kernels):
    """A guard that reads `0 if d == 0 else d * slope` would have no slope in `d` there."""
    params, x, s, _, *masks = draw()
    zeros = tree_map(torch.zeros_like, plain(params, x, s))

    def by_cotangent(f):
        return jacrev(vjp(lambda x: f(params, x, s, None, *masks), x)[1])

    def by_tangent(f):
        return jacrev(lambda v: jvp(lambda x: f(params, x, s, None, *masks), (x,), (v,))[1])

    assert_same(by_cotangent, zeros)
    assert_same(by_tangent, torch.zeros_like(x))


def test_a_replacement_against_its_namesake(kernels):
    options = {"num_layers": 2, "bidirectional": True, "dtype": torch.float64}
    theirs, layer = torch.nn.GRU(X, H, **options), GRU(X, H, **options)
    params, x = {name: each.detach() for name, each in theirs.named_parameters()}, draw(M)[1]

    def of(module):
        return loss(lambda params, x: functional_call(module, params, (x,)))

    assert_close(along(grad(of(layer)))(params, x[0]), along(grad(of(theirs)))(params, x[0]))
    each = [grad(of(theirs))(params, row) for row in x]
    assert_close(
        vmap(grad(of(layer)), (None, 0))(params, x), tree_map(lambda *rows: torch.stack(rows), *each)
    )


def test_symbols_and_frozen_parameters(kernels):
    layer = Layer("esn", {"X": 4, "H": H}, dtype=torch.float64)
    params, symbols = {name: x.detach() for name, x in layer.named_parameters()}, torch.randint(4, (M, T, B))
    curved = vmap(along(grad(loss(lambda params, x: functional_call(layer, params, (x,))[:1]))), (None, 0))
    found = curved(params, symbols)
    assert_close(found, curved(params, torch.eye(4).double()[symbols]))
    assert {name for name, x in found.items() if x.any()} == {"W_out", "b_out"}


@pytest.mark.exhaustive
def test_a_transform_inside_compiled_code_is_not_taken_for_a_constant():
    params, x, s = draw()[:3]
    torch.compiler.reset()
    found = torch.compile(along(ours), backend="aot_eager")(params, x, s)
    assert_close(found, along(plain)(params, x, s))


def test_what_cannot_be_done_is_refused():
    params, x, s = draw()[:3]
    with pytest.raises(InputError, match=r"inputs\['x'\] has shape \(4, 2, 1\)"):
        vmap(ours, (None, 0, None))(params, draw(M)[1][..., :1], s)
    with pytest.raises(NotImplementedError, match=r"srngen.*functionalize"):
        torch.func.functionalize(ours)(params, x, s)
    with pytest.raises(NotImplementedError, match=r"srngen.*linearize"):
        torch.func.linearize(lambda x: ours(params, x, s), x)
    with (
        pytest.raises(NotImplementedError, match="srngen layer has no forward mode"),
        forward_ad.dual_level(),
    ):
        torch.ops.srngen.forward(
            LAYER._stack.cells[0].key, [*params.values(), x, s], *[None] * 4, x.dtype, []
        )
