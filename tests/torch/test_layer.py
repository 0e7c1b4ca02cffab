"""Layer: any spec, with every kind of argument, in layers and in both directions."""

import io

import numpy as np
import pytest
import torch
from sympy import Eq, tanh
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import srngen
from srngen import Input, InputError, Param, Recurrence, Static, Var, dims, t, total
from srngen.language.loading import bundled
from srngen.torch import Layer
from tests.support.calls import cotangents
from tests.support.oracles import ORACLES, unroll
from tests.support.pytorch import H, X, assert_close, differentiated, lstm, noise

# Between them: lagged inputs, a Static and no Input, a frozen initial state, and several Inputs.
CHOSEN = ["narx", "jordan_plan", "giles", "zoneout_lstm"]
SPECS = [pytest.param(name, marks=() if name in CHOSEN else pytest.mark.exhaustive) for name in bundled()]
LENGTHS = [5, 0, 3]


def as_arrays(tensors):
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def gated():
    """Two outputs, one a scalar; an Input and a Static besides the first; a learned initial state."""
    X, H = dims(X=3, H=2)
    x, gate, bias = Input("x", X), Input("gate"), Static("bias", H)
    h, energy = Var("h", H, initial=Param("start", H)), Var("energy")
    return Recurrence(
        Eq(h[t], tanh(Param("W", H, X) @ x[t] + gate[t] * h[t - 1] + bias)),
        Eq(energy[t], total(h[t] ** 2)),
        outputs=[h, energy],
    )


def running_sum():
    x, y = Input("x", *dims(H=2)), Var("y", *dims(H=2))
    return Recurrence(Eq(y[t], y[t - 1] + x[t]), outputs=[y])


def unit_of(stacked, suffix, spec, sizes):
    """A plain Layer that shares the weights of one direction of one layer."""
    layer = Layer(spec, sizes, dtype=torch.float64)
    for name in dict(layer.named_parameters()):
        setattr(layer, name, getattr(stacked, name + suffix))
    return layer


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_matches_its_oracle(name, device):
    layer, (T, B) = Layer(name, dtype=torch.float64, device=device), (5, 3)
    spec, shapes = srngen.load(name), srngen.compile(name).shapes
    leading = dict.fromkeys(spec.inputs, (T, B)) | dict.fromkeys(spec.statics, (B,))
    inputs = {name: noise(*axes, *shapes[name], device=device) for name, axes in leading.items()}
    resets = torch.rand(T, B) < 0.3
    outputs, state = layer(**inputs, lengths=LENGTHS, resets=resets, steps=T)
    outputs = outputs._asdict() if len(spec.outputs) > 1 else {spec.outputs[0].name: outputs}
    d_outputs, d_state = cotangents(outputs, state)
    results = zip([*outputs.values(), *state.values()], [*d_outputs.values(), *d_state.values()], strict=True)
    sum((y * torch.tensor(d, device=device)).sum() for y, d in results).backward()

    params = dict(layer.named_parameters())
    arguments = as_arrays(params), as_arrays(inputs), d_outputs, d_state, None, LENGTHS, resets.numpy()
    expected = unroll(ORACLES[name], spec.sizes(), *arguments)
    assert_close([as_arrays(outputs), as_arrays(state)], [expected["outputs"], expected["state"]])
    assert_close(as_arrays({name: x.grad for name, x in inputs.items()}), expected["d_inputs"])
    for name, param in params.items():
        assert param.requires_grad == spec.params[name].trainable
        if param.requires_grad:
            assert_close(param.grad.numpy(force=True), expected["d_params"][name])


def test_gradcheck(device):
    layer = Layer(gated(), dtype=torch.float64, device=device)
    names = list(dict(layer.named_parameters()))

    def call(x, gate, bias, h, *params):
        options = {"gate": gate, "bias": bias, "state": {"h": h}, "lengths": LENGTHS}
        outputs, state = torch.func.functional_call(layer, dict(zip(names, params, strict=True)), x, options)
        return *outputs, state["h"]

    given = [noise(*shape, device=device) for shape in [(5, 3, 3), (5, 3), (3, 2), (3, 2)]]
    assert torch.autograd.gradcheck(call, [*given, *layer.parameters()])


