"""Any spec as an nn.Module."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import Proxy

from srngen.errors import InputError
from srngen.language.declarations import attribute_names
from srngen.language.loading import Spec, load
from srngen.runtime.call import check_names
from srngen.torch.stack import Stack, parameters_of
from srngen.torch.tracers import is_exported, refusal, refuse_export


class Layer(nn.Module):
    """A recurrent layer whose parameters are a spec's Params, under their own names.

    With several layers or both directions, the names of the parameters and of the state end as torch.nn's
    do, in `_l0`, `_l0_reverse`, `_l1` and so on. Each layer's first output is the next one's first Input,
    after `dropout`. `memory_limit` bounds the working memory of each layer and direction, in bytes.
    `outputs` names the Vars to return instead of the spec's own.
    """

    dropout: float
    batch_first: bool
    _stack: Stack
    _state_names: list[list[str]]

    def __init__(
        self,
        spec: Spec,
        sizes: Mapping[str, int] | None = None,
        *,
        outputs: Iterable[str] | None = None,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        batch_first: bool = False,
        memory_limit: float | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(dropout, Real) or not 0 <= float(dropout) <= 1:
            raise InputError(f"dropout must be a probability, not {dropout!r}.")
        self.dropout, self.batch_first = float(dropout), batch_first
        spec = load(spec) if outputs is None else load(spec).with_outputs(outputs)
        self._stack = stack = Stack(spec, sizes, num_layers, bool(bidirectional), memory_limit)
        suffixes = stack.suffixes if len(stack.cells) > 1 else [""]
        self._state_names = [[name + suffix for name in stack.cells[0].states] for suffix in suffixes]
        self._unit_params: list[list[str]] = []
        for cell, suffix in zip(stack.cells, suffixes, strict=True):
            self._unit_params.append([])
            for name, shape in cell.interface.params.items():
                data = torch.empty(shape, device=device, dtype=dtype)
                data = data.float() if name in cell.interface.indices and _is_narrow(data) else data
                param = nn.Parameter(data, name not in cell.frozen)
                self._unit_params[-1].append(self._register(name + suffix, param))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each parameter from its spec's `init`, with a seed from PyTorch's generator."""
        rng = np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        with torch.no_grad():
            for names in self._unit_params:
                for name, declared in zip(names, self._stack.spec.params.values(), strict=True):
                    param = getattr(self, name)
                    param.copy_(torch.from_numpy(np.array(declared.draw(rng, tuple(param.shape)))))

    def forward(
        self,
        input: Any = None,
        /,
        state: Mapping[str, Tensor] | None = None,
        *,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
        batch: int | None = None,
        **inputs: Any,
    ) -> tuple[Any, dict[str, Tensor]]:
        """The output, or a named tuple of several, and the final state.

        Inputs and Statics go by name. By position goes the first of them, or a dict of any.
        """
        stack = self._stack
        if is_exported():
            refuse_export()
        if type(input) is Tensor and not inputs and len(stack.cells[0].inputs) == 1:
            given = [input]
        else:
            options = {"state": state, "lengths": lengths, "resets": resets, "steps": steps, "batch": batch}
            given, (state, lengths, resets, steps, batch) = self._in_order(input, inputs, options)
        states = None if state is None else self._by_unit(state)
        params = parameters_of(self, self._unit_params)
        dropout = self.dropout if self.training else 0.0
        outputs, finals = stack.run(
            params, given, states, self.batch_first, dropout, lengths, resets, steps, batch
        )
        final: dict[str, Tensor] = {}
        for unit, names in enumerate(self._state_names):
            parts = finals[unit]
            for position, name in enumerate(names):
                final[name] = parts[position]
        return outputs[0] if len(outputs) == 1 else stack.Outputs(*outputs), final

    def __prepare_scriptable__(self) -> None:
        raise InputError(refusal("torch.jit.script cannot compile a Layer."))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_unit_params" not in state:  # Pickled by 0.1.0.
            self._unit_params = vars(self).pop("_param_names")

    def extra_repr(self) -> str:
        stack = self._stack
        options = {
            "bidirectional": stack.bidirectional,
            "dropout": self.dropout,
            "batch_first": self.batch_first,
        }
        shown: dict[str, float] = {**stack.sizes}
        if stack.num_layers > 1:
            shown["num_layers"] = stack.num_layers
        shown |= {name: value for name, value in options.items() if value}
        return ", ".join([stack.spec.name, *(f"{name}={value}" for name, value in shown.items())])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.half()` and its like leave the indices as they are, since 16 bits would round them."""
        indices = [
            getattr(self, name)
            for cell, names in zip(self._stack.cells, self._unit_params, strict=True)
            for position, name in enumerate(names)
            if position in cell.indices
        ]

        def convert(tensor: Tensor) -> Tensor:
            new = fn(tensor)
            return tensor.to(new.device) if _is_narrow(new) and any(tensor is x for x in indices) else new

        return super()._apply(convert, recurse)

    def _in_order(
        self, input: Any, inputs: dict[str, Any], options: dict[str, Any]
    ) -> tuple[list[Any], list[Any]]:
        """The Inputs and Statics, and the options."""
        if any(isinstance(x, Proxy) for x in (input, *inputs.values(), *options.values())):
            raise InputError(
                refusal("torch.fx cannot trace into a Layer, unless its Tracer makes it a leaf.")
            )
        names = self._stack.cells[0].inputs
        if input is not None:
            first = input if isinstance(input, dict) else {names[0] if names else "input": input}
            if inputs and (twice := [name for name in first if name in inputs]):
                raise InputError(f"{twice[0]} is given twice, by position and by name.")
            inputs = {**first, **inputs}
        if set(inputs) != set(names):
            # An option's keyword stands for an input of that name, if the call would otherwise lack it.
            for name in names:
                if name not in inputs and options.get(name) is not None:
                    inputs[name], options[name] = options[name], None
            check_names("The call", inputs, names)
        return [inputs[name] for name in names], list(options.values())

    def _by_unit(self, state: Mapping[str, Tensor]) -> list[list[Tensor]]:
        units = self._state_names
        if type(state) is dict and len(state) == len(units) * len(units[0]):
            try:
                return [[state[name] for name in names] for names in units]
            except KeyError:
                pass
        check_names("state", state, [name for names in units for name in names])
        return [[state[name] for name in names] for names in units]

    def _register(self, name: str, param: nn.Parameter) -> str:
        """Add a parameter under the nearest name that a Module allows, and return that name."""
        # The `higher` package keeps a list of its own under this name.
        name = next(x for x in attribute_names(name) if not hasattr(self, x) and x != "_param_names")
        self.register_parameter(name, param)
        return name


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() < 4
