"""Where the standalone C for real time builds and runs, and what it needs there."""

import importlib.util
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from sympy import Eq, erf, sin, sinh, sqrt, tanh

import srngen
from srngen import Input, Param, Recurrence, Static, Var, as_tensor, constant, layer_norm, sigmoid, split, t
from srngen.backends.cpu import TARGETS, CpuBackend
from srngen.export import Build
from srngen.export.stream import stream_files
from srngen.language import bundled
from tests.backends.test_names import AWKWARD, cell
from tests.specs.test_specs import odd_sizes
from tests.support import indexing_specs
from tests.support.calls import assert_close
from tests.support.streams import PLAIN, STRICT, ZIG, Stream, write_stream

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs C and C++ compilers")
needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the ziglang wheel")
wide = pytest.mark.exhaustive
STEPS = 30
UNDEFINED = ["-fsanitize=undefined", "-fsanitize-trap=undefined"]
TARGET_FLAGS = {
    "x86-64": "-target x86_64-linux-gnu -mcpu=haswell",
    "arm64": "-target aarch64-macos",
    "cortex-m4": "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
    "windows": "-target x86_64-windows-gnu -mcpu=baseline",
    "wasm": "-target wasm32-freestanding -msimd128",
}
MORE_FLAGS = {
    "avx512": "-target x86_64-linux-gnu -mcpu=znver4",
    "arm64-linux": "-target aarch64-linux-gnu",
    "arm64-windows": "-target aarch64-windows-gnu",
    "cortex-m0": "-target thumb-freestanding-eabi -mcpu=cortex_m0",
    "cortex-m7": "-target thumb-freestanding-eabihf -mcpu=cortex_m7+fp_armv8d16",
    "wasi": "-target wasm32-wasi",
}


def gated():
    """A product in slices, a sum, a long lag and several functions."""
    x, h, y = Input("x", 2), Var("h", 6, initial=Param("start", 6, init=0.5)), Var("y")
    gate, new = split(Param("W", 12, 2) @ x[t] + Param("U", 12, 6) @ h[t - 1], 2)
    return Recurrence(
        Eq(h[t], sigmoid(gate) * h[t - 3] + tanh(layer_norm(new))),
        Eq(y[t], sin(Param("v", 6) @ h[t]) + sqrt(1 + x[t][0] ** 2)),
        outputs=[y],
    )


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """The folder, and the weights, inputs and outputs of a Network."""
    net = srngen.compile(gated(), backend="numpy")
    params, x = net.init(seed=0), np.random.default_rng(0).normal(size=(STEPS, 1, 2)).astype("float32")
    write_stream(folder := tmp_path_factory.mktemp("gated"), net.spec, weights=params)
    return folder, params, {"x": x}, net(params, {"x": x})[0]


def build(folder, *command):
    subprocess.run(command, cwd=folder, check=True)


@needs_zig
@pytest.mark.parametrize("language", ["c", pytest.param("c++", marks=wide)])
@pytest.mark.parametrize("target", [*TARGET_FLAGS, *(pytest.param(x, marks=wide) for x in MORE_FLAGS)])
def test_clang_builds_it_for(case, tmp_path, target, language):
    flags = [*(TARGET_FLAGS | MORE_FLAGS)[target].split(), "-O1", *STRICT, "-x", language]
    build(case[0], *ZIG, "cc", *flags, "-c", "cell_stream.c", "-o", tmp_path / "cell.o")
    assert b"cell_run" in (tmp_path / "cell.o").read_bytes()


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        pytest.param(["cc"], PLAIN, id="c99"),
        pytest.param(["c++"], ["-std=c++11", "-pedantic", "-march=native"], id="c++"),
        pytest.param(["cc"], ["-O2", "-ffast-math", "-nostartfiles"], id="fast-math"),
        pytest.param(["cc"], ["-O0", "-march=native"], id="unoptimised", marks=wide),
        pytest.param(["c++"], ["-DSRNGEN_PLAIN_C"], id="plain-c++", marks=wide),
        pytest.param([*ZIG, "cc"], ["-march=native"], id="clang", marks=[wide, needs_zig]),
        pytest.param([*ZIG, "cc"], [*PLAIN, *UNDEFINED], id="clang-checked", marks=[wide, needs_zig]),
        pytest.param(
            ["tcc"], [], id="tcc", marks=pytest.mark.skipif(not shutil.which("tcc"), reason="needs tcc")
        ),
    ],
)
def test_it_runs_as_built_by(case, compiler, flags):
    folder, params, inputs, expected = case
    stream = Stream(folder, *flags, compiler=compiler)
    for model in stream.load(params), stream.trained:
        assert_close(stream.play(model, inputs, STEPS, 1), expected, 1e-5)


