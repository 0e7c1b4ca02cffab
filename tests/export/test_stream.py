"""The standalone C for real time computes what a Network does."""

import ctypes
import platform
import random
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import sympy
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, Static, Var, as_tensor, constant, scatter_add, sigmoid, t, take
from srngen.language import bundled
from tests.backends import test_accuracy
from tests.conftest import Backend
from tests.specs.test_specs import odd_sizes, problem, trained
from tests.support import indexing_specs, large_states
from tests.support.calls import Caller, assert_close, assert_same
from tests.support.recurrences import TINY, WIDE, draw_example
from tests.support.streams import PLAIN, Stream, write_stream

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
X86 = platform.machine() == "x86_64"
# The widest vectors of this machine, none, and on x86-64 the two narrower kinds.
BUILDS = [["-march=native" if X86 else "-O1"], PLAIN, *[["-march=haswell"], ["-march=k8"]] * X86]
T, B = 40, 2


def on_numpy(spec, dtype="float32", **options):
    return Caller(Backend("numpy", np), spec, dtype, **options)


def assert_streams(folder, run, params, inputs, builds, tolerance=1e-5, symbols=()):
    """By `load` and as `trained`, in blocks of any length, with two states that take turns."""
    net = run.net
    write_stream(folder, net.spec, net.sizes, params, dtype=net.dtype.name, symbols=symbols)
    expected = run(params, inputs, steps=T, batch=B)["outputs"]
    for flags in builds:
        stream = Stream(folder, *flags)
        found = stream.play(model := stream.load(params), inputs, T, B)
        assert_close(found, expected, tolerance)
        assert_same(stream.play(model, inputs, T, B, blocks=[T]), found)
        assert_close(stream.play(stream.trained, inputs, T, B), expected, tolerance)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.exhaustive] * (x not in ("gru", "s4d"))) for x in bundled()]
)
def test_a_bundled_spec_matches_its_network(tmp_path, name, exhaustive):
    run = on_numpy(name, sizes=odd_sizes(name))
    assert_streams(tmp_path, run, trained(run), problem(run, T, B)[0], BUILDS[: 1 + exhaustive])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "sizes", "dtype"),
    [
        *(("lstm", {"X": 1, "H": H}, "float32") for H in (8, 20, 32, 70)),
        ("gru", {"X": 100, "H": 200}, "float32"),
        *((name, None, "float64") for name in ("lstm", "conv_lstm", "mlstm", "lru", "delay_lif")),
    ],
)
def test_each_width_of_vector(tmp_path, name, sizes, dtype):
    run = on_numpy(name, dtype, sizes=sizes)
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    assert_streams(tmp_path, run, run.init(), problem(run, T, B)[0], BUILDS, tolerance)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", indexing_specs.SPECS)
def test_indices_and_windows(tmp_path, name):
    run = on_numpy(indexing_specs.SPECS[name](), "float64")
    assert_streams(tmp_path, run, *indexing_specs.arguments(run, T, B), BUILDS[:2], 1e-10)


