"""Recurrent networks written as SymPy equations, compiled to fused CUDA, C and NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from srngen.errors import InputError, SpecError

if TYPE_CHECKING:
    from srngen.language import (
        Input,
        Param,
        Recurrence,
        Static,
        Var,
        amax,
        amin,
        arange,
        argmax,
        as_tensor,
        concat,
        constant,
        conv,
        cumsum,
        dims,
        einsum,
        eye,
        grad,
        layer_norm,
        load,
        log_softmax,
        logsumexp,
        matmul,
        mean,
        one_hot,
        relu,
        reshape,
        scatter_add,
        sigmoid,
        softmax,
        softplus,
        split,
        stop_gradient,
        surrogate,
        t,
        take,
        take_along_axis,
        total,
        transpose,
        zeros,
    )
    from srngen.network import Network, compile

__all__ = [
    "Input",
    "InputError",
    "Network",
    "Param",
    "Recurrence",
    "SpecError",
    "Static",
    "Var",
    "amax",
    "amin",
    "arange",
    "argmax",
    "as_tensor",
    "compile",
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


def __getattr__(name: str) -> Any:
    # SymPy alone takes longer to import than the command line may take to print its help.
    if name in ("export", "learn", "torch", "verify"):
        return import_module(f"srngen.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'srngen' has no attribute {name!r}")
    home = "srngen.network" if name in ("compile", "Network") else "srngen.language"
    globals()[name] = getattr(import_module(home), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
