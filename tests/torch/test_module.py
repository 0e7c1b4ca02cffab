"""What PyTorch expects of any module, and of any node of its autograd graph."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from srngen import InputError
from srngen.runtime.runner import Runner
from srngen.torch import LSTM, Layer
from tests.support.pytorch import H, X, assert_close, differentiated, loss_of, lstm, noise

ROOT = Path(__file__).parents[2]


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def alive(tapes):
    return [tape() is not None for tape in tapes]


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
@pytest.mark.parametrize("make", [lstm, lambda: LSTM(X, H, dtype=torch.float64)])
def test_a_copy_computes_the_same_with_weights_of_its_own(make, duplicate):
    layer, x = make(), noise(5, 2, X)
    expected, twin = differentiated(layer, x), duplicate(layer)
    layer.reset_parameters()
    assert_close(differentiated(twin, x), expected, tolerance=0)
    assert not layer(x)[0].allclose(expected[0][0])


def test_a_spec_whose_init_is_a_lambda_pickles():
    layer = pickle.loads(pickle.dumps(Layer("giles", {"H": 3})))
    torch.nn.init.zeros_(layer.S_0)
    layer.reset_parameters()
    assert layer.S_0.tolist() == [1, 0, 0]


def test_initialisation_follows_the_seed():
    first, second, again = (torch.manual_seed(seed) and lstm(num_layers=2) for seed in (1, 2, 1))
    assert_close(first.state_dict(), again.state_dict(), tolerance=0)
    assert not first.W_hh_l0.equal(second.W_hh_l0)
    assert not first.W_hh_l0.equal(first.W_hh_l1)
    assert repr(first) == "Layer(lstm, H=4, X=3, num_layers=2)"


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)]
)
def test_it_follows_to(dtype, tolerance, device):
    layer, x = lstm(), noise(5, 2, X)
    (y, state), gradients = differentiated(layer, x)
    expected = [each.to(dtype) for each in (y, *state.values(), *gradients)]
    (y, state), gradients = differentiated(layer.to(device, dtype), x.to(device, dtype))
    assert_close([y, *state.values(), *gradients], expected, tolerance)
    assert y.device.type == device


def test_a_layer_on_the_meta_device_gives_shapes_and_can_be_filled():
    layer, real, x = lstm(device="meta"), lstm(), noise(5, 2, X)
    y, state = layer(x.to("meta"))
    assert (y.is_meta, y.shape, state["c"].shape) == (True, (5, 2, H), (2, H))
    layer.to_empty(device="cpu").load_state_dict(real.state_dict())
    assert_close(layer(x), real(x))


def test_under_autocast_it_keeps_its_own_precision(device):
    layer, before = lstm(torch.float32, device=device), torch.nn.Linear(X, X, device=device)
    with torch.autocast(device):
        x = before(noise(5, 2, X, dtype=torch.float32, device=device))
        results, (*by_params, by_x) = differentiated(layer, x)
    assert by_x.dtype == x.dtype != torch.float32
    expected, (*expected_by_params, expected_by_x) = differentiated(layer, x.float())
    assert_close([results, by_params, by_x], [expected, expected_by_params, expected_by_x.to(x.dtype)], 0)


@pytest.mark.parametrize(("make", "name"), [(lstm, "W_hh"), (lambda: LSTM(X, H).double(), "weight_hh_l0")])
def test_a_parametrization_is_differentiated(make, name):
    layer, x = parametrizations.orthogonal(make(), name), noise(5, 2, X)
    key = f"parametrizations.{name}.original"

    def call(original):
        return torch.func.functional_call(layer, {key: original}, x)[0]

    # The parametrization reads the diagonal as signs.
    original = layer.get_parameter(key).detach()
    assert torch.autograd.gradcheck(
        lambda change: call(original + change.tril(-1)), noise(4 * H, H), fast_mode=True
    )


def test_weights_changed_in_place_are_used_and_not_behind_the_back_of_autograd(device):
    layer, x = lstm(device=device), noise(5, 2, X, device=device)
    y, _ = layer(x)
    with torch.no_grad():
        for param in layer.parameters():
            param.zero_()
    assert not layer(x)[0].any()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_results_may_be_edited_in_place(device):
    layer, x = lstm(device=device), noise(5, 2, X, device=device)
    edited = differentiated(layer, x, call=lambda x: layer(x)[0].mul_(2))
    assert_close(edited, differentiated(layer, x, call=lambda x: layer(x)[0] * 2))


def test_a_parameter_can_give_up_its_memory_between_the_passes(device):
    layer, x = lstm(device=device), noise(5, 2, X, device=device)
    expected, y = differentiated(layer, x, call=lambda x: layer(x)[0])[1], layer(x)[0]
    storage = layer.W_hh.untyped_storage()
    kept = storage.clone()
    storage.resize_(0)
    with pytest.raises(InputError, match="no memory"):
        layer(x)
    storage.resize_(kept.nbytes()).copy_(kept)
    assert_close(torch.autograd.grad(loss_of(y), [*layer.parameters(), x]), expected)


def test_strided_and_implicit_tensors_equal_their_copies(device):
    layer, x = lstm(device=device), noise(X, 2, 5, device=device).permute(2, 1, 0)
    state = {name: noise(1, H, device=device).expand(2, H) for name in "hc"}
    copies = {name: part.contiguous() for name, part in state.items()}
    assert_close(differentiated(layer, x, state), differentiated(layer, x.contiguous(), copies))
    y, _ = layer(x)
    (summed,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
    assert_close(summed, torch.autograd.grad(y, x, torch.ones_like(y), retain_graph=True)[0])
    assert not torch.autograd.grad(y.sgn().sum(), x)[0].any()
    assert_close(layer(torch.complex(x, x).conj().imag), layer(-x))


def test_only_the_gradients_asked_for_are_computed(monkeypatch):
    layer, x, computed, backward = lstm(), noise(5, 2, X), [], Runner.backward
    state = {name: noise(2, H) for name in "hc"}
    _, (_, by_weight, *_, by_h, by_c) = differentiated(layer, x, state)

    def watched(*arguments):
        gradients = backward(*arguments)
        computed.append([*gradients[0], *gradients[1]])
        return gradients

    monkeypatch.setattr(Runner, "backward", watched)
    layer.requires_grad_(False)
    assert_close(differentiated(layer, x.detach(), state)[1], [by_h, by_c])
    layer.W_hh.requires_grad_()
    assert_close(differentiated(layer, x.detach(), state)[1], [by_weight, by_h, by_c])
    assert computed == [[], ["W_hh"]]


def test_a_frozen_parameter_stays_frozen():
    layer = Layer("esn", {"H": 3}).requires_grad_()
    layer(torch.ones(2, 1, 1))[0].sum().backward()
    assert {name for name, param in layer.named_parameters() if param.grad is not None} == {"W_out", "b_out"}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_records_no_tape(mode, tapes):
    layer, x = lstm(), noise(5, 2, X)
    with mode():
        found = layer(x)
    assert not tapes
    assert_close(found, layer(x))


@pytest.mark.usefixtures("no_garbage_collector")
def test_the_tape_lives_until_the_last_backward_pass_or_the_end_of_its_graph(tapes):
    layer, x = lstm(), noise(5, 2, X)
    kept, dropped = layer(x)[0].sum(), layer(x)
    del dropped
    first = torch.autograd.grad(kept, x, retain_graph=True)
    assert alive(tapes) == [True, False]
    assert_close(torch.autograd.grad(kept, x), first, tolerance=0)
    assert alive(tapes) == [False, False]


@pytest.mark.usefixtures("no_garbage_collector")
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_tape_and_records_it_once_more(reentrant, tapes):
    layer, x = lstm(), noise(5, 2, X)
    y = checkpoint(lambda x: layer(x)[0], x, use_reentrant=reentrant)
    assert not any(alive(tapes))
    tapes.clear()
    loss_of(y).backward()
    assert alive(tapes) == [False]
    assert_close(
        [each.grad for each in (*layer.parameters(), x)],
        differentiated(layer, x, call=lambda x: layer(x)[0])[1],
    )


def test_a_hook_that_moves_saved_tensors_drops_the_tape(tapes):
    layer, x = lstm(), noise(5, 2, X)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: tensor.detach().clone(), lambda tensor: tensor
    ):
        results = layer(x)
    assert alive(tapes) == [False]
    assert_close(differentiated(layer, x, call=lambda x: results), differentiated(layer, x))


def test_a_memory_limit_changes_nothing_else(device):
    # A GPU also keeps partial sums of the weights' gradients for each of its processors.
    limit = 100_000 if device == "cpu" else 400_000
    free, limited, x = (
        lstm(device=device),
        lstm(memory_limit=limit, device=device),
        noise(400, 4, X, device=device),
    )
    limited.load_state_dict(free.state_dict())
    assert_close(differentiated(limited, x), differentiated(free, x))
    with pytest.raises(MemoryError, match="memory_limit"):
        limited(noise(400, 400, X, device=device))


def test_the_number_of_threads_changes_nothing_else():
    layer, x, threads, results = lstm(), noise(500, 64, X), torch.get_num_threads(), []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            results.append(differentiated(layer, x))
    finally:
        torch.set_num_threads(threads)
    assert_close(*results)


def test_pytorch_is_optional():
    done = python(
        "import sys, srngen; srngen.compile('lstm'); print('torch' in sys.modules)\n"
        "sys.modules['torch'] = None; import srngen.torch"
    )
    assert done.stdout == "False\n"
    assert "srngen.torch needs PyTorch" in done.stderr.splitlines()[-1]


def test_a_saved_module_runs_in_a_process_with_no_c_compiler(tmp_path):
    layer, x, path = lstm(num_layers=2, bidirectional=True), noise(5, 2, X), tmp_path / "saved"
    torch.save([layer, x], path)
    done = python(
        "import os, torch; from tests.support.pytorch import differentiated; path = os.environ['SAVED']\n"
        "torch.save(differentiated(*torch.load(path, weights_only=False)), path)",
        CC="no-such-compiler",
        SAVED=str(path),
    )
    assert done.returncode == 0, done.stderr
    assert_close(torch.load(path), differentiated(layer, x))
    assert done.stderr.count("Warning") == 1
    assert "slower numpy backend" in done.stderr


@pytest.mark.parametrize("memory_limit", [None, 3_500_000])
def test_large_weights_are_not_copied_to_the_tape(tapes, memory_limit):
    options = {"dtype": torch.float64, "memory_limit": memory_limit}
    layer = Layer("elman", {"X": 3, "H": 260, "Y": 2}, **options)
    x = noise(1200 if memory_limit else 2, 1, 3)
    output, _ = layer(x)
    assert memory_limit or tapes[0]().size < layer.U_h.numel() / 10
    found = torch.autograd.grad(output.sum(), layer.U_h)[0]

    h, total = torch.zeros(1, 260, dtype=torch.float64), 0
    for each in x:
        h = torch.tanh(each @ layer.W_h.T + h @ layer.U_h.T + layer.b_h)
        total = total + torch.sigmoid(h @ layer.W_y.T + layer.b_y).sum()
    torch.testing.assert_close(found, torch.autograd.grad(total, layer.U_h)[0])
