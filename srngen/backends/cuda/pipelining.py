"""Software pipelining: moves work off the path from one step of a loop to the next, while registers are left.

A warp issues its instructions in order, and a block has too few warps to fill one another's stalls. So each
task in turn has up to three kinds of work cut out of it, as tasks of their own that hand their results on in
registers. Maps that need only values fetched ahead from global memory, and nothing that the loop carries, run
during the step before, where they fill its stalls. Loads of what is the same at all steps run once for a
group. Loads from shared memory move ahead of the task's stores to it, which the assembler would not do by
itself. A cut is made only if its results fit in the registers that the weights have left over.
"""

from collections.abc import Collection
from dataclasses import replace
from enum import Enum

from srngen.backends.cuda.device import THREAD_REGISTERS
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.layout import VALUE_REGISTERS, Layout
from srngen.backends.cuda.memory import scratch
from srngen.backends.cuda.partition import Origin, Replica
from srngen.backends.cuda.tasks import LocalRef, Task
from srngen.backends.statements import loaded_by
from srngen.ir.nodes import STEP, Gather, Map, Node


class Ahead(Enum):
    """How far ahead of its use a value is put in a register, with a word for its name."""

    GROUP = "fixed"
    # With all the maps that need nothing else.
    STEP = "ready"
    TASK = "loaded"


def pipelined(plain: Layout, spelling: Spelling) -> Layout:
    registers, step = plain.registers, plain.step
    left = plain.elements_in(THREAD_REGISTERS - plain.register_count(1))
    budget = min(registers.elements + left, plain.elements_in(VALUE_REGISTERS))
    loading: list[Task] = []
    preparing: list[Task] = []
    tasks: list[Task] = []

    def without(reads: list[Node], task: Task, kind: Ahead, hoisted: list[Task]) -> Task:
        """What is left of a task once these reads are a task of their own, if there is room for them."""
        nonlocal registers
        if not reads or task.is_product:
            return task
        first, second = _hoisted(task, reads, kind, spelling)
        if not (more := registers.handing_on(first, second)) or more.elements > budget:
            return task
        registers = more
        hoisted.append(first)
        return second

    def without_fixed(task: Task) -> Task:
        return without(task.reads_of(Origin.FIXED), task, Ahead.GROUP, loading)

    # After the last barrier, the assembler can move a load ahead by itself. A look-up needs longer.
    has_barrier = any(action.barrier for action in step.actions)
    last = [action.task for action in step.actions[step.last_barrier :]] if has_barrier else []
    for task in plain.tasks:
        early = task not in last or any(ref.symbol for ref in task.reads.values())
        exchanges = any(ref.replica in step.exchanged for ref in task.writes.values())
        task = without_fixed(
            without(task.reads_of(Origin.STREAMED) if early else [], task, Ahead.STEP, preparing)
        )
        # The assembler moves no load past a store to shared memory, so each trip would wait for its own.
        if exchanges and task.trips(task.loops) > 1:
            shared = [
                node for node, ref in task.reads.items() if not (ref.pick or registers.holds(task, ref))
            ]
            task = without(shared, task, Ahead.TASK, tasks)
        tasks.append(task)
    preparing = [*map(without_fixed, preparing)]
    layout = replace(plain, tasks=tasks, registers=registers, loading=loading, preparing=preparing)
    return layout if layout.variants else plain


def _hoisted(task: Task, reads: Collection[Node], kind: Ahead, spelling: Spelling) -> tuple[Task, Task]:
    """The first task hands its results to the second through new replicas."""
    early, lag = {*reads}, int(kind == Ahead.STEP)
    fixed = task.reads_of(Origin.FIXED)
    axes = {
        node: {axis for axis, spacing in enumerate(ref.strides) if spacing}
        for node, ref in task.reads.items()
    }
    for node in task.nodes if lag else []:
        # An operand that is neither read nor computed here is a number.
        varying = [x for x in node.operands if x in task.reads or x in task.nodes]
        if isinstance(node, Map) and all(x in early or x in fixed for x in varying):
            early.add(node)
            axes[node] = {axis for x in varying for axis in axes[x]}

    stores = {node: spelling.graph.copy(node) if node in early else node for node in task.writes}
    late = [node for node in task.nodes if node not in early]
    late += [copy for node, copy in stores.items() if copy is not node]
    handed = {}
    for node in (node for node in loaded_by(late) if node in early):
        strides, size = task.dense_strides(axes[node])
        hint = f"{spelling.names.hint(node)} {kind.value}"
        buffer = scratch(spelling.names, (task, node), hint, size, STEP, extra=lag)
        handed[node] = LocalRef(buffer, strides, replica=Replica(buffer, Origin.PREPARED))
    copies = {spelling.graph.copy(node): replace(ref, shift=lag) for node, ref in handed.items()}
    ahead = [*(node for node in task.nodes if node in early), *copies]
    first = replace(task, nodes=ahead, reads=_reads(task.reads, ahead), writes=copies)
    writes = {stores[node]: ref for node, ref in task.writes.items()}
    return first, replace(task, nodes=late, reads=_reads(task.reads | handed, late), writes=writes)


def _reads(refs: dict[Node, LocalRef], nodes: list[Node]) -> dict[Node, LocalRef]:
    tables = {node: refs[node] for node in nodes if isinstance(node, Gather)}
    return {node: refs[node] for node in loaded_by(nodes) if node in refs} | tables
