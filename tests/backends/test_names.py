"""A user's names against those of C, CUDA, Python, Markdown, DOT and the file system."""

import builtins
import keyword
import re
import string
import subprocess
import sys
import tokenize
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sympy import Eq, Max, erf, tanh

import srngen as library
from srngen import Input, Param, Recurrence, Static, Var, sigmoid, softmax, softplus, t
from srngen.export import Build, named_backends, render_folder
from srngen.learn import DFA
from tests.support.calls import assert_close
from tests.support.command import CELL, ROOT, srngen

ROLES = 9
AWKWARD = [
    ["int", "class", "lambda", "None", "template", "threadIdx", "T", "B", "t"],
    ["np", "real", "vec", "NULL", "linux", "errno", "__metadata__", "sigmoid", "tape"],
    ["h", "H", "h_", "_h", "h 2", "h_2", "ĥ", "d_h", "h_prev"],
    ["*/", "??/", "a\\", "'\"", "\n#x", "{{ 1 }}", "{0}%s", "`|$<b>", "\0\u2028\udcff"],
    ["w" * 50 + "1", "w" * 50 + "2", "0", "-", " ", "θ", "theta", "重", "coding: x"],
]


def cell(names):
    """Every kind of declaration, a product, a sum, a lag and a learned start."""
    x, plan, W, U, b, start, h, y, gate = names
    x, plan, W, U = Input(x, 3), Static(plan, 4), Param(W, 4, 3), Param(U, 4, 4)
    h, y, gate = Var(h, 4, initial=tanh(Param(start, 4))), Var(y, 4), Var(gate, 4)
    return Recurrence(
        Eq(gate[t], sigmoid(W @ x[t] + U @ h[t - 1] + Param(b, 4))),
        Eq(h[t], gate[t] * softmax(h[t - 2] + plan) + erf(y[t - 1]) ** 3),
        Eq(y[t], Max(softplus(h[t]), 0.8) - gate[t]),
        outputs=[y, h],
        name=names[-1],
    )


def results(net, names, put=dict, get=dict):
    rng = np.random.default_rng(0)
    params = {name: rng.standard_normal(net.shapes[name]) for name in names[2:6]}
    inputs = {names[0]: rng.integers(3, size=(4, 2)), names[1]: rng.standard_normal((2, 4))}
    outputs, state, pullback = net.vjp(put(params), put(inputs))
    groups = map(get, [outputs, state, *pullback(outputs, state)])
    return {i: {names.index(name): x for name, x in group.items()} for i, group in enumerate(groups)}


@pytest.fixture(scope="module")
def expected():
    names = list("abcdefghi")
    return results(library.compile(cell(names), backend="numpy", dtype="float64"), names)


def assert_names_change_nothing(backend, names, expected):
    net = backend.compile(cell(names), dtype="float64")
    assert_close(results(net, names, backend.put, backend.get), expected, 1e-10)


@pytest.mark.sweep
@pytest.mark.parametrize("names", AWKWARD, ids=range(len(AWKWARD)))
def test_names_do_not_change_what_runs(backend, names, expected):
    assert_names_change_nothing(backend, names, expected)


def test_a_mixture_of_them_runs_on_every_backend(backend, expected):
    names = ["int", "*/", "T", "??/", "threadIdx", "a\\", "h", "H", "coding: x"]
    assert_names_change_nothing(backend, names, expected)


def words_in(*paths):
    return {word for path in paths for word in re.findall(r"\b[A-Za-z]\w*\b(?!\{)", path.read_text("utf-8"))}


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_no_word_of_the_python_that_we_write_is_shadowed(backend, expected, exhaustive):
    files = render_folder(Build(cell("abcdefghi"), {}, symbols="a"), named_backends(["numpy"], "", ""))
    words = {*re.findall(r"[A-Za-z]\w*", re.sub("#.*", "", files["i_numpy.py"]))}
    if exhaustive:
        words |= {*keyword.kwlist, *dir(builtins), *words_in(*(ROOT / "srngen/templates/numpy").iterdir())}
    remaining = iter(sorted(words))
    while names := list(islice(remaining, ROLES)):
        names += [f"spare {i}" for i in range(ROLES - len(names))]
        for turn in range(0, ROLES if exhaustive else 1, 4):
            assert_names_change_nothing(backend, names[turn:] + names[:turn], expected)


