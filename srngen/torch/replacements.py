"""torch.nn's RNN, LSTM and GRU. PyTorch's classes make their parameters, and a Stack runs them."""

from copy import copy
from functools import cache
from typing import Any, ClassVar

import torch
from sympy import Eq, tanh
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence

from srngen.errors import InputError
from srngen.language import Input, Param, Recurrence, Var, dims, relu, sigmoid, split, t
from srngen.torch.stack import Stack, parameters_of
from srngen.torch.tracers import admit_to_dynamo, is_exported

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
# What a replacement adds to the attributes of its namesake. The last is only in pickles from 0.1.0.
_ADDED = ("_stack", "_unit_params", "_param_names")


@cache
def _spec(mode: str, bias: bool, projected: bool) -> Recurrence:
    X, H, P = dims(X=8, H=32, P=16)
    x, h, c = Input("x", X), Var("h", P if projected else H), Var("c", H)
    rows = _GATES[mode] * H
    from_input = Param("weight_ih", rows, X) @ x[t] + (Param("bias_ih", rows) if bias else 0)
    from_state = Param("weight_hh", rows, *h.shape) @ h[t - 1] + (Param("bias_hh", rows) if bias else 0)
    if mode == "LSTM":
        i, f, g, o = split(from_input + from_state, 4)
        hidden = sigmoid(o) * tanh(c[t])
        equations = [
            Eq(c[t], sigmoid(f) * c[t - 1] + sigmoid(i) * tanh(g)),
            Eq(h[t], Param("weight_hr", P, H) @ hidden if projected else hidden),
        ]
    elif mode == "GRU":
        (x_r, x_z, x_n), (h_r, h_z, h_n) = split(from_input, 3), split(from_state, 3)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        equations = [Eq(h[t], (1 - z) * tanh(x_n + r * h_n) + z * h[t - 1])]
    else:
        equations = [Eq(h[t], (tanh if mode == "RNN_TANH" else relu)(from_input + from_state))]
    return Recurrence(*equations, outputs=[h], name=mode.lower())


class _Replacement(nn.RNNBase):
    _namesake: ClassVar[type[nn.RNNBase]]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.proj_size and self.mode != "LSTM":
            raise InputError("proj_size is for LSTM alone, not for RNN or GRU.")
        self._add_stack()

    def _add_stack(self) -> None:
        spec = _spec(self.mode, self.bias, self.proj_size > 0)
        sizes = {"X": self.input_size, "H": self.hidden_size, "P": self.proj_size}
        sizes = {name: sizes[name] for name in spec.dims}
        self._stack = stack = Stack(spec, sizes, self.num_layers, bool(self.bidirectional), None)
        self._unit_params = [[name + suffix for name in stack.cells[0].params] for suffix in stack.suffixes]
        admit_to_dynamo(_Replacement)

    def __getstate__(self) -> dict[str, Any]:
        """Only what its namesake would store, all of which `weights_only` accepts."""
        return _without_added(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_without_added(state))
        self._add_stack()

    def to_torch(self) -> nn.RNNBase:
        """The plain torch.nn module, with the same Parameters, settings, hooks and parametrizations."""
        plain = self._namesake.__new__(self._namesake)
        for name, value in _without_added(vars(self)).items():
            vars(plain)[name] = copy(value) if isinstance(value, dict | list | set) else value
        # `Module.compile` leaves a call that is bound to this module.
        vars(plain).pop("_compiled_call_impl", None)
        if parametrize.is_parametrized(self):
            # Registering them again would run each `right_inverse`, which may change the shared tensors.
            parametrize._inject_new_class(plain)
            for name in self.get_submodule("parametrizations")._modules:
                parametrize._inject_property(plain, name)
        plain._init_flat_weights()
        return plain

    def __prepare_scriptable__(self) -> nn.Module:
        # A subclass's own `forward` must not be dropped.
        return self.to_torch() if type(self).forward is _Replacement.forward else self

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """To torch.fx it is a leaf, as torch.nn's layers are."""
        input = arguments[0] if arguments else options.get("input")
        data = input.data if isinstance(input, PackedSequence) else input
        if isinstance(data, Proxy):
            tracer: Any = data.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), arguments, options)
        return super().__call__(*arguments, **options)

    def flatten_parameters(self) -> None:
        """Nothing to do: the kernels read each parameter where it is."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The output and the final state, as the torch.nn namesake takes and gives them."""
        if is_exported():
            # PyTorch's own operator is one that LibTorch and ONNX can run.
            return super().forward(input, hx)
        unbatched = False
        if isinstance(input, Tensor):
            if not input.is_floating_point():
                raise InputError(f"The input must be floating-point, not {input.dtype}.")
            unbatched = input.ndim == 2
            input = input[:, None] if unbatched else input
        batch_first = self.batch_first and not unbatched
        names = ("h", "c") if self.mode == "LSTM" else ("h",)
        order = self._stack.cells[0].states
        states = None
        if hx is not None:
            given = dict(zip(names, self._check_state(hx, len(names), unbatched), strict=True))
            states = list(zip(*(given[name].unbind() for name in order), strict=True))

        params = parameters_of(self, self._unit_params)
        dropout = self.dropout if self.training else 0.0
        (output,), finals = self._stack.run(params, [input], states, batch_first, dropout)

        last = [torch.stack([final[order.index(name)] for final in finals]) for name in names]
        if unbatched:
            output, last = output[:, 0], [part[:, 0] for part in last]
        return output, tuple(last) if len(last) > 1 else last[0]

    def _check_state(self, hx: Any, count: int, unbatched: bool) -> list[Tensor]:
        """Its parts, each as (layers * directions, B, size)."""
        parts = list(hx) if count > 1 and isinstance(hx, tuple | list) else [hx]
        if len(parts) != count or not all(isinstance(part, Tensor) for part in parts):
            raise InputError(f"hx must be {'a pair of tensors (h, c)' if count > 1 else 'a tensor'}.")
        units = len(self._unit_params)
        for part in parts:
            if part.ndim != 3 - unbatched or len(part) != units:
                needed = f"({units}, size), as the input is unbatched" if unbatched else f"({units}, B, size)"
                raise InputError(f"hx has shape {tuple(part.shape)}; it needs {needed}.")
        return [part[:, None] for part in parts] if unbatched else parts


def _without_added(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _ADDED}


class RNN(_Replacement, nn.RNN):
    """torch.nn.RNN, on generated kernels."""

    _namesake = nn.RNN


class LSTM(_Replacement, nn.LSTM):
    """torch.nn.LSTM, on generated kernels."""

    _namesake = nn.LSTM


class GRU(_Replacement, nn.GRU):
    """torch.nn.GRU, on generated kernels."""

    _namesake = nn.GRU
