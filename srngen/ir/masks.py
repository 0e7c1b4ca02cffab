"""Lengths and resets, as a rewrite of the Program. No later pass or backend knows of them."""

from dataclasses import replace

from srngen.ir.nodes import Delay, Node, Rank
from srngen.ir.program import Program

# An input that is 1 at the steps within a sequence's length.
LIVE = "<live>"


def reset_flag(length: int) -> str:
    """An input that is 1 where a reset came within the last `length` steps."""
    return f"<reset {length}>"


def with_resets(step: Program, initial: Program) -> Program:
    graph = step.graph
    values = {result.name: node for result, node in initial.results.items()}

    def restart(node: Node, _: list[Node]) -> Node | None:
        if not isinstance(node, Delay):
            return None
        flag = graph.source("inputs", reset_flag(node.length), (), Rank.STEP)
        return graph.where(flag, values[node.state.name], node)

    return step.rewrite(restart).checked()


def with_lengths(step: Program) -> Program:
    """Past its length, a sequence's outputs are zero, and each delay is fed what it gives."""
    graph = step.graph
    live = graph.source("inputs", LIVE, (), Rank.STEP)
    results = {result: graph.where(live, node, graph.constant(0)) for result, node in step.results.items()}
    feeds = {delay: graph.where(live, feed, delay) for delay, feed in step.feeds.items()}
    return replace(step, results=results, feeds=feeds).checked()