def test_chunks_equal_the_whole(device):
    layer, x = lstm(device=device), noise(10, 2, X, device=device)

    def chunked(x):
        first, state = layer(x[:4])
        second, state = layer(x[4:], state=state)
        return torch.cat([first, second]), state

    assert_close(differentiated(layer, x, call=chunked), differentiated(layer, x))


def test_lengths_may_be_a_reversed_numpy_array():
    layer, x = lstm(), noise(5, 3, X)
    assert_close(layer(x, lengths=np.sort(LENGTHS)[::-1]), layer(x, lengths=[5, 3, 0]))


def test_integers_are_one_hot_symbols(device):
    layer, symbols = lstm(device=device), torch.randint(X, (5, 2), device=device)
    assert_close(differentiated(layer, symbols), differentiated(layer, torch.eye(X, device=device)[symbols]))


@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_an_empty_call_has_zero_gradients(shape, device):
    layer = lstm(device=device)
    (y, _), gradients = differentiated(layer, noise(*shape, X, device=device))
    assert y.shape == (*shape, H)
    assert not any(gradient.any() for gradient in gradients)


def test_layers_and_directions_equal_plain_layers_on_each_sequence(device):
    spec = gated()
    stacked = Layer(spec, num_layers=2, bidirectional=True, dtype=torch.float64)
    x, gate, bias = noise(5, 3, 3), noise(5, 3), noise(3, 2)

    def one_by_one(x, gate, bias, lengths):
        rows, states = [], []
        for b, length in enumerate(lengths):
            h, others, state = x[:length, b : b + 1], gate[:length, b : b + 1], {}
            for layer in "_l0", "_l1":
                ahead, back = (
                    unit_of(stacked, layer + end, spec, {"X": h.shape[2]}) for end in ("", "_reverse")
                )
                early, last = ahead(h, gate=others, bias=bias[b : b + 1], lengths=[length])
                late, first = back(h.flip(0), gate=others.flip(0), bias=bias[b : b + 1], lengths=[length])
                h = torch.cat([early.h, late.h.flip(0)], 2)
                state |= {f"h{layer}": last["h"], f"h{layer}_reverse": first["h"]}
            energy = torch.stack([early.energy, late.energy.flip(0)], 2)
            rows.append([torch.cat([y, y.new_zeros(5 - length, *y.shape[1:])]) for y in (h, energy)])
            states.append(state)
        outputs = [torch.cat(column, 1) for column in zip(*rows, strict=True)]
        return outputs, {name: torch.cat([state[name] for state in states]) for name in states[0]}

    expected = differentiated(stacked, x, gate=gate, bias=bias, lengths=LENGTHS, call=one_by_one)
    x, gate, bias = (each.to(device) for each in (x, gate, bias))
    assert_close(differentiated(stacked.to(device), x, gate=gate, bias=bias, lengths=LENGTHS), expected)


def test_the_reverse_pass_of_a_packed_sequence_starts_at_its_own_end(device):
    layer, x, lengths = lstm(bidirectional=True, device=device), noise(5, 3, X, device=device), [2, 5, 3]
    packed, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
    y = pad_packed_sequence(packed)[0]
    for b, length in enumerate(lengths):
        alone, last = layer(x[:length, b : b + 1])
        assert_close(
            [y[:length, b], {name: part[b] for name, part in state.items()}],
            [alone[:, 0], {name: part[0] for name, part in last.items()}],
        )


def test_several_packed_inputs_equal_padded_ones():
    layer, lengths = Layer(gated(), dtype=torch.float64), [2, 5, 3]
    x, gate, bias = noise(5, 3, 3), noise(5, 3), noise(3, 2)
    packed = [pack_padded_sequence(each, lengths, enforce_sorted=False) for each in (x, gate)]
    outputs, state = layer(packed[0], gate=packed[1], bias=bias)
    assert_close(
        ([pad_packed_sequence(y)[0] for y in outputs], state), layer(x, gate=gate, bias=bias, lengths=lengths)
    )
    for other in gate, pack_padded_sequence(gate, [5, 3, 2]):
        with pytest.raises(InputError, match="all must be, and with the same lengths"):
            layer(packed[0], gate=other, bias=bias)


