"""A Layer's choice of outputs, its spec's constants, and its indices."""

import pickle

import numpy as np
import pytest
import torch
from sympy import Eq

from srngen import Input, InputError, Param, Recurrence, Var, constant, t, take
from srngen.runtime.call import Interface
from srngen.torch import Layer
from tests.runtime.test_constants import MATRIX, START, cell, with_frozen_params
from tests.support.pytorch import X, assert_close, differentiated, lstm, noise


def test_outputs_are_chosen_by_name():
    full, gates = lstm(), lstm(outputs=["f", "h"])
    gates.load_state_dict(full.state_dict())
    x = noise(5, 2, X)
    found = pickle.loads(pickle.dumps(gates))(x)[0]
    assert found._fields == ("f", "h") and ((found.f > 0) & (found.f < 1)).all()
    assert_close(found.h, full(x)[0])


@pytest.mark.parametrize("compiled", [False, True])
def test_with_no_outputs_a_layer_returns_its_state(compiled):
    full, bare = lstm(bidirectional=True), lstm(bidirectional=True, outputs=[])
    bare.load_state_dict(full.state_dict())
    call = torch.compile(bare, fullgraph=True, backend="aot_eager") if compiled else bare
    x, lengths = noise(5, 2, X), torch.tensor([5, 3])
    expected = differentiated(full, x, call=lambda x: ((), full(x, lengths=lengths)[1]))
    assert_close(differentiated(bare, x, call=call.__call__, lengths=lengths), expected)
    with torch.no_grad():
        assert_close(call(x, lengths=lengths), expected[0])
    with pytest.raises(InputError, match="no output for the next layer"):
        lstm(num_layers=2, outputs=[])


def test_constants_are_no_part_of_the_module_and_are_converted_once(monkeypatch):
    frozen = Layer(with_frozen_params(), dtype=torch.float64)
    fixed, other = (Layer(cell(constant(MATRIX * k), constant(START)), dtype=torch.float64) for k in (1, 2))
    assert list(fixed.state_dict()) == ["w"]
    for layer in fixed, other:
        layer.load_state_dict({"w": frozen.w})
    x = noise(4, 2, 3)
    assert_close(differentiated(fixed, x), differentiated(frozen, x))
    assert not torch.allclose(other(x)[0], fixed(x)[0])
    monkeypatch.delattr(Interface, "_converted")
    assert_close(differentiated(fixed, x), differentiated(frozen, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_indices_may_be_integers_and_survive_low_precision(dtype):
    order, y = Param("order", 2, init=[257, 3], trainable=False), Var("y")
    table = Param("table", 300, init=np.arange(300) % 7)
    spec = Recurrence(Eq(y[t], take(take(table, order), Input("i")[t])), outputs=[y])
    picks = torch.tensor([[0], [1]])
    for layer in Layer(spec, dtype=dtype), Layer(spec).to(dtype):
        found = layer(picks)[0]
        assert found.dtype is dtype and found.flatten().tolist() == [257 % 7, 3]
        found.sum().backward()
        assert layer.table.grad.nonzero().flatten().tolist() == [3, 257]
    found = torch.func.functional_call(layer, {"order": torch.tensor([299, 1])}, picks)[0]
    assert found.flatten().tolist() == [299 % 7, 1]
