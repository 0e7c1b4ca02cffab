"""The sums whose readers can wait until after the loop, where a large state is summed over independent axes.

The blocks that share such a state each have some terms of the sum. If nothing in the loop reads the result,
they need not wait for one another.
"""

from srngen.ir.axes import Axes
from srngen.ir.nodes import STEP, Contract, Delay, Node, Reduce
from srngen.ir.program import Program
from srngen.schedule.tiles import MAX_TILE, is_large


def final_sums(program: Program) -> set[Node]:
    """The narrow sums off the cycles that lead to no wide value, if blocks may have to share any sum.

    A value is wide if each step has over half as much of it as of the smallest state that divides a sum.
    After the loop it would have to be kept for all steps, so the sums that it needs are not final.
    """
    states = [x for x in program.feeds if is_large(x) and x in program.cycles and _divides_a_sum(program, x)]
    if not states:
        return set()
    size = min(state.size for state in states)

    def is_wide(node: Node) -> bool:
        return node.variability == STEP and 2 * node.size > size

    feeding_wide: set[Node] = set()
    for node in reversed(program.nodes):
        if not _is_hoisted(node) and (is_wide(node) or node in feeding_wide):
            feeding_wide.update(node.operands)
    sums = (x for x in program.nodes if isinstance(x, Reduce | Contract))
    return {x for x in sums if not (x in program.cycles or x in feeding_wide or is_wide(x))}


def _divides_a_sum(program: Program, delay: Delay) -> bool:
    """Whether blocks that share a state may have to share a sum. A modest one keeps to an axis with none."""
    cycle = Axes(program, (x for x, number in program.cycles.items() if number == program.cycles[delay]))
    everywhere = Axes(program, (x for x in program.nodes if x.variability == STEP))
    independent = [i for i, size in enumerate(delay.shape) if size > 1 and cycle.reach(delay, i).independent]
    summed = [not all(map(_is_hoisted, everywhere.reach(delay, axis).sums)) for axis in independent]
    return any(summed) and (all(summed) or delay.size > MAX_TILE)


def _is_hoisted(node: Node) -> bool:
    """Off a cycle, a sum over the steps and a product with a weight leave the loop in any case."""
    weighted = isinstance(node, Contract) and any(x.variability < STEP for x in node.operands)
    return node.accumulates or weighted
