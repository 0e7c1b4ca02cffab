"""A spec may import the files beside it, and a file may hold several Recurrences."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import srngen
from srngen import InputError, SpecError
from srngen.learn import describe_weights, save_weights
from srngen.torch import Layer

PARTS = """\
from dataclasses import dataclass
from sympy import *
from srngen import *
GAIN = 2
@dataclass
class Fill:
    value: "int"
    def __call__(self, rng, shape): return self.value * GAIN
x, h = Input("x", 2), Var("h", 2)
def step(v): return v * GAIN
"""
CELL = """\
import parts
from parts import Eq, Fill, Param, Recurrence, h, t, x
a, b = Param("a", init=Fill(1)), Param("b", init=lambda rng, shape: parts.GAIN)
cell = Recurrence(Eq(h[t], parts.step(x[t]) + a + b), outputs=[h])
"""


def write(folder, **files):
    for name, text in files.items():
        (path := folder.joinpath(*name.split("__", 1)).with_suffix(".py")).parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
    return folder / "cell.py"


def response(net):
    net = net if isinstance(net, srngen.Network) else srngen.compile(net, backend="numpy")
    return net(net.init(), {"x": np.ones((1, 1, 2))})[0]["h"][0, 0, 0]


def test_an_edit_beside_a_spec_is_seen(tmp_path):
    path = write(tmp_path, cell=CELL, parts=PARTS)
    assert response(path) == 6
    write(tmp_path, parts=PARTS.replace("GAIN = 2", "GAIN = 3"))
    assert response(path) == 9
    assert {each.name for each in tmp_path.iterdir()} == {"cell.py", "parts.py"}


@pytest.mark.parametrize(
    "line",
    [
        "from pack.inner import parts",
        "import pack.inner; parts = pack.inner.parts",
        "from pack import inner; parts = inner.parts",
        "from plain import parts",
        "from . import parts",
        "from circle import parts",
        "import random, sympy, parts; assert random.seed and sympy.Eq",
        "try: import absent\nexcept ImportError: import parts",
    ],
)
def test_imports_work_as_in_a_script(tmp_path, line):
    files = {"pack____init__": "", "pack__inner": "from .other import parts", "pack__other": "import parts"}
    files |= {"plain__parts": PARTS, "circle": "import cell, parts", "random": "", "sympy": ""}
    path = write(tmp_path, cell=CELL.replace("import parts", line, 1), parts=PARTS, **files)
    assert response(path) == 6


def test_a_spec_named_after_a_library_can_import_it(tmp_path):
    write(tmp_path, parts=PARTS, jinja2=f"from jinja2 import Template\n{CELL}")
    assert response(tmp_path / "jinja2.py") == 6


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return total(v + Param('w', 3))", "broadcast"),
        ("return v / Max(v)", "amax"),
        ("return v + 0 * Input('u')[t]", "Input u"),
        ("return gelu(v)", "NameError"),
        ("return = v", "SyntaxError"),
        ("import absent", "absent"),
    ],
)
def test_a_mistake_beside_a_spec_has_its_own_file_and_line(tmp_path, body, cause):
    path = write(tmp_path, cell=CELL, parts=f"{PARTS}def step(v):\n    {body}\n")
    with pytest.raises(SpecError, match=rf"(?s)^parts\.py:12: .*{cause}") as caught:
        srngen.load(path)
    assert f"\n    {body}" in str(caught.value)


def test_a_declaration_in_another_file_is_placed_there(tmp_path):
    path = write(tmp_path, cell=f"{CELL}x[t] @ Param('W', 3)", parts=PARTS)
    with pytest.raises(SpecError, match=r"(?s)^cell\.py:5: .*x is declared with shape \(2,\) at parts\.py:9"):
        srngen.load(path)


def test_a_pickle_opens_without_the_files(tmp_path):
    path = write(tmp_path, cell=CELL, parts=PARTS)
    stored = pickle.dumps((srngen.compile(path, backend="numpy"), Layer(path)))
    for file in tmp_path.iterdir():
        file.unlink()
    net, layer = pickle.loads(stored)
    layer.reset_parameters()
    assert response(net) == 6 and layer.b.item() == 2


def test_threads_load_their_own_files_and_leave_no_trace(tmp_path):
    paths = []
    for gain in range(1, 5):
        (folder := tmp_path / str(gain)).mkdir()
        paths.append(write(folder, cell=CELL, parts=PARTS.replace("GAIN = 2", f"GAIN = {gain}")))
    (broken := tmp_path / "broken").mkdir()

    def state():
        return [list(each) for each in (sys.path, sys.modules, sys.meta_path, sys.path_importer_cache)]

    with ThreadPoolExecutor(4) as pool:
        response(paths[0])
        before = state()
        failure = pool.submit(srngen.load, write(broken, cell=CELL, parts="1 / 0"))
        specs = list(pool.map(srngen.load, paths * 2))
    assert isinstance(failure.exception(), SpecError) and state() == before
    assert list(map(response, specs)) == [3, 6, 9, 12] * 2


SEVERAL = f"{CELL}other = Recurrence(Eq(h[t], 5 * x[t]), outputs=[h])\n"


@pytest.mark.parametrize("kind", [str, Path])
def test_a_name_picks_one_of_several(tmp_path, kind):
    # A colon that is part of a path, as a drive's is.
    (folder := tmp_path / ("c" if sys.platform == "win32" else "c:d")).mkdir()
    path = write(folder, cell=SEVERAL, parts=PARTS)
    assert [response(kind(f"{path}:{name}")) for name in ("cell", "other")] == [6, 5]
    assert srngen.load(f"{path}:other").name == "other"
    with pytest.raises(SpecError, match=r'"cell\.py:cell" or "cell\.py:other"'):
        srngen.load(kind(path))
    with pytest.raises(InputError, match="no Recurrence named 'a'; it has cell, other"):
        srngen.load(f"{path}:a")


def test_one_that_is_imported_gives_way_to_the_file_s_own(tmp_path):
    own = "from parts import *\nfrom first import cell\nmine = Recurrence(Eq(h[t], 7 * x[t]), outputs=[h])"
    assert response(write(tmp_path, cell=own, first=CELL, parts=PARTS)) == 7
    assert response(write(tmp_path, cell="from first import cell")) == 6


def test_weights_cannot_name_a_recurrence_in_a_file(tmp_path):
    path = write(tmp_path, cell=SEVERAL, parts=PARTS)
    net = srngen.compile(srngen.load(f"{path}:cell").with_fields(name=f"{path}:cell"), backend="numpy")
    save_weights(tmp_path / "weights", net, net.init())
    with pytest.raises(InputError, match="a file that compile would run"):
        describe_weights(tmp_path / "weights")
