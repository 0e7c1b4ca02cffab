"""What differs among real GPUs: which one is current, its age, its watchdog, and its arithmetic."""

import numpy as np
import pytest
from sympy import Eq

import srngen
from examples import sunspots
from srngen import Input, InputError, Param, Recurrence, Var, dims, t
from srngen.language import bundled
from tests import conftest
from tests.backends.cuda.test_launches import caller, load_generated
from tests.support.calls import Caller, assert_close
from tests.support.cuda.kernels import KernelError
from tests.support.cuda.rendering import NUMPY, assert_agrees, emulated, sampled

(H,) = dims(H=2)
x, h, w = Input("x", H), Var("h", H), Param("w", H)
LINEAR = Recurrence(Eq(h[t], w * h[t - 1] + x[t]), outputs=[h])


def test_a_call_runs_on_its_arrays_gpu_and_leaves_the_current_one():
    with emulated() as backend:
        run, reference = caller(backend, "narx"), caller(NUMPY, "narx")
        first, second = map(backend.xp.cuda.Device, (0, 1))
        params, inputs = run.init(), run.draw(T=5, B=3)
        masks = {"lengths": np.array([5, 0, 3]), "resets": np.eye(5, 3, dtype=bool)}
        with second:
            given = run.put(params), run.put(inputs)
        outputs, state, pullback = run.net.vjp(*given, **masks)
        grads = pullback(outputs, state).params
        assert {array.device for array in [*outputs.values(), *state.values(), *grads.values()]} == {second}
        assert backend.xp.cuda.Device() is first and not first.launches and not first.built
        *results, pullback = reference.net.vjp(params, inputs, **masks)
        assert_close(run.get(grads), pullback(*results).params, run.tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stray", ["w", "state", "d_outputs", "d_state", "resets"])
def test_an_array_on_another_gpu_is_refused(stray, dtype):
    with emulated() as backend:

        def ones(name, *shape):
            with backend.xp.cuda.Device(int(name == stray)):
                return backend.xp.ones(shape, bool if name == "resets" else dtype)

        net, resets = backend.compile(LINEAR), ones("resets", 4, 3) if stray == "resets" else None
        with pytest.raises(InputError, match="is on GPU 1, and this call runs on GPU 0"):
            given = {"w": ones("w", 2)}, {"x": ones("x", 4, 3, 2)}, {"h": ones("state", 3, 2)}
            pullback = net.vjp(*given, resets=resets)[2]
            pullback({"h": ones("d_outputs", 4, 3, 2)}, {"h": ones("d_state", 3, 2)})


def test_a_generated_module_refuses_one_too_and_the_stand_in_would_notice(tmp_path):
    with emulated() as backend:
        cupy, infer = backend.xp, load_generated(tmp_path, LINEAR)["infer"]
        with cupy.cuda.Device(1):
            params = {"w": cupy.ones(2, "float32")}
        given = params, {"x": cupy.ones((4, 3, 2), "float32")}, {"h": cupy.ones((3, 2), "float32")}, 4, 3
        with pytest.raises(ValueError, match=r"params\['w'\] is on GPU 1"):
            infer(*given)
        infer.__globals__["current_device"] = lambda **groups: 0
        with pytest.raises(KernelError, match=r"GPUs \{0, 1\}"):
            infer(*given)
        with pytest.raises(ValueError, match="different from the current device"):
            params["w"] + 1


@pytest.mark.parametrize(("capability", "usable"), [(61, False), (70, False), (75, True), (120, True)])
def test_an_old_gpu_leaves_the_demo_on_the_cpu_and_the_tests_skipped(capability, usable):
    with emulated(capability=capability) as backend:
        assert sunspots.array_module() is (backend.xp if usable else np)
        assert bool(conftest.why_no_gpu.__wrapped__()) != usable


@pytest.mark.parametrize("watchdog", [False, True])
def test_a_watchdog_bounds_the_steps_of_a_launch(watchdog):
    with emulated(watchdog=watchdog) as backend:
        run, reference = Caller(backend, LINEAR), Caller(NUMPY, LINEAR)
        params, inputs = {"w": np.array([0.5, -0.9])}, run.draw(T=10_000, B=1)
        assert_close(
            run.differentiate(params, inputs), reference.differentiate(params, inputs), run.tolerance
        )
        loops = [name for name in backend.xp.device.launches if name.endswith("loop")]
        assert len(loops) >= 4 if watchdog else len(loops) == 2


def test_a_watchdog_bounds_the_work_of_a_launch_by_the_gpus_size():
    def work(**settings):
        with emulated(**settings):
            return srngen.compile(LINEAR, backend="cuda").backend_for()[0].segment_work

    assert 10 * work(watchdog=True, sms=10) == work(watchdog=True, sms=100) < work(sms=100)


@pytest.mark.parametrize("fused", [False, True])
def test_the_fused_build_rounds_once_and_flushes_denormals(fused):
    def step(dtype, w, h, x):
        given = {"w": np.array(w)}, {"x": np.array([[x]])}
        return Caller(backend, LINEAR, dtype)(*given, state={"h": np.array([h])})["outputs"]["h"][
            0, 0
        ].tolist()

    # The first product needs 25 bits, and the second is below the least normal float32.
    near_one, tiny = 1 + 2**-12, 2**-70
    with emulated(fused=fused) as backend:
        found = step("float32", [near_one, tiny], [near_one, tiny], [-1 - 2**-11, 0])
        assert found == ([2**-24, 0] if fused else [0, 2**-140])
        assert step("float64", [2**-530] * 2, [2**-530] * 2, [0, 0]) == [2**-1060] * 2
    assert np.float32(tiny) * np.float32(tiny) == 2**-140


@pytest.mark.parametrize(("name",), sampled([(name,) for name in bundled()], ("slstm",)))
def test_a_spec_agrees_in_a_gpus_arithmetic(name):
    with emulated(fused=True) as backend:
        assert_agrees(backend, name, dtype="float32", lengths=np.array([5, 0, 3]))
