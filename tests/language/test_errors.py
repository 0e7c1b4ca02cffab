"""A mistake gets a message that says where it is, what it is and how to mend it."""

import runpy
import textwrap

import numpy as np
import pytest

import srngen
from srngen import InputError, SpecError

PREAMBLE = """\
import math, numpy, scipy.sparse, sympy
from sympy import Eq, I, Piecewise, Symbol, tanh
from srngen import *

X, H, Y = dims(X=4, H=4, Y=3)
x, h, y, z = Input("x", X), Var("h", H), Var("y", Y), Static("z", H, complex=True)
W, U, V = Param("W", H, X), Param("U", H, H), Param("V", H, Y)
"""


def defining_h(value):
    return f"cell = Recurrence(\n    Eq(y[t], h[t] @ V),\n    Eq(h[t], {value}),  # here\n    outputs=[y],\n)"


def second_equation(equation):
    return f"cell = Recurrence(\n    Eq(h[t], W @ x[t]),\n    {equation},  # here\n    outputs=[h],\n)"


# The rest of a spec, whose faulty line is marked, and what the message must say.
SPEC_MISTAKES = {
    "product": (defining_h("V @ h[t - 1]"), "size Y with one of size H", "V is declared", "line 7"),
    "equal defaults": (defining_h("U @ x[t]"), "size H with one of size X"),
    "sum": (defining_h("h[t - 1] + x[t]"), "h[t - 1]", "x[t]", "do not broadcast"),
    "two sides": (defining_h("x[t]"), "h[t] has shape (H", "right side has (X"),
    "einsum size": (defining_h('einsum("ij,j->i", W, h[t - 1])'), "index j", "size X", "size H"),
    "einsum rank": (defining_h('einsum("ijk,j->i", U, h[t - 1])'), "'ijk'", "(H, H)"),
    "einsum count": (defining_h('einsum("ij,j->i", U)'), "2 operands", "given 1"),
    "einsum result": (defining_h('einsum("ij,j->k", U, h[t - 1])'), "index k"),
    "reshape": (defining_h("reshape(x[t], H)"), "reshape", "(X", "(H"),
    "concat": (defining_h("concat(W, U)"), "concat", "(H, X)", "(H, H)"),
    "slice": (defining_h("h[t - 1][: H + 1]"), "outside an axis of size H"),
    "slice at these sizes": (defining_h("h[t - 1] * total(y[t - 1][:H])"), "outside", "3"),
    "uneven split": (defining_h("h[t - 1] * total(split(y[t - 1], 2)[0])"), "Y/2"),
    "scalar for an axis": (defining_h("U @ (h[t - 1] - h[t - 1])"), "scalar", "v - v"),
    "cycle": (second_equation("Eq(y[t], tanh(y[t]))"), "cycle", "y needs y"),
    "future Var": (defining_h("h[t + 1]"), "h[t + 1]", "future"),
    "future Input": (defining_h("W @ x[t + 1]"), "x[t + 1]", "future"),
    "future by a size": (defining_h("h[t + H]"), "future"),
    "undefined": (defining_h('Var("g", H)[t - 1]'), "g", "undefined"),
    "undefined output": ("cell = Recurrence(Eq(h[t], 1), outputs=[y])  # here", "y", "undefined", "line 6"),
    "defined twice": (second_equation("Eq(h[t + 1], U @ h[t])"), "h is defined twice", "line 9"),
    "two shapes": (defining_h('Param("V", H, H) @ h[t - 1]'), "V is declared two ways", "line 7"),
    "two kinds": (defining_h('Static("y", H)'), "y is declared two ways", "Var"),
    "two inits": (defining_h('Param("V", H, Y, init=1) @ y[t - 1]'), "V is declared two ways"),
    "stray symbol": (defining_h('Symbol("alpha") * h[t - 1]'), "alpha", "stray"),
    "imaginary unit": (defining_h("h[t - 1] + I * h[t - 2]"), "imaginary unit"),
    "imaginary unit indexed": (defining_h("W @ I[t]"), "imaginary unit"),
    "imaginary unit compared": (defining_h("sympy.Max(I * 2, h[t - 1])"), "imaginary unit"),
    "SymPy's t": (defining_h('h[Symbol("t") - 1]'), "srngen's t"),
    "division by zero": (defining_h("h[t - 1] / 0"), "division by zero"),
    "t as a value": (defining_h("h[t - 1] / t"), "t appears outside an index"),
    "unknown function": (defining_h('sympy.Function("gelu")(h[t - 1])'), "gelu", "unknown function"),
    "unsupported function": (defining_h("sympy.zeta(h[t - 1])"), "zeta", "unknown function"),
    "collapsed to True": (second_equation("Eq(y[t], y[t])"), "Equation 2", "True"),
    "collapsed to False": (second_equation("Eq(y[t], y[t] + 1)"), "Equation 2", "False"),
    "==": (second_equation("y[t] == h[t] @ V"), "Eq(a, b)", "=="),
    "open Piecewise": (defining_h("Piecewise((1, h[t - 1] > 0))"), "Piecewise", "True"),
    "if": (defining_h("1 if h[t - 1] > 0 else 2"), "Piecewise"),
    "plain @ plain": (defining_h("2 * U @ tanh(h[t - 1])"), "@", "matmul"),
    "plain .T": (defining_h("(2 * U).T @ h[t - 1]"), ".T", "einsum"),
    "plain slice": (defining_h("tanh(h[t - 1])[:1]"), "slice", "split"),
    "plain unpacked": ("a, b = U @ h[t] + 1  # here", "unpacked", "split"),
    "tensor unpacked": ("a, b = U @ h[t]  # here", "U @ h[t] cannot be unpacked", "split"),
    "Python's sum": (defining_h("sum(h[t - 1])"), "total"),
    "Python's max": (defining_h("max(h[t - 1], 0)"), "Max"),
    "condition times a tensor": (defining_h("(h[t - 1] > 0) * h[t - 1]"), "Piecewise((1, condition)"),
    "condition as an operand": (defining_h("total(h[t - 1] > 0)"), "Piecewise((1, condition)"),
    "NumPy's function": (defining_h("numpy.tanh(h[t - 1])"), "sympy"),
    "NumPy's function of a sum": (defining_h("numpy.tanh(h[t - 1] + 1)"), "sympy"),
    "math's function": (defining_h("math.tanh(h[t - 1])"), "sympy"),
    "array as a factor": (defining_h("numpy.ones(4) * h[t - 1]"), "trainable=False"),
    "array as a matrix": (defining_h("numpy.eye(4) @ h[t - 1]"), "trainable=False"),
    "subscript of a number": (defining_h("len([])[0]"), "'int' object is not subscriptable"),
    "slice by 0": (defining_h("h[t - 1][::0]"), "step", "other than 0"),
    "slice by a size": (defining_h("h[t - 1][::Y]"), "step", "take"),
    "slice from a tensor": (defining_h("h[t - 1][x[t][0] :]"), "shape is fixed", "arange"),
    "list out of range at these sizes": (defining_h("total(y[t - 1][[0, 3]])"), "outside"),
    "list out of range": (defining_h("Param('p', 3)[[0, -4]]"), "[0, -4]", "size 3"),
    "mask": (defining_h("h[t - 1][[True, False]]"), "mask", "size H"),
    "fraction as an index": (defining_h("h[t - 1][0.5]"), "0.5", "not whole", "floor"),
    "fraction in a list": (defining_h("h[t - 1][[0, 1.5]]"), "1.5", "not whole"),
    "fraction in a constant": (defining_h("take(U, constant([2, 3]) / 2)"), "not whole", "1.5"),
    "fraction of arange": (defining_h("take(h[t - 1], arange(H) / 2)"), "not whole"),
    "NaN as an index": (defining_h("scatter_add(1, [math.nan], H)"), "not whole"),
    "smooth index": (defining_h("take(U, 3 * tanh(x[t][0]))"), "not whole", "tanh", "floor"),
    "weight as an index": (defining_h("one_hot(Param('i'), H)"), "not whole", "trainable=False"),
    "complex array as an index": (defining_h("take(U, numpy.array([1j]))"), "complex", "take"),
    "index as text": (defining_h("take(U, 'first')"), "not str"),
    "take's axis": (defining_h("take(U, 0, axis=2)"), "axis=2", "-2 to 1"),
    "concat's axis": (defining_h("concat(x[t], x[t], axis=1)"), "axis=1", "-1 to 0"),
    "split's axis": (defining_h("split(U, 2, axis='0')"), "axis='0'"),
    "cumsum's axis": (defining_h("cumsum(U, axis=(0, 1))"), "axis=(0, 1)"),
    "transposition": (defining_h("transpose(U, 0, 0)"), "each axis once"),
    "take_along_axis": (defining_h("take_along_axis(U, arange(H), 0)"), "(H,)", "(H, H)", "None"),
    "scatter_add": (defining_h("scatter_add(x[t], arange(H), H)"), "(H,)", "(X,)", "each row"),
    "kernel": (defining_h("conv(W, Param('k', 3, H, H))"), "(3, H, H)", "(H, X)", "(*window, C, F)"),
    "no channels": (defining_h("conv(x[t], Param('k', 3))"), "v[..., None]"),
    "padding": (defining_h("conv(U, Param('k', 3, H, H), 'full')"), "'full'", "circular"),
    "kernel too wide": (defining_h("conv(U, Param('k', H + 1, H, H), 'valid')"), "does not fit"),
    "constant of text": (defining_h("constant(['a'])"), "array of numbers"),
    "ragged constant": (defining_h("constant([[1], [1, 2]])"), "array of numbers"),
    "constant of a size": (defining_h("constant([H, 1])"), "arange"),
    "constant's shape": (defining_h("constant(numpy.eye(4)) @ h[t - 1]"), "size 4 with one of size H"),
    "sparse matrix": (defining_h("scipy.sparse.eye_array(4) @ h[t - 1]"), "constant("),
    "sparse matrix on the right": (defining_h("h[t - 1] @ scipy.sparse.eye_array(4)"), "constant("),
    "window into the future": (
        defining_h("total(x[t - 2 : t + 2], None)"),
        "x[t - 2 : t + 2]",
        "future",
        "t + 1 at",
    ),
    "window of itself": (defining_h("total(h[t - 2 : t + 1], 0)"), "window h[t - 2 : t + 1]", "be t at"),
    "empty window": (defining_h("h[t : t - Y]"), "h[t : t - Y] is empty", "oldest first"),
    "window empty at these sizes": (defining_h("total(h[t - Y : t - H], 0)"), "empty", "'Y': 3"),
    "open window": (defining_h("h[t - 3 :]"), "both ends"),
    "window with a stride": (defining_h("h[t - 4 : t : 2]"), "stride", "slice comes after"),
    "computed lag": (defining_h("h[t - sympy.floor(x[t][0])]"), "take(h[t - K : t]"),
    "grad of a vector": (defining_h("grad(tanh(h[t - 1]), h[t - 1])"), "scalar", "(H,)", "total"),
    "grad by a sum": (defining_h("grad(total(h[t - 1] + 1), h[t - 1] + 1)"), "plain", "as_tensor"),
    "grad by a Var": (defining_h("grad(total(h[t - 1]), h)"), "without a step"),
    "grad through a Var": (defining_h("grad(total(y[t - 1]), h[t - 1])"), "not built from", "not a Var"),
    "grad by a slice": (defining_h("grad(total(h[t - 1] * h[t - 1][0]), h[t - 1][0])"), "used whole"),
    "grad of a complex value": (defining_h("grad(I * total(h[t - 1]), h[t - 1])"), "complex", "grad"),
    "complex value compared": (
        defining_h("Piecewise((1, z > 0), (0, True))"),
        "z is complex",
        "comparison",
        "re, im",
    ),
    "complex value equated": (defining_h("Piecewise((1, Eq(z, 0)), (0, True))"), "comparison"),
    "imaginary value compared": (
        defining_h("Piecewise((1, h[t - 1] + I > 0), (0, True))"),
        "complex",
        "compar",
    ),
    "complex Max": (defining_h("sympy.re(sympy.Max(z, 0))"), "z is complex", "Max"),
    "complex tanh": (defining_h("abs(tanh(z))"), "z is complex", "tanh"),
    "complex sigmoid": (defining_h("sigmoid(z)"), "z is complex", "sigmoid"),
    "complex softmax": (defining_h("softmax(z)"), "z is complex", "softmax"),
    "complex index": (defining_h("take(h[t - 1], z)"), "z is complex", "take"),
    "complex after subs": (defining_h("softmax(h[t - 1]).subs(h[t - 1], z)"), "is complex"),
    "complex right side": (defining_h("U @ z"), "U @ z is complex", "h with complex=True"),
    "complex initial value": ('g = Var("g", initial=1j)  # here', "g with complex=True"),
    "complex and real": (defining_h('abs(Param("V", H, Y, complex=True) @ y[t - 1])'), "two ways"),
    "SymPy's Matrix": (defining_h("sympy.Matrix([[1, 2]]) @ h[t - 1]"), "SymPy's Matrix", "constant"),
    "SymPy's Matrix as a factor": (defining_h("sympy.Matrix([[1, 2]]) * h[t - 1]"), "SymPy's Matrix"),
    "SymPy's Matrix as a term": (defining_h("h[t - 1] + sympy.ones(4, 1)"), "SymPy's Matrix"),
    "SymPy's Matrix in a function": (defining_h("tanh(sympy.eye(4) * h[t - 1])"), "SymPy's Matrix"),
    "SymPy's Matrix of a tensor": (defining_h("sympy.Matrix(h[t - 1])"), "SymPy's Matrix"),
    "SymPy's eye": (defining_h("sympy.eye(H) @ h[t - 1]"), "SymPy's Matrix, eye", "from srngen"),
    "SymPy's zeros": ('g = Var("g", 4, initial=sympy.zeros(4, 1))  # here', "zeros", "from srngen"),
    "SymPy's diag": (defining_h("sympy.diag(h[t - 1]) @ h[t - 1]"), "diag", "eye(n) * v"),
    "SymPy's symbolic matrix": (defining_h("sympy.Identity(H) @ h[t - 1]"), "SymPy's Matrix"),
    "range over a size": (defining_h("sum(h[t - k] for k in range(1, Y))"), "size is a symbol", "window"),
    "range over a multiple": ("for k in range(2 * H): pass  # here", "size is a symbol", "plain integer"),
    "NumPy with a size": ("array = numpy.zeros(H)  # here", "size is a symbol"),
    "int of a size": ("count = int(H)  # here", "size is a symbol"),
    "list times a size": ("rows = [0] * H  # here", "size is a symbol"),
    "too many indices": (defining_h("h[t - 1][0, 0]"), "too few axes"),
    ".T of a vector": (defining_h("h[t - 1].T"), "only a matrix"),
    "no step": (defining_h("U @ h"), "h is used without a step", "h[t]"),
    "step on a Param": (defining_h("U[t] @ h[t - 1]"), "U has no steps"),
    "absolute step": (defining_h("h[0]"), "h is indexed by 0"),
    "fractional lag": (defining_h("h[t - 0.5]"), "0.5"),
    "defining the past": (second_equation("Eq(y[t - 1], 1)"), "y[t - 1]", "t + 1"),
    "defining an Input": (second_equation("Eq(x[t], 1)"), "x[t]", "Var"),
    "indexed output": ("cell = Recurrence(Eq(h[t], 1), outputs=[h[t]])  # here", "h[t] is not a Var"),
    "output by name": ('cell = Recurrence(Eq(h[t], 1), outputs="h")  # here', "'h' is not a Var"),
    "list of equations": ("cell = Recurrence([Eq(h[t], 1)], outputs=[h])  # here", "*equations"),
    "no outputs": ("cell = Recurrence(Eq(h[t], 1))  # here", "outputs"),
    "initial reads a step": ('g = Var("g", X, initial=x[t])  # here', "initial value of g"),
    "initial shape": ('g = Var("g", X, initial=U)  # here', "g has shape (X", "(H, H)"),
    "init shape": (defining_h('Param("b", H, init=[1, 2, 3])'), "init of b", "(3,)", "(4,)"),
    "init by name": (defining_h('Param("b", H, init="zeros")'), "init of b", "'zeros'"),
    "init returns nothing": (defining_h('Param("b", H, init=lambda rng, shape: None)'), "init of b", "None"),
    "init's arguments": (defining_h('Param("b", H, init=lambda shape: 0)'), "init(rng, shape)"),
    "dims for a size": ('g = Var("g", dims(G=3))  # here', "(H,) = dims"),
    "no name": ("g = Var(H)  # here", "name"),
    "many axes": ('g = Var("g", *[H] * 9)  # here', "limit is 8"),
    "many elements": (defining_h('total(Param("big", H, 10**9 * H))'), "limit is 2,147,483,647"),
    "many operands": (defining_h('einsum("i," * 10 + "i->i", *[h[t - 1]] * 11)'), "limit is 10"),
    "many parts": (defining_h("split(h[t - 1], 10**12)"), "limit is 20,000"),
    "long lag": (defining_h("h[t - 10**12]"), "limit is 100,000"),
    "many lags": (
        "cell = Recurrence(Eq(h[t], sympy.Add(*(h[t - k] for k in range(1, 514)))), outputs=[h])  # here",
        "h is read at 513 steps",
    ),
    "many equations": (
        'cell = Recurrence(*[Eq(Var(f"v{k}")[t], 1) for k in range(501)], outputs=[h])  # here',
        "limit is 500",
    ),
    "many operations": (
        "v = h[t - 1]\nfor _ in range(20_000): v = v[:]\ncell = Recurrence(Eq(h[t], v), outputs=[h])  # here",
        "limit is 20,000",
    ),
    "deep formula": (
        "v = h[t - 1]\nfor _ in range(80): v = sympy.sin(v + 1)\n" + defining_h("v"),
        "150",
        "as_tensor",
    ),
    "default size": ("(Z,) = dims(Z=0)  # here", "size Z", "positive"),
    "NameError": (defining_h("gelu(h[t - 1])"), "NameError", "gelu"),
    "SyntaxError": ("cell = = 1  # here", "SyntaxError"),
}


