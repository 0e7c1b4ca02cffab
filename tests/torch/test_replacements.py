"""RNN, LSTM and GRU against their torch.nn namesakes."""

import itertools

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import srngen.torch
from srngen import InputError
from tests.support.pytorch import H, X, assert_close, differentiated, noise

KINDS = {
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
    "gru": ("GRU", {}),
    "lstm": ("LSTM", {}),
    "projected": ("LSTM", {"proj_size": 2}),
}
# Between them, these use every option; each needs kernels of its own.
CHOSEN = [
    ("tanh", 1, True, False),
    ("relu", 1, False, True),
    ("gru", 1, True, True),
    ("lstm", 3, True, True),
    ("projected", 1, False, False),
]
GRID = [
    pytest.param(*row, marks=() if row in CHOSEN else pytest.mark.exhaustive)
    for row in itertools.product(KINDS, (1, 2, 3), (True, False), (True, False))
]
FORMS = ["time first", "batch first", "unbatched", "unbatched, batch first", "packed", "packed and sorted"]


def pair(name, *arguments, **options):
    """Ours and theirs, from the same seed."""
    return [
        (torch.manual_seed(1), getattr(home, name)(*arguments, **options))[1]
        for home in (srngen.torch, torch.nn)
    ]


def sequences(form, device):
    if form.startswith("packed"):
        ordered = form.endswith("sorted")
        rows = [noise(length, X, device=device) for length in ([5, 3, 3, 1] if ordered else [3, 5, 1, 3])]
        packed = pack_sequence(rows, enforce_sorted=ordered)
        return packed._replace(data=packed.data.detach().requires_grad_())
    return noise(*{"time first": (5, 4), "batch first": (4, 5)}.get(form, (5,)), X, device=device)


@pytest.mark.parametrize(("kind", "num_layers", "bias", "bidirectional"), GRID)
def test_results_and_gradients_match(kind, num_layers, bias, bidirectional, device):
    name, options = KINDS[kind]
    options = options | {"num_layers": num_layers, "bias": bias, "bidirectional": bidirectional}
    # cuDNN draws its own masks.
    rates = (0, 0.4) if num_layers > 1 and device == "cpu" else (0,)
    for form, dropout, from_state in itertools.product(FORMS, rates, (False, True)):
        settings = {"batch_first": "batch first" in form, "dropout": dropout, "device": device}
        ours, theirs = pair(name, X, H, **options, **settings, dtype=torch.float64)
        x, hx = sequences(form, device), None
        if from_state:
            last = theirs(x)[1]
            parts = [noise(*part.shape, device=device) for part in (last if name == "LSTM" else [last])]
            hx = tuple(parts) if name == "LSTM" else parts[0]
        found, expected = ((torch.manual_seed(2), differentiated(each, x, hx))[1] for each in (ours, theirs))
        assert_close(found, expected)
        assert type(found[0][0]) is type(expected[0][0])


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_are_the_same_and_checkpoints_load_both_ways(kind):
    name, options = KINDS[kind]
    ours, theirs = pair(name, X, H, 2, bidirectional=True, dropout=0.5, **options)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), tolerance=0)
    assert_close(ours.all_weights, theirs.all_weights, tolerance=0)
    for source, target in (ours, theirs), (theirs, ours):
        source.reset_parameters()
        target.load_state_dict(source.state_dict())
        assert_close(target.state_dict(), source.state_dict(), tolerance=0)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RNN", ("relu", False, True, 0.5, True)),
        ("GRU", (False, True, 0.5, True)),
        ("LSTM", (False, True, 0.5, True, 2)),
    ],
)
def test_arguments_go_by_position_too(name, arguments):
    ours, theirs = pair(name, X, H, 2, *arguments)
    assert (repr(ours), ours.mode) == (repr(theirs), theirs.mode)


def test_dropout_is_off_in_eval_mode_where_backward_still_works(device):
    ours, theirs = pair("LSTM", X, H, 2, bidirectional=True, dtype=torch.float64, dropout=0.9)
    x = noise(5, 4, X)
    assert_close(differentiated(ours.to(device).eval(), x.to(device)), differentiated(theirs.eval(), x))


def test_weights_given_by_functional_call_are_the_ones_used():
    ours, theirs = pair("RNN", X, H, dtype=torch.float64)
    weights, x = {name: noise(*param.shape) for name, param in theirs.named_parameters()}, noise(5, 4, X)
    assert_close(*(torch.func.functional_call(each, weights, x) for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([torch.zeros(5, 4, X + 1)], r"\(5, 4, 4\); it needs \(T, B, 3\)"),
        ([torch.zeros(X)], r"it needs \(T, B, 3\)"),
        ([torch.zeros(5, 4, dtype=torch.int64)], "floating-point"),
        ([torch.zeros(5, 4, X), torch.zeros(1, 4, H)], "a pair of tensors"),
        ([torch.zeros(5, 4, X), [torch.zeros(2, 4, H)] * 2], r"it needs \(1, B, size\)"),
        ([torch.zeros(5, X), [torch.zeros(1, 1, H)] * 2], "unbatched"),
        ([torch.zeros(5, 4, X), [torch.zeros(1, 3, H)] * 2], r"\(3, 4\); it needs \(4, 4\)"),
    ],
)
def test_a_wrong_call_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        srngen.torch.LSTM(X, H)(*arguments)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RNN", {"nonlinearity": "gelu"}),
        ("GRU", {"proj_size": 2}),
        ("LSTM", {"proj_size": H}),
        ("LSTM", {"dropout": 2}),
    ],
)
def test_options_that_torch_refuses_are_refused(name, options):
    for home in srngen.torch, torch.nn:
        with pytest.raises(ValueError, match=next(iter(options))):
            getattr(home, name)(X, H, **options)
