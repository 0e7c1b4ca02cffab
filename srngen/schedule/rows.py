"""Work that no loop needs is independent along time, so a chunk's rows can carry the vector lanes.

That pays where a step's own values fill vectors badly: scalars, and the taps of a window, each of which is a
gather within a step but a plain load along the steps.
"""

from srngen.ir.graph import part_ranges
from srngen.ir.nodes import STEP, Concat, Delay, Deposit, Map, Node, Tap
from srngen.ir.program import Program, ancestors
from srngen.schedule.costs import operations

# The most taps of one window that each get a Deposit of their own.
_FEW_TAPS = 4


def chain_deposits(program: Program) -> Program:
    """Each tap's cotangents are added to the history where they are made, instead of being joined first."""
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Deposit) or not isinstance(joined := operands[0], Concat):
            return None
        if joined.axis or len(joined.operands) > _FEW_TAPS:
            return None
        _, index, history = operands
        for values, start, stop in part_ranges(joined):
            history = graph.replace(node, [values, graph.slice(index, 0, start, stop), history])
        return history

    return program.rewrite(visit)


def better_after_loops(program: Program) -> set[Node]:
    """The nodes that should take a whole chunk at a time, though a loop could compute them as it goes."""
    free = [x for x in program.nodes if x.variability == STEP and x not in program.cycles]
    windows: set[Node] = {x for x in free if isinstance(x, Deposit)}
    terms = {x.operands[0].shape for x in windows}
    windows.update(
        x for x in free if isinstance(x, Delay) and any(isinstance(y, Tap) for y in program.users[x])
    )
    needed = set(ancestors(program.cycles, program.needs))
    maps = (x for x in free if isinstance(x, Map) and x not in needed)
    return windows.union(x for x in maps if x.shape in terms or x.size == 1 < operations(x))
