"""What a spec imports, and the checks that need no concrete sizes."""

from srngen.language.declarations import Input, Param, Static, Var
from srngen.language.functions import as_tensor, relu, sigmoid, softplus, stop_gradient, surrogate
from srngen.language.loading import bundled, load
from srngen.language.operations import concat, einsum, reshape, split
from srngen.language.recurrence import Recurrence
from srngen.language.reductions import amax, amin, layer_norm, log_softmax, logsumexp, mean, softmax, total
from srngen.language.sizes import dims, t
from srngen.language.tensors import matmul

__all__ = [
    "Input",
    "Param",
    "Recurrence",
    "Static",
    "Var",
    "amax",
    "amin",
    "as_tensor",
    "bundled",
    "concat",
    "dims",
    "einsum",
    "layer_norm",
    "load",
    "log_softmax",
    "logsumexp",
    "matmul",
    "mean",
    "relu",
    "reshape",
    "sigmoid",
    "softmax",
    "softplus",
    "split",
    "stop_gradient",
    "surrogate",
    "t",
    "total",
]
