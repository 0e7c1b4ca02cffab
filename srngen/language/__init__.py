"""What a spec imports, and the checks that need no concrete sizes."""

from srngen.language.constants import arange, constant, eye, one_hot, zeros
from srngen.language.declarations import Input, Param, Static, Var
from srngen.language.functions import as_tensor, relu, sigmoid, softplus, stop_gradient, surrogate
from srngen.language.gradients import grad
from srngen.language.indexing import scatter_add, take, take_along_axis
from srngen.language.loading import bundled, load
from srngen.language.operations import concat, conv, einsum, reshape, split, transpose
from srngen.language.recurrence import Recurrence
from srngen.language.reductions import (
    amax,
    amin,
    argmax,
    cumsum,
    layer_norm,
    log_softmax,
    logsumexp,
    mean,
    softmax,
    total,
)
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
    "arange",
    "argmax",
    "as_tensor",
    "bundled",
    "concat",
    "constant",
    "conv",
    "cumsum",
    "dims",
    "einsum",
    "eye",
    "grad",
    "layer_norm",
    "load",
    "log_softmax",
    "logsumexp",
    "matmul",
    "mean",
    "one_hot",
    "relu",
    "reshape",
    "scatter_add",
    "sigmoid",
    "softmax",
    "softplus",
    "split",
    "stop_gradient",
    "surrogate",
    "t",
    "take",
    "take_along_axis",
    "total",
    "transpose",
    "zeros",
]
