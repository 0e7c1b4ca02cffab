"""Long sums over steps and sequences.

A running sum loses digits as it grows. So every so often it is added to a total and starts again from 0, and
at the end the total is added back. A table that is summed by rows has totals only for its busy rows.
"""

from dataclasses import replace

from srngen.backends.affine import Affine
from srngen.backends.cpu.buffers import (
    Buffers,
    HostBuffer,
    Place,
    T,
    b0,
    nb,
    steps,
    t0,
    whole_vectors,
)
from srngen.ir.nodes import CONSTANT, SEQUENCE, Contract, Node, Scatter, Variability

# How many rows of a table may have totals. Room for all would double a large table's memory.
_BUSY_ROWS = 256
LONGEST_SUM = 256


class Sums:
    """Each method gives the statements for one point in a thread's work."""

    def __init__(self, buffers: Buffers) -> None:
        self.buffers, names, lanes = buffers, buffers.names, buffers.lanes
        self.nodes = [node for node in buffers.plan.program.nodes if node.accumulates]
        self.totals: dict[Node, HostBuffer] = {}
        # For each table, its totals and how many terms each row has had.
        self.tables: dict[Node, tuple[HostBuffer, HostBuffer]] = {}
        for node in self.nodes:
            if isinstance(node, Scatter) and node.by_rows:
                sizes = {"totals": _busy_rows(node) * node.operands[0].size, "counts": node.shape[0] + 1}
                totals, counts = (
                    HostBuffer(names(node, role), Place.THREAD, CONSTANT, whole_vectors(size, lanes))
                    for role, size in sizes.items()
                )
                self.tables[node] = totals, counts
            # A product adds up a whole chunk in registers, so it has few terms.
            elif not isinstance(node, Contract):
                place = Place.THREAD if node.variability == CONSTANT else Place.GROUP
                self.totals[node] = replace(buffers.of(node), name=names(node, "total"), place=place)

    def cleared(self, variability: Variability) -> list[str]:
        """Set the sums of this variability to zero, before their first term. A product stores its first."""
        cleared = [self.buffers.of(x) for x in self.nodes if not isinstance(x, Contract)]
        cleared += self.totals.values()
        cleared += [counts for _, counts in self.tables.values()]
        return [
            f"clear({self.buffers.use(x)}, {_elements(x)});" for x in cleared if x.variability == variability
        ]

    def after_chunk(self) -> list[str]:
        terms = {SEQUENCE: f"{t0}, {steps}", CONSTANT: f"{b0 * T + t0 * nb}, {steps * nb}"}
        return [
            f"if (has_grown_long({terms[x.variability]}, {_period(x)})) "
            + self._move(self.buffers.of(x), total)
            for x, total in self.totals.items()
        ]

    def after_row(self, node: Node) -> str:
        return f"count_row({self._table(node)}, {self.buffers.symbol(node.operands[1])});"

    def restored(self, variability: Variability) -> list[str]:
        """Add the totals back into the sums of this variability, after their last term."""
        totals = {x: total for x, total in self.totals.items() if x.variability == variability}
        return [self._move(total, self.buffers.of(x)) for x, total in totals.items()] + [
            f"restore_rows({self._table(x)});" for x in self.tables if x.variability == variability
        ]

    def _move(self, source: HostBuffer, target: HostBuffer) -> str:
        return f"move_sums({self.buffers.use(target)}, {self.buffers.use(source)}, {_elements(source)});"

    def _table(self, node: Node) -> str:
        sums, totals, counts = map(self.buffers.use, (self.buffers.of(node), *self.tables[node]))
        sizes = f"{node.shape[0]}, {node.operands[0].size}, {_busy_rows(node)}"
        return f"(Table){{{sums}, {totals}, (counter *){counts}, {sizes}}}"


def _period(node: Node) -> int:
    """After how many rows a sum is set aside. That is seldom for a table of which each row touches little."""
    return max(LONGEST_SUM, 4 * node.size // node.operands[0].size)


def _busy_rows(table: Node) -> int:
    return min(table.shape[0], _BUSY_ROWS)


def _elements(buffer: HostBuffer) -> Affine | int:
    return buffer.size if buffer.variability == CONSTANT else nb * buffer.size
