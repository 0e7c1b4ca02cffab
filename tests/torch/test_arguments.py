"""A Layer's arguments and results: their names, and changes to them in place."""

import numpy as np
import pytest
import torch
from sympy import Eq, tanh

from srngen import Input, InputError, Param, Recurrence, Var, t
from srngen.runtime.runner import Runner
from srngen.torch import Layer


def gated(gate="gate", weight="W"):
    x, h = Input("x", 2), Var("h", 2)
    return Recurrence(Eq(h[t], tanh(Param(weight, 2, 2) @ x[t] + Input(gate)[t] * h[t - 1])), outputs=[h])


def twin(layer, spec):
    other = Layer(spec)
    other.load_state_dict(dict(zip(other.state_dict(), layer.state_dict().values(), strict=True)))
    return other


@pytest.mark.parametrize(
    "name", ["state", "lengths", "resets", "steps", "batch", "input", "inputs", "<live>"]
)
def test_an_input_may_be_named_as_an_option_is(name):
    plain, x, gate = Layer(gated()), torch.randn(4, 2, 2), torch.rand(4, 2)
    layer = twin(plain, gated(name))
    torch.testing.assert_close(layer(x, **{name: gate}), plain(x, gate=gate))
    options = {
        "state": {"h": torch.ones(2, 2)},
        "lengths": [4, 1],
        "resets": gate > 0.7,
        "steps": 4,
        "batch": 2,
    }
    torch.testing.assert_close(layer({"x": x, name: gate}, **options), plain(x, gate=gate, **options))


@pytest.mark.parametrize(
    "name", ["dropout", "batch_first", "_stack", "_param_names", "_unit_params", "_state_names", "forward"]
)
def test_a_param_may_be_named_as_an_attribute_is(name):
    plain, x, gate = Layer(gated()), torch.randn(4, 2, 2), torch.rand(4, 2)
    layer = twin(plain, gated(weight=name))
    assert list(layer.state_dict()) == [f"{name}_"]
    torch.testing.assert_close(layer(x, gate=gate), plain(x, gate=gate))


def test_no_output_takes_the_field_of_another():
    x, names = Input("x"), ["lambda", "lambda_", "\N{MICRO SIGN}"]
    each = [Var(name) for name in names]
    layer = Layer(Recurrence(*(Eq(y[t], x[t] + i) for i, y in enumerate(each)), outputs=each))
    outputs, _ = layer(torch.zeros(1, 1))
    assert [outputs.lambda__, outputs.lambda_, outputs.μ] == [0, 1, 2]


@pytest.mark.parametrize("changed", ["x", "gate", "lengths", "resets", "h"])
def test_nothing_is_copied_and_a_change_before_the_backward_pass_raises(monkeypatch, changed):
    monkeypatch.setattr(Runner, "_keep", lambda *_: pytest.fail("the inputs were copied"))
    given = {"x": torch.randn(4, 2, 2), "gate": torch.rand(4, 2), "lengths": torch.tensor([4, 1])}
    given["resets"], state = torch.zeros(4, 2, dtype=torch.bool), {"h": torch.ones(2, 2)}
    output, _ = Layer(gated())(state=state, **given)
    (given | state)[changed].fill_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_masked_lengths_are_refused():
    with pytest.raises(InputError, match="lengths has masked elements"):
        Layer(gated())(torch.ones(4, 2, 2), gate=torch.ones(4, 2), lengths=np.ma.array([4, 1], mask=[0, 1]))
