"""Copies that let each value be computed straight into one buffer: a history, a result, or a Concat."""

from dataclasses import replace

from srngen.ir.nodes import (
    STEP,
    Concat,
    Contract,
    Copy,
    Delay,
    Deposit,
    Gather,
    Map,
    Node,
    Reduce,
    Scatter,
    Variability,
)
from srngen.ir.program import TAPE, Program, Result


def separate_results(program: Program, copy_all: bool = False) -> Program:
    """Give each feed and result a computed node of its own, by a Copy where need be.

    With `copy_all`, whatever goes to the caller is a Copy, but for a sum of products, which may be large.
    """
    claimed: set[Node] = set()

    def claim(node: Node, variability: Variability, force: bool = False) -> Node:
        computed = (
            isinstance(node, Map | Contract | Reduce | Gather | Scatter | Deposit | Concat | Copy)
            and node.operands
        )
        if force or not computed or node.variability != variability or node in claimed:
            node = program.graph.copy(node, variability)
        claimed.add(node)
        return node

    def claim_result(result: Result, node: Node) -> Node:
        history = result.collection == TAPE and isinstance(node, Delay)
        in_place = result.collection == TAPE or (isinstance(node, Contract) and node.accumulates)
        return node if history else claim(node, result.variability, copy_all and not in_place)

    feeds = {delay: claim(feed, STEP) for delay, feed in program.feeds.items()}
    # The tape claims first, so that what is returned is never something that the adjoint reads.
    order = sorted(program.results, key=lambda result: result.collection != TAPE)
    results = {result: claim_result(result, program.results[result]) for result in order}
    return replace(program, feeds=feeds, results={result: results[result] for result in program.results})


def place_parts(program: Program) -> Program:
    """Make each part of a Concat a Map or a Copy that can be computed straight into it.

    So is the row that a Deposit starts from.
    """
    graph = program.graph

    def fits(part: Node, concat: Node) -> bool:
        alone = concat.operands.count(part) == 1 and part not in program.roots
        # The first Concat that has it holds it, and any others copy it from there.
        others = (user for user in program.users[part] if not isinstance(user, Map | Reduce))
        elementwise = next(others) is concat and all(isinstance(user, Concat) for user in others)
        return (
            isinstance(part, Map)
            and bool(part.operands)
            and part.variability == concat.variability
            and alone
            and elementwise
        )

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Deposit) and not isinstance(operands[2], Deposit):
            return graph.replace(node, [*operands[:2], graph.copy(operands[2], STEP)])
        if not isinstance(node, Concat):
            return None
        pairs = zip(node.operands, operands, strict=True)
        return graph.replace(
            node, [new if fits(old, node) else graph.copy(new, node.variability) for old, new in pairs]
        )

    return program.rewrite(visit)
