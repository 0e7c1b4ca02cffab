"""The text of `srngen explain`: the equations, what runs when and at what cost, the tape, and the kernels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy

from srngen.backends.base import Backend, render_template
from srngen.backends.names import Names, describe_nodes
from srngen.export.build import Build
from srngen.export.maths.notation import Plain
from srngen.export.maths.outline import Outline
from srngen.export.maths.writer import Writer
from srngen.ir.nodes import Contract, Lookup, Map, Node, Rank, Reduce, Scatter, View
from srngen.ir.program import Program
from srngen.network import Network
from srngen.schedule.plan import Plan, Section, make_plan

_ONCE = {
    "setup": "once a call",
    "start": "once a sequence",
    "finish": "at a sequence's end",
    "wrap_up": "at the call's end",
}


@dataclass(frozen=True)
class Work:
    """One section of a plan, with its counts for one step of one sequence."""

    when: str
    multiply_adds: int
    operations: int
    what: list[str]


def explanation(build: Build, backends: Sequence[Backend]) -> str:
    outline = Outline(build.spec, *build.lowered(dense=True))
    writer = Writer(outline, Plain(outline.names))
    planned = max(backends, key=lambda backend: backend.habits.fused)
    programs, fused = build.passes(planned.habits).programs, planned.habits.fused
    results = programs["forward"].results.items()
    tape = [(x.name, node.size) for x, node in results if x.group == "tape" and x.rank == Rank.STEP]
    return render_template(
        "export/explanation.txt.j2",
        build=build,
        forward=map(writer.write, outline.forward),
        gradients=map(writer.write, outline.gradients),
        schedules={name: list(schedule(programs[name], fused)) for name in ("forward", "backward")},
        planned=planned.name,
        tape=tape,
        sensitivities=sum(each.size for each in Network(build.spec, build.sizes).sensitivities),
        kernels={each.name: each.describe(build.passes(each.habits), build.dtype) for each in backends},
    )


def schedule(program: Program, fused: bool) -> Iterator[Work]:
    plan, names = make_plan(program, fused), Names(describe_nodes(program))

    def name(node: Node) -> str:
        if isinstance(node, Lookup):
            return f"{name(node.operands[0])}[{name(node.operands[1])}]"
        if isinstance(node, View) and node not in program.graph.names:
            return name(node.operands[0])
        return names(node)

    for section in plan.sections:
        products = [node for node in section.nodes if isinstance(node, Contract)]
        others = [node for node in section.nodes if not isinstance(node, Contract) and _operations(node)]
        what = [" @ ".join(map(name, node.operands)) for node in products]
        if others:
            shown = [x for x in others if x in program.graph.names or x in program.roots]
            what.append(", ".join(dict.fromkeys(map(names, shown))) or "intermediate values")
        if what:
            multiply_adds = sum(math.prod(node.sizes.values()) for node in products)
            yield Work(_when(plan, section), multiply_adds, sum(map(_operations, others)), what)


def _when(plan: Plan, section: Section) -> str:
    if section.part in _ONCE:
        return _ONCE[section.part]
    loops = sum(each.loop for each in plan.sections)
    if not loops:
        return "all steps at once"
    begun = sum(each.loop for each in plan.sections[: plan.sections.index(section) + 1])
    where = "in" if section.loop else "after" if begun else "before"
    return f"{where} the loop" if loops == 1 else f"{where} loop {begun or 1}"


def _operations(node: Node) -> int:
    """Outside products. A function such as tanh counts as one."""
    if isinstance(node, Map):
        return node.size * int(sympy.count_ops(node.expr)) if node.operands else 0
    if isinstance(node, Reduce | Scatter):
        return node.operands[0].size
    return 0
