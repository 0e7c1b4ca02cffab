"""Layers and directions of one spec, over padded or packed sequences. The parameters are the caller's."""

import copyreg
import keyword
import math
import unicodedata
from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout as drop
from torch.nn.utils.rnn import PackedSequence

from srngen.errors import InputError
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import Size, is_count
from srngen.runtime.call import unmasked
from srngen.torch.cell import Cell
from srngen.torch.operators import run
from srngen.torch.sequences import Packing, Reversal


class Stack:
    """A unit is one direction of one layer. Lists by unit go layer by layer, forward before reverse."""

    def __init__(
        self,
        spec: Recurrence,
        sizes: Mapping[str, int] | None,
        num_layers: int,
        bidirectional: bool,
        memory_limit: float | None,
    ) -> None:
        if not is_count(num_layers):
            raise InputError(f"num_layers must be a positive integer, not {num_layers!r}.")
        self.spec, self.sizes, self.memory_limit = spec, spec.sizes(sizes), memory_limit
        self.num_layers, self.bidirectional = num_layers, bidirectional
        directions = ("", "_reverse") if bidirectional else ("",)
        self.suffixes = [f"_l{layer}{each}" for layer in range(num_layers) for each in directions]
        first = Cell.of(spec, self.sizes, memory_limit)
        self.cells = [first] * len(directions)
        if num_layers > 1:
            self.cells += [self._above(first)] * (len(self.suffixes) - len(directions))
        # The inputs are the Inputs, which have a time axis, and then the Statics.
        self.timed = len(spec.inputs)
        self.Outputs = _named_tuple(first.outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self.spec, self.sizes, self.num_layers, self.bidirectional, self.memory_limit)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stack":
        return self

    def run(
        self,
        params: list[list[Tensor]],
        inputs: list[Any],
        states: Sequence[Sequence[Tensor]] | None,
        batch_first: bool,
        dropout: float,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
        batch: int | None = None,
    ) -> tuple[Sequence[Any], list[Sequence[Tensor]]]:
        """The last layer's outputs, and each unit's final state."""
        packing = None
        if self.timed and isinstance(inputs[0], PackedSequence):
            if lengths is not None:
                raise InputError("A PackedSequence has its own lengths; leave lengths= out.")
            packing = Packing(inputs[0])
            lengths = packing.lengths
            inputs = [packing.pad_like(x) for x in inputs[: self.timed]] + inputs[self.timed :]
        elif batch_first:
            inputs = [_time_first(x) for x in inputs[: self.timed]] + inputs[self.timed :]
        if lengths is not None:
            lengths = _as_tensor("lengths", lengths)
        if resets is not None:
            resets = _as_tensor("resets", resets)
            resets = _time_first(resets) if batch_first else resets

        outputs: Sequence[Tensor] = ()
        count, finals = len(self.cells[0].outputs), []
        for unit, cell in enumerate(self.cells):
            state = () if states is None else states[unit]
            if self.bidirectional and unit % 2:
                turn = Reversal(lengths)
                turned = [turn(x) for x in inputs[: self.timed]] + inputs[self.timed :]
                starts = None if resets is None else turn.resets(resets)
                results = run(cell, [*params[unit], *turned, *state], lengths, starts, steps, batch)
                outputs = [_side_by_side(y, turn(back)) for y, back in zip(outputs, results, strict=False)]
            else:
                if unit:
                    inputs = [_dropped(outputs[0], dropout, packing), *inputs[1:]]
                results = run(cell, [*params[unit], *inputs, *state], lengths, resets, steps, batch)
                outputs = results[:count]
            finals.append(results[count:])

        if packing is not None:
            return [packing.pack(y) for y in outputs], finals
        return [y.transpose(0, 1) for y in outputs] if batch_first else outputs, finals

    def _above(self, below: Cell) -> Cell:
        """The Cell whose first Input takes the first output of this one, from both directions."""
        spec = self.spec
        fed = next(iter(spec.inputs.values()), None)
        if fed is None or len(fed.shape) != 1:
            raise InputError(f"{spec.name} cannot be stacked: its first Input has to be a vector.")
        if not below.outputs:
            raise InputError(f"{spec.name} cannot be stacked: it has no output for the next layer to read.")
        shape = below.interface.outputs[below.outputs[0]]
        width, size = math.prod(shape) * (1 + self.bidirectional), fed.shape[0]
        fitted = {size.name: width} if isinstance(size, Size) else {}
        above = Cell.of(spec, self.sizes | fitted, self.memory_limit)
        needed = below.interface.inputs | {fed.name: ((width,), 2)}
        if above.interface.inputs != needed or above.interface.outputs[above.outputs[0]] != shape:
            raise InputError(
                f"{spec.name} cannot be stacked: above the first layer {fed.name} has {width} elements, so "
                "it needs a size of its own, which no other input and no output uses."
            )
        return above


@cache
def _named_tuple(names: tuple[str, ...]) -> Any:
    fields: list[str] = []
    for name in names:
        # Python reads an attribute's name in this form.
        field = unicodedata.normalize("NFKC", name)
        while keyword.iskeyword(field) or field in fields or (field != name and field in names):
            field += "_"
        fields.append(field)
    kind: Any = namedtuple("Outputs", fields, rename=True)  # type: ignore[misc]
    copyreg.pickle(kind, lambda outputs: (_unpickled, (names, *outputs)))
    return kind


def _unpickled(names: tuple[str, ...], *outputs: Any) -> Any:
    return _named_tuple(names)(*outputs)


def _as_tensor(label: str, value: Any) -> Tensor:
    if isinstance(value, np.ma.MaskedArray):
        value = unmasked(value, label)
    if isinstance(value, np.ndarray):
        value = value.copy()  # PyTorch takes no negative strides.
    try:
        return value if isinstance(value, Tensor) else torch.tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{label} is not a tensor or a list of numbers: {error}") from error


def _time_first(x: Any) -> Any:
    # Anything else is refused further on, by name.
    return x.transpose(0, 1).contiguous() if isinstance(x, Tensor) and x.ndim > 1 else x


def _side_by_side(forward: Tensor, backward: Tensor) -> Tensor:
    return (torch.cat if forward.ndim > 2 else torch.stack)([forward, backward], -1)


def _dropped(output: Tensor, rate: float, packing: Packing | None) -> Tensor:
    """A layer's output as the next one's input. The mask is the one that torch.nn would draw."""
    vectors = output.flatten(2) if output.ndim > 2 else output[..., None]
    if not rate:
        return vectors
    return drop(vectors, rate) if packing is None else packing.pad(drop(packing.pack(vectors).data, rate))
