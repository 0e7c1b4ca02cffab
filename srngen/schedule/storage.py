"""One home for each computed value: a delay's history, a result, a part of a Concat, or its own buffer."""

from collections.abc import Callable
from dataclasses import replace

from srngen.ir.nodes import Concat, Contract, Copy, Delay, Map, Node, Rank, Reduce, Scatter
from srngen.ir.program import Program, Result


def claim_homes(program: Program, copied: Callable[[Result], bool] = lambda result: False) -> Program:
    """Give each feed and result a computed node of its own, by a Copy where need be or `copied` says so."""
    claimed: set[Node] = set()

    def claim(node: Node, rank: Rank, force: bool = False) -> Node:
        computed = isinstance(node, Map | Contract | Reduce | Scatter | Concat | Copy) and node.operands
        if force or not computed or node.rank != rank or node in claimed:
            node = program.graph.copy(node, rank)
        claimed.add(node)
        return node

    def claim_result(result: Result, node: Node) -> Node:
        history = result.group == "tape" and isinstance(node, Delay)
        return node if history else claim(node, result.rank, copied(result))

    feeds = {delay: claim(feed, Rank.STEP) for delay, feed in program.feeds.items()}
    # The tape claims first, so that what is returned is never something that the adjoint reads.
    order = sorted(program.results, key=lambda result: result.group != "tape")
    results = {result: claim_result(result, program.results[result]) for result in order}
    return replace(program, feeds=feeds, results={result: results[result] for result in program.results})


def place_parts(program: Program) -> Program:
    """Make each part of a Concat a Map or a Copy that can be computed straight into it."""
    graph = program.graph

    def fits(part: Node, concat: Node) -> bool:
        alone = concat.operands.count(part) == 1 and part not in program.roots
        # The first Concat that has it is its home, and any others copy it from there.
        others = (user for user in program.users[part] if not isinstance(user, Map | Reduce))
        elementwise = next(others) is concat and all(isinstance(user, Concat) for user in others)
        return (
            isinstance(part, Map)
            and bool(part.operands)
            and part.rank == concat.rank
            and alone
            and elementwise
        )

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Concat):
            return None
        pairs = zip(node.operands, operands, strict=True)
        return graph.replace(
            node, [new if fits(old, node) else graph.copy(new, node.rank) for old, new in pairs]
        )

    return program.rewrite(visit)
