"""What the layers have to know of PyTorch's tracers, exporters and compiler."""

import warnings
from functools import cache
from typing import Any

import torch
from torch import nn

from srngen.errors import InputError


def is_exported() -> bool:
    """Whether this call is being recorded for a runtime that has no Python, and so no srngen."""
    return torch.jit.is_tracing() or (torch.compiler.is_exporting() and _is_for_onnx())


def refusal(reason: str) -> str:
    return (
        f"{reason} Its kernels are not PyTorch's own. To run the network without Python, write it as "
        "standalone C: srngen generate SPEC --backend cpu --weights FILE, where FILE is the Layer's "
        "state_dict, saved by safetensors."
    )


def refuse_export() -> None:
    """ONNX has no operator for a Layer. A TorchScript trace does run, in a process that has the Layer."""
    if _is_for_onnx():
        raise InputError(refusal("A Layer cannot be exported to ONNX."))
    reason = "The trace of a Layer runs only in a Python process that has made such a Layer."
    warnings.warn(refusal(reason), torch.jit.TracerWarning, stacklevel=2)


def _is_for_onnx() -> bool:
    from torch.onnx._internal.exporter import _flags

    # The exporter's second attempt is through Dynamo, for which the public function is always false.
    return torch.onnx.is_in_onnx_export() or _flags._is_onnx_exporting


@cache
def admit_to_dynamo(kind: type[nn.Module]) -> None:
    """Let torch.compile trace the instances of one subclass of torch.nn's recurrent layers.

    Dynamo refuses them before any of their code runs. Its only switch, `allow_rnn`, would also make it unroll
    every plain torch.nn.LSTM in the process, so the switch is on just while it takes in one of these.
    """
    from torch._dynamo import config
    from torch._dynamo.variables.builder import VariableBuilder

    wrap = VariableBuilder.wrap_module

    def wrap_module(self: VariableBuilder, value: nn.Module) -> Any:
        if not isinstance(value, kind):
            return wrap(self, value)
        with config.patch(allow_rnn=True):
            return wrap(self, value)

    VariableBuilder.wrap_module = wrap_module  # type: ignore[method-assign]
