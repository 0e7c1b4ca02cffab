"""For code that takes one step of one sequence at a time, from start to end, before it begins the next."""

from functools import partial, reduce

from srngen.ir.graph import Graph, a, b
from srngen.ir.nodes import STEP, Contract, Delay, Map, Node, base_of, constant_value
from srngen.ir.program import Program, Result
from srngen.schedule.plan import Plan, Section, make_plan


def make_step_plan(program: Program) -> Plan:
    """With no other steps to share a product with, all that varies belongs in the one loop."""
    plan = make_plan(program, fused=True)
    stepwise = [x for x in program.nodes if x in plan.section_of and x.extent == STEP]
    once = [section for section in plan.sections if section.extent != STEP]
    return Plan(program, once + [Section(STEP, True, stepwise)] * bool(stepwise))


def add_products_last(program: Program) -> Program:
    """A sum with one recurrent product takes its other terms first, since a step waits only for that one."""
    graph = program.graph

    def is_sum(node: Node) -> bool:
        return isinstance(node, Map) and node.expr == a + b

    def terms(node: Node) -> list[Node]:
        inner = (is_sum(x) and len(program.users[x]) == 1 and x not in program.roots for x in node.operands)
        return [
            y for x, opens in zip(node.operands, inner, strict=True) for y in (terms(x) if opens else [x])
        ]

    new: dict[Node, Node] = {}

    def visit(node: Node, operands: list[Node]) -> Node:
        new[node] = graph.rebuild(node, operands)
        parts = (
            sorted(terms(node), key=lambda x: (x in program.cycles, x.variability)) if is_sum(node) else []
        )
        late = [x for x in parts if x in program.cycles]
        if len(late) == 1 and isinstance(base_of(late[0]), Contract):
            new[node] = reduce(partial(graph.map, a + b), (new[x] for x in parts))
        return new[node]

    return program.rewrite(visit)


def first_rows(initial: Program, delays: list[Delay]) -> Program:
    """Its outputs are the initial values of the delays that do not start at 0, named by their positions."""
    values = {result.name: node for result, node in initial.results.items()}
    results = {
        Result("outputs", str(position), STEP): _held_by(delay, values[delay.state.name], initial.graph)
        for position, delay in enumerate(delays)
        if constant_value(values[delay.state.name]) != 0
    }
    return Program(initial.graph, results)


def _held_by(delay: Delay, value: Node, graph: Graph) -> Node:
    if delay.plane is not None:
        plane = graph.slice(value, len(delay.shape), delay.plane, delay.plane + 1)
        value = graph.reshape(plane, value.shape[:-1])
    return graph.arrange(value, delay.order, delay.shape) if delay.order else value
