"""Many networks at once, as a rewrite of the Program.

Each network is one of the kernel's sequences, so a weight of which each has its own becomes a Static. Where
each network runs a batch of its own, that batch is a new leading axis of every input, state and output.
"""

from collections.abc import Collection
from dataclasses import replace

from srngen.ir.graph import Graph
from srngen.ir.lifting import lifted
from srngen.ir.nodes import CONSTANT, SEQUENCE, Delay, Lookup, Node, Shape, Source
from srngen.ir.program import Lowered, Program


def as_static(graph: Graph, param: Source) -> Source:
    return graph.source("inputs", param.name, param.shape, SEQUENCE)


def as_ensemble(lowered: Lowered, per_sequence: Collection[str], lead: Shape) -> Lowered:
    """Each network has its own value of the Params `per_sequence`. `lead` is the shape of its batch."""
    graph = lowered.step.graph
    new: dict[Node, Node] = {}

    def source(x: Source) -> Source:
        if x.variability != CONSTANT:
            return graph.like(graph.source(x.collection, x.name, lead + x.shape, x.variability), x)
        return graph.like(as_static(graph, x), x) if x.name in per_sequence else x

    def rewritten(node: Node) -> Node:
        operands = [new[x] for x in node.operands]
        if isinstance(node, Source):
            return source(node)
        if isinstance(node, Delay):
            state, shape = replace(node.state, shape=lead + node.shape), lead + node.shape
            return graph.make(Delay, shape, node.variability, (), state, node.start, node.length, False)
        if any(new[x].shape != x.shape for x in node.operands):
            return lifted(graph, node, operands, lead)
        # Only the rows of a constant table can be read in place.
        if isinstance(node, Lookup) and operands[0].variability != CONSTANT:
            return lifted(graph, node, operands, ())
        return graph.rebuild(node, operands)

    def program(old: Program) -> Program:
        for node in old.nodes:
            new[node] = graph.like(rewritten(node), node)

        def whole(node: Node) -> Node:
            return graph.broadcast(new[node], lead + node.shape)

        feeds = {x: whole(feed) for delay, feed in old.feeds.items() if isinstance(x := new[delay], Delay)}
        return Program(graph, {result: whole(node) for result, node in old.results.items()}, feeds).checked()

    declared = tuple(map(source, lowered.declared))
    return Lowered(program(lowered.step), program(lowered.initial), declared, lowered.constants)
