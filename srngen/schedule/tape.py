"""What the forward pass keeps for the adjoint. Whatever maps can recompute from less is not kept."""

from dataclasses import replace
from itertools import chain, count

from srngen.ir.descriptions import describe
from srngen.ir.nodes import STEP, Concat, Contract, Delay, Gather, Map, Node, Slice, Source, View
from srngen.ir.program import TAPE, Program, Result, ancestors

# A product outside the loop that is as large as this many states is computed again rather than kept.
_STATES = 7


def cut_tape(forward: Program, backward: Program, tapes_params: bool = True) -> tuple[Program, Program]:
    """The forward Program with a tape among its results, and the adjoint reading that tape."""
    graph = forward.graph
    taped = {delay: feed for delay, feed in forward.feeds.items() if delay not in forward.checkpoints}
    histories = {feed: delay for delay, feed in taped.items() if _shares_history(feed)}
    kept = _choose(forward, backward, histories)
    weights = [x for x in _reached(backward, kept) if isinstance(x, Source) and x.collection == "params"]
    weights = weights if tapes_params else []
    words = describe(backward) | describe(forward)
    entries: dict[Node, str] = {}

    def read(node: Node, _: list[Node]) -> Node | None:
        if node not in kept and node not in weights:
            return None
        owner = histories.get(node, node)
        label = f"{owner.state.name} history" if isinstance(owner, Delay) else words[owner]
        if owner not in entries:
            labels = chain([label], (f"{label} {number}" for number in count(2)))
            entries[owner] = next(each for each in labels if each not in entries.values())
        shift = owner.length if isinstance(owner, Delay) and owner is not node else 0
        return graph.make(Source, node.shape, node.variability, (), TAPE, entries[owner], shift)

    backward = backward.rewrite(read).checked()
    used = {x.name for x in backward.nodes if isinstance(x, Source) and x.collection == TAPE}
    tape = {Result(TAPE, name, node.variability): node for node, name in entries.items() if name in used}
    return replace(forward, results=forward.results | tape).checked(), backward


def _shares_history(feed: Node) -> bool:
    return feed.variability == STEP and not isinstance(feed, Source | Delay | View)


def _reached(program: Program, stop: set[Node]) -> list[Node]:
    """The nodes that are needed, when these are given."""
    return ancestors(program.roots, lambda node: () if node in stop else node.operands)


def _choose(forward: Program, backward: Program, histories: dict[Node, Delay]) -> set[Node]:
    computed = {x for x in forward.nodes if x.variability == STEP and not isinstance(x, Source)}
    computed -= forward.checkpoints.keys()
    needed = computed.intersection(_reached(backward, computed))
    kept: set[Node] = set()

    def keep(node: Node) -> None:
        kept.add(owner := histories.get(node, node))
        kept.update(feed for feed, delay in histories.items() if delay is owner)

    for node in needed:
        if isinstance(node, Delay) or node in histories:
            keep(node)
    # For each node, the least that must be kept besides, to have it in the adjoint.
    lacking: dict[Node, set[Node]] = {}
    too_large = _STATES * sum(delay.size for delay in forward.feeds)
    for node in forward.nodes:
        lacking[node] = {node} if node in computed and node not in kept else set()
        hoisted = isinstance(node, Contract) and node not in forward.cycles and node.size > too_large
        if lacking[node] and (hoisted or isinstance(node, Map | View | Concat | Gather)):
            below = {x for operand in node.operands for x in lacking[operand]} - kept
            free = isinstance(node, View) and not isinstance(node, Slice)
            if free or sum(x.size for x in below) < node.size:
                lacking[node] = below
        if node in needed:
            for each in lacking[node]:
                keep(each)
    return kept
