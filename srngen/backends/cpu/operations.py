"""A Plan as the fused loops and products that one thread runs, in order."""

from dataclasses import replace

from srngen.backends.cpu.products import weight_blocks
from srngen.ir.nodes import Concat, Contract, Copy, Delay, Gather, Map, Node
from srngen.schedule.access import is_dense
from srngen.schedule.module import EntryPoint
from srngen.schedule.plan import Section
from srngen.schedule.products import Product, product_of
from srngen.schedule.stages import FusedLoop, make_stages, reads_elementwise

Operation = Product | FusedLoop


def nodes_of(operation: Operation) -> list[Node]:
    return operation.nodes if isinstance(operation, FusedLoop) else [operation.node]


class Operations:
    def __init__(self, entry: EntryPoint) -> None:
        self.plan, self.program, self._access = entry.plan, entry.program, entry.buffers.access
        self._unmade = self._weights_read_in_parts()
        self.sections = [(section, self._operations(section)) for section in self.plan.sections]
        self.all = [each for _, operations in self.sections for each in operations]

    def overwritten(self, lanes: int) -> list[Delay]:
        """The delays whose old value is used up before the new one is written, all within one loop."""
        plan = self.plan
        order = {node: position for position, each in enumerate(self.all) for node in nodes_of(each)}

        def earlier(reader: Node, delay: Delay, feed: Node) -> bool:
            at_once = isinstance(feed, Map | Copy | Gather) and reads_elementwise(reader, delay)
            return order[reader] < order[feed] + at_once

        def fits(delay: Delay, feed: Node) -> bool:
            section = plan.section_of[feed]
            inside = all(plan.section_of[x] is section for x in plan.readers[delay] + plan.readers[feed])
            if (
                delay.length > 1
                or section.replays
                or (section.nest and section.nest.sums_tiles(feed))
                or delay in self.program.roots
                or not (section.loop and inside and feed in order)
            ):
                return False
            return all(earlier(reader, delay, feed) for reader in plan.readers[delay])

        # Where a matrix's rows end inside a vector, loading each would wait for the store of the one before.
        even = [x for x in self.program.feeds if len(x.shape) < 2 or x.shape[-1] % (lanes // 2) == 0]
        return [delay for delay in even if fits(delay, self.program.feeds[delay])]

    def _weights_read_in_parts(self) -> set[Node]:
        def in_parts(weight: Node, user: Node) -> bool:
            if not isinstance(user, Contract):
                return False
            product = product_of(user)
            return (
                product.reuses_right
                and product.right is weight
                and len(weight_blocks(product, self._access)) > 1
            )

        concats = [x for x in self.program.nodes if isinstance(x, Concat) and x not in self.program.roots]
        unmade = [x for x in concats if all(in_parts(x, user) for user in self.program.users[x])]
        return {node for concat in unmade for node in (concat, *concat.operands)}

    def _operations(self, section: Section) -> list[Operation]:
        made = replace(section, nodes=[node for node in section.nodes if node not in self._unmade])
        operations = [each for stage in make_stages(self.plan, made) for each in stage]
        return [
            part for each in operations for part in (_apart(each) if isinstance(each, FusedLoop) else [each])
        ]


def _apart(loop: FusedLoop) -> list[FusedLoop]:
    """Copies of views each get a loop of their own, since those that transpose have a faster form."""
    used = {x for node in loop.nodes for x in node.operands}
    copies = [x for x in loop.stored if isinstance(x, Copy) and x not in used and not is_dense(x.operands[0])]
    rest = FusedLoop(
        loop.shape, *([x for x in nodes if x not in copies] for nodes in (loop.nodes, loop.stored))
    )
    return [FusedLoop(loop.shape, [copy], [copy]) for copy in copies] + [rest] * bool(rest.nodes)
