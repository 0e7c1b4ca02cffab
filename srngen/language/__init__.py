"""What a spec imports, and the checks that need no concrete sizes."""

from srngen.language.declarations import Input, Param, Static, Var
from srngen.language.functions import as_tensor, relu, sigmoid, softplus, stop_gradient, surrogate
from srngen.language.loading import bundled, load
from srngen.language.operations import concat, einsum, layer_norm, mean, reshape, softmax, split, total
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import dims, t
from srngen.language.tensors import matmul

__all__ = [
    "Input",
    "Param",
    "Recurrence",
    "Static",
    "Var",
    "as_tensor",
    "bundled",
    "concat",
    "dims",
    "einsum",
    "layer_norm",
    "load",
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