def message_for(source, folder):
    path = folder / "cell.py"
    path.write_text(source, encoding="utf-8")
    with pytest.raises(SpecError) as caught:
        srngen.compile(path, backend="numpy").init(seed=0)
    return str(caught.value)


@pytest.mark.parametrize("mistake", SPEC_MISTAKES)
def test_mistake_in_a_spec(mistake, tmp_path):
    rest, *causes = SPEC_MISTAKES[mistake]
    ((number, line),) = (each for each in enumerate((PREAMBLE + rest).splitlines(), 1) if "# here" in each[1])
    headline, quoted, *advice = message_for(PREAMBLE + rest, tmp_path).splitlines()
    assert headline.startswith(f"cell.py:{number}: ")
    assert quoted == f"    {line.strip()}"
    for cause in causes:
        assert cause in " ".join([headline.partition(": ")[2], *advice])


@pytest.mark.parametrize(
    "mistake",
    [
        *("range over a size", "int of a size", "SymPy's eye"),
        *("SymPy's Matrix", "SymPy's Matrix as a factor", "SymPy's Matrix as a term"),
    ],
)
def test_mistake_in_a_script(mistake, tmp_path):
    rest, *causes = SPEC_MISTAKES[mistake]
    (path := tmp_path / "script.py").write_text(PREAMBLE + rest, encoding="utf-8")
    with pytest.raises(SpecError, match=r"^script.py:\d+: ") as caught:
        runpy.run_path(str(path))
    assert all(cause in str(caught.value) for cause in ["# here", *causes])


