"""The text of `srngen explain`: the equations, what runs when and at what cost, the tape, and the kernels."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy

from srngen.backends.base import Backend
from srngen.backends.names import Names
from srngen.backends.rendering import render_template
from srngen.export.build import Build
from srngen.export.maths.notation import Plain
from srngen.export.maths.outline import Outline
from srngen.export.maths.writer import Writer
from srngen.ir.graph import a, b
from srngen.ir.nodes import (
    STEP,
    Concat,
    Contract,
    Copy,
    Deposit,
    Gather,
    Lookup,
    Map,
    Node,
    Reduce,
    Scatter,
    View,
)
from srngen.language.sizes import show
from srngen.network import Network
from srngen.schedule.module import EntryPoint


@dataclass(frozen=True)
class Work:
    """One section of a plan, with its counts for one step of one sequence."""

    when: str
    multiply_adds: int
    operations: int
    what: list[str]


@dataclass(frozen=True)
class Account:
    """What one backend runs, what it keeps at each step, and why it chose its kernels."""

    schedules: dict[str, list[Work]]
    tape: list[tuple[str, int]]
    kernels: str


def explanation(build: Build, backends: Sequence[Backend]) -> str:
    outline = Outline(build.spec, build.sizes)
    writer = Writer(outline, Plain(outline.names))
    return render_template(
        "explanation.txt.j2",
        build=build,
        constants={outline.spelled[name]: show(x) for name, x in outline.paper.constants.items()},
        forward=map(writer.write, outline.forward),
        gradients=map(writer.write, outline.gradients),
        sensitivities=sum(each.size for each in Network(build.spec, build.sizes).sensitivities),
        accounts={backend.name: account(build, backend) for backend in backends},
    )


def account(build: Build, backend: Backend) -> Account:
    module = build.module(backend)
    entries = module.entry_points
    schedules = {name: list(schedule(entries[name])) for name in ("forward", "backward")}
    inference = list(schedule(entries["infer"]))
    if _products(inference) != _products(schedules["forward"]):
        schedules["inference"] = inference
    results = entries["forward"].program.results.items()
    tape = [(x.name, node.size) for x, node in results if x.collection == "tape" and x.variability == STEP]
    return Account(schedules, tape, backend.describe(module, build.dtype))


def _products(works: list[Work]) -> list[tuple[str, int]]:
    return [(work.when, work.multiply_adds) for work in works if work.multiply_adds]


def schedule(entry: EntryPoint) -> Iterator[Work]:
    plan, program, names = entry.plan, entry.program, Names(entry.annotations.names)
    gradients: dict[Node, list[str]] = defaultdict(list)
    for result, node in program.results.items():
        if result.collection in ("d_params", "d_inputs"):
            for part in _parts(node):
                gradients[part].append(f"d_{result.name}")

    def name(node: Node) -> str:
        if isinstance(node, Lookup):
            return f"{name(node.operands[0])}[{name(node.operands[1])}]"
        if isinstance(node, Copy) or (isinstance(node, View) and node not in entry.annotations.named):
            return name(node.operands[0])
        return names(node)

    for section in plan.sections:
        products: list[Node] = [node for node in section.nodes if isinstance(node, Contract)]
        # A backend may have turned a narrow product into a map and its sum.
        sums = {
            x: x.operands[0] for x in section.nodes if _sums_products(x) and x.operands[0] in section.nodes
        }
        products += sums.values()
        others = [x for x in section.nodes if x not in products and x not in sums and _operations(x)]
        what = [" @ ".join(map(name, node.operands)) for node in products]
        if others:
            named = [
                x for x in others if x in gradients or x in entry.annotations.named or x in program.roots
            ]
            shown = [each for node in named for each in gradients.get(node) or [names(node)]]
            what.append(", ".join(dict.fromkeys(shown)) or "intermediate values")
        if what:
            multiply_adds = sum(
                math.prod(x.sizes.values() if isinstance(x, Contract) else x.shape) for x in products
            )
            yield Work(plan.when(section), multiply_adds, sum(map(_operations, others)), what)


def _sums_products(node: Node) -> bool:
    if not (isinstance(node, Reduce) and node.operation == "sum" and node.axes):
        return False
    return isinstance(terms := node.operands[0], Map) and terms.expr == a * b


def _parts(node: Node) -> list[Node]:
    """The computed values that a result is a copy of."""
    if isinstance(node, Copy | Concat | View):
        return [part for operand in node.operands for part in _parts(operand)]
    return [node]


def _operations(node: Node) -> int:
    """The scalar operations of a node that is not a product. A function or a gather counts as one."""
    if isinstance(node, Map):
        return node.size * int(sympy.count_ops(node.expr)) if node.operands else 0
    if isinstance(node, Gather):
        return node.size
    if isinstance(node, Scatter) and node.by_rows:
        return math.prod(node.shape[1:])
    if isinstance(node, Reduce | Scatter | Deposit):
        return node.operands[0].size
    return 0
