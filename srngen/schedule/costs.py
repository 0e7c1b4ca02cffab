"""What a node costs a CPU, in vector operations."""

import math
from functools import lru_cache

import sympy

from srngen.ir.nodes import Contract, Copy, Deposit, Gather, Map, Node, Reduce, Scatter, View
from srngen.primitives import PRIMITIVES
from srngen.schedule.access import access

# A function such as exp, a sum across a vector's lanes, starting a row of a loop, and moving one element
# between a strided array and a lane.
FUNCTION, ACROSS, ROW, STRIDED = 6, 4, 0.5, 0.75
# A sum across a vector's lanes, when many are taken together.
QUEUED_ACROSS = 2
# How many times as long an operation takes on values that have left the first cache.
UNCACHED = 2
# The most lanes that any vector has. A pass that lays values out does so for these.
WIDEST = 16
# Gathering or scattering one element by itself.
_BY_LANE = 3


def operations(node: Node) -> float:
    match node:
        case Map():
            return node.size * (FUNCTION if _is_dear(node.expr) else 1)
        case Contract():
            return math.prod(node.sizes.values())
        case Reduce() | Scatter() | Deposit():
            return node.operands[0].size
        case Gather() | Copy():
            return node.size
    return 0


def loop_cost(node: Node, lanes: int) -> float:
    """With the lanes along the last axis of each loop."""
    shape = node.operands[0].shape if isinstance(node, Reduce | Scatter | Deposit) else node.shape
    width, across = max(shape[-1:], default=1), 0
    if isinstance(node, Map | Copy) and not any(isinstance(x, View) for x in node.operands):
        width = node.size
    elif isinstance(node, Reduce) and len(shape) - 1 in node.axes:
        across = node.size
    elif isinstance(node, Contract):
        width, across = (width, 0) if width >= 4 else (max(node.sizes.values(), default=1), node.size)
    elif isinstance(node, Gather | Scatter | Deposit) and any(access(node.operands[1]).strides[-1:]):
        # These go lane by lane, unless all lanes have one index.
        return _BY_LANE * operations(node)
    vectors = -(-width // lanes)
    return operations(node) / width * (vectors + ROW * (len(shape) > 1)) + ACROSS * across


@lru_cache(maxsize=1024)
def _is_dear(expr: sympy.Expr) -> bool:
    """Whether it divides, or calls a function that takes more than an instruction or two."""
    powers = (x for x in expr.atoms(sympy.Pow) if not (x.exp.is_Integer and x.exp > 0))
    calls = (PRIMITIVES.get(type(x)) for x in expr.atoms(sympy.Function))
    return any(True for _ in powers) or not all(x is None or x.cheap for x in calls)
