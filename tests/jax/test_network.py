"""`srngen.jax.compile`: its arguments, its precision, its errors and its devices."""

import contextlib
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sympy import Eq

import srngen
import srngen.jax
from srngen import InputError, t
from srngen.jax import callbacks
from tests.support.calls import assert_close
from tests.support.command import python
from tests.support.cuda.emulation import emulated_cupy
from tests.support.large_states import volatility

SIZES = {"X": 3, "H": 4}
x = np.random.default_rng(0).normal(size=(5, 2, 3))


def gru(**options):
    return srngen.jax.compile("gru", SIZES, **{"backend": "numpy", "dtype": "float64"} | options)


def assert_as_direct(inputs, batch=None, **options):
    """Values and gradients are those of a direct call, eagerly and under jit."""
    net, direct = (
        gru(**options),
        srngen.compile("gru", SIZES, "numpy", "float64", per_sequence=options.get("per_sequence", ())),
    )
    outputs, state, pullback = direct.vjp(params := direct.init(1, batch), inputs)
    assert_close(jax.device_get(net.init(1, batch)), params, 0)

    def run(params):
        results, back = jax.vjp(lambda params: net(params, inputs), params)
        return {"outputs": results[0], "state": results[1], "gradients": back(results)[0]}

    expected = {"outputs": outputs, "state": state, "gradients": pullback(outputs, state).params}
    assert_close(jax.device_get(jax.jit(run)(params)), expected, 1e-10)
    assert_close(jax.device_get(run(params)), expected, 1e-10)


def test_it_equals_a_direct_call(backend):
    assert_as_direct({"x": x}, backend=backend.name)


def test_symbols_and_parameters_for_each_sequence():
    assert_as_direct({"x": x.argmax(-1)}, batch=2, per_sequence=["W_hh"])


def test_vmap_of_a_network_with_parameters_for_each_sequence():
    net = gru(per_sequence=["W_hh"])
    params, xs = net.init(batch=2), np.stack([x, -x, 2 * x])
    gradient = jax.grad(lambda params, x: net(params, {"x": x})[0]["h"].sum())
    expected = jax.tree.map(lambda *rows: np.stack(rows), *(gradient(params, each) for each in xs))
    assert_close(jax.device_get(jax.vmap(gradient, (None, 0))(params, xs)), expected, 1e-10)


def test_a_call_whose_tape_does_not_fit_keeps_none():
    long = np.tile(x, (200, 1, 1))
    assert_as_direct({"x": long}, backend="cpu", memory_limit=100_000)
    net = gru(backend="cpu", memory_limit=100_000)
    kept = jax.tree.leaves(jax.vjp(lambda params: net(params, {"x": long}), net.init())[1])
    assert max(each.nbytes for each in kept) <= long.nbytes


@pytest.mark.parametrize("shape", [(0, 2, 3), (5, 0, 3)])
def test_an_empty_call(shape):
    net = gru(backend="cpu")
    gradients = jax.grad(lambda params: net(params, {"x": np.zeros(shape)})[1]["h"].sum())(net.init())
    assert not any(each.any() for each in gradients.values())


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 5e-2)])
def test_results_have_the_arrays_precision(dtype, tolerance):
    net = gru()
    given = net.init(), {"x": x}
    found, _ = net(*jax.tree.map(lambda array: jnp.asarray(array, dtype), given))
    assert found["h"].dtype == dtype
    assert_close(np.asarray(found["h"], float), np.asarray(net(*given)[0]["h"]), tolerance)


def test_no_outputs_no_inputs_and_frozen_parameters():
    net = srngen.jax.compile("jordan_plan", backend="numpy", outputs=[])
    outputs, state = net(net.init(jax.random.key(0)), {"plan": jnp.eye(4, dtype="float32")}, steps=3)
    assert not outputs and {len(each) for each in state.values()} == {4}
    net = srngen.jax.compile("esn", {"X": 3, "H": 4}, backend="numpy")
    gradients = jax.grad(lambda params: net(params, {"u": x})[0]["y"].sum())(net.init())
    assert {name for name, each in gradients.items() if each.any()} == {"W_out", "b_out"}


