"""A large state goes through a chunk of time one tile at a time, so that it stays in the first cache.

The work on such a state is a *nest*: the values of about its size that are connected to it, the sums that
shrink them, and whatever lies between those. A leading axis of the state is independent if every loop of the
nest has it as the same leading axis, and reads the nest's own values only at its own index along it. Heads
are such an axis, and so are the channels of a diagonal model and the rows of a matrix that the delta rule
updates. A tile is a range of the independent axes. A sum over one of them is finished when all tiles are.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from srngen.ir.nodes import STEP, Concat, Copy, Delay, Map, Node, Reduce, Shape, Source, View, base_of
from srngen.ir.program import Program, ancestors, strong_components
from srngen.schedule.access import access, placements, row_major

# In elements: the smallest matrix state that has a nest, which is also the smallest tile; and the largest
# tile, which is also the smallest vector state that has one.
MIN_TILE, _MAX_TILE = 512, 4096
# A tile has a multiple of this many rows, so that a value for each fills whole vectors.
_ROWS = 16


@dataclass(frozen=True, eq=False)
class Nest:
    """Its nodes, delays and views included, and the sizes of the state and of a tile along the tiled axes."""

    nodes: list[Node]
    sizes: Shape = ()
    tile: Shape = ()

    @property
    def counts(self) -> list[int]:
        return [size // extent for size, extent in zip(self.sizes, self.tile, strict=True)]

    def sums_tiles(self, node: Node) -> bool:
        return isinstance(node, Reduce) and any(self.counts[x] > 1 for x in node.axes if x < len(self.tile))


def is_large(delay: Delay) -> bool:
    return delay.length == 1 and delay.size >= (MIN_TILE if len(delay.shape) > 1 else _MAX_TILE)


def find_nests(program: Program) -> list[Nest]:
    connected: list[list[Node]] = []
    for delay in filter(is_large, program.feeds):
        if not any(delay in each for each in connected):
            connected.append(_connected(program, delay))
    nests = []
    for nodes in components_with(program, connected):
        if delays := [x for x in nodes if isinstance(x, Delay) and is_large(x)]:
            members = set(nodes)
            nest = _tiled(program, [x for x in program.nodes if x in members], delays[0].shape)
            # Only a state that is computed again needs a nest for other reasons than its tiles.
            if any(x in program.checkpoints for x in delays) or math.prod(nest.counts) > 1:
                nests.append(nest)
    return nests


def components_with(program: Program, tied: list[list[Node]]) -> list[list[Node]]:
    """The strongly connected components, where each list of nodes counts as a cycle."""
    ring: dict[Node, list[Node]] = defaultdict(list)
    for nodes in tied:
        for node, following in zip(nodes, [*nodes[1:], nodes[0]], strict=True):
            ring[node].append(following)
    return (
        strong_components(program.nodes, lambda x: [*program.needs(x), *ring[x]])
        if tied
        else program.components
    )


def _connected(program: Program, delay: Delay) -> list[Node]:
    fed = {feed: each for each, feed in program.feeds.items()}

    def is_alike(node: Node) -> bool:
        base = base_of(node)
        return (
            base.variability == STEP
            and 2 * base.size > delay.size
            and isinstance(base, Map | Copy | Concat | Delay)
        )

    def neighbours(node: Node) -> Iterator[Node]:
        if is_alike(node):
            yield from filter(is_alike, [*program.needs(node), *([fed[node]] if node in fed else ())])
            yield from (x for x in program.users[node] if is_alike(x) or isinstance(x, Reduce))

    return ancestors([delay], neighbours)


def _tiled(program: Program, nodes: list[Node], shape: Shape) -> Nest:
    tile: list[int] = []
    for axis, size in enumerate(shape):
        if not _is_independent(program, nodes, shape[: axis + 1]):
            break
        rest = math.prod(shape[axis + 1 :])
        rows = _ROWS if axis >= len(shape) - 2 else 1
        extents = (x for x in range(rows, size, rows) if size % x == 0 and x * rest >= MIN_TILE)
        tile.append(next(extents, size))
        if tile[-1] > 1 or rest <= _MAX_TILE:
            break
    while tile and tile[-1] == shape[len(tile) - 1]:
        tile.pop()
    return Nest(nodes, shape[: len(tile)], tuple(tile))


def _is_independent(program: Program, nodes: list[Node], leading: Shape) -> bool:
    """Whether all of these leading axes are."""
    count, members, parts = len(leading), set(nodes), placements(program)

    def keeps(base: Node) -> bool:
        value = program.feeds[base] if isinstance(base, Delay) else base
        sums = isinstance(value, Reduce) and min(value.axes, default=count) < count
        return base.shape[:count] == leading and not sums

    def stays_within(node: Node) -> bool:
        found = access(node, parts)
        if found.base not in members or isinstance(found.base, Source):
            return True
        span = _span(found.offset, node.shape[count:], found.strides[count:])
        inside = span < math.prod(found.base.shape[count:])
        return keeps(found.base) and inside and found.strides[:count] == row_major(found.base.shape)[:count]

    for node in (x for x in nodes if not isinstance(x, View | Concat | Delay)):
        if not isinstance(node, Map | Copy | Reduce) or any(access(x).symbol for x in node.operands):
            return False
        if isinstance(node, Reduce) and node.operation == "max" and not keeps(node):
            return False
        touched = [*node.operands, *[node] * (not isinstance(node, Reduce))]
        if touched[0].shape[:count] != leading or not all(map(stays_within, touched)):
            return False
    return True


def _span(offset: int, sizes: Iterable[int], strides: Iterable[int]) -> int:
    """The place of the last element."""
    return offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
