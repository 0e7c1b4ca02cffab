"""A loop writes either all parts of a Concat or none, so that one copy of it on the chip is enough."""

from dataclasses import replace

from srngen.ir.nodes import Concat, Copy, Node
from srngen.ir.program import Program
from srngen.schedule.plan import Plan, make_plan


def plan_with_whole_concats(program: Program) -> Plan:
    plan = make_plan(program, fused=True)
    # A Copy can move to its Concat's section, since nothing else reads it.
    while maps := {part for part in _strays(plan) if not isinstance(part, Copy)}:
        plan = make_plan(_with_copies(plan.program, maps), fused=True)
    moved = plan.section_of | {part: plan.section_of[concat] for part, concat in _strays(plan).items()}
    nodes = plan.program.nodes
    sections = [replace(each, nodes=[x for x in nodes if moved.get(x) is each]) for each in plan.sections]
    return Plan(plan.program, [section for section in sections if section.nodes])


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