def test_a_whole_message(tmp_path):
    rest = "U = Param('U', H, Y)\ncell = Recurrence(\n    Eq(h[t], tanh(W @ x[t] + U @ h[t - 1])),\n)"
    assert message_for(PREAMBLE + rest, tmp_path) == textwrap.dedent("""\
        cell.py:10: U @ h[t - 1] contracts an axis of size Y with one of size H.
            Eq(h[t], tanh(W @ x[t] + U @ h[t - 1])),
        U is declared with shape (H, Y) on line 8; it needs (H, H) here.""")


def test_a_cycle_is_spelled_out(tmp_path):
    message = message_for(PREAMBLE + defining_h("V @ y[t]"), tmp_path)
    assert message.startswith(("cell.py:9: ", "cell.py:10: "))
    assert "h needs y" in message
    assert "y needs h" in message


@pytest.mark.parametrize("count", [0, 2])
def test_a_file_holds_one_recurrence(count, tmp_path):
    cells = [f"cell_{k} = Recurrence(Eq(h[t], {k}), outputs=[h])" for k in range(count)]
    assert f"this file has {count}" in message_for(PREAMBLE + "\n".join(cells), tmp_path)


COMPILE_MISTAKES = {
    "spec": ({"spec": "lsmt"}, "lsmt", "lstm"),
    "size": ({"sizes": {"Z": 3}}, "Z", "H, X"),
    "zero size": ({"sizes": {"H": 0}}, "H", "positive"),
    "fractional size": ({"sizes": {"H": 2.5}}, "H", "2.5"),
    "sizes as a list": ({"sizes": [8, 32]}, "dict"),
    "backend": ({"backend": "tpu"}, "tpu", "numpy", "cuda"),
    "dtype": ({"dtype": "int32"}, "int32", "float32"),
    "no such dtype": ({"dtype": "flaot32"}, "flaot32", "float32"),
    "memory_limit": ({"memory_limit": -1}, "memory_limit"),
    "threads": ({"threads": 0}, "threads"),
}


