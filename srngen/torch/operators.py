"""A Cell as PyTorch operators, and their derivatives.

Tracers and torch.compile see `srngen::forward` and `srngen::backward`. An eager call reaches the same two
methods of the Cell through an autograd.Function, since an operator's wrappers cost more than a small call.
All but a first derivative in reverse mode goes on to `srngen.torch.transforms`.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from srngen.errors import InputError
from srngen.torch.cell import CELLS, Arguments, Cell
from srngen.torch.devices import PLAIN
from srngen.torch.transforms import gradients_of, is_tracing, is_transforming, results_of

# `wanted` has a 1 for each tensor that wants a gradient; the TorchScript tracer takes no list of bools.
_ARGUMENTS = (
    "str key, Tensor[] tensors, Tensor? lengths, Tensor? resets, SymInt? steps, SymInt? batch, "
    "ScalarType dtype, int[] wanted"
)
# A replayed CUDA graph would not renew the tape behind its handle.
_TAGS = (torch.Tag.cudagraph_unsafe,)


def run(
    cell: Cell,
    tensors: list[Tensor],
    lengths: Tensor | None,
    resets: Tensor | None,
    steps: int | None,
    batch: int | None,
) -> Sequence[Tensor]:
    """The outputs and the final state, in the dtype of the first floating-point tensor that is no index."""
    tracing, transforming = is_tracing(), is_transforming()
    repeat = (
        cell.repeat if not (tracing or transforming) and lengths is resets is steps is batch is None else None
    )
    if repeat and (found := repeat(tensors)) is not None:
        return found
    dtype, traced = _survey(cell, tensors)
    working = dtype if dtype is torch.float64 else torch.float32
    arguments = Arguments(cell.key, tensors, lengths, resets, steps, batch, working)
    recording = torch.is_grad_enabled()
    needed = [recording and tensor.requires_grad for tensor in tensors]
    if transforming and tensors:
        results = results_of(arguments)
    elif traced or tracing:
        results = torch.ops.srngen.forward(*arguments, [*map(int, cell.differentiable(needed))])[:-1]
    elif any(needed):
        results = _Eager.apply(arguments, *tensors)
    else:
        results = cell.forward(arguments, None)
    return results if dtype is working else [result.to(dtype) for result in results]


def _survey(cell: Cell, tensors: list[Tensor]) -> tuple[torch.dtype, bool]:
    """A call's dtype, and whether any of its tensors may have no memory to read."""
    dtype, device, traced = None, None, False
    for position, tensor in enumerate(tensors):
        if type(tensor) not in PLAIN:
            if not isinstance(tensor, Tensor):
                raise InputError(f"{cell.names[position]} must be a tensor, not a {type(tensor).__name__}.")
            traced = True
        if dtype is None and tensor.is_floating_point() and position not in cell.indices:
            dtype = tensor.dtype
        if device is None:
            device, traced = tensor.device, traced or tensor.is_meta
        elif tensor.device != device:
            raise InputError(
                f"{cell.names[position]} is on {tensor.device}, and {cell.names[0]} on {device}."
            )
    return dtype or torch.get_default_dtype(), traced


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Arguments, *tensors: Tensor) -> tuple[Tensor, ...]:
        cell = CELLS[arguments.key]
        wanted = cell.differentiable(ctx.needs_input_grad[1:])
        *results, tape = cell.forward(arguments, wanted)
        _save(ctx, arguments, wanted, tape)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, cotangents, traced=is_tracing())


def _save(ctx: Any, arguments: Arguments, wanted: list[bool], tape: Tensor) -> None:
    key, tensors, lengths, resets, *settings = arguments
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(tape, lengths, resets, *tensors)
    ctx.key, ctx.settings, ctx.wanted = key, settings, wanted


def _gradients(ctx: Any, cotangents: Sequence[Tensor | None], traced: bool) -> list[Tensor | None]:
    tape, lengths, resets, *tensors = ctx.saved_tensors
    arguments = Arguments(ctx.key, tensors, lengths, resets, *ctx.settings)
    if traced:
        # Autograd does not follow the tensors in a list that holds a None, and would take them as constants.
        flags = [int(each is not None) for each in cotangents]
        present = list(compress(cotangents, flags))
        found = iter(torch.ops.srngen.backward(*arguments, ctx.wanted, tape, present, flags))
    elif (
        torch.is_grad_enabled()
        or is_transforming()
        or any(each is not None and is_legacy_batchedtensor(each) for each in cotangents)
    ):
        found = iter(gradients_of(arguments, ctx.wanted, tape, cotangents) if any(ctx.wanted) else ())
    else:
        found = iter(CELLS[ctx.key].backward(arguments, ctx.wanted, tape, cotangents))
    return [next(found) if wants else None for wants in ctx.wanted]


def _cell(key: str) -> Cell:
    if key not in CELLS:
        raise InputError(f"This graph runs the cell {key}: first make a Layer of the same spec and sizes.")
    return CELLS[key]


@torch.library.custom_op("srngen::forward", mutates_args=(), schema=f"({_ARGUMENTS}) -> Tensor[]", tags=_TAGS)
def _forward(*given: Any) -> list[Tensor]:
    arguments, wanted = Arguments(*given[:-1]), given[-1]
    if is_transforming():
        # Forward mode would take an operator's results for constants.
        raise NotImplementedError(
            "A traced or exported srngen layer has no forward mode. Use the layer itself."
        )
    return _cell(arguments.key).forward(arguments, wanted)


@_forward.register_fake
def _forward_shapes(*given: Any) -> list[Tensor]:
    arguments = Arguments(*given[:-1])
    shapes = _cell(arguments.key).result_shapes(arguments)
    results = [torch.empty(shape, dtype=arguments.dtype, device=arguments.device) for shape in shapes]
    return [*results, torch.empty(0, dtype=torch.uint8, device=arguments.device)]


def _forward_context(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    arguments = Arguments(*inputs[:-1])
    needed = [tensor.requires_grad for tensor in arguments.tensors]
    _save(ctx, arguments, _cell(arguments.key).differentiable(needed), output[-1])


def _forward_derivative(ctx: Any, cotangents: list[Tensor | None]) -> tuple[Any, ...]:
    plain = all(each is None or (type(each) in PLAIN and not each.is_meta) for each in cotangents)
    return None, _gradients(ctx, cotangents[:-1], traced=is_tracing() or not plain), *[None] * 6


_forward.register_autograd(_forward_derivative, setup_context=_forward_context)


@torch.library.custom_op(
    "srngen::backward",
    mutates_args=(),
    schema=f"({_ARGUMENTS}, Tensor tape, Tensor[] cotangents, int[] flags) -> Tensor[]",
    tags=_TAGS,
)
def _backward(*given: Any) -> list[Tensor]:
    arguments, (wanted, tape, present, flags) = Arguments(*given[:-4]), given[-4:]
    remaining = iter(present)
    cotangents = [next(remaining) if flag else None for flag in flags]
    return _cell(arguments.key).backward(arguments, wanted, tape, cotangents)


@_backward.register_fake
def _backward_shapes(*given: Any) -> list[Tensor]:
    arguments, wanted = Arguments(*given[:-4]), given[-4]
    return [x.new_empty(x.shape, dtype=arguments.dtype) for x in compress(arguments.tensors, wanted)]


def _backward_derivative(ctx: Any, *cotangents: Any) -> None:
    raise NotImplementedError("srngen's layers have no second derivative of a gradient that was traced.")


_backward.register_autograd(_backward_derivative)
