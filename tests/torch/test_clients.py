"""What other tools and other people's code expect of torch.nn's recurrent layers."""

import io
import pickle

import higher
import onnx
import pytest
import torch
from torch import fx, nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence

import srngen
from srngen import InputError
from srngen.torch import GRU, LSTM, stack
from tests.support.pytorch import H, X, assert_close, differentiated, lstm, noise
from tests.torch.test_layer import gated
from tests.torch.test_replacements import pair

# TorchScript is deprecated, and warns of torch.nn's own checks of shapes.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
each_kind = pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
STANDALONE = "standalone C: srngen generate SPEC --backend cpu --weights FILE"


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x * 2)[0].sin()


def models(name, dtype=torch.float64):
    return [Model(layer) for layer in pair(name, X, H, dtype=dtype)]


def saved(value, save=torch.save):
    save(value, file := io.BytesIO())
    file.seek(0)
    return file


@each_kind
def test_it_is_an_instance_of_its_namesake_and_gives_the_plain_module(name):
    ours, theirs = pair(name, X, H, 2, dropout=0.5, batch_first=True, dtype=torch.float64)
    plain, x = ours.eval().to_torch(), noise(5, 2, X)
    assert isinstance(ours, type(theirs)) and type(plain) is type(theirs)
    assert vars(plain).keys() == vars(theirs).keys()
    assert list(map(id, plain.parameters())) == list(map(id, ours.parameters()))
    assert_close(differentiated(plain, x), differentiated(theirs.eval(), x), tolerance=0)
    plain.weight_hh_l0 = nn.Parameter(torch.zeros_like(plain.weight_hh_l0))
    assert_close(ours(x), theirs(x))


def test_the_plain_module_keeps_hooks_and_parametrizations():
    ours, x = parametrizations.orthogonal(LSTM(X, H, dtype=torch.float64), "weight_hh_l0"), noise(5, 2, X)
    ours.register_forward_hook(lambda module, given, results: 2 * results[0])
    expected, plain = differentiated(ours, x), ours.to_torch()
    assert not isinstance(plain, LSTM)
    assert_close(differentiated(plain, x), expected)


@each_kind
@pytest.mark.parametrize("convert", [torch.jit.trace, lambda model, x: torch.jit.script(model)])
def test_torchscript_holds_pytorchs_own_operator(name, convert):
    (ours, theirs), x = models(name), noise(7, 3, X)
    loaded = torch.jit.load(saved(convert(ours, noise(5, 2, X)), torch.jit.save))
    kinds = [node.kind() for node in loaded.inlined_graph.nodes()]
    assert f"aten::{name.lower()}" in str(loaded.inlined_graph) and not any("srngen" in x for x in kinds)
    assert_close(loaded(x), theirs(x), tolerance=0)
    assert_close(ours(x), theirs(x))


def test_scripting_never_drops_the_forward_of_a_subclass():
    class Doubled(GRU):
        def forward(self, x):
            return super().forward(2 * x)

    with pytest.raises(RuntimeError):
        torch.jit.script(Model(Doubled(X, H)))


@each_kind
def test_to_fx_it_is_a_leaf_whose_hooks_run_once(name):
    both, x = models(name), noise(5, 2, X)
    for model in both:
        model.layer.register_forward_pre_hook(lambda module, given: given[0] + 1)
    ours, theirs = map(fx.symbolic_trace, both)
    assert ours.code == theirs.code and ours.layer is both[0].layer
    assert_close(differentiated(ours, x), differentiated(theirs, x))


def onnx_of(model, dynamo):
    x = (torch.ones(5, 1, X),)
    if dynamo:
        return torch.onnx.export(model.eval(), x, dynamo=True, verbose=False).model_proto
    return onnx.load(saved(model, lambda model, file: torch.onnx.export(model, x, file, dynamo=False)))


@pytest.mark.filterwarnings("ignore")
@each_kind
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_onnx_gets_the_same_graph(name, dynamo):
    ours, theirs = (onnx_of(model, dynamo).graph for model in models(name, torch.float32))
    assert [node.op_type for node in ours.node] == [node.op_type for node in theirs.node]
    assert [x.raw_data for x in ours.initializer] == [x.raw_data for x in theirs.initializer] != []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_onnx_refuses_a_layer_and_names_the_standalone_c(dynamo):
    with pytest.raises(RuntimeError, match=STANDALONE):
        onnx_of(Model(lstm(torch.float32)), dynamo)


def test_the_other_tracers_name_the_standalone_c_for_a_layer():
    for convert in torch.jit.script, fx.symbolic_trace:
        with pytest.raises(InputError, match=STANDALONE):
            convert(Model(lstm()))
    with pytest.warns(torch.jit.TracerWarning, match=STANDALONE), torch.no_grad():
        torch.jit.trace(Model(lstm()), noise(5, 2, X))


def test_the_compiler_treats_a_plain_lstm_as_it_did():
    torch.compiler.reset()
    (ours, theirs), x = models("LSTM"), noise(5, 2, X)
    assert_close(torch.compile(ours, fullgraph=True, backend="eager")(x), theirs(x))
    with pytest.raises(torch._dynamo.exc.Unsupported, match="RNN"):
        torch.compile(theirs, fullgraph=True, backend="eager")(x)


