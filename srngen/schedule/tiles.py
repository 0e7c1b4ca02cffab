"""A large state goes through a chunk of time one tile at a time, so that it stays in the first cache.

The work on such a state is a *nest*: the values of about its size that are connected to it, the sums that
shrink them, and whatever lies between those. A tile is a range of the state's leading axes, as far as they
are independent within the nest; layouts.py brings such axes to the front. A sum over one of them is finished
when all tiles are.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from srngen.ir.axes import Axes, Reach
from srngen.ir.nodes import (
    STEP,
    Concat,
    Copy,
    Delay,
    Map,
    Node,
    Reduce,
    Shape,
    View,
    base_of,
)
from srngen.ir.program import Program, ancestors, strong_components
from srngen.schedule.access import access

# In elements: the smallest matrix state that has a nest, which is also the smallest tile; and the largest
# tile, which is also the smallest vector state that has one.
MIN_TILE, MAX_TILE = 512, 4096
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
    return delay.length == 1 and delay.size >= (MIN_TILE if len(delay.shape) > 1 else MAX_TILE)


def find_nests(program: Program) -> list[Nest]:
    nests = []
    for nodes in around(program, list(filter(is_large, program.feeds))):
        delays = [x for x in nodes if isinstance(x, Delay) and is_large(x)]
        shape = delays[0].shape
        tile = tile_of(shape, _leading_axes(program, nodes, delays[0]))
        # Only a state that is computed again needs a nest for other reasons than its tiles.
        if tile or any(x in program.checkpoints for x in delays):
            nests.append(Nest(nodes, shape[: len(tile)], tile))
    return nests


def around(program: Program, delays: list[Delay]) -> list[list[Node]]:
    """The nodes of the nests that these states would have."""
    connected: list[list[Node]] = []
    for delay in delays:
        if not any(delay in each for each in connected):
            connected.append(_connected(program, delay))
    components = (set(nodes) for nodes in components_with(program, connected))
    return [[x for x in program.nodes if x in each] for each in components if not each.isdisjoint(delays)]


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


def tile_of(shape: Shape, independent: int) -> Shape:
    """The extents of a tile along those of so many leading axes that it divides."""
    tile: list[int] = []
    for axis, size in enumerate(shape[:independent]):
        rest = math.prod(shape[axis + 1 :])
        rows = _ROWS if axis >= len(shape) - 2 else 1
        extents = (x for x in range(rows, size, rows) if size % x == 0 and x * rest >= MIN_TILE)
        tile.append(next(extents, size))
        if tile[-1] > 1 or rest <= MAX_TILE:
            break
    while tile and tile[-1] == shape[len(tile) - 1]:
        tile.pop()
    return tuple(tile)


def _leading_axes(program: Program, nodes: list[Node], delay: Delay) -> int:
    """How many of a state's first axes are independent, and the first of every loop of its nest too."""
    computed = [x for x in nodes if not isinstance(x, View)]
    looks_up = any(access(x).symbol for node in computed for x in node.operands)
    if looks_up or not all(isinstance(x, Map | Copy | Reduce | Concat | Delay) for x in computed):
        return 0
    axes = Axes(program, nodes)

    def leads(axis: int, node: Node, reach: Reach) -> bool:
        if isinstance(node, Reduce):
            return reach.positions.get(node.operands[0]) == axis and (
                node.operation == "sum" or node not in reach.sums
            )
        return reach.positions.get(node) == axis

    for axis, size in enumerate(delay.shape):
        shapes = {(x.operands[0] if isinstance(x, Reduce) else x).shape[: axis + 1] for x in computed}
        if len(shapes) > 1:
            return axis
        if size > 1:
            reach = axes.reach(delay, axis)
            if not reach.independent or not all(leads(axis, x, reach) for x in computed):
                return axis
    return len(delay.shape)
