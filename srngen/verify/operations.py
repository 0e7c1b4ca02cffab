"""What each tensor makes of its operands, in any arithmetic.

Most only choose and move elements, which NumPy does whatever a number is made of.
"""

from functools import partial

import numpy as np

from srngen.language.tensors import (
    Arange,
    Concat,
    Constant,
    Cumsum,
    Einsum,
    Elementwise,
    Gather,
    Gradient,
    Patches,
    Peak,
    Reshape,
    ScatterAdd,
    Slice,
    Tensor,
)
from srngen.verify.arithmetic import Arithmetic, Subscripts
from srngen.verify.elementwise import Known, compute
from srngen.verify.indices import index_errors
from srngen.verify.inner import Recording
from srngen.verify.layout import Layout
from srngen.verify.linear import RunningSum, SumInto


def evaluate(tensor: Tensor, layout: Layout, known: Known, numbers: Arithmetic) -> np.ndarray:
    """A tensor that reads nothing but its operands, whose own tensors are all in `known`."""
    operands = [compute(operand, known, numbers) for operand in tensor.operands]
    return numbers.follow(tensor, partial(_operate, tensor, layout, known, numbers), operands)


def _operate(
    tensor: Tensor, layout: Layout, known: Known, numbers: Arithmetic, operands: list[np.ndarray]
) -> np.ndarray:
    shape = layout.shape(tensor)
    match tensor:
        case Elementwise():
            return np.broadcast_to(operands[0], shape)
        case Einsum():
            return numbers.contract(Subscripts(tensor.inputs, tensor.output), operands)
        case Slice():
            return operands[0].take(layout.number(tensor.start) + np.arange(shape[tensor.axis]), tensor.axis)
        case Concat():
            return np.concatenate(operands, tensor.axis)
        case Reshape():
            return operands[0].reshape(shape)
        case Peak():
            return numbers.constant(numbers.value(operands[0]).max(axis=-1, keepdims=True))
        case Arange():
            return numbers.constant(np.arange(*shape))
        case Constant():
            return numbers.constant(tensor.array)
        case Gather():
            index = numbers.value(operands[1])
            valid = index_errors(tensor, index, layout) == 0
            taken = np.take_along_axis(operands[0], np.where(valid, index, 0).astype(int), tensor.axis)
            return np.where(valid, taken, numbers.constant(np.nan))
        case ScatterAdd():
            index = numbers.value(operands[1])
            if index_errors(tensor, index, layout).any():
                return numbers.constant(np.full(shape, np.nan))
            return numbers.linear(SumInto(index.astype(int), shape[0]), operands[0])
        case Cumsum():
            return numbers.linear(RunningSum(tensor.axis), operands[0])
        case Patches():
            return _patches(operands[0], shape, tensor.padding, numbers.constant(0))
        case Gradient():
            return _gradient(tensor, layout, known, Recording(numbers))
    raise TypeError(f"verify cannot interpret a {type(tensor).__name__}.")


def _patches(image: np.ndarray, shape: tuple[int, ...], padding: str, zero: np.ndarray) -> np.ndarray:
    *space, _ = image.shape
    grid = np.indices(shape[:-1], sparse=True)
    points, inside = [], np.ones((), bool)
    for axis, size in enumerate(space):
        position, offset = grid[axis], grid[len(space) + axis]
        point = position + offset - (0 if padding == "valid" else (offset.size - 1) // 2)
        inside = inside & ((point >= 0) & (point < size) | (padding == "circular"))
        points.append(point % size)
    return np.where(inside[..., None], image[tuple(points)], zero)


def _gradient(tensor: Gradient, layout: Layout, outer: Known, numbers: Recording) -> np.ndarray:
    """The scalar is computed again, from a copy of the variable and from all else as it stands."""
    (scalar, by), inside = tensor.operands, layout.inside(tensor)
    variable = numbers.variable(outer[by])
    known = {part: numbers.held(outer[part]) for part in inside.held} | dict.fromkeys(inside.uses, variable)
    for part in inside.computed:
        if isinstance(part, Tensor):
            known[part] = evaluate(part, layout, known, numbers)
    return numbers.gradient(compute(scalar, known, numbers), variable)
