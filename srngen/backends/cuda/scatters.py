"""Scatters and Deposits as jobs that cost as much as their values, and whose sums repeat to the bit.

Each value has a thread, so several threads may add to one entry of a table. Atomic additions of floats would
round differently in each order. So an entry is summed in fixed point, by integer atomics, in global memory.
That takes four phases, each of which is a job: clear the sums, scale each to its largest term, add the terms,
and read the sums out. No index has to be sorted, so it may change at every step and be as skewed as it likes.

A Scatter clears and reads its whole table. A Deposit's table is a whole window, so it visits only the entries
that its values go to. If those are sure to differ, it needs no such sums, and adds straight to the history.
"""

import math
from dataclasses import replace

from srngen.backends.affine import Affine, affine
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.jobs import ROWS, Job, Phase, Update
from srngen.backends.cuda.memory import B, Memory, Ref, T, scratch
from srngen.ir.graph import a
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Arrange,
    Deposit,
    Index,
    Map,
    Node,
    Scatter,
    Shape,
    Variability,
    constant_value,
    row_major,
)
from srngen.schedule.plan import Section

# As in the templates, the reals that one fixed-point sum takes.
_WIDTH = 4
# The rows that go into one row of a result, by the result's variability and the extent that it sums over.
_SUMMED = {(SEQUENCE, STEP): T, (CONSTANT, SEQUENCE): B, (CONSTANT, STEP): T * B}


def scatter_jobs(node: Scatter | Deposit, section: Section, memory: Memory, spelling: Spelling) -> list[Job]:
    """The jobs in order. They read the values and the index from memory."""
    graph, (values, index, *_) = spelling.graph, node.operands

    def job(last: Node, reads: dict[Node, Ref], writes: dict[Node, Ref]) -> Job:
        spelling.annotations.equations[last] = spelling.annotations.equations.get(node, "")
        return Job(last.shape, "i" * len(last.shape), [last], reads, writes, last.extent, ROWS[last.extent])

    def update(phase: Phase, target: Ref, more: dict[Node, Ref] | None = None) -> Job:
        operands = (index if phase in (Phase.CLEAR, Phase.FLUSH) else values, index)
        last = Update(values.shape, node.extent, operands, phase=phase, mixes_rows=node.accumulates)
        reads = {x: memory.ref(x) for x in operands if constant_value(x) is None}
        return job(last, reads, {last: target, **(more or {})})

    if isinstance(node, Deposit):
        history = memory.window(node)
        if _all_differ(index):
            return [update(Phase.DIRECT, history)]
        shape = (node.delay.length, *node.shape)
        sums = _sums(node, shape, SEQUENCE, affine(values.shape[0]), spelling).indexed(shape, 0)
        phases = (update(phase, sums) for phase in (Phase.CLEAR, Phase.SCALE, Phase.ADD))
        return [*phases, update(Phase.FLUSH, sums, {node: history})]

    terms = _SUMMED.get((node.variability, node.extent), affine(1)) * values.shape[node.axis]
    # The steps of a loop take turns with one table of sums.
    table = _sums(node, node.shape, SEQUENCE if section.loop else node.variability, terms, spelling)
    zeros, result = graph.copy(graph.constant(0, (*node.shape, _WIDTH)), node.variability), graph.copy(node)
    spelling.annotations.names.setdefault(zeros.operands[0], "zero")
    return [
        job(zeros, {}, {zeros: replace(table, strides=(*table.strides, 1))}),
        *(update(phase, table.indexed(node.shape, node.axis)) for phase in (Phase.SCALE, Phase.ADD)),
        job(result, {node: table}, {result: memory.ref(node)}),
    ]


def _sums(node: Node, shape: Shape, variability: Variability, terms: Affine, spelling: Spelling) -> Ref:
    """A new table of fixed-point sums."""
    hint, size = f"{spelling.names.hint(node)} sums", math.prod(shape) * _WIDTH
    buffer = replace(scratch(spelling.names, (node, "sums"), hint, size, variability), terms=terms)
    return Ref(buffer, row_major((*shape, _WIDTH))[:-1], direct=True)


def _all_differ(index: Node) -> bool:
    """Whether an index is sure to repeat no number along its first axis, as that of a whole window is."""
    if index.shape[0] == 1 or isinstance(index, Index):
        return True
    if isinstance(index, Arrange):
        return index.axes[0] == 0 and _all_differ(index.operands[0])
    shifts = isinstance(index, Map) and bool(index.operands) and (index.expr - a).is_Integer
    return shifts and _all_differ(index.operands[0])
