"""Long sequences: segments, checkpoints, refusals, and Ctrl-C."""

import signal
import tracemalloc

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import InputError, t
from srngen.runtime import budget, runner, segments
from tests.support.calls import assert_close


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("spec", ["lstm", pytest.param("narx", marks=pytest.mark.sweep)])
def test_recomputing_gives_the_same_gradients(backend, spec):
    T, B, found = 60 if backend.emulated else 600, 3, []
    lengths, resets = np.array([T, 0, T - 17]), noise(T, B) > 2
    sizes = {"H": 5}
    # A real GPU keeps partial sums of the weights' gradients for each of its many processors.
    partial_sums = 800_000 if backend.name == "cuda" and not backend.emulated else 0
    for memory_limit in None, 400 * T + 25_000 + partial_sums:
        net = backend.compile(spec, sizes=sizes, dtype="float64", memory_limit=memory_limit)
        params = backend.put(net.init())
        inputs = backend.put({name: noise(T, B, *net.shapes[name]) for name in net.spec.inputs})
        outputs, state, pullback = net.vjp(params, inputs, lengths=lengths, resets=resets)
        for weight in params.values():
            weight[...] = 0
        found.append([backend.get(group) for group in (outputs, state, *pullback(outputs, state))])
    for whole, limited in zip(*found, strict=True):
        for name, array in whole.items():
            assert_close(limited[name], array, 1e-10, name)


@pytest.mark.parametrize(
    ("name", "spec"), [("cpu", "lstm"), ("numpy", "narx"), ("numpy", "dag_rnn"), ("numpy", "jordan_plan")]
)
@pytest.mark.parametrize("lengths", [[3, 40, 0, 17, 2, 31, 5, 5], [1, 2, 3, 4, 5, 6, 7, 20], [0] * 8])
def test_leaving_out_sequences_that_have_ended_changes_nothing(monkeypatch, name, spec, lengths):
    net = srngen.compile(spec, {"H": 5}, name, "float64")
    inputs = {name: noise(40, 8, *net.shapes[name]) for name in net.spec.inputs}
    inputs |= {name: noise(8, *net.shapes[name]) for name in net.spec.statics}
    options = {"lengths": lengths, "resets": noise(40, 8) > 1.5, "steps": 40}
    cotangents = net(net.init(), inputs, steps=40)

    def results():
        outputs, state, pullback = net.vjp(net.init(), inputs, **options)
        return [outputs, state, *net(net.init(), inputs, **options), *pullback(*cotangents)]

    whole, made = results(), []
    for constant, value in {"_SEGMENT_ROWS": 4, "_SEGMENT_WORK": 0, "_COPY_WORK": 0}.items():
        monkeypatch.setattr(budget, constant, value)
    monkeypatch.setattr(runner, "steps_run", lambda *given: made.append(given) or segments.steps_run(*given))
    for expected, found in zip(whole, results(), strict=True):
        for key, array in expected.items():
            assert_close(found[key], array, 1e-10, key)
    assert len(made) == 2


@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_training_stays_within_its_limit(name):
    x, limit, peaks = noise(3000, 8, 8), 3_000_000, []
    for memory_limit in None, limit:
        net = srngen.compile("lstm", backend=name, memory_limit=memory_limit)
        params = net.init()

        def train(x, net=net, params=params):
            outputs, _, pullback = net.vjp(params, {"x": x})
            return outputs["h"].nbytes + pullback(outputs).inputs["x"].nbytes

        train(x[:2])
        returned, most = peak(lambda train=train: train(x))
        peaks.append(most - returned)
    assert peaks[1] < limit < peaks[0] / 4


@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_inference_of_a_matrix_state_peaks_under_twice_its_output(name):
    net = srngen.compile("mlstm", {"N": 2, "D": 32}, name)
    params, x = net.init(), noise(6000, 16, 8)
    net(params, {"x": x[:2]})
    (outputs, _), most = peak(lambda: net(params, {"x": x}))
    assert most < 2 * outputs["h"].nbytes


def test_a_large_cheap_tape_is_recomputed_unless_a_limit_has_room_for_it():
    # The running sum keeps the kernel from replaying this state by itself, so all of it is on the tape.
    key, memory, read = srngen.Input("x", 48), srngen.Var("M", 48, 48), srngen.Var("y", 48)
    written = srngen.cumsum(memory[t - 1], axis=0) / 48 + key[t][:, None] * key[t][None]
    spec = srngen.Recurrence(Eq(memory[t], tanh(written)), Eq(read[t], memory[t] @ key[t]), outputs=[read])
    found, x = [], noise(600, 16, 48) / 4
    for memory_limit in None, 10**9:
        net = srngen.compile(spec, backend="cpu", memory_limit=memory_limit)
        net.vjp(net.init(), {"x": x[:1]})
        (outputs, _, pullback), most = peak(lambda net=net: net.vjp(net.init(), {"x": x}))
        found.append((most, pullback(outputs).inputs["x"]))
    (lean, recomputed), (full, kept) = found
    assert lean < full / 5
    assert np.linalg.norm(recomputed - kept) < 1e-4 * np.linalg.norm(kept)


def test_what_cannot_fit_is_refused_with_its_size():
    net = srngen.compile("hopfield", backend="cpu")
    inputs = {name: noise(1000, *net.shapes[name]) for name in net.spec.statics}
    with pytest.raises(InputError, match=r"need [\d,.]+ GB, and .* is free"):
        net(net.init(), inputs, steps=10**9)
    net = srngen.compile("lstm", backend="cpu", memory_limit=50_000)
    with pytest.raises(InputError, match=r"needs .* of working memory; memory_limit is 50,000 bytes"):
        net.vjp(net.init(), {"x": noise(1000, 8, 8)})


def test_a_signal_is_heard_between_segments():
    net = srngen.compile("lstm", {"H": 256}, "cpu")
    params, inputs = net.init(), {"x": noise(40_000, 8, 8)}
    net(params, {"x": inputs["x"][:2]})
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            net(params, inputs)
    finally:
        signal.signal(signal.SIGALRM, previous)
    (segment,) = [entry.locals["segment"] for entry in caught.traceback if "segment" in entry.locals]
    assert segment.stop < 40_000


@pytest.mark.parametrize("memory_limit", [None, 100_000])
def test_no_span_has_more_steps_than_the_backend_allows(monkeypatch, memory_limit):
    net = srngen.compile("elman", {"H": 5}, "numpy", "float64", memory_limit)
    params, inputs, lengths, run = net.init(), {"x": noise(400, 3, 8)}, [], runner.Runner._run
    expected = srngen.compile("elman", {"H": 5}, "numpy", "float64")(params, inputs)[0]
    monkeypatch.setattr(net.backend_for()[0], "segment_steps", 7)
    monkeypatch.setattr(runner.Runner, "_run", lambda *given: lengths.append(given[4]) or run(*given))
    for call in net, net.vjp:
        np.testing.assert_allclose(call(params, inputs)[0]["y"], expected["y"], rtol=1e-12)
    assert max(lengths) == 7 and sum(lengths) == 800
