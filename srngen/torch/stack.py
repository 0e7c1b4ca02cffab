"""Layers and directions of one spec, over padded or packed sequences. The parameters are the caller's."""

import copyreg
import keyword
import math
import unicodedata
from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout as drop
from torch.nn.utils.rnn import PackedSequence

from srngen.errors import InputError
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import Size, is_count
from srngen.runtime.call import unmasked
from srngen.torch.cell import Cell
from srngen.torch.operators import run
from srngen.torch.sequences import Packing, Reversal


class _Options(NamedTuple):
    lengths: Tensor | None
    resets: Tensor | None
    steps: int | None
    batch: int | None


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
        self.output_count = len(first.outputs)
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
        packed = self.timed and isinstance(inputs[0], PackedSequence)
        if len(params) == 1 and lengths is None and resets is None and not (packed or batch_first):
            tensors = [*params[0], *inputs, *states[0]] if states else params[0] + inputs
            results, count = run(self.cells[0], tensors, None, None, steps, batch), self.output_count
            return results[:count], [results[count:]]

        if lengths is not None:
            lengths = _as_tensor("lengths", lengths)
        if resets is not None:
            resets = _as_tensor("resets", resets)
            resets = _time_first(resets) if batch_first else resets
        options, timed, statics = (
            _Options(lengths, resets, steps, batch),
            inputs[: self.timed],
            inputs[self.timed :],
        )
        packing = Packing(inputs[0]) if packed else None
        if packing is not None:
            _check_packed(packing, options)
            timed = [packing.rows_of(x) for x in timed]
        elif batch_first:
            timed = [_time_first(x) for x in timed]

        outputs: Sequence[Tensor] = ()
        finals: list[Sequence[Tensor]] = []
        directions = 1 + self.bidirectional
        for unit in range(0, len(self.cells), directions):
            if unit:
                # On packed rows too, the mask is the one that torch.nn would draw.
                vectors = _as_vectors(outputs[0], 1 if packed else 2)
                timed = [drop(vectors, dropout) if dropout else vectors, *timed[1:]]
            own = states[unit : unit + directions] if states else [()] * directions
            layer = self.cells[unit], params[unit : unit + directions], timed, statics, own, options
            outputs, last = _run_layer(*layer) if packing is None else _run_buckets(packing, *layer)
            finals += last

        if packed:
            return [PackedSequence(y, *inputs[0][1:]) for y in outputs], finals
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


def parameters_of(module: nn.Module, names: list[list[str]]) -> list[list[Any]]:
    """A Module's `__getattr__` is slow, so it serves only for what is not registered, as when pruned."""
    own = module._parameters
    return [[own[name] if name in own else getattr(module, name) for name in unit] for unit in names]


def _run_layer(
    cell: Cell,
    params: list[list[Tensor]],
    timed: list[Any],
    statics: list[Any],
    states: Sequence[Sequence[Tensor]],
    options: _Options,
) -> tuple[Sequence[Tensor], list[Sequence[Tensor]]]:
    """The outputs of one layer on padded sequences, and the final state of each direction."""
    count, (lengths, resets, steps, batch) = len(cell.outputs), options
    results = run(cell, [*params[0], *timed, *statics, *states[0]], lengths, resets, steps, batch)
    if len(params) == 1:
        return results[:count], [results[count:]]
    turn = Reversal(lengths)
    turned, starts = [turn(x) for x in timed], None if resets is None else turn.resets(resets)
    back = run(cell, [*params[1], *turned, *statics, *states[1]], lengths, starts, steps, batch)
    return [_side_by_side(results[i], turn(back[i])) for i in range(count)], [results[count:], back[count:]]


def _run_buckets(
    packing: Packing,
    cell: Cell,
    params: list[list[Tensor]],
    timed: list[Any],
    statics: list[Any],
    states: Sequence[Sequence[Tensor]],
    options: _Options,
) -> tuple[Sequence[Tensor], list[Sequence[Tensor]]]:
    """The same on packed rows."""
    axes = [int(state.stacked) for state in cell.interface.states]
    outputs, finals = [], []
    for bucket in packing.buckets:
        padded = [packing.pad(rows, bucket) for rows in timed]
        named = zip(cell.inputs[len(timed) :], statics, strict=True)
        fixed = [packing.share(name, x, 0, bucket) for name, x in named]
        starts = [
            [packing.share(*part, bucket) for part in zip(cell.states, state, axes, strict=False)]
            for state in states
        ]
        resets = options.resets
        resets = None if resets is None else packing.share("resets", resets[: bucket.steps], 1, bucket)
        own, last = _run_layer(
            cell, params, padded, fixed, starts, _Options(bucket.lengths, resets, None, None)
        )
        outputs.append(own)
        finals.append(last)
    return [packing.unpad(each) for each in zip(*outputs, strict=True)], [
        [packing.join(shares, axis) for axis, *shares in zip(axes, *direction, strict=True)]
        for direction in zip(*finals, strict=True)
    ]


def _check_packed(packing: Packing, options: _Options) -> None:
    if options.lengths is not None:
        raise InputError("A PackedSequence has its own lengths; leave lengths= out.")
    for name, given, own in ("steps", options.steps, packing.steps), ("batch", options.batch, packing.batch):
        if given not in (None, own):
            raise InputError(f"{name} is {given!r}, but that of the PackedSequence is {own}.")
    if options.resets is not None and options.resets.shape != (shape := (packing.steps, packing.batch)):
        raise InputError(f"resets has shape {tuple(options.resets.shape)}; it needs {shape}.")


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


def _as_vectors(output: Tensor, leading: int) -> Tensor:
    """A layer's output as the next one's input."""
    return output.flatten(leading) if output.ndim > leading else output[..., None]
