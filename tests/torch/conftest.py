import weakref

import pytest
import torch
from torch.utils._pytree import tree_leaves

from srngen.runtime.runner import Runner


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return request.param


@pytest.fixture
def tapes(monkeypatch):
    """A weak reference to an array of each tape that is recorded."""
    recorded, forward = [], Runner.forward

    def watched(runner, call, record=True):
        outputs, state, recording = forward(runner, call, record)
        if record:
            recorded.append(weakref.ref(tree_leaves(recording.saved)[0]))
        return outputs, state, recording

    monkeypatch.setattr(Runner, "forward", watched)
    return recorded
