"""Calls and RTRL on CuPy's arrays."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

import srngen
from srngen.backends.cuda import CudaBackend, library
from tests.conftest import Backend
from tests.support.calls import Caller, assert_close, cotangents
from tests.support.cuda.driver import MEMORY, PINNED
from tests.support.cuda.rendering import NUMPY

CUDA = Backend("cuda", cupy)
SIZES = {"X": 5, "H": 11}


def elman(backend=CUDA, **options):
    return Caller(backend, "elman", "float32", sizes=SIZES, **options)


def arguments(run, T=5, B=3):
    """In the network's dtype, since a conversion on the GPU would be a kernel of CuPy's."""
    return run.init(), {name: x.astype(run.net.dtype) for name, x in run.draw(T, B).items()}


def assert_agrees(driver, run):
    driver.emulating = True
    reference = elman(NUMPY)
    expected, expected_gradients = reference.vjp(*arguments(reference))
    found, gradients = run.vjp(*arguments(run))
    given = [{name: x.astype("float32") for name, x in each.items()} for each in cotangents(**expected)]
    assert_close(found | gradients(*given), expected | expected_gradients(*given), run.tolerance)


def names(driver):
    return [launch.name for launch in driver.launches]


@pytest.mark.parametrize("strategy", ["resident", "grid"])
def test_a_loop_compiles_and_runs(driver, strategy):
    driver.compiling.add("srngen")
    assert_agrees(driver, elman(strategy=strategy))
    loops = [launch.cooperative for launch in driver.launches if launch.name.endswith("loop")]
    assert loops == [strategy == "grid"] * 2


def test_stepwise_products_go_to_cublas(driver, monkeypatch):
    monkeypatch.setattr(library, "_LARGEST_FUSED", 0)
    assert_agrees(driver, elman(strategy="stepwise"))
    assert names(driver).count("gemm") >= 5


def test_a_call_keeps_to_the_current_stream_and_never_waits(driver):
    run = elman(strategy="resident")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        outputs, state, pullback = run.net.vjp(*map(run.put, arguments(run)))
        pullback(outputs, state)
    assert {launch.stream for launch in driver.launches} == {stream.ptr}
    assert driver.waits == 0


@pytest.mark.parametrize("put", [np.asarray, cupy.asarray])
def test_lengths_resets_and_symbols(driver, put):
    net = srngen.compile("narx", backend="cuda")
    (name,), (output,) = net.spec.inputs, net.interface.outputs
    masks = {"lengths": put([5, 0, 3]), "resets": put(np.eye(5, 3, dtype=bool))}
    outputs, state, pullback = net.vjp(CUDA.put(net.init()), {name: put(np.zeros((5, 3), int))}, **masks)
    grads = pullback(outputs, state)
    assert outputs[output].shape == (5, 3, *net.shapes[output])
    assert {x: (type(d), d.shape) for x, d in grads.params.items()} == {
        x: (cupy.ndarray, net.shapes[x]) for x in net.spec.params
    }
    assert any(name.startswith("narx_backward") for name in names(driver))


def test_pinned_arrays_are_read_before_the_call_returns(driver):
    run = elman()
    params, inputs = arguments(run)
    masks = {"lengths": np.array([5, 0, 3]), "resets": np.zeros((5, 3), bool)}
    pinned = [*params.values(), *inputs.values(), *masks.values()]
    for array in pinned:
        driver.adopt(array.ctypes.data, array.nbytes, PINNED, array)
    # With a state on the GPU the results stay there, and nothing waits for the stream.
    run.net(params, inputs, {"h": cupy.zeros((3, SIZES["H"]), "float32")}, **masks)
    assert len(driver.copied_from) >= len(pinned)
    assert not {array.ctypes.data for array in pinned}.intersection(driver.copied_from)


def test_a_second_gpu_gets_its_own_plan(driver):
    run = elman(strategy="resident")
    with cupy.cuda.Device(1):
        assert_agrees(driver, run)
        params, inputs = map(run.put, arguments(run))
    outputs, _ = run.net(params, inputs)
    assert (outputs["y"].device.id, cupy.cuda.Device().id) == (1, 0)
    built = [
        driver.functions[handle] for handle in driver.shared_bytes if driver.functions[handle].device == 1
    ]
    assert built and all("sm_75" in function.source for function in built)
    assert {launch.device for launch in driver.launches} == {1}


def test_an_array_of_another_gpu_is_refused(driver):
    run = elman(strategy="resident")
    params, inputs = map(run.put, arguments(run))
    with cupy.cuda.Device(1):
        stray = {"b_h": cupy.zeros(SIZES["H"], "float32")}
    with pytest.raises(srngen.InputError, match=r"params\['b_h'\] is on GPU 1, and this call runs on GPU 0"):
        run.net(params | stray, inputs)
    assert not [name for name in names(driver) if name.startswith("elman_infer")]


def test_a_new_thread_can_be_the_first_to_need_a_kernel():
    run = elman(strategy="resident")
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        cupy.empty(1 << 24)
        given = [*map(run.put, arguments(run))]
        outputs, state, pullback = run.net.vjp(*given)
        pullback(outputs, state)
        # The pool has room and the module is loaded, so nothing but the lookup of a kernel needs a context.
        outputs, state, pullback = elman(strategy="resident").net.vjp(*given)

    def pull_back():
        with cupy.cuda.using_allocator(pool.malloc):
            return pullback(outputs, state)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(pull_back).result().params.keys() == run.init().keys()


@pytest.mark.parametrize("pool", [cupy.get_default_memory_pool(), cupy.cuda.MemoryPool()])
def test_a_pools_limit_bounds_the_free_memory(request, pool):
    backend = CudaBackend.on_device(1)
    with cupy.cuda.using_allocator(pool.malloc), backend.activate():
        assert backend.free_memory() == MEMORY + pool.free_bytes()
        pool.set_limit(100 << 20)
        held = cupy.empty(30 << 20, np.uint8)
        assert backend.free_memory() == (100 << 20) - held.nbytes
        run = elman()
        with pytest.raises(MemoryError, match="is free"):
            run.net(run.put(run.init()), {"x": cupy.empty((2500, 1000, SIZES["X"]), "float32")})
        pool.set_limit(0)


@pytest.mark.parametrize("device", [0, 1])
def test_rtrl(driver, device):
    net = srngen.compile("elman", SIZES)
    with cupy.cuda.Device(device):
        params, x = CUDA.put(net.init()), cupy.zeros((3, 2, SIZES["X"]), "float32")
    learner = net.rtrl(batch=2)
    learner.advance(params, {"x": x})
    outputs = learner.advance(params, {"x": x}, lengths=[3, 1], resets=np.eye(3, 2, dtype=bool))
    grads = learner.gradient({"y": outputs["y"][-1]})
    assert {x: (d.shape, d.device.id) for x, d in grads.items()} == {
        x: (p.shape, device) for x, p in params.items()
    }
    assert {launch.device for launch in driver.launches} == {device}
