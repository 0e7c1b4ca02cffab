"""What a node costs a CPU, in vector operations."""

import math

import sympy

from srngen.ir.nodes import Contract, Copy, Gather, Map, Node, Reduce, Scatter, View

# A function such as exp, a sum across a vector's lanes, starting a row of a loop, and moving one element
# between a strided array and a lane.
FUNCTION, ACROSS, ROW, STRIDED = 6, 4, 0.5, 0.75


def operations(node: Node) -> float:
    match node:
        case Map():
            return node.size * (FUNCTION if node.expr.has(sympy.Function, sympy.Pow) else 1)
        case Contract():
            return math.prod(node.sizes.values())
        case Reduce() | Scatter():
            return node.operands[0].size
        case Gather() | Copy():
            return node.size
    return 0


def loop_cost(node: Node, lanes: int) -> float:
    """With the lanes along the last axis of each loop."""
    shape = node.operands[0].shape if isinstance(node, Reduce | Scatter) else node.shape
    width, across = max(shape[-1:], default=1), 0
    if isinstance(node, Map | Copy) and not any(isinstance(x, View) for x in node.operands):
        width = node.size
    elif isinstance(node, Reduce) and len(shape) - 1 in node.axes:
        across = node.size
    elif isinstance(node, Contract):
        width, across = (width, 0) if width >= 4 else (max(node.sizes.values(), default=1), node.size)
    elif isinstance(node, Gather | Scatter):
        # These go lane by lane, unless all lanes have one index.
        width = 1 if node.axis == len(shape) - 1 else width
    vectors = -(-width // lanes)
    return operations(node) / width * (vectors + ROW * (len(shape) > 1)) + ACROSS * across
