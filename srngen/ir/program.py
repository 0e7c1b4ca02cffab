"""A Program: one step of a recurrence, as results and the values fed to its delays."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy

from srngen.ir.graph import Graph
from srngen.ir.nodes import (
    STEP,
    Concat,
    Contract,
    Delay,
    Deposit,
    Gather,
    Map,
    Node,
    Source,
    State,
    Variability,
)

# The collection of the values that a forward pass keeps for its adjoint.
TAPE = "tape"


@dataclass(frozen=True)
class Result:
    """`collection[name]` among what a call returns: "outputs", "tape", "d_params" or "d_inputs"."""

    collection: str
    name: str
    variability: Variability


@dataclass(frozen=True)
class Program:
    graph: Graph
    # A Delay among the results of the "tape" stands for its whole history.
    results: dict[Result, Node]
    feeds: dict[Delay, Node] = field(default_factory=dict)
    # In a Program just derived: the whole cotangent, or tangent, of each node that it was derived from.
    derivatives: dict[Node, Node] = field(default_factory=dict)
    # The delays whose value at the start of each chunk is on the tape, with its name there. A Program that
    # runs in reverse starts them from there, and runs them forward through the chunk before anything else.
    checkpoints: dict[Delay, str] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node that matters, each after its operands."""
        return ancestors([*self.feeds, *self.feeds.values(), *self.results.values()])

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        return users

    @cached_property
    def roots(self) -> set[Node]:
        return {*self.feeds.values(), *self.results.values()}

    @property
    def states(self) -> list[State]:
        return list(dict.fromkeys(delay.state for delay in self.feeds))

    @property
    def reverse(self) -> bool:
        return any(delay.reverse for delay in self.feeds)

    def needs(self, node: Node) -> tuple[Node, ...]:
        """A node's operands, or a delay's feed."""
        return (self.feeds[node],) if isinstance(node, Delay) and node in self.feeds else node.operands

    @cached_property
    def components(self) -> list[list[Node]]:
        return strong_components(self.nodes, self.needs)

    @cached_property
    def cycles(self) -> dict[Node, int]:
        """The nodes that lie on a cycle through a delay. Two have the same number if they share one."""
        cyclic = (nodes for nodes in self.components if nodes[1:] or nodes[0] in self.needs(nodes[0]))
        return {node: number for number, nodes in enumerate(cyclic, 1) for node in nodes}

    def rewrite(self, visit: Callable[[Node, list[Node]], Node | None]) -> "Program":
        """Replace each node, given its operands' replacements. None keeps the operation."""
        graph = self.graph
        new: dict[Node, Node] = {}
        for node in self.nodes:
            operands = [new[operand] for operand in node.operands]
            new[node] = graph.like(visit(node, operands) or graph.rebuild(node, operands), node)
        results = {result: new[node] for result, node in self.results.items()}
        feeds = {delay: new[feed] for delay, feed in self.feeds.items()}
        return replace(self, results=results, feeds=feeds, derivatives={})

    def checked(self) -> "Program":
        """Run between passes: a failure is a fault in the pass before."""
        for node in self.nodes:
            match node:
                case Map():
                    assert all(x.shape == node.shape for x in node.operands) and not node.accumulates, node
                case Contract():
                    assert node.shape == tuple(node.sizes[label] for label in node.output), node
                case Concat():
                    assert sum(x.size for x in node.operands) == node.size, node
                case Gather() | Deposit():
                    assert (
                        node.operands[1].shape
                        == (node if isinstance(node, Gather) else node.operands[0]).shape
                    )
                case Delay():
                    assert self.feeds.get(node, node).shape == node.shape, node
        assert all(node.variability <= result.variability for result, node in self.results.items())
        return self


@dataclass(frozen=True)
class Lowered:
    """A spec at fixed sizes."""

    step: Program
    # Its outputs are the initial value of each State, by name.
    initial: Program
    # The Params, Inputs and Statics, as the spec declares them.
    declared: tuple[Source, ...]
    # The values of the "params" that are the spec's constants, by name.
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    # For a written derivation: each Var's newest value, in order, and what the spec's Python names stand for.
    variables: dict[str, Node] = field(default_factory=dict)
    aliases: dict[str, Node] = field(default_factory=dict)
    # For messages: the node of each sub-expression.
    values: dict[sympy.Expr, Node] = field(default_factory=dict)


def ancestors(
    roots: Iterable[Node], edges: Callable[[Node], Iterable[Node]] = lambda node: node.operands
) -> list[Node]:
    """These nodes and all that they are computed from within a step, or by other `edges`, operands first."""
    return _post_order(roots, edges, set())


def strong_components(nodes: list[Node], needs: Callable[[Node], Iterable[Node]]) -> list[list[Node]]:
    """By Kosaraju's algorithm. Each component follows those that it needs."""
    serves: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for each in needs(node):
            serves[each].append(node)
    seen: set[Node] = set()
    order = reversed(ancestors(nodes, needs))
    return [_post_order([node], serves.__getitem__, seen) for node in order if node not in seen][::-1]


def _post_order(
    roots: Iterable[Node], edges: Callable[[Node], Iterable[Node]], seen: set[Node]
) -> list[Node]:
    """A depth-first search that passes over what has been `seen`, and adds to it."""
    order: list[Node] = []
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        if (node := next((x for x in pending[-1] if x not in seen), None)) is not None:
            seen.add(node)
            path.append(node)
            pending.append(iter(edges(node)))
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def multiply_adds(nodes: Iterable[Node], per_element: int = 16) -> int:
    """The cost of one step of one sequence. An element of a map counts as a vector's worth of a product."""
    stepwise = [node for node in nodes if node.extent == STEP]
    products = sum(math.prod(node.sizes.values()) for node in stepwise if isinstance(node, Contract))
    elements = sum(node.size for node in stepwise if isinstance(node, Map | Gather))
    return products + per_element * elements
