"""What can be written with vectors and matrices alone. Axes of size 1 count as absent."""

from srngen.export.maths.lowering import Overlap
from srngen.ir.graph import Term
from srngen.ir.nodes import Arrange, Contract, Gather, Index, Node, Reduce, Scatter, Shape, constant_value

# The labels of two operands and their result: a matrix or its transpose times a vector, outer, and inner.
_PRODUCTS = {((0, 1), (1,), (0,)), ((1,), (1, 0), (0,)), ((0,), (1,), (0, 1)), ((0,), (0,), ())}


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def is_transpose(node: Arrange) -> bool:
    axes = long_axes(node.operands[0].shape)
    return len(axes) == 2 and [node.axes[axis] for axis in long_axes(node.shape)] == axes[::-1]


def factors(node: Contract) -> list[Term]:
    terms = zip(node.operands, node.inputs, strict=True)
    return [(x, labels) for x, labels in terms if labels or constant_value(x) != 1]


def needs_indices(node: Node) -> bool:
    """Whether a node's own operation can only be written element by element."""
    match node:
        case Arrange():
            axes = long_axes(node.operands[0].shape)
            same = [node.axes[axis] for axis in long_axes(node.shape)] == axes
            return bool(axes) and not same and not is_transpose(node)
        case Contract():
            return (*sorted(labels for _, labels in factors(node)), node.output) not in _PRODUCTS
        case Reduce():
            return 1 < node.size < node.operands[0].size
    return isinstance(node, Index | Gather | Scatter | Overlap)
