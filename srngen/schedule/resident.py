"""The Plan for a backend whose loops keep their values on the chip, and that pays for every launch.

It starts from the ordinary Plan and makes four changes. First, what is made of a large state's final sums
comes after the loop, as final_sums.py says. Second, a loop computes either all parts of a Concat or none, so
that one copy of the Concat on the chip is enough. Third, a section that carries nothing from one step to a
later one is not a loop, and runs over all steps at once. Fourth, work that comes before a loop which does not
need it is put off until after the loop, if it would otherwise take launches of its own.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from srngen.ir.nodes import Concat, Copy, Delay, Deposit, Node, Tap, constant_value
from srngen.ir.program import Program, ancestors
from srngen.schedule.final_sums import final_sums
from srngen.schedule.plan import Plan, Section, make_plan, reads


def make_resident_plan(program: Program) -> Plan:
    plan = _with_whole_concats(program)
    program = plan.program
    sections = [replace(each, loop=each.loop and _carries(program, each.nodes)) for each in plan.sections]
    return Plan(program, _merged(program, _deferred(program, sections)))


def windowed_delays(program: Program) -> set[Delay]:
    """The delays whose histories stay in global memory, since any of their rows may be used at any step."""
    return {
        delay
        for delay, feed in program.feeds.items()
        if isinstance(feed, Deposit) or any(isinstance(user, Tap) for user in program.users[delay])
    }


def copy_oldest_rows(program: Program) -> Program:
    """A Copy brings a windowed delay's own value onto the chip, for all that reads it but its Taps."""
    copies: dict[Node, Node] = {delay: program.graph.copy(delay) for delay in windowed_delays(program)}

    def visit(node: Node, operands: list[Node]) -> Node | None:
        table = operands[:1] if isinstance(node, Tap) else []
        return program.graph.rebuild(node, [*table, *(copies.get(x, x) for x in operands[len(table) :])])

    return program.rewrite(visit) if copies else program


def _with_whole_concats(program: Program) -> Plan:
    plan = _plan(program)
    # A Copy can move to its Concat's section, since nothing else reads it.
    while maps := {part for part in _strays(plan) if not isinstance(part, Copy)}:
        plan = _plan(_with_copies(plan.program, maps))
    moved = plan.section_of | {part: plan.section_of[concat] for part, concat in _strays(plan).items()}
    nodes = plan.program.nodes
    sections = [replace(each, nodes=[x for x in nodes if moved.get(x) is each]) for each in plan.sections]
    return Plan(plan.program, [section for section in sections if section.nodes])


def _plan(program: Program) -> Plan:
    return make_plan(program, fused=True, late=final_sums(program))


def _strays(plan: Plan) -> dict[Node, Node]:
    """The parts that are computed apart from their Concat, where a loop is involved."""
    section_of, strays = plan.section_of, dict[Node, Node]()
    for concat in (node for node in plan.program.nodes if isinstance(node, Concat)):
        if any(section_of[x].loop for x in (concat, *concat.operands)):
            strays |= {x: concat for x in concat.operands if section_of[x] is not section_of[concat]}
    return strays


def _with_copies(program: Program, parts: set[Node]) -> Program:
    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Concat):
            return None
        pairs = zip(node.operands, operands, strict=True)
        return program.graph.replace(node, [program.graph.copy(x) if old in parts else x for old, x in pairs])

    return program.rewrite(visit)


def _carries(program: Program, nodes: Collection[Node]) -> bool:
    """Whether these nodes both feed a delay and read it. A Deposit does both by itself."""
    inside = set(nodes)
    fed = (isinstance(x, Delay) and program.feeds[x] in inside for node in nodes for x in reads(node))
    return any(isinstance(node, Deposit) for node in nodes) or any(fed)


def _deferred(program: Program, sections: list[Section]) -> list[Section]:
    """The sections, with the work that each loop can do without moved behind that loop where that pays."""
    done: list[Section] = []
    waiting: list[Section] = []
    for number, section in enumerate(sections):
        if not section.loop:
            waiting.append(section)
            continue
        late = _worth_deferring(program, _nodes(waiting), section, _nodes(sections[number + 1 :]))
        done += [*(replace(x, nodes=[n for n in x.nodes if n not in late]) for x in waiting), section]
        waiting = [replace(x, nodes=[n for n in x.nodes if n in late]) for x in waiting]
    return [section for section in done + waiting if section.nodes]


def _worth_deferring(program: Program, before: list[Node], loop: Section, after: list[Node]) -> set[Node]:
    """Of the nodes before a loop, those that would share a launch only if they came after it."""

    def needed_by(nodes: Iterable[Node]) -> set[Node]:
        return set(ancestors(nodes, lambda x: [program.feeds[x]] if isinstance(x, Delay) else x.operands))

    idle = set(before) - needed_by(loop.nodes)
    # The loop may need no launch before it at all. A number takes none, being written where it is used.
    if all(node in idle or constant_value(node) is not None for node in before):
        return idle
    # Most idle work can share the launch that the loop needs anyway. A sum over all rows takes a second one,
    # so it joins the sums after the loop, along with whatever is computed only for it.
    if not any(node.accumulates for node in after):
        return set()
    sums = [node for node in idle if node.accumulates]
    others = idle - needed_by(sums)
    return idle - needed_by(others)


def _merged(program: Program, sections: list[Section]) -> list[Section]:
    """Neighbouring sections of one kind as one, so that their maps can fuse, unless that would be a loop."""
    merged: list[Section] = []
    for section in sections:
        if merged and not section.loop and replace(merged[-1], nodes=section.nodes) == section:
            both = {*merged[-1].nodes, *section.nodes}
            if not _carries(program, both):
                merged[-1] = replace(section, nodes=[node for node in program.nodes if node in both])
                continue
        merged.append(section)
    return merged


def _nodes(sections: list[Section]) -> list[Node]:
    return [node for section in sections for node in section.nodes]
