"""torch.nn's RNN, LSTM and GRU. PyTorch's base class makes their parameters, and a Stack runs them."""

from functools import cache
from typing import Any

import torch
from sympy import Eq, tanh
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from srngen.errors import InputError
from srngen.language import Input, Param, Recurrence, Var, dims, relu, sigmoid, split, t
from srngen.torch.stack import Stack

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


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
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.proj_size and self.mode != "LSTM":
            raise InputError("proj_size is for LSTM alone, not for RNN or GRU.")
        spec = _spec(self.mode, self.bias, self.proj_size > 0)
        sizes = {"X": self.input_size, "H": self.hidden_size, "P": self.proj_size}
        sizes = {name: sizes[name] for name in spec.dims}
        self._stack = stack = Stack(spec, sizes, self.num_layers, bool(self.bidirectional), None)
        self._param_names = [[name + suffix for name in stack.cells[0].params] for suffix in stack.suffixes]

    def flatten_parameters(self) -> None:
        """Nothing to do: the kernels read each parameter where it is."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The output and the final state, as the torch.nn namesake takes and gives them."""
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

        params = [[getattr(self, name) for name in unit] for unit in self._param_names]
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
        units = len(self._param_names)
        for part in parts:
            if part.ndim != 3 - unbatched or len(part) != units:
                needed = f"({units}, size), as the input is unbatched" if unbatched else f"({units}, B, size)"
                raise InputError(f"hx has shape {tuple(part.shape)}; it needs {needed}.")
        return [part[:, None] for part in parts] if unbatched else parts


class RNN(_Replacement):
    """torch.nn.RNN, on generated kernels."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *arguments: Any,
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise InputError(f"Unknown nonlinearity {nonlinearity!r}; choose 'tanh' or 'relu'.")
        super().__init__(
            f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *arguments, **options
        )
        self.nonlinearity = nonlinearity


class LSTM(_Replacement):
    """torch.nn.LSTM, on generated kernels."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("LSTM", *arguments, **options)


class GRU(_Replacement):
    """torch.nn.GRU, on generated kernels."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("GRU", *arguments, **options)
