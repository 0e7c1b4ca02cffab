"""The statements for one element of a Job. Every strategy writes its stages with these."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, TypeVar

import sympy

from srngen.backends.cuda.jobs import Job, Phase, Update
from srngen.backends.cuda.memory import DeviceBuffer, Ref, scratch
from srngen.backends.names import Names, comment
from srngen.backends.printer import CPrinter, Text
from srngen.backends.statements import FusedLoopBody, indented
from srngen.ir.annotations import Annotations
from srngen.ir.graph import Graph
from srngen.ir.nodes import STEP, Gather, Node, Reduce, Scatter, constant_value, row_major
from srngen.schedule.stages import FusedLoop, Sum


class CudaPrinter(CPrinter):
    connectives: ClassVar = {sympy.And: " && ", sympy.Or: " || "}  # type: ignore[misc]
    negation = "!"

    def widened(self, text: Text, expr: sympy.Basic) -> Text:
        return text

    def integer_power(self, base: Text, exponent: int) -> Text:
        return Text(f"op_powi<{exponent}>({base.code})")

    def format(self, expr: sympy.Basic, operands: Sequence[Text]) -> Text:
        # One instruction, where a root and a quotient would each branch to a slow path.
        if expr.is_Pow and expr.exp == -sympy.S.Half:
            return self.call("rsqrt", [self.format(expr.base, operands)], [expr.base])
        return super().format(expr, operands)


J = TypeVar("J", bound=Job)


@dataclass(frozen=True)
class Spelling:
    """What turns the nodes of one Program into text."""

    names: Names
    printer: CudaPrinter
    graph: Graph
    annotations: Annotations

    def partial_sums(self, node: Node, among: str, size: int, splits: int = 0) -> DeviceBuffer:
        """For a sum in two halves, the buffer in which each warp, shard or split leaves its own total."""
        hint = f"{self.names.hint(node)} by {among}"
        return scratch(self.names, (node, among), hint, size, STEP, splits=splits)

    def second_half(self, job: J, partial: Mapping[Node, Ref]) -> J:
        """The job that joins the partial sums of some nodes into their results. The caller sets its axes."""
        writes: dict[Node, Ref] = {}
        for node in partial:
            operation = node.operation if isinstance(node, Reduce) else "sum"
            total = self.graph.make(Reduce, node.shape, node.variability, (node,), operation, ())
            writes[total] = job.writes[node]
        return replace(job, nodes=list(writes), reads=dict(partial), writes=writes)

    def note(self, node: Node) -> list[str]:
        """The comment that gives a node's equation, if it has one."""
        return [f"// {comment(note)}" for note in [self.annotations.equations.get(node)] if note]


class Places(Protocol):
    """How a kernel reaches the element that it is at. A Ref with a Pick needs that element's `index` too."""

    def read(self, ref: Ref, index: str = "") -> str: ...

    def write(self, ref: Ref, value: str) -> list[str]: ...

    def in_global(self, ref: Ref, index: str = "") -> str:
        """The element in global memory, as something that can be assigned to."""


def value_in(buffer: DeviceBuffer, element: str) -> str:
    """The number that an element in global memory holds."""
    return f"read_sum(&{element}, {buffer.terms})" if buffer.terms else element


class Element(FusedLoopBody):
    """Its terms of a total, and its updates of a table, count only if the test `counted` holds."""

    value_type = "real"

    def __init__(self, job: Job, spelling: Spelling, places: Places, counted: str = "") -> None:
        fused = FusedLoop(job.sizes, job.nodes, list(job.writes))
        super().__init__(fused, spelling.names, spelling.printer, spelling.annotations)
        self.job, self.places, self.counted = job, places, counted

    def load(self, node: Node) -> str:
        if (number := constant_value(node)) is not None:
            return self.printer.format(number, []).code
        return self.places.read(self.job.reads[node])

    def position(self) -> str:
        return f"real({self.job.index(row_major(self.job.sizes))})"

    def store(self, node: Node, value: str) -> list[str]:
        return self.places.write(self.job.writes[node], value)

    def gather(self, node: Gather, index: str) -> str:
        return self.places.read(self.job.reads[node], index)

    def accumulate(self, node: Sum, value: str, index: str | None) -> str:
        if isinstance(node, Update):
            assert index is not None
            return f"if ({self.counted}) " * bool(self.counted) + self._update(node, value, index)
        if isinstance(node, Scatter):
            return f"return {value};"
        assert isinstance(node, Reduce)
        return f"totals.take({self.job.totals.index(node)}, {value}{self.counted and ', '}{self.counted});"

    def _update(self, node: Update, value: str, index: str) -> str:
        entry, *others = (self.places.in_global(ref, index) for ref in self.job.writes.values())
        terms = self.job.writes[node].buffer.terms
        match node.phase:
            case Phase.CLEAR:
                return f"clear_sum(&{entry});"
            case Phase.SCALE:
                return f"scale_sum(&{entry}, {value});"
            case Phase.ADD:
                return f"add_to_sum(&{entry}, {value}, {terms});"
            case Phase.FLUSH:
                return f"flush_sum(&{entry}, &{others[0]}, {terms});"
        return f"{entry} += {value};"

    def totals_type(self, chains: int = 1) -> str:
        shape = [len(self.job.totals), *[chains] * (chains > 1)]
        return f"Totals<{self.job.totals[0].operation.title()}, {', '.join(map(str, shape))}>"

    def stored_totals(self) -> list[str]:
        return [line for n, node in enumerate(self.job.totals) for line in self.store(node, f"totals[{n}]")]


def call_with(opening: str, *functions: tuple[str, list[str]]) -> list[str]:
    """A call whose last arguments are lambdas, each given as its parameters and its statements."""
    lines, before = [], opening
    for parameters, statements in functions:
        lines += [f"{before}, [&]({parameters}) {{", *indented(statements)]
        before = "}"
    return [*lines, "});"]


def counters(variables: Iterable[str]) -> str:
    return ", ".join(f"unsigned {variable}" for variable in variables)