def test_no_word_of_the_c_or_the_cuda_can_be_a_users():
    """Theirs start with a letter and end in an underscore. Of a header, only the macros can reach them."""
    templates = ROOT / "srngen" / "templates"
    includes = "#include <pthread.h>\n#include <sched.h>\n"
    headers = subprocess.check_output(["cc", "-dM", "-E", "-x", "c", "-"], input=includes, text=True)
    headers += "".join(path.read_text("utf-8") for path in templates.glob("cuda/*.cuh"))
    words = words_in(*templates.glob("c*/*.j2")) | set(re.findall(r"#define ([A-Za-z]\w*)", headers))
    assert len(words) > 500 and not [word for word in words if re.search("[^_]_$", word)]


@pytest.mark.parametrize("names", AWKWARD, ids=range(len(AWKWARD)))
def test_a_folder_holds_names_as_text(names, tmp_path):
    build = Build(cell(names), {}, symbols=names[:1])
    files = render_folder(build, named_backends(["numpy", "cpu", "cuda"], "avx2", "sm_90"))
    for name, text in files.items():
        assert re.fullmatch(r"[A-Za-z]\w*\.\w+", name, re.ASCII)
        (tmp_path / name).write_bytes(text.encode())
        if name.endswith(".py"):
            compile(text.encode(), name, "exec")
    pages = MarkdownIt("commonmark").enable("table")
    tokens = pages.parse(files["derivation.md"])
    inline = {child.type for token in tokens for child in token.children or ()}
    assert inline <= {"text", "code_inline", "softbreak"}
    assert sum(token.type == "td_open" for token in tokens) == 4 * ROLES
    for formula in (token.content for token in tokens if token.info == "math"):
        assert formula.isascii() and not set(formula) & set("$%#`<\0")
    (example,) = (token.content for token in pages.parse(files["README.md"]) if token.info == "python")
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["predictive_coding=latin-1", "numpy", "README", "2-cell", "caf\udce9"])
def test_a_specs_file_may_have_any_name(folder, name):
    Path(f"{name}.py").write_text(CELL)
    srngen("generate", f"{name}.py", "--backend=numpy")
    modules = list(Path("generated", name).glob("*.py"))
    assert len(modules) == 2
    for module in modules:
        with module.open("rb") as file:
            assert tokenize.detect_encoding(file.readline)[0] == "utf-8"
        assert module.stem.isidentifier()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cell", "b/Cell"], "Two specs are named"),
        (["caf\xe9", "b/cafe\u0301"], "Two specs are named"),
        ([".."], "cannot have a folder"),
        (["."], "cannot have a folder"),
    ],
)
def test_a_name_that_leads_to_another_folder_is_refused(folder, names, message):
    Path("b").mkdir()
    for name in names:
        Path(f"{name}.py").write_text(CELL)
    assert message in srngen("generate", *(f"{name}.py" for name in names), "--backend=numpy", status=2)
    assert not list(folder.rglob("*.md"))


def test_any_symbol_is_one_label_in_dot(folder):
    symbols = [*string.punctuation, "node", "-> 0", '\\"', "\\N", "<b>", "&lt;", "\n}", "\0", "\udcff"]
    for symbol in symbols:
        DFA([symbol], 0, [], [[0]]).save_dot("a.dot")
        edge = Path("a.dot").read_text("utf-8").split("\n")[3]
        label = re.fullmatch(r'\t0 -> 0 \[label=(?:_|"((?:[^"\\]|\\["\\])*)")\]', edge)[1] or "_"
        assert (
            re.sub(r"\\(.)", r"\1", label) == symbol.replace("&lt;", "&amp;lt;") or not symbol.isprintable()
        )
