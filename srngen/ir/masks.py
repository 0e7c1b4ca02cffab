"""Lengths and resets, as a rewrite of the Program. No later pass or backend knows of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from srngen.ir.nodes import STEP, Delay, Node, Tap, slot
from srngen.ir.program import Program
from srngen.scalars import Where


@dataclass(frozen=True)
class OwnNames:
    """Names for the arrays that srngen adds to a spec's. Each has a mark that none of the spec's has."""

    mark: str

    @staticmethod
    def beside(taken: Collection[str]) -> "OwnNames":
        return OwnNames("<" * (1 + max((name.count("<") for name in taken), default=0)))

    def of(self, text: str) -> str:
        return f"{self.mark}{text}>"

    @property
    def live(self) -> str:
        """An input that is 1 at the steps within a sequence's length."""
        return self.of("live")

    def reset(self, length: int) -> str:
        """An input that is 1 where a reset came within the last `length` steps."""
        return self.of(f"reset {length}")

    @property
    def since_reset(self) -> str:
        """An input that counts the steps since the last reset, up to the length of the longest delay."""
        return self.of("since reset")


def with_resets(step: Program, initial: Program, names: OwnNames) -> Program:
    graph = step.graph
    values = {result.name: node for result, node in initial.results.items()}

    def restart(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Tap):
            (delay, _), index = node.operands, operands[1]
            assert isinstance(delay, Delay)
            since = graph.source("inputs", names.since_reset, (), STEP)
            stale = Where(slot(2) + slot(3) < delay.length, slot(0), slot(1))
            return graph.map(stale, values[delay.state.name], graph.tap(delay, index), since, index)
        if not isinstance(node, Delay):
            return None
        flag = graph.source("inputs", names.reset(node.length), (), STEP)
        return graph.where(flag, values[node.state.name], node)

    return step.rewrite(restart).checked()


def with_lengths(step: Program, names: OwnNames) -> Program:
    """Past its length, a sequence's outputs are zero, and each delay is fed what it gives."""
    graph = step.graph
    live = graph.source("inputs", names.live, (), STEP)
    results = {result: graph.where(live, node, graph.constant(0)) for result, node in step.results.items()}
    feeds = {delay: graph.where(live, feed, delay) for delay, feed in step.feeds.items()}
    return replace(step, results=results, feeds=feeds).checked()