@each_kind
def test_a_whole_saved_module_loads_once_its_class_is_allowed(name):
    (ours, _), x = pair(name, X, H, dtype=torch.float64), noise(5, 2, X)
    with pytest.raises(pickle.UnpicklingError, match=name):
        torch.load(saved(ours), weights_only=True)
    with torch.serialization.safe_globals([type(ours)]):
        loaded = torch.load(saved(ours), weights_only=True)
    assert type(loaded) is type(ours)
    assert_close(differentiated(loaded, x), differentiated(ours, x), tolerance=0)


def test_nothing_is_unpickled_behind_weights_only(monkeypatch):
    file = saved(srngen.load("elman"))
    monkeypatch.setattr(pickle, "loads", lambda *_: pytest.fail("a nested pickle was opened"))
    with (
        torch.serialization.safe_globals([srngen.Recurrence]),
        pytest.raises(pickle.UnpicklingError, match="may hold any code"),
    ):
        torch.load(file, weights_only=True)


@pytest.mark.parametrize("make", [lstm, lambda: LSTM(X, H, dtype=torch.float64)])
def test_higher_gives_it_other_weights(make):
    model, x = Model(make()), noise(5, 2, X)
    weights = {name: noise(*param.shape) for name, param in model.named_parameters()}
    found = higher.monkeypatch(model)(x, params=list(weights.values()))
    expected = torch.func.functional_call(model, weights, x)
    assert_close(*(torch.autograd.grad(y.sum(), list(weights.values())) for y in (found, expected)))


@pytest.mark.parametrize("error", [ValueError, RuntimeError])
def test_a_wrong_shape_raises_what_either_kind_of_caller_expects(error):
    for layer in lstm(), GRU(X, H):
        with pytest.raises(error, match="it needs"):
            layer(torch.ones(5, 2, X + 1))
    with pytest.raises(error, match="hx has shape"):
        GRU(X, H)(torch.ones(5, 2, X), torch.ones(2, H))


@pytest.fixture
def padded_rows(monkeypatch):
    """T times B, for each call of the kernels."""
    rows, run = [], stack.run

    def watched(*arguments):
        results = run(*arguments)
        rows.append(results[0].shape[:2].numel())
        return results

    monkeypatch.setattr(stack, "run", watched)
    return rows


def test_one_long_sequence_does_not_pad_the_short_ones(padded_rows):
    ours, theirs = pair("LSTM", X, H, 2, bidirectional=True, dropout=0.3, dtype=torch.float64)
    lengths = [2, 1, 3] * 50 + [200] + [3, 20, 1] * 35
    packed = pack_sequence([noise(length, X).detach() for length in lengths], enforce_sorted=False)
    packed.data.requires_grad_()
    hx = noise(4, 256, H), noise(4, 256, H)
    assert_close(*((torch.manual_seed(2), differentiated(each, packed, hx))[1] for each in (ours, theirs)))
    assert len(padded_rows) <= 4 * 3 and sum(padded_rows) <= 4 * 2.5 * sum(lengths)


def test_buckets_share_out_every_argument_of_a_layer(padded_rows):
    layer = srngen.torch.Layer(gated(), num_layers=2, bidirectional=True, dtype=torch.float64)
    lengths = torch.tensor([2, 200, 3, 2, 3, 1])
    x, gate, bias = noise(200, 6, 3), noise(200, 6), noise(6, 2)
    state = {name: noise(6, 2) for name in layer(x, gate=gate, bias=bias)[1]}
    options = {"bias": bias, "state": state, "resets": torch.rand(200, 6) < 0.3}

    def packed(x, gate, **options):
        # The two are sorted differently where their lengths tie.
        order = torch.tensor([1, 4, 2, 3, 0, 5])
        other = pack_padded_sequence(gate[:, order], lengths[order])
        other = other._replace(sorted_indices=order, unsorted_indices=order.argsort())
        outputs, final = layer(pack_padded_sequence(x, lengths, enforce_sorted=False), gate=other, **options)
        return type(outputs)(*(pad_packed_sequence(y)[0] for y in outputs)), final

    padded_rows.clear()
    found = differentiated(layer, x, gate=gate, call=packed, **options)
    assert len(padded_rows) == 8
    assert_close(found, differentiated(layer, x, gate=gate, lengths=lengths, **options))
    mistakes = {"bias": noise(7, 2), "resets": torch.zeros(201, 6), "steps": 3, "batch": 2}
    for name, mistake in mistakes.items():
        with pytest.raises(InputError, match=name):
            packed(x, gate, **options | {name: mistake})


def test_buckets_run_under_function_transforms():
    ours, theirs = pair("GRU", X, H, dtype=torch.float64)
    packed = pack_sequence([torch.ones(length, X) for length in (2, 200, 3, 1)], enforce_sorted=False)
    batches = noise(2, *packed.data.shape)

    def loss(rows, module=ours):
        output, last = module(packed._replace(data=rows))
        return output.data.sin().sum() + last.cos().sum()

    expected = torch.autograd.grad(sum(loss(rows, theirs) for rows in batches), batches)[0]
    assert_close(torch.func.vmap(torch.func.grad(loss))(batches), expected)
