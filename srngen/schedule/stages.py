"""For compiled backends: a section as stages of matrix products and fused loops."""

from collections import defaultdict
from dataclasses import dataclass

from srngen.ir.nodes import Concat, Contract, Copy, Deposit, Gather, Index, Map, Node, Reduce, Scatter, Shape
from srngen.schedule.plan import Plan, Section, reads
from srngen.schedule.products import Product, product_of

# The nodes that add each element of a loop into some element of their own.
Sum = Reduce | Scatter | Deposit


@dataclass(frozen=True)
class FusedLoop:
    """One loop over a shape. Its maps and gathers hand values on in registers, and a Sum ends a chain."""

    shape: Shape
    nodes: list[Node]
    # The nodes that something outside the loop reads.
    stored: list[Node]


# Operations that do not depend on one another.
Stage = list[Product | FusedLoop]


def make_stages(plan: Plan, section: Section) -> list[Stage]:
    def gap(node: Node, reader: Node) -> int:
        """0 if the reader takes the node element by element, and so can share its fused loop."""
        if isinstance(reader, Concat) or (isinstance(reader, Deposit) and isinstance(node, Deposit)):
            return 0
        return int(not (_is_elementwise(node) and reads_elementwise(reader, node)))

    depth: dict[Node, int] = {}
    for node in section.nodes:
        # A Deposit's own row can be written ahead, so that the Deposit shares the loop of its terms.
        first = -any(isinstance(x, Deposit) and x.operands[2] is node for x in plan.readers[node])
        depth[node] = max([first, *(depth[x] + gap(x, node) for x in reads(node) if x in depth)])
    # A map computed as late as possible fuses with its readers instead of being stored.
    for node in filter(_is_elementwise, reversed(section.nodes)):
        latest = [depth[reader] - gap(node, reader) for reader in plan.readers[node] if reader in depth]
        depth[node] = min(latest, default=depth[node])

    stages: dict[int, Stage] = defaultdict(list)
    loops: dict[tuple[int, Shape], list[Node]] = defaultdict(list)
    for node in section.nodes:
        if isinstance(node, Contract):
            stages[depth[node]].append(product_of(node))
        elif not isinstance(node, Concat):
            shape = node.operands[0].shape if isinstance(node, Sum) else node.shape
            loops[depth[node], shape].append(node)
    for (level, shape), nodes in loops.items():
        inside = set(nodes)
        stored = [
            node
            for node in nodes
            if not _is_elementwise(node)
            or node in plan.program.roots
            or not inside.issuperset(plan.readers[node])
        ]
        stages[level].append(FusedLoop(shape, nodes, stored))
    return [stages[level] for level in sorted(stages)]


def elementwise_operands(node: Node) -> tuple[Node, ...]:
    """Those of which its fused loop reads just the element that it is at. The others have to be in memory."""
    match node:
        case Contract():
            return ()
        case Gather():
            return node.operands[1:]
        case Scatter() if node.by_rows:
            return node.operands[:1]
        case Deposit():
            return node.operands[:2]
    return node.operands


def reads_elementwise(reader: Node, node: Node) -> bool:
    """Whether each element of the reader's loop needs only the same element of the node."""
    return sum(x is node for x in reads(reader)) == elementwise_operands(reader).count(node)


def _is_elementwise(node: Node) -> bool:
    return isinstance(node, Map | Copy | Index | Gather)
