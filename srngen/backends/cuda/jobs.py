"""A Section as Jobs: the units of work that every kind of kernel is made of."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from srngen.backends.affine import Affine, affine, variable
from srngen.backends.cuda.memory import B, DeviceBuffer, Memory, Ref, T
from srngen.backends.statements import loaded_by
from srngen.ir.annotations import Annotations
from srngen.ir.graph import a, b
from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Contract,
    Delay,
    Node,
    Reduce,
    Scatter,
    Shape,
    Variability,
    constant_value,
)
from srngen.schedule.plan import Plan, Section
from srngen.schedule.products import Product
from srngen.schedule.stages import FusedLoop, make_stages

ROWS = {CONSTANT: affine(1), SEQUENCE: B, STEP: T * B}
# Two varying matrices are multiplied in tiles only if the result is this large both ways.
_SMALLEST_TILED = 16
# The number of some evenly spaced elements, and their stride.
Run = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Job:
    """Work over some axes, in each of some rows. Every Ref has a stride along each of those axes.

    Each axis has a role, which is also the variable that counts through all axes of that role: "i" if it is
    kept and "j" if it is summed, or "g", "m", "n" and "k" in a matrix product.
    """

    sizes: Shape
    roles: str
    nodes: list[Node]
    reads: dict[Node, Ref]
    writes: dict[Node, Ref]
    extent: Variability
    rows: Affine
    # The axis that a loop divides among blocks.
    unit: int | None = None

    @property
    def is_product(self) -> bool:
        return isinstance(self.nodes[0], Contract)

    @cached_property
    def totals(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @cached_property
    def inputs(self) -> list[Ref]:
        return [*self.reads.values(), *(ref.symbol for ref in self.reads.values() if ref.symbol)]

    @cached_property
    def refs(self) -> list[Ref]:
        return [*self.inputs, *self.writes.values()]

    @property
    def accesses(self) -> list[tuple[DeviceBuffer, bool]]:
        """Each buffer that it uses, with whether it writes to it."""
        return [(ref.buffer, number >= len(self.inputs)) for number, ref in enumerate(self.refs)]

    @property
    def mixes_rows(self) -> bool:
        """Whether a row of its result depends on other rows than the same one of its operands."""
        return self.nodes[-1].accumulates or any(ref.buffer.splits for ref in self.inputs)

    @cached_property
    def sums_neighbours(self) -> bool:
        """Whether threads that each took a whole total would read far apart, where a team would not."""

        def spacing(role: str, ref: Ref) -> float:
            return next((stride for _, stride in self.runs(role, ref.strides)), math.inf)

        return any(0 < spacing("j", ref) < spacing("i", ref) for ref in self.reads.values())

    @property
    def instructions(self) -> int:
        """About how many instructions one element takes."""
        return 3 * len(self.nodes) + 2 * len(self.refs)

    def count(self, roles: str) -> int:
        return math.prod(size for size, role in zip(self.sizes, self.roles, strict=True) if role in roles)

    def runs(self, role: str, strides: Shape) -> list[Run]:
        axes = zip(self.sizes, self.roles, strides, strict=False)
        return joined((size, stride) for size, each, stride in axes if each == role)

    def index(self, strides: Shape) -> Affine:
        """`sum(index * strides)`, in the variables of the roles."""
        return sum((position(x, self.runs(x, strides)) for x in dict.fromkeys(self.roles)), Affine())

    def moved(self, buffers: Mapping[DeviceBuffer, DeviceBuffer]) -> "Job":
        """The same work, with some of its buffers replaced by others."""

        def move(ref: Ref) -> Ref:
            symbol = ref.symbol and move(ref.symbol)
            return replace(ref, buffer=buffers.get(ref.buffer, ref.buffer), symbol=symbol)

        reads, writes = ({node: move(ref) for node, ref in x.items()} for x in (self.reads, self.writes))
        return replace(self, reads=reads, writes=writes)


def joined(axes: Iterable[Run]) -> list[Run]:
    """Some axes, innermost first, with evenly spaced ones joined."""
    runs: list[Run] = []
    for size, stride in reversed([axis for axis in axes if axis[0] > 1]):
        if runs and stride == math.prod(runs[-1]):
            runs[-1] = (size * runs[-1][0], runs[-1][1])
        else:
            runs.append((size, stride))
    return runs


def position(counter: str, runs: list[Run]) -> Affine:
    """Where a variable that counts through some runs has got to. The innermost run is the first."""
    total, inner = Affine(), 1
    for number, (size, stride) in enumerate(runs, start=1):
        digit = variable(counter) // inner
        total = (digit % size if number < len(runs) else digit) * stride + total
        inner *= size
    return total


def section_jobs(plan: Plan, section: Section, memory: Memory, annotations: Annotations) -> list[Job]:
    """A section's jobs, in order. The views that this makes of operands are added to the `annotations`."""
    jobs = []
    for each in (each for stage in make_stages(plan, section) for each in stage):
        if isinstance(each, Product):
            jobs.append(_product_job(each, plan, section, memory, annotations))
        else:
            jobs += _fused_jobs(each, section.extent, memory)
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
    if isinstance(last, Scatter):
        reads.setdefault(last.operands[1], memory.ref(last.operands[1]))
    return Job(fused.shape, roles, nodes, reads, {x: written(x) for x in stored}, extent, ROWS[extent])
