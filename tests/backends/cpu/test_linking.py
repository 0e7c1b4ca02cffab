"""Generated C in a user's own program."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, Var, t
from srngen.backends.cpu import TARGETS, CpuBackend
from srngen.backends.cpu.toolchain import Toolchain
from srngen.export import Build
from srngen.language.loading import bundled, load
from tests.backends.test_names import AWKWARD, cell

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs C and C++ compilers")
STRICT = ["-Wall", "-Wextra", "-Werror", "-march=native"]

# It is both C and C++. The Elman network runs in float32 and the GRU in float64.
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "elman.h"
#include "gru.h"

enum { T = 5, B = 3, X = 2, H = 3, Y = 2, ROOM = 64 };

int main(void) {
    static float some[ROOM], zeros[ROOM], y[ROOM], h[ROOM];
    static double more[ROOM], nothing[ROOM], made[9][ROOM];
    for (int i = 0; i < ROOM; i++) more[i] = some[i] = (float)(i % 7 - 3) / 8;

    elman_params params;
    params.W_h = params.U_h = params.b_h = params.W_y = params.b_y = some;
    const elman_inputs inputs = {some};
    const elman_states start = {zeros}, end = {h};
    const elman_outputs outputs = {y};
    if (elman_infer(&params, &inputs, &start, &outputs, &end, T, B, 2)) return 1;
    for (int i = 0; i < T * B * Y; i++) printf("%.9g ", y[i]);

    const gru_params weights = {more, more, more, more};
    const gru_inputs x = {more};
    const gru_states zero = {nothing}, last = {made[0]}, d_first = {made[1]};
    const gru_outputs hidden = {made[2]};
    const gru_d_outputs d_hidden = {more};
    const gru_d_params d_weights = {made[3], made[4], made[5], made[6]};
    const gru_d_inputs d_x = {made[7]};
    double *tape = (double *)malloc(gru_tape_size(T, B) * sizeof(double));
    if (gru_forward(&weights, &x, &zero, &hidden, &last, tape, T, B, 2)) return 1;
    if (gru_backward(tape, &x, &d_hidden, &zero, &d_weights, &d_x, &d_first, T, B, 1)) return 1;
    for (int i = 0; i < 3 * H * H; i++) printf("%.17g ", d_weights.W_hh[i]);
    free(tape);
    return 0;
}
"""


def files_of(spec, sizes=None, dtype="float32", symbols=()):
    spec = load(spec)
    backend = CpuBackend(Toolchain.on_host().target)
    return Build(spec, spec.sizes(sizes), dtype, symbols).render(backend)


def write(files, folder):
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")


def pattern(shape):
    return ((np.arange(np.prod(shape)) % 7 - 3) / 8).reshape(shape)


def test_two_networks_link_into_one_c_program_and_one_cpp_program(tmp_path):
    sizes = {"X": 2, "H": 3}
    write(files_of("elman", sizes | {"Y": 2}) | files_of("gru", sizes, "float64"), tmp_path)
    write({"main.c": PROGRAM, "main.cpp": PROGRAM}, tmp_path)
    subprocess.run(["cc", "-O2", *STRICT, "-c", "elman.c", "gru.c"], cwd=tmp_path, check=True)

    elman, gru = (
        srngen.compile(name, sizes | more, "numpy", "float64")
        for name, more in (("elman", {"Y": 2}), ("gru", {}))
    )
    params = [{name: pattern(net.shapes[name]) for name in net.spec.params} for net in (elman, gru)]
    inputs = {"x": pattern((5, 3, 2))}
    gradient = gru.vjp(params[1], inputs)[2]({"h": pattern((5, 3, 3))}).params["W_hh"]
    expected = np.concatenate([elman(params[0], inputs)[0]["y"].ravel(), gradient.ravel()])
    for compiler, source in ("cc", "main.c"), ("c++", "main.cpp"):
        command = [compiler, *STRICT, "-pedantic", source, "elman.o", "gru.o", "-pthread", "-lm"]
        subprocess.run(command, cwd=tmp_path, check=True)
        found = subprocess.check_output([tmp_path / "a.out"]).split()
        np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "spec",
    [
        *("mlstm", "narx", "pineda"),
        *(pytest.param(name, marks=pytest.mark.exhaustive, id=f"all-{name}") for name in bundled()),
    ],
)
def test_no_warning_of_unused_names_or_of_anything_else(tmp_path, spec):
    write(files_of(spec), tmp_path)
    subprocess.run(["cc", *STRICT, "-fsyntax-only", f"{spec}.c"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("names", AWKWARD, ids=range(len(AWKWARD)))
def test_any_names_make_a_header_for_both_languages(tmp_path, names):
    write(files := files_of(cell(names), symbols=names[:1]), tmp_path)
    source, header, *_ = files
    subprocess.run(["cc", *STRICT, "-fsyntax-only", source], cwd=tmp_path, check=True)
    usual = [f"-include{name}" for name in ("cstdio", "cerrno", "cmath")]
    subprocess.run(["c++", *STRICT, *usual, "-fsyntax-only", "-xc++", header], cwd=tmp_path, check=True)


def test_a_header_may_follow_those_of_the_standard_library(tmp_path):
    h, drive, gain, offset = Var("h", 2), Input("I", 2), Param("M_E", 2), Param("M_PI", 2)
    spec = Recurrence(Eq(h[t], drive[t] + gain * h[t - 1] + offset), outputs=[h], name="cell")
    write(files_of(spec), tmp_path)
    command = ["cc", *STRICT, "-includecomplex.h", "-includemath.h", "-fsyntax-only", "-xc", "cell.h"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_arguments_move_neither_with_the_sizes_nor_with_the_order_of_a_sum():
    def declarations(order, H, X):
        x, h, c = Input("x", X), Var("h", H), Var("c", H)
        W, U, b = Param("W", H, X), Param("U", H, H), Param("b", H)
        terms = [lambda: W @ x[t], lambda: U @ h[t - 1], lambda: b * c[t - 1]]
        total = sum(terms[i]() for i in order)
        spec = Recurrence(Eq(c[t], total), Eq(h[t], tanh(c[t])), outputs=[h], name="cell")
        return re.sub(r"//.*|return .*", "", files_of(spec)["cell.h"])

    cases = [((0, 1, 2), 4, 3), ((2, 1, 0), 4, 3), ((1, 2, 0), 300, 1), ((0, 1, 2), 1, 70)]
    (only,) = {declarations(*case) for case in cases}
    assert re.findall(r"\*(\w+);", only)[:3] == ["W", "U", "b"]


def test_the_runtime_is_the_same_for_every_network():
    backend = CpuBackend(TARGETS["neon"])
    specs = [load(name) for name in ("elman", "mlstm")]
    assert len({Build(x, x.sizes(None)).render(backend)["srngen_neon_float32.h"] for x in specs}) == 1
