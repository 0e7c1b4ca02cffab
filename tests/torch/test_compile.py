"""The operators, under opcheck, torch.compile and the tracers."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_sequence
from torch.utils.checkpoint import checkpoint

from srngen.torch import LSTM, Layer
from tests.support.pytorch import H, X, assert_close, differentiated, lstm, noise
from tests.torch.test_layer import gated


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        yield


class Model(torch.nn.Module):
    """Cheap operations on both sides, whose buffers a compiler would like to reuse."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x * 2)[0].sin()


@pytest.mark.parametrize("masked", [False, True])
def test_opcheck(masked, device):
    layer = lstm(device=device)
    tensors = [*layer.parameters(), noise(5, 3, X, device=device)]
    tensors += [noise(3, H, device=device) for _ in range(2 * masked)]
    lengths = torch.tensor([5, 0, 3]) if masked else None
    arguments = [
        layer._stack.cells[0].key,
        tensors,
        lengths,
        None,
        None,
        None,
        torch.float64,
    ]
    arguments.append([True] * len(tensors))
    torch.library.opcheck(torch.ops.srngen.forward, tuple(arguments))

    y, c, _, tape = torch.ops.srngen.forward(*arguments)
    arguments[1] = [tensor.detach() for tensor in tensors]
    torch.library.opcheck(torch.ops.srngen.backward, (*arguments, tape, [y.detach(), c.detach()], [1, 1, 0]))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.exhaustive)])
def test_one_graph_serves_every_length_and_every_equal_layer(backend, device, tapes):
    first, second = (Model(lstm(device=device)) for _ in range(2))
    for model, steps, batch in (first, 5, 2), (first, 9, 2), (second, 7, 6):
        compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
        x = noise(steps, batch, X, device=device)
        tapes.clear()
        found = differentiated(compiled, x)
        assert [tape() for tape in tapes] == [None]
        assert_close(found, differentiated(model, x))


def test_every_option_of_a_layer_compiles(device):
    layer = Layer(
        gated(), num_layers=2, bidirectional=True, batch_first=True, dtype=torch.float64, device=device
    )
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for steps in 5, 7:
        inputs = {"x": (4, steps, 3), "gate": (4, steps), "bias": (4, 2)}
        options = {name: noise(*shape, device=device) for name, shape in inputs.items()}
        options["lengths"] = torch.tensor([steps, 0, 3, 1])
        options["state"] = {name: noise(4, 2, device=device) for name in layer(**options)[1]}
        found = differentiated(compiled, **options)
        assert_close(found, differentiated(layer, **options))
        assert found[0][0]._fields == ("h", "energy")


def test_a_replacement_compiles(device):
    layer = LSTM(X, H, 2, bidirectional=True, dtype=torch.float64, device=device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for steps in 5, 7:
        x, hx = noise(steps, 2, X, device=device), tuple(noise(4, 2, H, device=device) for _ in "hc")
        assert_close(differentiated(compiled, x, hx), differentiated(layer, x, hx))


def test_a_packed_sequence_breaks_the_graph_and_nothing_else():
    layer, packed = lstm(bidirectional=True), pack_sequence([noise(2, X), noise(5, X)], enforce_sorted=False)
    with torch._dynamo.config.patch(error_on_recompile=False):
        found = differentiated(torch.compile(layer, backend="eager"), packed)
    assert_close(found, differentiated(layer, packed))


def test_compiled_inference_with_symbolic_steps_records_no_tape(tapes):
    layer, plan = Layer("jordan_plan"), torch.randn(2, 4)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.no_grad():
        for steps in 5, 7:
            assert_close(compiled(plan, steps=steps), layer(plan, steps=steps))
    assert not tapes


def test_compiled_checkpointing_drops_the_tape(tapes):
    model, x = Model(lstm()), noise(5, 2, X)
    y = torch.compile(
        lambda x: checkpoint(model, x, use_reentrant=False), fullgraph=True, backend="aot_eager"
    )(x)
    assert [tape() for tape in tapes] == [None]
    assert_close(differentiated(model, x, call=lambda x: y), differentiated(model, x))


def test_a_graph_exported_without_gradients_still_has_them():
    model, x = Model(lstm()), noise(7, 2, X)
    with torch.no_grad():
        program = torch.export.export(
            model, (noise(5, 2, X),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
        )
    assert_close(differentiated(program.module(), x), differentiated(model, x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda model, x: make_fx(model)(x)])
def test_a_trace_records_the_call_and_not_its_result(trace):
    model, x = Model(lstm()), noise(7, 2, X)
    with torch.no_grad():
        assert_close(trace(model, noise(5, 2, X))(x), model(x))