@pytest.mark.exhaustive
def test_a_large_matrix_state(tmp_path):
    run = on_numpy(large_states.linear_attention(heads=3, size=32))
    assert_streams(tmp_path, run, run.init(), run.draw(T, B), BUILDS[:2])


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_random_recurrences(tmp_path, seed):
    drawn = draw_example(random.Random(seed), WIDE if seed % 2 else TINY)
    example = replace(drawn, has_lengths=False, has_symbols=False)
    trial, run = next(example.trials()), on_numpy(example.spec, "float64")
    write_stream(tmp_path, example.spec, weights=trial.params, dtype="float64")
    stream = Stream(tmp_path, *BUILDS[seed // 2 % len(BUILDS)])
    expected = run(trial.params, trial.inputs, steps=trial.steps, batch=trial.batch)["outputs"]
    for model in stream.load(trial.params), stream.trained:
        for name, found in stream.play(model, trial.inputs, trial.steps, trial.batch).items():
            np.testing.assert_allclose(found, expected[name], rtol=1e-7, atol=1e-9)


def test_initial_values_constants_statics_lags_and_symbols(tmp_path):
    x, plan, M = Input("x", 3), Static("plan", 2), Static("M", 5, 5)
    W, P, start = Param("W", 5, 3), Param("P", 5, 2), Param("start", 5, init=0.3)
    h, y, z = Var("h", 5, initial=tanh(P @ plan)), Var("y", 5, initial=sigmoid(start)), Var("z", initial=2)
    fixed = constant(np.arange(25.0).reshape(5, 5) / 50)
    spec = Recurrence(
        Eq(h[t], tanh(W @ x[t] + fixed @ y[t - 1] + M @ h[t - 4] / 4 + z[t - 2] * (P @ plan))),
        Eq(y[t], h[t] * sympy.exp(-start) + h[t - 1] / 2),
        Eq(z[t], -z[t - 1]),
        outputs=[y, z],
    )
    run = on_numpy(spec)
    inputs = run.draw(T, B) | {"x": np.random.default_rng(0).integers(3, size=(T, B))}
    assert_streams(tmp_path, run, run.init(), inputs, BUILDS[:2], symbols=["x"])


def test_an_index_along_an_axis_of_size_1_leaves_no_unused_variable(tmp_path):
    x, i, y, z = Input("x", 1, 3), Input("i", 1), Var("y", 1, 3), Var("z", 1, 3)
    run = on_numpy(
        Recurrence(Eq(y[t], scatter_add(x[t], i[t], 1)), Eq(z[t], take(x[t], i[t])), outputs=[y, z])
    )
    assert_streams(tmp_path, run, {}, run.draw(T, B) | {"i": np.zeros((T, B, 1))}, BUILDS[:1])


def derived_weights(kind, H):
    """A cell whose matrix is computed from the weights."""
    x, h, U, M = Input("x"), Var("h", H), Param("U", H, H), Param("M", H, H)
    masked, last = as_tensor(U * M), h[t - 1]
    new = {
        "masked": lambda: masked @ last,
        "both ways": lambda: masked @ last + masked.T @ tanh(last),
        "merged": lambda: sigmoid(U @ last) * tanh(masked @ last) + sigmoid(M @ last),
        "heads": lambda: srngen.einsum("gnk,k->gn", Param("A", 2, H, H) * Param("B", H), last)[0],
        "read again": lambda: masked @ last + srngen.total(masked) / H,
        "softmax": lambda: as_tensor(srngen.softmax(masked)) @ last,
    }[kind]()
    return Recurrence(Eq(h[t], tanh(new + x[t])), outputs=[h])


@pytest.mark.parametrize(
    ("kind", "H"),
    [
        ("merged", 37),
        ("softmax", 37),
        *(
            pytest.param(kind, H, marks=pytest.mark.exhaustive)
            for kind, H in [
                ("masked", 1),
                ("heads", 19),
                ("masked", 203),
                ("both ways", 37),
                ("merged", 70),
                ("read again", 37),
            ]
        ),
    ],
)
def test_matrices_that_are_computed_from_the_weights(tmp_path, kind, H, exhaustive):
    run = on_numpy(derived_weights(kind, H))
    assert_streams(tmp_path, run, run.init(), run.draw(T, B), BUILDS[: 1 + 2 * exhaustive])


@pytest.mark.parametrize(
    ("kind", "matrices"), [("masked", 1), ("both ways", 2), ("merged", 3), ("read again", 2), ("softmax", 4)]
)
def test_the_stack_of_load_is_small_and_a_mask_takes_no_room(tmp_path, kind, matrices):
    write_stream(tmp_path, derived_weights(kind, 1500))
    header = (tmp_path / "cell_stream.h").read_text()
    assert int(re.search(r"LOAD_STACK_BYTES (\d+)", header)[1]) < 32_000
    assert int(re.search(r"values\[(\d+)\]", header)[1]) < 1.01 * matrices * 1500**2


@pytest.mark.parametrize(
    ("flags", "has_mode"),
    [([], False), pytest.param(["-D_M_X64"], True, marks=pytest.mark.skipif(not X86, reason="needs x86-64"))],
    ids=["no mode", "as MSVC"],
)
def test_other_compilers_take_a_denormal_static_as_zero(tmp_path, flags, has_mode):
    k, x, y, z = Static("k"), Input("x"), Var("y"), Var("z")
    write_stream(
        tmp_path,
        Recurrence(Eq(y[t], k * x[t]), Eq(z[t], sympy.sqrt(x[t] ** -2 * Static("a"))), outputs=[y, z]),
    )
    stream = Stream(tmp_path, *PLAIN, "-U__SSE2__", *flags)
    inputs = {"k": np.float32([1e-40]), "a": [1e-10], "x": [1e15]}
    found = stream.run(model := stream.load({}), stream.reset(model, {}), inputs, 1)
    assert found["y"] == 0 and inputs["k"] / 2 > 0
    # Only the processor's mode reaches a denormal on the way.
    assert not X86 or (found["z"] == 0) == has_mode


@pytest.fixture(scope="module", params=[0, 1], ids=["vectors", "plain"])
def decay(request, tmp_path_factory):
    """The state halves at each step. One output reads the input after the other has been written."""
    x, h, y, s = Input("x", 3), Var("h", 3), Var("y", 3), Var("s", 3)
    equations = Eq(h[t], h[t - 1] / 2 + x[t]), Eq(y[t], h[t - 1] * 2**40), Eq(s[t], srngen.total(y[t]) + x[t])
    write_stream(folder := tmp_path_factory.mktemp("decay"), Recurrence(*equations, outputs=[y, s]))
    # Without this macro, the code is that for a compiler which cannot set the processor's mode.
    stream = Stream(folder, *BUILDS[request.param], *["-U__SSE2__"] * request.param)
    return stream, stream.load({})


def test_no_denormal_stays_in_the_state_and_the_callers_mode_is_restored(decay):
    stream, model = decay
    x = np.zeros((200, 3), np.float32)
    x[0, 0], x[:, 1] = 1, 1e-40
    y = stream.run(model, stream.reset(model, {}), {"x": x}, len(x))["y"]
    assert y[127, 0] == 2.0 ** (40 - 126) and not y[128:].any() and not y[:, 1].any()
    assert x[0, 1] / 2 > 0


def test_an_output_may_overwrite_an_input(decay):
    stream, model = decay
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    expected = stream.run(model, stream.reset(model, {}), {"x": x}, 4)
    outputs = {"y": x, "s": np.empty_like(x)}
    stream.call("run", model, stream.reset(model, {}), ctypes.c_long(4), inputs={"x": x}, outputs=outputs)
    assert_same(outputs, expected)


def test_a_copy_of_a_state_goes_on_as_the_original_does(decay):
    stream, model = decay
    state, x = stream.reset(model, {}), {"x": np.ones((4, 3))}
    stream.run(model, state, x, 4)
    twin = type(state)(stream.state_size, offset=4)
    twin.bytes[:] = state.bytes
    assert_same(stream.run(model, twin, x, 4), stream.run(model, state, x, 4))


@pytest.mark.parametrize(
    "build", [0, pytest.param(1, marks=pytest.mark.exhaustive)], ids=["vectors", "plain"]
)
def test_functions_keep_their_accuracy_at_all_magnitudes(tmp_path, build, exhaustive):
    """Those that have other code in real time, and with --exhaustive all."""
    names = list(test_accuracy.FUNCTIONS) if exhaustive else ["tanh", "sigmoid", "sin"]
    count, inputs, equations = 200 if exhaustive else 30, {}, []
    rows = {x: test_accuracy.points("float32", len(test_accuracy.FUNCTIONS[x]) - 1, count) for x in names}
    steps = max(map(len, rows.values()))
    for number, name in enumerate(names):
        given = {f"x{number}_{k}": np.resize(column, steps) for k, column in enumerate(rows[name].T)}
        equations.append(Eq(Var(f"y{number}")[t], test_accuracy.spelled(name)(*(Input(x)[t] for x in given))))
        inputs |= given
    write_stream(tmp_path, Recurrence(*equations, outputs=[Var(f"y{n}") for n in range(len(names))]))
    stream = Stream(tmp_path, *BUILDS[build])
    found = stream.run(model := stream.load({}), stream.reset(model, {}), inputs, steps)
    with np.errstate(all="ignore"):
        for number, name in enumerate(names):
            values = [found[f"y{number}"][: len(rows[name])].astype(float)]
            assert not list(test_accuracy.faults(name, "float32", count, values))


@pytest.mark.parametrize("build", [0, 1], ids=["vectors", "plain"])
def test_tanh_and_sigmoid_stay_in_their_ranges_and_keep_nan(tmp_path, build):
    x, y, s = Input("x", 64), Var("y", 64), Var("s", 64)
    write_stream(tmp_path, Recurrence(Eq(y[t], tanh(x[t])), Eq(s[t], sigmoid(2 * x[t])), outputs=[y, s]))
    stream = Stream(tmp_path, *BUILDS[build], "-O2")
    # Every float32 from 4 to 16, where they saturate.
    values = np.arange(*np.float32([4, 16]).view(np.int32), dtype=np.int32).view(np.float32)
    values[0] = np.nan
    found = stream.run(model := stream.load({}), stream.reset(model, {}), {"x": values}, len(values) // 64)
    for each in found.values():
        assert np.isnan(each.flat[0]) and each.ravel()[1:].max() == each.flat[-1] == 1