def assert_refused(causes, call, *arguments, **options):
    with pytest.raises(InputError) as caught:
        call(*arguments, **options)
    for cause in causes:
        assert cause in str(caught.value)


@pytest.mark.parametrize("mistake", COMPILE_MISTAKES)
def test_mistake_in_compile(mistake):
    options, *causes = COMPILE_MISTAKES[mistake]
    assert_refused(causes, srngen.compile, **{"spec": "lstm"} | options)


T, B = 4, 2
x, vector = np.zeros((T, B, 5)), np.zeros((B, 11))

# What replaces a part of a right call to the LSTM, and what the message must say. None removes a name.
CALL_MISTAKES = {
    "missing input": ({"inputs": {"x": None}}, "x"),
    "unknown input": ({"inputs": {"noise": x}}, "noise"),
    "input size": ({"inputs": {"x": x[..., :4]}}, "x", "(4, 2, 4)", "5"),
    "no batch axis": ({"inputs": {"x": x[:, 0]}}, "x", "(4, 5)"),
    "complex input": ({"inputs": {"x": x + 1j}}, "x", "complex"),
    "symbol too large": ({"inputs": {"x": np.full((T, B), 5)}}, "x", "5"),
    "negative symbol": ({"inputs": {"x": np.full((T, B), -1)}}, "x", "-1"),
    "missing param": ({"params": {"W_hh": None}}, "W_hh"),
    "unknown param": ({"params": {"W_xx": vector}}, "W_xx"),
    "transposed param": ({"params": {"W_ih": np.zeros((5, 44))}}, "W_ih", "(5, 44)", "(44, 5)"),
    "missing state": ({"state": {"c": None}}, "state", "c"),
    "unknown state": ({"state": {"m": vector}}, "state", "m"),
    "state's batch": ({"state": {"c": vector[:1]}}, "c", "(1, 11)", "(2, 11)"),
    "length too large": ({"lengths": np.array([4, 5])}, "lengths", "5"),
    "negative length": ({"lengths": np.array([-1, 2])}, "lengths", "-1"),
    "fractional length": ({"lengths": np.array([1.5, 2])}, "lengths", "integer"),
    "too few lengths": ({"lengths": np.array([4])}, "lengths", "(2,)"),
    "transposed resets": ({"resets": np.zeros((B, T), bool)}, "resets", "(4, 2)"),
    "steps": ({"steps": 3}, "steps is 3"),
}


