"""A weights file fits the equations that it was saved from, however they are written, and no others."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from sympy import Eq

import srngen
from srngen import InputError, Param, Recurrence, Var, t
from srngen.learn import describe_weights, load_weights, save_weights
from srngen.learn.fingerprint import Fingerprint
from tests.support import indexed_cells

FINGERPRINTS = json.loads((Path(__file__).parents[1] / "data" / "fingerprints.json").read_text())
ELMAN = """
from sympy import *
from srngen import *
X, H, Y = dims(X=8, H=32, Y=4)
x, h, y, n = Input("x", X), Var("h", H, initial={initial}), Var("y", Y), Var("n")
W_y, b_y = Param("W_y", Y, H), Param("b_y", Y)
b_h, U_h, W_h = Param("b_h", H), Param("U_h", H, H), Param("W_h", H, X)
drive = b_h + U_h @ h[t - 1] + W_h @ x[t]
read_out = sigmoid(W_y @ h[t] + b_y)
cell = Recurrence(Eq(y[t], {y}), Eq(h[t], {h}), {more} outputs=[{outputs}])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def own_elman(h="tanh(drive)", y="read_out", initial=0, more="", outputs="y", sizes=None):
    Path("elman.py").write_text(ELMAN.format(h=h, y=y, initial=initial, more=more, outputs=outputs))
    return srngen.compile("elman.py", sizes, backend="numpy")


def saved(net):
    save_weights("w", net, net.init())
    return net.init()


def restored(**options):
    return load_weights("w", srngen.compile(*describe_weights("w"), backend="numpy"), **options)


def rewrite(tensors=None, **changes):
    with safetensors.safe_open("w", "numpy") as file:
        metadata = {key: value for key, value in (file.metadata() | changes).items() if value is not None}
    Path("w").write_bytes(safetensors.numpy.save(tensors or safetensors.numpy.load_file("w"), metadata))


@pytest.mark.parametrize(
    "edit",
    [
        {"h": "relu(drive)"},
        {"h": "tanh(drive) + h[t - 1] / 100000"},
        {"h": "tanh(drive) + h[t - 300] / 10"},
        {"h": "tanh(Min(drive, 6))"},
        {"h": "Piecewise((tanh(drive), drive < 200), (0, True))"},
        {"h": "tanh(log(drive))"},
        {"h": "relu(drive)", "outputs": "h"},
        {"y": "Piecewise((0, n[t] > 20), (read_out, True))", "more": "Eq(n[t], n[t - 1] + 1),"},
        {"initial": 0.1},
        {"more": "Eq(n[t], total(y[t])),", "outputs": "n"},
    ],
    ids=str,
)
def test_an_edited_namesake_is_not_taken_for_the_bundled_spec(edit):
    params = saved(own := own_elman(**edit))
    with pytest.raises(InputError, match=r"another elman, whose equations give other values for [yhn]\."):
        restored()
    np.testing.assert_equal(restored(check_equations=False), params)
    np.testing.assert_equal(load_weights("w", own), params)


def test_the_bundled_specs_weights_do_not_fit_an_edited_one():
    saved(srngen.compile("elman", backend="numpy"))
    with pytest.raises(InputError, match="another elman"):
        load_weights("w", own_elman("sin(drive)"))


@pytest.mark.parametrize(
    "wording",
    [
        {},
        {"h": "2 * sigmoid(2 * drive) - 1"},
        {"y": "1 / (1 + exp(-einsum('j,ij', h[t], W_y) - b_y))"},
        {"more": "Eq(n[t], n[t - 1] + 1),", "outputs": "h, y"},
    ],
    ids=str,
)
def test_the_same_equations_fit_however_they_are_written(wording):
    params = saved(own_elman(**wording))
    np.testing.assert_equal(restored(), params)


def test_chaos_does_not_turn_rounding_into_a_difference():
    params = saved(own_elman("sin(100 * drive)"))
    np.testing.assert_equal(load_weights("w", own_elman("2 * sin(50 * drive) * cos(50 * drive)")), params)
    with pytest.raises(InputError, match="another elman"):
        load_weights("w", own_elman("sin(101 * drive)"))


@pytest.mark.parametrize(
    ("h", "divisor"),
    [("tanh(drive) * sqrt(X / H)", "2"), ("tanh(drive) + h[t - 1][1000]", "1")],
)
def test_a_large_network_is_judged_at_smaller_sizes_if_it_has_any(h, divisor):
    sizes = {"X": 200, "H": 1024}
    params = saved(own_elman(h, sizes=sizes))
    with safetensors.safe_open("w", "numpy") as file:
        assert file.metadata()["fingerprint_divisor"] == divisor
    np.testing.assert_equal(load_weights("w", own_elman(h, sizes=sizes)), params)
    for other in "tanh(drive)", "tanh(drive) + h[t - 1][1001]":
        with pytest.raises(InputError, match="another elman"):
            load_weights("w", own_elman(other, sizes=sizes))


