"""A Section as Jobs."""

from collections import defaultdict
from dataclasses import replace
from itertools import zip_longest

from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.jobs import ROWS, Job
from srngen.backends.cuda.memory import B, Memory, Ref, T
from srngen.backends.cuda.scatters import scatter_jobs
from srngen.backends.statements import loaded_by
from srngen.ir.annotations import Annotations
from srngen.ir.graph import a, b
from srngen.ir.nodes import (
    CONSTANT,
    STEP,
    Delay,
    Deposit,
    Gather,
    Node,
    Reduce,
    Scatter,
    Variability,
    constant_value,
)
from srngen.schedule.plan import Plan, Section
from srngen.schedule.products import Product
from srngen.schedule.stages import FusedLoop, make_stages

# Two varying matrices are multiplied in tiles only if the result is this large both ways.
_SMALLEST_TILED = 16


def section_jobs(plan: Plan, section: Section, memory: Memory, spelling: Spelling) -> list[Job]:
    """A section's jobs, in order. The nodes that this makes are added to the annotations."""
    jobs = []
    for stage in make_stages(plan, section):
        scatters = []
        for each in stage:
            if isinstance(each, Product):
                jobs.append(_product_job(each, plan, section, memory, spelling.annotations))
            else:
                rest, own = _without_scatters(each)
                jobs += _fused_jobs(rest, section.extent, memory)
                scatters += [scatter_jobs(node, section, memory, spelling) for node in own]
        # Scatters go through their phases together, so that they share the barriers between them.
        jobs += [job for phase in zip_longest(*scatters) for job in phase if job]
    return jobs


def transfer(delay: Delay, inward: bool, plan: Plan, memory: Memory) -> Job:
    """Copy a delay's rows of the state into its history, or the last of its history out."""
    state = memory.state(delay, written=not inward)
    history = replace(memory.ref(delay), shift=T if inward == delay.reverse else 0)
    source, target = (state, history) if inward else (history, state)
    copy, roles = plan.program.graph.copy(delay), "i" * len(delay.shape)
    return Job(delay.shape, roles, [copy], {delay: source}, {copy: target}, STEP, B * delay.length)


def _product_job(
    product: Product, plan: Plan, section: Section, memory: Memory, annotations: Annotations
) -> Job:
    node, graph, extent = product.node, plan.program.graph, section.extent
    groups = {"g": product.g, "m": product.m, "n": product.n, "k": product.k}
    labels, roles = sum(groups.values(), ()), "".join(role * len(each) for role, each in groups.items())
    sizes = tuple(node.sizes[label] for label in labels)
    left, right = (
        graph.align(x, each, labels, node.sizes) for x, each in zip(node.operands, node.inputs, strict=True)
    )
    hints = annotations.names
    hints |= {view: hints[x] for view, x in [(left, product.left), (right, product.right)] if x in hints}
    reads = {x: memory.ref(x) for x in (left, right)}
    result = memory.ref(graph.align(node, node.output, labels, node.sizes))

    narrow = section.loop or min(product.size(product.m), product.size(product.n)) < _SMALLEST_TILED
    if product.right.variability == CONSTANT or node.accumulates or not narrow:
        return Job(sizes, roles, [node], reads, {node: result}, extent, ROWS[extent])
    summed = tuple(range(len(node.shape), len(labels)))
    terms = graph.map(a * b, left, right)
    total = graph.make(Reduce, node.shape, node.variability, (terms,), "sum", summed)
    annotations.equations.update(dict.fromkeys((terms, total), annotations.equations.get(node, "")))
    roles = "i" * len(node.shape) + "j" * len(summed)
    return Job(sizes, roles, [terms, total], reads, {total: result}, extent, ROWS[extent])


def _without_scatters(fused: FusedLoop) -> tuple[FusedLoop, list[Scatter | Deposit]]:
    """Sums with an index for each element get jobs of their own, whose operands the rest has to store."""
    scatters = [
        x for x in fused.nodes if isinstance(x, Deposit) or (isinstance(x, Scatter) and not x.by_rows)
    ]
    needed = {*fused.stored, *(x for node in scatters for x in node.operands)}
    nodes = [node for node in fused.nodes if node not in scatters]
    return FusedLoop(fused.shape, nodes, [node for node in nodes if node in needed]), scatters


def _fused_jobs(fused: FusedLoop, extent: Variability, memory: Memory) -> list[Job]:
    """Sums along different axes need different teams of threads. Each job computes the maps that it needs."""
    families: dict[object, list[Node]] = defaultdict(list)
    for node in fused.stored:
        if isinstance(node, Reduce):
            families[node.operation, node.axes, node.variability].append(node)
        else:
            families[node if isinstance(node, Scatter) else None].append(node)
    jobs = [_fused_job(fused, stored, extent, memory) for stored in families.values()]
    # A sum of neighbours within a row visits the elements in order, so it can store the maps on its way.
    hosts = [job for job in jobs if job.sums_neighbours and not job.nodes[-1].accumulates]
    if hosts and None in families:
        both = _fused_job(fused, [*families[None], *hosts[0].totals], extent, memory)
        return [both, *(job for job in jobs if job is not hosts[0] and list(job.writes) != families[None])]
    return jobs


def _fused_job(fused: FusedLoop, stored: list[Node], extent: Variability, memory: Memory) -> Job:
    needed = set(stored)
    for node in reversed(fused.nodes):
        if node in needed:
            needed.update(node.operands)
    nodes = [node for node in fused.nodes if node in needed]
    last, axes = stored[-1], range(len(fused.shape))
    roles = "".join("j" if isinstance(last, Reduce) and axis in last.axes else "i" for axis in axes)

    def written(node: Node) -> Ref:
        ref = memory.ref(node)
        if isinstance(node, Scatter):
            return replace(ref, strides=ref.strides[1:])
        kept = iter(ref.strides)
        strides = (0 if isinstance(node, Reduce) and role == "j" else next(kept) for role in roles)
        return replace(ref, strides=tuple(strides))

    reads = {x: memory.ref(x) for x in loaded_by(nodes) if constant_value(x) is None}
    reads |= {x: memory.table(x) for x in nodes if isinstance(x, Gather)}
    if isinstance(last, Scatter):
        reads.setdefault(last.operands[1], memory.ref(last.operands[1]))
    return Job(fused.shape, roles, nodes, reads, {x: written(x) for x in stored}, extent, ROWS[extent])