def test_resets_and_indices_have_no_gradient():
    net = gru()
    by_resets = jax.grad(lambda resets: net(net.init(), {"x": x}, resets=resets)[0]["h"].sum())
    assert not by_resets(np.eye(5, 2)).any()

    table, index, h = srngen.Param("table", 4), srngen.Input("index", 2), srngen.Var("h", 2)
    equation = Eq(h[t], h[t - 1] * srngen.take(table, index[t]) + 1)
    net = srngen.jax.compile(srngen.Recurrence(equation, outputs=[h]), backend="numpy")

    def total(table, index):
        return net({"table": table}, {"index": index})[1]["h"].sum()

    # After three steps h is 1 + c + bc, for the second and third entries b and c that it takes.
    indices, expected = np.arange(3).repeat(2).reshape(3, 1, 2), np.zeros((4, 4))
    expected[1, 2] = expected[2, 1] = 2
    assert np.array_equal(jax.hessian(total)(np.ones(4), indices), expected)
    assert not jax.grad(total, 1)(np.ones(4), 1.0 * indices).any()


def test_a_wrong_shape_is_refused_while_tracing():
    net = gru()
    traced = partial(jax.eval_shape, net, net.init())
    with pytest.raises(InputError, match=r"inputs\['x'\] has shape \(5, 2, 2\); it needs \(T, B, 3\)"):
        traced({"x": x[..., :2]})
    with pytest.raises(InputError, match=r"lengths has shape \(3,\)"):
        traced({"x": x}, None, np.arange(3))
    with pytest.raises(InputError, match="lengths must be integers"):
        traced({"x": x}, None, np.ones(2))
    with pytest.raises(InputError, match="state has the unknown name 'c'"):
        traced({"x": x}, {"c": x[0]})
    with pytest.raises(InputError, match="seed cannot be traced"):
        jax.jit(net.init)(0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"x": x}, None, np.array([9, 1])), r"lengths\[0\] is 9"),
        (({"x": np.full((5, 2), 3)},), "has the symbol 3"),
    ],
)
def test_a_wrong_value_is_refused_before_any_kernel_runs(arguments, message):
    net = gru(backend="cpu")
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        jax.block_until_ready(jax.jit(net)(net.init(), *arguments))


def test_buffers_on_a_gpu_go_to_the_cuda_backend_in_xlas_stream(monkeypatch):
    """XLA's buffers on the processor stand for those on the second GPU, and the kernels are emulated."""
    streams, on_device = set(), callbacks.on_device

    def pretending(_, groups):
        def buffer(real):
            return SimpleNamespace(__dlpack_device__=lambda: (2, 1), host=np.asarray(real))

        return on_device(SimpleNamespace(stream=77), jax.tree.map(buffer, groups))

    def from_external(stream):
        streams.add(stream.__cuda_stream__())
        return contextlib.nullcontext()

    with emulated_cupy() as cupy:
        second, asarray = cupy.cuda.Device(1), cupy.asarray
        cupy.cuda.Stream = SimpleNamespace(from_external=from_external)
        cupy.asarray = lambda x, **options: (
            cupy.ndarray(x.host, second) if isinstance(x, SimpleNamespace) else asarray(x, **options)
        )
        monkeypatch.setattr(callbacks, "on_device", pretending)
        assert_as_direct({"x": x}, backend="auto")
    assert streams == {(0, 77)} and any("backward" in name for name in second.launches)
    assert not cupy.device.launches and not second.copies_to_host


def test_jax_is_optional():
    code = "import sys; sys.modules['jax'] = None\n"
    code += "try: import srngen.jax\nexcept ImportError as error: print(error)"
    assert "srngen.jax needs JAX" in python("-c", code).stdout


def test_the_tape_has_room_for_a_vector_that_is_partly_occupied():
    net, direct = (
        srngen.jax.compile(volatility(), backend="cpu"),
        srngen.compile(volatility(), backend="numpy"),
    )
    params, inputs = direct.init(), {"r": np.ones((3000, 5), np.float32), "floor": np.ones(5, np.float32)}
    found = jax.jit(jax.grad(lambda params: net(params, inputs)[0]["loss"].sum()))(params)
    expected = direct.vjp(params, inputs)[2]({"loss": np.ones((3000, 5))}).params
    assert_close(jax.device_get(found), expected, 1e-3)
