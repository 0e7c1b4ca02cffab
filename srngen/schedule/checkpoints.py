"""A large state is not kept for every step. The adjoint computes it again, from the start of each chunk.

That pays where maps can compute the state from its last value and from values that are far smaller, such as a
key and a value that make an outer product. Only those, and a checkpoint for each chunk, then go on the tape.
"""

from dataclasses import replace

from srngen.ir.nodes import STEP, Concat, Delay, Map, Node, View
from srngen.ir.program import Program, ancestors
from srngen.schedule.tiles import is_large

# The steps from one checkpoint to the next.
CHECKPOINT_STEPS = 32
# The state has to be this many times as large as what it is computed from.
_SAVING = 4


def with_replay(forward: Program, backward: Program) -> tuple[Program, Program]:
    """Both Programs with their checkpoints. The adjoint gains the forward delays of those states."""
    states = {x for x in forward.feeds if is_large(x)}
    while states != (states := {x for x in states if _is_cheap(forward, x, states)}):
        pass

    def needs(node: Node) -> tuple[Node, ...]:
        return forward.needs(node) if node in states else backward.needs(node)

    replayed = [x for x in ancestors(backward.roots, needs) if isinstance(x, Delay) and x in states]
    replayed.sort(key=list(forward.feeds).index)
    checkpoints = {x: _name(x) for x in replayed}
    feeds = backward.feeds | {x: forward.feeds[x] for x in replayed}
    return replace(forward, checkpoints=checkpoints), replace(backward, feeds=feeds, checkpoints=checkpoints)


def _name(delay: Delay) -> str:
    """A state has several delays if it has several lags or planes."""
    row = f" from row {delay.start}" if delay.start else ""
    return f"{delay.state.name} checkpoints {'' if delay.plane is None else delay.plane}{row}"


def _is_cheap(forward: Program, delay: Delay, states: set[Delay]) -> bool:
    def is_recomputed(node: Node) -> bool:
        return isinstance(node, View) or (isinstance(node, Map | Concat) and _SAVING * node.size > delay.size)

    found = ancestors([forward.feeds[delay]], lambda x: x.operands if is_recomputed(x) else ())
    kept = [x for x in found if x.variability == STEP and not is_recomputed(x) and x not in states]
    return _SAVING * sum(x.size for x in kept) <= delay.size
