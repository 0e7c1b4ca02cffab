"""A state whose last axis is short, such as a complex one, is kept as one delay for each index along it.

Otherwise a step would read and write every second element of it, and vectors would be filled lane by lane.
"""

from dataclasses import replace

from srngen.ir.nodes import Delay, Node, Slice, resized
from srngen.ir.program import Program

_MAX_PLANES, _MIN_PLANE = 4, 4


def split_into_planes(program: Program) -> Program:
    graph = program.graph
    sliced = {
        x.operands[0].shape for x in program.nodes if isinstance(x, Slice) and x.axis == len(x.shape) - 1
    }
    planes = {
        delay: [
            graph.replace(replace(delay, shape=delay.shape[:-1], plane=plane), [])
            for plane in range(delay.shape[-1])
        ]
        for delay in program.feeds
        if delay.shape in sliced
        and delay.length == 1
        and delay.shape[-1] <= min(_MAX_PLANES, delay.size // _MIN_PLANE)
    }

    def visit(node: Node, _: list[Node]) -> Node | None:
        if not isinstance(node, Delay) or node not in planes:
            return None
        last = len(node.shape) - 1
        named = (graph.name(x, f"{graph.names.get(node, 'state')}_{x.plane}") for x in planes[node])
        return graph.concat([graph.reshape(x, resized(node.shape, last, 1)) for x in named], last)

    program, feeds = program.rewrite(visit), dict[Delay, Node]()
    for delay, feed in program.feeds.items():
        for index, plane in enumerate(planes.get(delay, ())):
            feeds[plane] = graph.reshape(graph.slice(feed, len(plane.shape), index, index + 1), plane.shape)
        if delay not in planes:
            feeds[delay] = feed
    return replace(program, feeds=feeds)