def test_a_reset_parts_two_sequences_in_both_directions(device):
    layer, x = lstm(bidirectional=True, device=device), noise(7, 1, X, device=device)
    with torch.no_grad():
        y, _ = layer(x, lengths=[6], resets=torch.arange(7)[:, None] == 2)
        assert_close(y[:6], torch.cat([layer(x[:2])[0], layer(x[2:6])[0]]))


def test_batch_first_swaps_the_axes_of_inputs_resets_and_outputs(device):
    layer, x, resets = lstm(device=device), noise(7, 2, X, device=device), torch.rand(7, 2) < 0.3
    with torch.no_grad():
        y, state = layer(x, lengths=[7, 4], resets=resets)
        layer.batch_first = True
        assert_close(layer(x.transpose(0, 1), lengths=[7, 4], resets=resets.T), (y.transpose(0, 1), state))


def test_dropout_acts_between_layers_and_only_in_training():
    layer, x = lstm(num_layers=2, dropout=1), noise(5, 2, X)
    above = unit_of(layer, "_l1", "lstm", {"X": H, "H": H})
    with torch.no_grad():
        assert_close(layer(x)[0], above(torch.zeros(5, 2, H))[0])
        assert_close(layer.eval()(x)[0], above(unit_of(layer, "_l0", "lstm", {"X": X, "H": H})(x)[0])[0])


def test_names_that_python_or_a_module_reserves():
    x, y, z = Input("lengths"), Var("class"), Var("z")
    a, b = Param("training", init=2), Param("a.b", init=3)
    layer = Layer(Recurrence(Eq(y[t], a * x[t]), Eq(z[t], b * x[t]), outputs=[y, z]))
    outputs, state = layer({"lengths": torch.ones(1, 1)})
    assert (outputs.class_.item(), outputs.z.item(), state) == (2, 3, {})
    assert list(layer.state_dict()) == ["training_", "a_b"]
    torch.save(outputs, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False).class_.item() == 2


def test_a_spec_with_no_parameters_follows_its_input_or_the_default_dtype():
    values, y = noise(4, 3, 2), Var("y")
    assert_close(Layer(running_sum())(values)[0], values.cumsum(0))
    counter = Layer(Recurrence(Eq(y[t], y[t - 1] + 1), outputs=[y]))
    assert_close(counter(steps=2, batch=3)[0], torch.tensor([[1.0] * 3, [2.0] * 3]))


def test_specs_that_differ_in_one_number_or_in_init_keep_their_own():
    def scaled(factor, init):
        x, y = Input("x"), Var("y")
        return Layer(
            Recurrence(Eq(y[t], factor * Param("w", init=init) * x[t]), outputs=[y]), dtype=torch.float64
        )

    for factor, init in (0.1, 1), (0.1 + 2**-56, 1), (0.1, 2):
        with torch.no_grad():
            assert scaled(factor, init)(torch.ones(1, 1))[0].item() == factor * init


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer, x: layer(), "is missing 'x'"),
        (lambda layer, x: layer(x, length=[1, 1]), "unknown name 'length'"),
        (lambda layer, x: layer(x, x=x), "x is given twice"),
        (lambda layer, x: layer(x.numpy()), "x must be a tensor, not a ndarray"),
        (lambda layer, x: layer(x[0]), r"it needs \(T, B, 3\)"),
        (lambda layer, x: layer(x.to(torch.complex64)), "real numbers"),
        (lambda layer, x: layer(x.to("meta")), "x is on meta, and W_ih on cpu"),
        (lambda layer, x: layer(x, state=(x, x)), "state must be a dict"),
        (lambda layer, x: layer(x, state={"h": x}), "is missing 'c'"),
        (lambda layer, x: layer(x, lengths=[6, 1]), r"lengths\[0\] is 6"),
        (lambda layer, x: layer(x, lengths="12"), "lengths is not a tensor"),
        (lambda layer, x: layer(pack_padded_sequence(x, [2, 1]), lengths=[2, 1]), "its own lengths"),
        (lambda layer, x: lstm(num_layers=0), "num_layers"),
        (lambda layer, x: lstm(dropout=1.5), "probability"),
        (lambda layer, x: lstm(memory_limit=-1), "memory_limit"),
        (lambda layer, x: Layer("jordan_plan", num_layers=2), "its first Input has to be a vector"),
        (lambda layer, x: Layer(running_sum(), num_layers=2, bidirectional=True), "a size of its own"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(lstm(), torch.zeros(5, 2, X))
