"""Views, resolved to strides into the nodes that hold their elements."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from srngen.ir.axes import Run
from srngen.ir.graph import part_ranges
from srngen.ir.nodes import Arrange, Concat, Deposit, Lookup, Node, Reshape, Shape, Slice, row_major
from srngen.ir.program import Program


@dataclass(frozen=True)
class Access:
    """Element i of a value is at `offset + sum(i * strides)` in the step's or sequence's row of `base`.

    A Lookup adds `symbol * symbol_stride`, where `symbol` is a scalar node.
    """

    base: Node
    offset: int
    strides: Shape
    symbol: Node | None = None
    symbol_stride: int = 0


def placements(program: Program) -> dict[Node, Access]:
    """The places of the parts of each Concat, and of each Deposit's own row, once `place_parts` has run."""
    parts: dict[Node, Access] = {}
    for node in reversed(program.nodes):
        if isinstance(node, Concat):
            strides = row_major(node.shape)
            parts |= {
                part: Access(node, start * strides[node.axis], strides)
                for part, start, _ in part_ranges(node)
            }
        elif isinstance(node, Deposit):
            parts[node.operands[2]] = parts.get(node) or Access(node, 0, row_major(node.shape))
    return parts


def access(node: Node, parts: Mapping[Node, Access] | None = None) -> Access:
    if not isinstance(node, Slice | Arrange | Reshape | Lookup):
        return (parts or {}).get(node) or Access(node, 0, row_major(node.shape))
    inner = access(node.operands[0], parts)
    match node:
        case Slice():
            return replace(inner, offset=inner.offset + node.start * inner.strides[node.axis])
        case Arrange():
            return replace(
                inner, strides=tuple(0 if axis is None else inner.strides[axis] for axis in node.axes)
            )
        case Reshape():
            return replace(inner, strides=row_major(node.shape))
    return replace(inner, strides=inner.strides[1:], symbol=node.operands[1], symbol_stride=inner.strides[0])


def joined(axes: Iterable[Run]) -> list[Run]:
    """Some axes, with evenly spaced ones joined. The innermost is the last given, and the first returned."""
    runs: list[Run] = []
    for size, stride in reversed([axis for axis in axes if axis[0] > 1]):
        if runs and stride == math.prod(runs[-1]):
            runs[-1] = (size * runs[-1][0], runs[-1][1])
        else:
            runs.append((size, stride))
    return runs


def joint_stride(sizes: Sequence[int], strides: Sequence[int]) -> int | None:
    """The stride of several axes taken as one, if they are evenly spaced. It is 0 for a single element."""
    (_, stride), *others = joined(zip(sizes, strides, strict=True)) or [(1, 0)]
    return None if others else stride


def is_dense(node: Node) -> bool:
    return node.size == 1 or joint_stride(node.shape, access(node).strides) == 1
