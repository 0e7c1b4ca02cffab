"""One small LSTM, so that most tests share their kernels, and comparisons of whole results."""

from collections.abc import Mapping, Sequence

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves

from srngen.torch import Layer
from tests.support import calls

X, H = 3, 4


def lstm(dtype=torch.float64, **options):
    return Layer("lstm", {"X": X, "H": H}, dtype=dtype, **options)


def noise(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(shape, dtype=dtype).to(device).requires_grad_()


def tensors_in(value):
    leaves = tree_leaves(value, is_leaf=lambda each: isinstance(each, PackedSequence))
    return [each.data if isinstance(each, PackedSequence) else each for each in leaves]


def loss_of(results):
    """A sum in which every element has a weight of its own."""
    rows = [y.flatten() for y in tensors_in(results)]
    return sum((y * torch.arange(len(y), dtype=y.dtype, device=y.device).cos()).sum() for y in rows)


def differentiated(module, *arguments, call=None, **options):
    """A call's results, and the gradients of the parameters and of every argument that has one."""
    results = (call or module)(*arguments, **options)
    given = [x for x in tensors_in([arguments, options]) if getattr(x, "requires_grad", False)]
    params = [param for param in module.parameters() if param.requires_grad]
    return results, torch.autograd.grad(loss_of(results), [*params, *given])


def assert_close(found, expected, tolerance=1e-10):
    """They agree in structure, shapes and dtypes, and each tensor by its own norm."""
    torch.testing.assert_close(found, expected, rtol=0, atol=torch.inf, check_device=False)
    calls.assert_close(_as_arrays(found), _as_arrays(expected), tolerance)


def _as_arrays(value):
    if isinstance(value, Mapping | Sequence):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {key: _as_arrays(each) for key, each in items if each is not None}
    return value.double().numpy(force=True) if isinstance(value, torch.Tensor) else value