def test_the_plain_build_has_no_extension(case):
    text = subprocess.check_output(["cc", "-E", "-U__GNUC__", "cell_stream.c"], cwd=case[0], text=True)
    ours = "".join(re.findall(r'^# \d+ "(?:cell|srngen)[^\n]*\n(.*?)(?=^# \d|\Z)', text, re.M | re.S))
    assert "cell_run" in ours and not re.search(r"__\w+|#pragma", ours)


PLAYER = f"""
#include "cell_stream.h"
float x[{STEPS} * 2], y[{STEPS}];
__attribute__((export_name("input"))) float *input(void) {{ return x; }}
__attribute__((export_name("play"))) float *play(void) {{
    cell_state state;
    cell_reset(&cell_trained, &state, 0);
    for (int t = 0; t < {STEPS}; t += 10)
        cell_run(&cell_trained, &state, &(cell_inputs){{x + 2 * t}}, &(cell_outputs){{y + t}}, 10);
    return y;
}}
"""
# The module is given no imports at all.
HOST = f"""
const module = new WebAssembly.Module(require("fs").readFileSync("cell.wasm"));
const {{ memory, input, play }} = new WebAssembly.Instance(module).exports;
new Float32Array(memory.buffer, input()).set(JSON.parse(process.argv[1]));
console.log(JSON.stringify([...new Float32Array(memory.buffer, play(), {STEPS})]));
"""


@needs_zig
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize("vectors", ["-msimd128", pytest.param("-mno-simd128", marks=wide)])
def test_the_webassembly_build_runs(case, vectors):
    folder, _, inputs, expected = case
    (folder / "player.c").write_text(PLAYER)
    flags = ["-target", "wasm32-freestanding", vectors, "-mbulk-memory", "-O2", "-nostdlib", "-Wl,--no-entry"]
    build(folder, *ZIG, "cc", *flags, "player.c", "cell_stream.c", "-o", "cell.wasm")
    printed = subprocess.check_output(
        ["node", "-e", HOST, json.dumps(inputs["x"].ravel().tolist())], cwd=folder
    )
    assert_close(np.array(json.loads(printed)), expected["y"][:, 0], 1e-5)


# A program with no library, for Linux's system calls under an emulator.
BARE = """
#include <stddef.h>
void *memcpy(char *to, const volatile char *from, size_t n) { while (n--) to[n] = from[n]; return to; }
void *memset(volatile char *to, int value, size_t n) { while (n--) to[n] = value; return (void *)to; }
#ifdef __aarch64__
#define REGISTER(n) __asm__("x" #n)
#define NUMBER __asm__("x8")
enum { READ = 63, WRITE = 64, EXIT = 93 };
#else
#define REGISTER(n) __asm__("r" #n)
#define NUMBER __asm__("r7")
enum { READ = 3, WRITE = 4, EXIT = 1 };
void __aeabi_memclr4(char *to, size_t n) { memset(to, 0, n); }
#endif
static void call(long number, long file, void *data, long size) {
    register long a REGISTER(0) = file, b REGISTER(1) = (long)data, c REGISTER(2) = size, n NUMBER = number;
    __asm__ volatile("svc 0" : "+r"(a) : "r"(b), "r"(c), "r"(n) : "memory");
}
void _start(void) { call(READ, 0, x, sizeof x), call(WRITE, 1, play(), sizeof y), call(EXIT, 0, 0, 0); }
"""


