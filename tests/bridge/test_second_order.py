"""Each framework's own check of first and second derivatives, in both modes, by finite differences."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, reject
from jax.test_util import check_grads
from torch.autograd import gradcheck, gradgradcheck

import srngen
import srngen.jax
from srngen.backends.choice import open_backend
from srngen.backends.options import Options
from srngen.language import bundled
from srngen.torch.cell import Cell
from srngen.torch.devices import Device
from srngen.torch.operators import run
from srngen.verify.layout import Layout
from srngen.verify.sampling import CARRIED, RAGGED, RECIPES, Sampler
from tests.specs.test_specs import odd_sizes
from tests.support.recurrences import recurrences, seeded

# These change a slope on purpose, so differences cannot confirm it.
NOT_SMOOTH = ("surrogate(", "stop_gradient(")
SMOOTH = [
    name for name, path in bundled().items() if not any(x in path.read_text("utf-8") for x in NOT_SMOOTH)
]


def moving(trial):
    """The arrays that have a derivative, by collection and name."""
    arrays = {("params", name): x for name, x in trial.params.items()} | {
        ("inputs", name): x for name, x in trial.inputs.items()
    }
    arrays = {key: x for key, x in arrays.items() if key[1] in trial.differentiable}
    arrays |= {("state", name): x for name, x in (trial.state or {}).items()}
    indices = Sampler(trial.layout, trial.params, {}, 0).indices.whole
    return {key: x for key, x in arrays.items() if key[1] not in indices}


def arguments(trial, changed, convert):
    return [
        arrays and {name: changed.get((collection, name), convert(x)) for name, x in arrays.items()}
        for collection, arrays in [("params", trial.params), ("inputs", trial.inputs), ("state", trial.state)]
    ]


class Moving(Device):
    """Tensors on the processor, copied to and from any backend's arrays."""

    def tensor(self, array):
        return super().tensor(array if isinstance(array, np.ndarray) else array.get())


def check_in_pytorch(backend, trial, monkeypatch):
    cell, start = Cell.of(trial.layout.spec, trial.layout.sizes, None), moving(trial)
    device = Moving(open_backend(backend.name, Options(1)))
    monkeypatch.setattr("srngen.torch.cell.device_of", lambda _: device)
    masks = [None if x is None else torch.from_numpy(x) for x in (trial.lengths, trial.resets)]

    def call(*tensors):
        params, inputs, state = arguments(trial, dict(zip(start, tensors, strict=True)), torch.tensor)
        flat = [
            *map(params.get, cell.params),
            *(inputs[x] for x in cell.inputs),
            *(state[x] for x in cell.states if state),
        ]
        return tuple(run(cell, flat, *masks, trial.steps, trial.batch))

    tensors = [torch.tensor(x, requires_grad=True) for x in start.values()]
    # Each choice of the tangents and gradients that are wanted is a variant to compile, so all are one here.
    whole = torch.cat([x.detach().flatten() for x in tensors]).requires_grad_()

    def of_whole(whole):
        parts = whole.split([x.numel() for x in tensors])
        return torch.cat(
            [y.flatten() for y in call(*(x.view(y.shape) for x, y in zip(parts, tensors, strict=True)))]
        )

    torch.manual_seed(0)
    options = {"fast_mode": True, "check_undefined_grad": False, "rtol": 1e-5, "atol": 1e-7}
    assert gradcheck(of_whole, whole, check_forward_ad=True, **options)
    assert gradgradcheck(of_whole, whole, check_fwd_over_rev=True, **options)


def check_in_jax(backend, trial, monkeypatch):
    net, start = (
        srngen.jax.compile(trial.layout.spec, trial.layout.sizes, backend=backend.name),
        moving(trial),
    )

    def call(changed):
        return net(
            *arguments(trial, changed, np.asarray), trial.lengths, trial.resets, trial.steps, trial.batch
        )

    with jax.enable_x64():
        check_grads(jax.jit(call), (start,), order=2, eps=1e-6, atol=1e-6, rtol=1e-5)


frameworks = pytest.mark.parametrize("check", [check_in_pytorch, check_in_jax])


def sample(backend, name):
    if backend.emulated and name not in ("lstm", "giles", "layer_norm_lstm"):
        pytest.skip("slow to emulate")


@frameworks
@pytest.mark.sweep
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "giles" else pytest.mark.exhaustive) for x in SMOOTH]
)
def test_a_bundled_spec(backend, name, check, monkeypatch):
    sample(backend, name)
    net = srngen.compile(name, odd_sizes(name), "numpy", "float64")
    sampler = Sampler(Layout(net.spec, net.sizes), net.init(), {}, 0)
    for case in [RAGGED, CARRIED] if backend.name == "numpy" else [RAGGED]:
        check(backend, finite(sampler.draw(case, RECIPES[3], np.random.default_rng(0))), monkeypatch)


def finite(trial):
    """With no NaN in the padding, along which no difference could be taken."""
    return trial.with_data(partial(np.nan_to_num, nan=0.5))


def is_smooth_at(trial):
    """By forward passes alone: second differences at two scales agree, which at a kink they do not."""
    net, start = srngen.compile(trial.layout.spec, backend="numpy", dtype="float64"), moving(trial)
    rng = np.random.default_rng(0)
    direction = {key: rng.normal(size=x.shape) for key, x in start.items()}

    def at(distance):
        changed = {key: x + distance * direction[key] for key, x in start.items()}
        results = net(
            *arguments(trial, changed, np.asarray), trial.lengths, trial.resets, trial.steps, trial.batch
        )
        return np.concatenate([y.ravel() for each in results for y in each.values()])

    with np.errstate(all="ignore"):
        near, far = ((at(h) - 2 * at(0) + at(-h)) / h**2 for h in (1e-4, 3e-4))
        return (
            bool(start)
            and abs(at(0)).max() < 100
            and abs(near).max() < 1e3
            and np.allclose(near, far, 1e-3, 1e-4)
        )


@frameworks
@pytest.mark.exhaustive
def test_random_recurrences(backend, check, monkeypatch):
    checked = []

    @seeded({"numpy": 30, "cpu": 5, "cuda": 2}[backend.name])
    @given(recurrences())
    def each(example):
        if any(x in example.source for x in NOT_SMOOTH) or not is_smooth_at(
            trial := finite(next(example.trials()))
        ):
            reject()
        check(backend, trial, monkeypatch)
        checked.append(example)

    each()
    assert checked
