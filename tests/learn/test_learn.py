"""Optimisers and losses against PyTorch's, and the weights file."""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import srngen
from srngen import InputError
from srngen.learn import (
    SGD,
    Adam,
    clip_by_norm,
    cross_entropy,
    describe_weights,
    interval_error,
    load_weights,
    save_weights,
    squared_error,
)

SIZES = {"X": 2, "H": 3, "Y": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def net():
    return srngen.compile("jordan", SIZES, backend="numpy")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: SGD(0.1), lambda w: torch.optim.SGD(w, 0.1)),
        (lambda: SGD(0.1, momentum=0.5), lambda w: torch.optim.SGD(w, 0.1, momentum=0.5)),
        (lambda: SGD(0.1, weight_decay=0.3), lambda w: torch.optim.SGD(w, 0.1, weight_decay=0.3)),
        (Adam, torch.optim.Adam),
        (
            lambda: Adam(0.1, (0.8, 0.9), 1e-3, weight_decay=0.3),
            lambda w: torch.optim.AdamW(w, 0.1, (0.8, 0.9), 1e-3, weight_decay=0.3),
        ),
    ],
    ids=["sgd", "momentum", "decay", "adam", "adamw"],
)
def test_optimisers_follow_pytorch(ours, theirs, rng):
    params = {"W": rng.normal(size=(3, 2)), "scalar": np.array(0.5)}
    tensors = {name: torch.tensor(value) for name, value in params.items()}
    optimiser, reference = ours(), theirs(list(tensors.values()))
    for _ in range(10):
        grads = {name: rng.normal(size=value.shape) for name, value in params.items()}
        params = optimiser.step(params, grads)
        for name, tensor in tensors.items():
            tensor.grad = torch.tensor(grads[name])
        reference.step()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(params[name], tensor, rtol=1e-10)


@pytest.mark.parametrize("kind", [SGD, Adam])
def test_a_step_keeps_its_arguments_the_dtype_and_frozen_weights(kind):
    params = {"W": np.ones(2, "float32"), "frozen": np.ones(2, "float32")}
    updated = kind(np.float64(0.5), weight_decay=0.1).step(params, {"W": np.ones(2, "float32")})
    assert params["W"].tolist() == updated["frozen"].tolist() == [1, 1]
    assert updated["W"].dtype == np.float32
    np.testing.assert_allclose(updated["W"], 0.45, rtol=1e-5)


@pytest.mark.parametrize(
    ("grads", "message"), [({"V": np.ones(2)}, "'V'"), ({"W": np.ones((2, 1))}, r"gradient \(2, 1\)")]
)
def test_a_step_refuses_gradients_that_do_not_fit(grads, message):
    with pytest.raises(InputError, match=message):
        SGD(0.1).step({"W": np.ones(2)}, grads)


@pytest.mark.parametrize(("scale", "norm"), [(0, 0), (0.1, 0.5), (1, 2), (1e30, 2)])
def test_clipping_bounds_the_joint_norm_and_keeps_the_direction(scale, norm):
    clipped = clip_by_norm({"a": np.float32([3 * scale]), "b": np.float32([-4 * scale])}, 2)
    np.testing.assert_allclose([*clipped["a"], *clipped["b"]], [0.6 * norm, -0.8 * norm], rtol=1e-6)


def test_clipping_at_the_ends_of_the_range():
    np.testing.assert_allclose(clip_by_norm({"a": np.array([3e200, -4e200])}, 1)["a"], [0.6, -0.8])
    assert clip_by_norm({"a": np.float32([3, -4])}, np.inf)["a"].tolist() == [3, -4]


def test_a_dont_care_target_costs_nothing_whatever_the_output():
    loss, gradient = squared_error(np.array([1, 2, np.nan]), [3, np.nan, np.nan], weight=[2, 1, 1])
    assert (loss, gradient.tolist()) == (4, [-4, 0, 0])


def test_a_nan_output_is_not_hidden():
    loss, gradient = squared_error(np.array([np.nan]), [1])
    assert np.isnan(loss) and np.isnan(gradient).all()


def test_an_interval_costs_only_outside_it():
    low, high = [0, 0, 0, np.nan, 0], [1, 1, 1, 1, np.inf]
    loss, gradient = interval_error(np.float32([-1, 0.5, 3, -9, 9]), low, high)
    assert (loss, gradient.tolist(), gradient.dtype) == (2.5, [-1, 0, 2, 0, 0], np.float32)