@wide
@needs_zig
@pytest.mark.skipif(not shutil.which("qemu-arm"), reason="needs QEMU's user mode")
@pytest.mark.parametrize(
    ("flags", "emulator"),
    [
        ("-target aarch64-freestanding", "qemu-aarch64"),
        (TARGET_FLAGS["cortex-m4"], "qemu-arm -cpu max"),
    ],
)
def test_the_arm_builds_run(case, flags, emulator):
    folder, _, inputs, expected = case
    (folder / "bare.c").write_text(PLAYER + BARE)
    options = [*flags.split(), "-O2", "-w", "-fno-math-errno", "-fomit-frame-pointer", "-nostdlib"]
    build(folder, *ZIG, "cc", *options, "bare.c", "cell_stream.c", "-o", "bare")
    written = subprocess.check_output([*emulator.split(), "bare"], input=inputs["x"].tobytes(), cwd=folder)
    assert_close(np.frombuffer(written, np.float32), expected["y"][:, 0], 1e-5)


def needs_of(folder, *command):
    """The symbols of the object by their kinds, and the sum of its functions' frames."""
    build(folder, *command, "-fno-stack-protector", "-fstack-usage", "-c", "cell_stream.c")
    listed = subprocess.check_output(["nm", "cell_stream.o"], cwd=folder, text=True)
    frames = [line.split("\t") for line in (folder / "cell_stream.su").read_text().splitlines()]
    assert all(kind in ("static", "dynamic,bounded") for *_, kind in frames)
    return [line.split()[-2:] for line in listed.splitlines()], {
        x.split(":")[-1]: int(n) for x, n, _ in frames
    }


def assert_real_time(folder, *flags):
    symbols, frames = needs_of(folder, "cc", *flags)
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy", "memset"}
    assert not [name for kind, name in symbols if kind in "bBdDcC"]
    bounds = dict(re.findall(r"CELL_(\w+)_BYTES (\d+)", (folder / "cell_stream.h").read_text()))
    # Unoptimised, every small function is a call, and they nest about six deep.
    own = {x: frames.pop(x, 0) for x in ("cell_load", "cell_reset", "cell_run", "take_steps")}
    callees = sum(sorted(frames.values())[-6:])
    assert max(own["cell_reset"], own["cell_run"] + own["take_steps"]) + callees <= int(bounds["STACK"])
    assert own["cell_load"] + callees <= int(bounds["LOAD_STACK"])


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_it_calls_nothing_has_no_globals_and_keeps_to_its_stack(case, level):
    assert_real_time(case[0], level, "-march=native")


@wide
@pytest.mark.parametrize("name", bundled())
def test_so_does_every_bundled_spec(tmp_path, name):
    write_stream(tmp_path, name)
    for level in "-O0", "-O3":
        assert_real_time(tmp_path, level, "-march=native")


# Each struct ends where its allocation does, at every alignment.
ON_THE_HEAP = """
#include <stdlib.h>
#include "cell_stream.h"
int main(void) {
    const long steps = 20;
    ARRAYS
    for (int offset = 0; offset < 64; offset += 4) {
        cell_model *model = (cell_model *)((char *)malloc(offset + sizeof *model) + offset);
        cell_state *state = (cell_state *)((char *)malloc(offset + sizeof *state) + offset);
        cell_load(model, &params), cell_reset(model, state, &inputs);
        cell_run(model, state, &inputs, &outputs, steps);
    }
}
"""


