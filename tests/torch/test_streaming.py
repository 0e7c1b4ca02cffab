"""The way round the runtime for a small call that is like the one before."""

import pytest
import torch

from srngen import InputError
from srngen.runtime.call import Interface
from tests.support.pytorch import H, X, assert_close, lstm, noise


@pytest.fixture
def streaming():
    """A layer that has just run three steps, with the next step's input and state."""
    layer, x, state = lstm(), noise(1, 2, X), {name: noise(2, H).detach() for name in "hc"}
    with torch.no_grad():
        for _ in range(3):
            _, state = layer(x, state)
    return layer, x.detach(), state


def test_a_stream_is_checked_once_and_equals_the_whole_sequence(streaming, monkeypatch):
    (layer, _, state), xs = streaming, noise(4, 2, X)
    with torch.no_grad():
        expected, outputs = layer(xs, state), []
        monkeypatch.setattr(Interface, "check", None)
        for x in xs.split(1):
            y, state = layer(x, state)
            outputs.append(y)
    assert_close((torch.cat(outputs), state), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: x.float(),
        torch._neg_view,
        lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype),
        lambda x: x.repeat(2, 1, 1),
    ],
    ids=["strided", "float32", "negated", "unwritten", "longer"],
)
def test_a_call_that_differs_goes_the_long_way(streaming, change):
    layer, x, state = streaming
    with torch.no_grad():
        found = layer(change(x), state)
    assert_close(found, layer(change(x), state))


def test_gradients_masks_and_mistakes_are_not_overlooked(streaming):
    layer, x, state = streaming
    assert layer(x, state)[0].requires_grad
    with torch.no_grad():
        assert not layer(x, state, lengths=[0, 0])[0].any()
        assert_close(layer(x), layer(x, {name: 0 * part for name, part in state.items()}))
        with pytest.raises(InputError, match=r"state\['h'\] has shape \(1, 4\)"):
            layer(x, state | {"h": state["h"][:1]})
        layer.W_hh.untyped_storage().resize_(0)
        with pytest.raises(InputError, match="no memory"):
            layer(x, state)