def test_a_file_with_no_fingerprint_is_judged_by_its_sizes():
    params = saved(own_elman("tanh(drive) + h[t - dims(K=2)[0]]"))
    rewrite(fingerprint=None)
    np.testing.assert_equal(load_weights("w", srngen.compile("elman.py", backend="numpy")), params)
    with pytest.raises(InputError, match="have a size K"):
        load_weights("w", srngen.compile("elman", backend="numpy"))


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_bundled_spec_gives_the_fingerprint_that_users_files_hold(name):
    """The data stands for those files, so an entry in it must never be written again."""
    entry = FINGERPRINTS[name]
    net = srngen.compile(name, entry["sizes"], backend="numpy")
    labels = {"srngen_format": "1", "spec": name} | {key: json.dumps(value) for key, value in entry.items()}
    safetensors.numpy.save_file(net.init(), "w", labels)
    np.testing.assert_equal(restored(), net.init())
    assert all(np.isfinite(np.array(each, float)).mean() > 0.5 for each in entry["fingerprint"].values())


@pytest.mark.parametrize(
    ("key", "text"),
    [("fingerprint", text) for text in ["[1]", '{"y": 1}', '{"y": [[1, 2]]}', '{"y": "a"}', "{"]]
    + [("fingerprint_divisor", text) for text in ["0", "a"]],
)
def test_a_damaged_fingerprint_is_named(key, text):
    saved(own_elman())
    rewrite(**{key: text})
    with pytest.raises(InputError, match="damaged"):
        restored()


def test_any_name_is_saved():
    names = ["__metadata__", "__metadata___", "spec", "W", "w", 'a"\\\n\0', "θ", "\udcff", "\\udcff_"]
    y = Var("\udcfe")
    spec = Recurrence(Eq(y[t], sum(map(Param, names))), outputs=[y], name="caf\udce9/1")
    params = saved(net := srngen.compile(spec, backend="numpy"))
    assert len({float(value) for value in params.values()}) == len(names)
    np.testing.assert_equal(load_weights("w", net), params)


@pytest.mark.parametrize("name", ["elman.py", "./elman.py", "script", "script/"])
def test_a_file_cannot_have_compile_run_a_program_of_its_choice(name):
    saved(own_elman())
    Path("script").write_text(Path("elman.py").read_text())
    rewrite(spec=name)
    with pytest.raises(InputError, match="a file that compile would run"):
        describe_weights("w")


@pytest.mark.parametrize("name", ["elman", "w"])
def test_a_file_that_compile_would_not_run_may_have_the_specs_name(name):
    saved(own_elman())
    Path("elman").write_text("raise SystemExit")
    rewrite(spec=name)
    assert describe_weights("w").spec == name


def test_no_weight_changes_its_value_on_the_way():
    params = saved(net := own_elman())
    rewrite(params | {"b_y": np.full(4, 1e200)})
    with pytest.raises(InputError, match="b_y in w is too large for float32"):
        restored()
    with pytest.raises(InputError, match="real numbers"):
        save_weights("w", net, params | {"b_y": np.full(4, 1j, np.complex64)})


INDEXED = json.loads((Path(__file__).parents[1] / "data" / "indexed_fingerprints.json").read_text())


@pytest.mark.parametrize("name", INDEXED)
def test_a_cell_that_indexes_keeps_its_fingerprint_too(name):
    """As above, an entry must never be written again."""
    fingerprint = Fingerprint.read({"fingerprint": json.dumps(INDEXED[name])})
    assert fingerprint.differing(srngen.compile(getattr(indexed_cells, name)(), backend="numpy")) == []
    assert np.isfinite(fingerprint.responses["h"]).mean() > 0.25


@pytest.mark.parametrize(
    ("own", "edited"),
    [
        ("scatter_add(take(drive, sources), targets, H)", "scatter_add(take(drive, targets), sources, H)"),
        ("scatter_add(h[t - 1], targets, H)", "take(h[t - 1], targets)"),
        ("take(U_h, token[t] - 1)", "take(U_h, token[t] - 1, axis=1)"),
        ("take(h[t - 9 : t], token[t])", "take(h[t - 8 : t], token[t])"),
        ("constant(0.5) * h[t - 1][::-1]", "constant(0.6) * h[t - 1][::-1]"),
        ("grad(total(sin(drive)), h[t - 1])", "grad(total(cos(drive)), h[t - 1])"),
        ("re(z * exp(I * h[t - 1]))", "re(conjugate(z) * exp(I * h[t - 1]))"),
    ],
)
def test_an_edit_to_what_is_indexed_is_seen(own, edited):
    def compiled(value):
        names = 'token, z = Input("token"), Param("z", H, complex=True)\n'
        names += 'sources, targets = Param("sources", H, init=0, trainable=False), Static("targets", H)\n'
        text = ELMAN.format(h=f"tanh(drive + {value})", y="read_out", initial=0, more="", outputs="y")
        Path("elman.py").write_text(text.replace("cell = ", f"{names}cell = "))
        return srngen.compile("elman.py", backend="numpy")

    params = saved(compiled(own))
    np.testing.assert_equal(load_weights("w", compiled(own)), params)
    with pytest.raises(InputError, match="give other values"):
        load_weights("w", compiled(edited))