@wide
@pytest.mark.parametrize("name", ["gru", "conv_lstm", "mlstm", "s4d", "delay_lif", *indexing_specs.SPECS])
def test_whole_vectors_stay_within_their_buffers(tmp_path, name):
    spec, sizes = (name, odd_sizes(name)) if name in bundled() else (indexing_specs.SPECS[name](), None)
    write_stream(tmp_path, spec, sizes)
    header, lines = (tmp_path / "cell_stream.h").read_text(), []
    for body, struct in re.findall(r"typedef struct \{([^}]*)\} cell_(params|inputs|outputs);", header):
        shapes = re.findall(r"// .*\((.*)\)", body)
        arrays = [f"calloc({x.replace(',', ' *') or 1}, sizeof(float))" for x in shapes]
        lines.append(f"cell_{struct} {struct} = {{{', '.join(arrays)}}};")
    (tmp_path / "main.c").write_text(ON_THE_HEAP.replace("ARRAYS", "\n".join(lines)))
    # The sanitizer does not see masked vector accesses, and the narrowest vectors have none.
    build(tmp_path, "cc", "-O1", "-fsanitize=address", "main.c", "cell_stream.c", "-lm")
    assert subprocess.run([tmp_path / "a.out"], env={"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0


def test_the_header_names_the_functions_whose_time_it_cannot_vouch_for(tmp_path):
    x, y = Input("x"), Var("y", initial=sinh(Static("s")))
    write_stream(tmp_path, Recurrence(Eq(y[t], sigmoid(y[t - 1]) * erf(Param("w")) + x[t] % 2), outputs=[y]))
    header = (tmp_path / "cell_stream.h").read_text()
    named = re.findall(r"C library's (.*)\.\n(?://.*\n)*void cell_(\w+)", header)
    assert named == [("erf", "load"), ("sinh", "reset"), ("fmod", "run")]
    assert "tiny values may slow" in header


CALLER = """
#include "amp_stream.h"

static amp_model model;
float w[8], u[64], b[8], in[4], out[32];

int main(void) {
    const long steps = 4;
    amp_state state;
    amp_load(&model, &(amp_params){.W = w, .U = u, .b = b});
    amp_reset(&model, &state, NULL);
    amp_run(&model, &state, &(amp_inputs){.x = in}, &(amp_outputs){.y = out}, steps);
}
"""


def test_a_caller_needs_no_other_header(tmp_path):
    x, y = Input("x"), Var("y", 8)
    step = Eq(y[t], tanh(Param("W", 8) * x[t] + Param("U", 8, 8) @ y[t - 1] + Param("b", 8)))
    for name, text in stream_files(Build(Recurrence(step, outputs=[y]).with_fields(name="amp"), {})).items():
        (tmp_path / name).write_text(text, "utf-8")
    (tmp_path / "main.c").write_text(CALLER)
    build(tmp_path, "cc", "-std=c99", *STRICT, "main.c", "amp_stream.c")
    build(tmp_path, tmp_path / "a.out")


@pytest.mark.parametrize(
    "compiler",
    ["cc", pytest.param("tcc", marks=pytest.mark.skipif(not shutil.which("tcc"), reason="needs tcc"))],
)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=wide)])
def test_constants_that_are_not_finite(tmp_path, compiler, dtype):
    x, y = Input("x", 4), Var("y", 4)
    spec = Recurrence(
        Eq(y[t], x[t] * sqrt(Param("p", 4)) + constant(np.array([0, -np.inf, np.inf, 0]))), outputs=[y]
    )
    write_stream(tmp_path, spec, weights=(params := {"p": np.array([4, 1, 1, -1], dtype)}), dtype=dtype)
    stream = Stream(tmp_path, *PLAIN[1:] * (compiler == "cc"), compiler=[compiler])
    for model in stream.load(params), stream.trained:
        found = stream.run(model, stream.reset(model, {}), {"x": np.ones((1, 4))}, 1)
        np.testing.assert_array_equal(found["y"], [[2, -np.inf, np.inf, np.nan]])


def test_a_matrix_from_a_static_builds_without_a_warning(tmp_path):
    h, M = Var("h", 7), as_tensor(0.1 * Static("M", 7, 7) * Param("G", 7, 7))
    write_stream(
        tmp_path, Recurrence(Eq(h[t], tanh(M @ h[t - 1] + Param("W", 7, 3) @ Input("x", 3)[t])), outputs=[h])
    )
    build(tmp_path, "cc", "-O3", *PLAIN, *STRICT, "-c", "cell_stream.c")


@pytest.mark.parametrize("names", AWKWARD, ids=range(len(AWKWARD)))
def test_any_names_build_beside_the_header_for_batches(tmp_path, names):
    spec = cell(names).with_fields(name="cell")
    write_stream(tmp_path, spec, weights=srngen.compile(spec, backend="numpy").init())
    (tmp_path / "cell.h").write_text(Build(spec, {}).render(CpuBackend(TARGETS["avx2"]))["cell.h"], "utf-8")
    build(tmp_path, "cc", *STRICT, "-includecell.h", "-fsyntax-only", "cell_stream.c")
