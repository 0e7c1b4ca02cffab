"""The host's side of a call: what it launches, compiles and copies."""

import runpy

import numpy as np
import pytest
from sympy import Eq

import srngen
from srngen import Input, Param, Recurrence, Var, dims, t
from tests.support.calls import Caller, assert_close, assert_same
from tests.support.cuda.rendering import NUMPY, ODD, emulated, render, sizes_for, write_files


def caller(backend, name, **options):
    return Caller(backend, name, "float32", sizes=sizes_for(name, ODD), **options)


@pytest.mark.parametrize("name", ["elman", "lstm", "gru", "jordan", "giles", "slstm", "cornn"])
def test_a_gradient_takes_eight_launches_and_never_waits(name):
    with emulated() as backend:
        run, device = caller(backend, name), backend.xp.device
        params, inputs = run.put(run.init()), run.put(run.draw(T=20, B=4))
        inputs = {name: x.astype("float32") for name, x in inputs.items()}
        outputs, state, _ = run.net.vjp(params, inputs)
        device.launches.clear()
        run.net.vjp(params, inputs, state)[2](outputs, state)
        # The pullback keeps the one Input.
        assert device.launches.count("copy") == 1 and len(device.launches) - 1 <= 8, device.launches
        assert device.copies_to_host == 0


@pytest.mark.parametrize("strategy", ["resident", "stepwise"])
@pytest.mark.parametrize("name", ["lstm", "narx"])
def test_no_launch_fills_a_state_that_is_left_out(name, strategy):
    with emulated() as backend:
        run, reference = caller(backend, name, strategy=strategy), caller(NUMPY, name)
        params, inputs = run.init(), run.draw(T=4, B=3)
        (found, pullback), (expected, reference_pullback) = (x.vjp(params, inputs) for x in (run, reference))
        assert_close(found, expected, run.tolerance)
        assert_close(pullback(expected["outputs"]), reference_pullback(expected["outputs"]), run.tolerance)
        assert not {"zeros", "full", "repeat"} & {*backend.xp.device.launches}


def test_a_new_length_compiles_nothing_and_a_new_batch_one_of_five_variants():
    with emulated() as backend:
        run, device = caller(backend, "indrnn"), backend.xp.device
        for steps in (1, 2, 17, 64):
            run(run.init(), run.draw(steps, B=2))
        assert device.compilations == 1
        for batch in range(1, 1200, 67):
            run(run.init(), run.draw(1, batch))
        assert 1 < device.compilations <= 5


@pytest.mark.parametrize("strategy", ["resident", "grid"])
def test_sums_over_many_splits_repeat_to_the_bit(strategy):
    with emulated() as backend:
        run, reference = caller(backend, "lstm", strategy=strategy), caller(NUMPY, "lstm")
        params, inputs = run.init(), run.draw(T=40, B=5)
        found = run.differentiate(params, inputs)
        assert_close(found, reference.differentiate(params, inputs), run.tolerance)
        assert_same(run.differentiate(params, inputs), found)
    assert "atomic" not in render("lstm", strategy=strategy)[1]


def load_generated(folder, spec, **options):
    return runpy.run_path(write_files(folder, spec, **options)[0])


@pytest.mark.parametrize("strategy", ["resident", "stepwise"])
def test_offsets_past_32_bits(tmp_path, strategy):
    """Of a call with 2**33 elements in an array, the last units of the last sequence."""
    steps, batch, (H,) = 4, 2**21, dims(H=2**10)
    x, h, w = Input("x", H), Var("h", H), Param("w", H)
    spec = Recurrence(Eq(h[t], w * h[t - 1] + x[t]), outputs=[h])
    with emulated(sms=2**19, sampled=True) as backend:
        cupy, module = backend.xp, load_generated(tmp_path, spec, strategy=strategy)
        ones, zeros = cupy.empty((steps, batch, 2**10), "float32"), cupy.empty((batch, 2**10), "float32")
        ones[:, -1] = 1
        params = {"w": cupy.full(2**10, 2, "float32")}
        outputs, state, tape = module["forward"](params, {"x": ones}, {"h": zeros}, steps, batch)
        assert outputs["h"][:, -1, -1].tolist() == [1, 3, 7, 15]
        assert state["h"][-1, -1].item() == 15
        assert tape.size > 2**33


def test_a_change_to_a_header_reaches_the_text_that_cupy_keys_its_cache_on(tmp_path):
    with emulated():
        module = load_generated(tmp_path, "elman")
    assert module["read_source"]() == render("elman")[1]
    (tmp_path / "srngen_weights.cuh").write_text("// Tuned by hand.", encoding="utf-8")
    assert "// Tuned by hand." in module["read_source"]()


def test_kernels_for_a_larger_gpu_say_so(tmp_path):
    with emulated(sms=4), pytest.raises(RuntimeError, match="SMs, and this GPU has 4"):
        module = load_generated(tmp_path, srngen.load("elman"), H=1024)
        module["infer"]({}, {}, {}, 1, np.int64(1))


def test_an_rtrl_gradient_waits_once_for_all_the_weights():
    with emulated() as backend:
        run, device = caller(backend, "elman"), backend.xp.device
        online = run.net.rtrl(batch=4)
        online.advance(run.put(run.init()), run.put(run.draw(T=2, B=4)))
        device.copies_to_host = 0
        online.gradient({}, online.state)
        assert len(run.net.sensitivities) > 1 and device.copies_to_host == 1
