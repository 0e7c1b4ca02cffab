"""Moves work off the path that leads from one step of a loop to the next, as far as registers are left.

A warp issues its instructions in order, and a block has too few warps to fill one another's stalls. So what a
step needs of its streams alone, such as the gates' slopes in a backward pass, is worked out during the step
before. What never changes is loaded once.
"""

from srngen.backends.cuda.device import THREAD_REGISTERS
from srngen.backends.cuda.division import Origin
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.layout import VALUE_REGISTERS, Layout
from srngen.backends.cuda.registers import Ahead
from srngen.backends.cuda.tasks import Task
from srngen.ir.nodes import Node


def pipelined(plain: Layout, spelling: Spelling) -> Layout:
    layout = Layout(plain.division, plain.parts, plain.block, plain.tasks, plain.device, plain.itemsize)
    left = plain.elements_in(THREAD_REGISTERS - plain.register_count(1))
    budget = min(plain.registers.elements + left, plain.elements_in(VALUE_REGISTERS))

    def without(reads: list[Node], task: Task, kind: Ahead, hoisted: list[Task]) -> Task:
        first, second = layout.registers.hoist(task, reads, kind, budget, spelling) or (None, task)
        hoisted += [first] if first else []
        return second

    def without_fixed(task: Task) -> Task:
        return without(task.reads_of(Origin.FIXED), task, Ahead.GROUP, layout.loading)

    # After the last barrier, the assembler can move a load ahead by itself. A look-up needs longer.
    turns = plain.step.turns
    last = (
        [turn.task for turn in turns[plain.step.last_barrier :]]
        if any(turn.barrier for turn in turns)
        else []
    )
    tasks: list[Task] = []
    for task in plain.tasks:
        early = task not in last or any(ref.symbol for ref in task.reads.values())
        exchanges = any(ref.chip in plain.step.exchanged for ref in task.writes.values())
        task = without(task.reads_of(Origin.STREAMED) if early else [], task, Ahead.STEP, layout.preparing)
        task = without_fixed(task)
        # The assembler moves no load past a store to shared memory, so each pass would wait for its own.
        if exchanges and task.passes(task.loops) > 1:
            shared = [node for node, ref in task.reads.items() if not layout.registers.holds(task, ref)]
            task = without(shared, task, Ahead.TASK, tasks)
        tasks.append(task)
    layout.tasks, layout.preparing = tasks, [*map(without_fixed, layout.preparing)]
    return layout if layout.variants else plain