@pytest.mark.parametrize("scale", [1, 1000])
def test_cross_entropy_follows_pytorch(scale, rng):
    logits, labels = scale * rng.normal(size=(6, 3, 4)), rng.integers(-1, 4, (6, 3))
    weight = rng.uniform(size=(6, 1))
    tensor = torch.tensor(logits, requires_grad=True)
    each = torch.nn.functional.cross_entropy(
        tensor.transpose(1, 2), torch.tensor(labels), ignore_index=-1, reduction="none"
    )
    expected = (each * torch.tensor(weight)).sum()
    expected.backward()
    loss, gradient = cross_entropy(logits, labels, weight)
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, tensor.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: squared_error(y, np.ones((3, 3))), r"target has shape \(3, 3\)"),
        (lambda y: squared_error(y, None), "target must hold real numbers, not None"),
        (lambda y: interval_error(y, 1, 0), "lower bound is above"),
        (lambda y: cross_entropy(y, np.ones((3, 3))), "must be integers"),
        (lambda y: cross_entropy(y, np.ones((3, 3), int)), "from 0 to 0"),
        (lambda y: clip_by_norm({"y": y}, 0), "must be positive"),
    ],
)
def test_mistaken_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(np.ones((3, 3, 1)))


def test_training_and_saving_take_each_backends_arrays(backend, rng, tmp_path):
    net = backend.compile("jordan", sizes=SIZES)
    params, x = backend.put(net.init()), backend.put(rng.normal(size=(4, 2, 2)))
    optimiser, losses = Adam(0.1), []
    for _ in range(5):
        outputs, _, pullback = net.vjp(params, {"x": x})
        loss, dy = squared_error(outputs["y"], 0.9)
        params = optimiser.step(params, clip_by_norm(pullback({"y": dy}).params, 1))
        losses.append(loss)
    assert losses[-1] < losses[0] / 2
    save_weights(tmp_path / "w", net, params)
    np.testing.assert_equal(load_weights(tmp_path / "w", net), backend.get(params))


def test_weights_come_back_with_scalars_frozen_ones_and_any_strides(tmp_path):
    net, path = srngen.compile("jordan_plan", backend="numpy"), tmp_path / "w.safetensors"
    params = net.init()
    params |= {"W_h": np.asfortranarray(params["W_h"]), "b_h": params["b_h"][::-1], "mu": np.float32(0.25)}
    save_weights(path, net, params)
    np.testing.assert_equal(load_weights(path, net), params)
    wide = srngen.compile(*describe_weights(path), backend="numpy", dtype="float64")
    assert {value.dtype.name for value in load_weights(path, wide).values()} == {"float64"}


def test_a_file_of_format_version_1_opens():
    """The file stands for those that users hold, so it must never be written again."""
    path = Path(__file__).parents[1] / "data" / "weights_v1.safetensors"
    assert describe_weights(path) == ("jordan", SIZES)
    params = load_weights(path, srngen.compile(*describe_weights(path), backend="numpy"))
    assert {name: value.tolist() for name, value in params.items()} == {
        "W_h": [[1, 2], [3, 4], [5, 6]],
        "U_h": [[7], [8], [9]],
        "b_h": [10, 11, 12],
        "W_y": [[13, 14, 15]],
        "b_y": [0.5],
    }


@pytest.mark.parametrize(
    ("spec", "sizes", "message"),
    [
        ("jordan", SIZES | {"H": 5}, r"H is 3 in the file and 5 here; U_h has shape \(3, 1\), not \(5, 1\)"),
        ("elman", SIZES, "saved from jordan; U_h has shape"),
        ("giles", {}, "W is missing; W_h is not among its weights"),
    ],
)
def test_loading_into_another_network_says_what_differs(net, spec, sizes, message, tmp_path):
    save_weights(tmp_path / "w", net, net.init())
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "w", srngen.compile(spec, sizes, backend="numpy"))


@pytest.mark.parametrize(
    ("metadata", "cut", "message"),
    [
        (None, None, "srngen did not write it"),
        ({"srngen_format": "2"}, None, "format version 2"),
        ({"srngen_format": "1", "spec": "jordan", "sizes": "{"}, None, "damaged"),
        ({"srngen_format": "1", "spec": "jordan"}, None, "damaged"),
        (None, -4, "Cannot read weights"),
        (None, 0, "Cannot read weights"),
    ],
)
def test_foreign_and_damaged_files_are_refused(net, metadata, cut, message, tmp_path):
    (tmp_path / "w").write_bytes(safetensors.numpy.save(net.init(), metadata)[:cut])
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "w", net)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(net, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "w"
    save_weights(path, net, net.init(1))
    with pytest.raises(InputError, match="W_h is missing"):
        save_weights(path, net, {})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save_weights(path, net, net.init(2))
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_equal(load_weights(path, net), net.init(1))