@pytest.fixture
def lstm(backend):
    return backend.compile("lstm", sizes={"X": 5, "H": 11})


@pytest.mark.parametrize("mistake", CALL_MISTAKES)
def test_mistake_in_a_call(backend, lstm, mistake):
    changes, *causes = CALL_MISTAKES[mistake]
    call = {"params": lstm.init(seed=0), "inputs": {"x": x}, "state": {"c": vector, "h": vector}}
    for part, change in changes.items():
        if isinstance(change, dict):
            change = {name: array for name, array in (call[part] | change).items() if array is not None}
        call[part] = change
    call = {part: value if part == "steps" else backend.put(value) for part, value in call.items()}
    for method in (lstm, lstm.vjp):
        assert_refused(causes, method, **call)


def test_an_array_in_place_of_a_dict(backend, lstm):
    assert_refused(["inputs", "dict"], lstm, lstm.init(seed=0), backend.put(x))


@pytest.mark.parametrize(
    ("cotangents", "causes"),
    [
        ([{"c": x}], ["c", "h"]),
        ([{"h": vector}], ["h", "(2, 11)", "(4, 2, 11)"]),
        ([{}, {"m": vector}], ["m"]),
        ([{}, {"c": x}], ["c", "(2, 11)"]),
    ],
)
def test_mistake_in_a_cotangent(backend, lstm, cotangents, causes):
    pullback = lstm.vjp(backend.put(lstm.init(seed=0)), backend.put({"x": x}))[2]
    assert_refused(causes, pullback, *map(backend.put, cotangents))


def test_inputs_must_agree_on_steps_and_batch():
    net = srngen.compile("dag_rnn", sizes={"X": 5}, backend="numpy")
    for left in (np.zeros((T + 1, B)), np.zeros((T, B + 1))):
        assert_refused(
            ["left", "inputs['x'] has shape (4, 2, 5)"],
            net,
            net.init(seed=0),
            {"x": x, "up": x[..., 0], "left": left},
        )


@pytest.mark.parametrize("steps", [None, -1, 2.5])
def test_a_spec_with_no_input_needs_steps(steps):
    net = srngen.compile("pineda", sizes={"H": 11}, backend="numpy")
    assert_refused(["steps"], net, net.init(seed=0), {"I": vector}, steps=steps)


def test_wrt_names_must_exist():
    net = srngen.compile("lstm", sizes={"X": 5}, backend="numpy")
    assert_refused(["W_xx"], net.vjp, net.init(seed=0), {"x": x}, wrt=["W_xx"])
