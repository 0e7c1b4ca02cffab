"""One Program as the statements of a NumPy function."""

import keyword
import math
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import sympy

from srngen.backends.names import Names, comment
from srngen.backends.printer import Binding, Formulas, Printer, Text
from srngen.ir import nodes as ir
from srngen.ir.nodes import Node, Rank
from srngen.ir.program import Program
from srngen.schedule.plan import Section, make_plan
from srngen.schedule.storage import claim_homes

_HELPERS = ("sigmoid", "softplus", "erf", "erfc", "scatter")
_RENAMED = {"max": "maximum", "min": "minimum", "pow": "power"}
_RESERVED = (
    *keyword.kwlist,
    *_HELPERS,
    *("np", "math", "real", "range", "reversed", "t", "T", "B"),
    *("params", "inputs", "state", "tape", "outputs", "d_outputs", "d_state", "d_params", "d_inputs"),
)
_LEADING: dict[Rank, tuple[str, ...]] = {Rank.CONSTANT: (), Rank.SEQUENCE: ("B",), Rank.STEP: ("T", "B")}
# Below this many multiply-adds a sequence, einsum's search for a matrix product costs more than it saves.
_WORTH_OPTIMISING = 2048


class ArrayPrinter(Printer):
    def __init__(self) -> None:
        self.helpers: set[str] = set()

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return f"np.{value}"
        return repr(int(value) if value.is_integer() and value < 1e9 else value)

    def call(self, function: str, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        if function == "where" and exprs[1].is_number and exprs[2].is_number:
            arguments = [arguments[0], *(Text(f"real({each.code})") for each in arguments[1:])]
        if function in _HELPERS:
            self.helpers.add(function)
            return super().call(function, arguments, exprs)
        inverse = function.startswith(("asin", "acos", "atan"))
        return super().call(
            f"np.{'arc' + function[1:] if inverse else _RENAMED.get(function, function)}", arguments, exprs
        )


@dataclass(frozen=True)
class Block:
    """Statements that run once, then those that run at each step."""

    once: list[str]
    stepwise: list[str]


class Function:
    def __init__(self, name: str, program: Program, printer: ArrayPrinter) -> None:
        self.name, self.printer = name, printer
        self.program = program = claim_homes(program)
        self.plan = make_plan(program, fused=False)
        self.names = Names(program.graph.names, _RESERVED)
        self.state = "d_state" if program.reverse else "state"
        self.blocks = [Block(self._arguments(), []), *map(self._block, self.plan.sections)]

    def working_size(self) -> int:
        local = {node for node in self.plan.section_of if self.plan.is_local(node)}
        held = [x for x in self.program.nodes if isinstance(x, ir.Lookup) or x in self.plan.section_of]
        return sum(node.size for node in held if node.rank == Rank.STEP and node not in local)

    def results(self, group: str) -> list[tuple[str, str]]:
        def value(node: Node) -> str:
            if isinstance(node, ir.Delay):
                return self.names(node, "history")
            return (
                f"np.asarray({self.names(node)})"
                if node.rank == Rank.CONSTANT and not node.shape
                else self.names(node)
            )

        return [
            (result.name, value(x)) for result, x in self.program.results.items() if result.group == group
        ]

    def final_state(self) -> list[tuple[str, str]]:
        entries = []
        for state in self.program.states:
            delays = sorted(
                (d for d in self.program.feeds if d.state == state), key=lambda delay: delay.start
            )
            rows = [f"{self.names(d, 'history')}[{f':{d.length}' if d.reverse else 'T:'}]" for d in delays]
            joined = f"np.concatenate([{', '.join(rows)}])"
            single = f"{self.names(delays[0], 'history')}[{0 if delays[0].reverse else 'T'}].copy()"
            entries.append((state.name, joined if state.stacked else single))
        return entries

    def _arguments(self) -> list[str]:
        lines = []
        for node in self.program.nodes:
            if isinstance(node, ir.Source):
                window = (f"[{node.shift}:]" if node.shift else "[:T]") if node.extra else ""
                lines.append(f"{self.names(node)} = {node.group}[{node.name!a}]{window}")
        for delay, feed in self.program.feeds.items():
            history, length = self.names(delay, "history"), delay.length
            early, late = f"{history}[:T]", f"{history}[{length}:]"
            rows = f"[{delay.start}:{delay.start + length}]" if length < delay.state.depth else ""
            lines += [
                f"{history} = np.empty({_shape((f'{length} + T', 'B'), delay.shape)}, real)",
                f"{history}[{'T:' if delay.reverse else f':{length}'}] = {self.state}[{delay.state.name!a}]{rows}",
                f"{self.names(delay)}, {self.names(feed)} = {', '.join([early, late][:: -1 if delay.reverse else 1])}",
            ]
        return lines

    def _block(self, section: Section) -> Block:
        graph, fed = self.program.graph, set(self.program.feeds.values())
        inside = set(section.nodes)
        kept = {
            node
            for node in section.nodes
            if node in self.program.roots
            or not node.operands
            or (node in graph.names and not isinstance(node, ir.Contract))
            or not inside.issuperset(self.program.users[node])
        }
        formulas = _Expressions(self, section, kept).formulas
        allocations, lines, note = [], [], ""
        for node in (node for node in section.nodes if node not in formulas.inlined):
            if graph.notes[node] not in ("", note):
                lines.append(f"# {comment(note := graph.notes[node])}")
            target = self.names(node)
            if section.loop and not self.plan.is_local(node):
                if node not in fed:
                    allocations.append(f"{target} = np.empty({_shape(('T', 'B'), node.shape)}, real)")
                target += "[t]"
            elif node in fed:
                target += "[...]"
            copies = isinstance(node, ir.Copy) and target.endswith("]")
            code = (formulas.value(node.operands[0]) if copies else formulas.formula(node)).code
            lines.append(
                f"{target} = {code if node.operands or isinstance(node, ir.Index) else f'real({code})'}"
            )
        return Block(allocations, lines) if section.loop else Block(lines, [])


def _shape(leading: Sequence[str], shape: ir.Shape) -> str:
    sizes = [*leading, *map(str, shape)]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


class _Expressions:
    """The text of nodes within one section."""

    def __init__(self, function: Function, section: Section, kept: set[Node]) -> None:
        self.function, self.section, self.printer = function, section, function.printer
        self.formulas = Formulas(self.printer, section.nodes, kept, self._read, self._spell)

    def _leading(self, rank: Rank) -> tuple[str, ...]:
        return _LEADING[rank][-1:] if self.section.loop else _LEADING[rank]

    def _atom(self, node: Node) -> str:
        return self.printer.bound(self.formulas.value(node), Binding.ATOM)

    def _full(self, node: Node, rank: Rank) -> str:
        """With every axis at its true length. An Arrange leaves its new axes at length 1."""
        repeats = isinstance(node, ir.Arrange) and node.size != node.operands[0].size
        if repeats or self._leading(node.rank) != self._leading(rank):
            return f"np.broadcast_to({self._atom(node)}, {_shape(self._leading(rank), node.shape)})"
        return self._atom(node)

    def _read(self, node: Node) -> Text:
        plan = self.function.plan
        if isinstance(node, ir.View):
            return Text(self._view(node))
        whole = node.rank == Rank.STEP and not (node in plan.section_of and plan.is_local(node))
        return Text(self.function.names(node) + "[t]" * (self.section.loop and whole))

    def _view(self, node: ir.View) -> str:
        x, leading = node.operands[0], self._leading(node.rank)
        match node:
            case ir.Slice():
                stop, later = node.start + node.shape[node.axis], ", :" * (len(node.shape) - 1 - node.axis)
                return f"{self._atom(x)}[..., {node.start or ''}:{stop}{later}]"
            case ir.Lookup():
                return f"{self._full(x, x.rank)}[{self._atom(node.operands[1])}.astype(np.intp)]"
            case ir.Arrange():
                text, kept = self._atom(x), [axis for axis in node.axes if axis is not None]
                if len(kept) < len(x.shape):
                    text += (
                        f"[..., {', '.join(':' if axis in kept else '0' for axis in range(len(x.shape)))}]"
                    )
                if kept != sorted(kept):
                    order = [len(leading) + sorted(kept).index(axis) for axis in kept]
                    text += f".transpose{(*range(len(leading)), *order)}"
                if None in node.axes:
                    text += f"[..., {', '.join('None' if axis is None else ':' for axis in node.axes)}]"
                return text
        return f"{self._full(x, x.rank)}.reshape({_shape(leading, node.shape)})"

    def _spell(self, node: Node) -> Text:
        match node:
            case ir.Contract():
                return self._contract(node)
            case ir.Index():
                return Text(f"np.arange({node.size}, dtype=real)")
            case ir.Concat():
                parts = ", ".join(self._full(part, node.rank) for part in node.operands)
                return Text(f"np.concatenate([{parts}], axis={node.axis - len(node.shape)})")
            case ir.Reduce():
                (x,) = node.operands
                axes = (*range(x.rank - node.rank), *(axis - len(x.shape) for axis in node.axes))
                return Text(
                    f"{self._full(x, x.rank)}.{node.operation}(axis={axes[0] if len(axes) == 1 else axes})"
                )
            case ir.Scatter():
                self.printer.helpers.add("scatter")
                values, symbol = node.operands
                return Text(
                    f"scatter({self._full(values, symbol.rank)}, {self._atom(symbol)}, {node.shape[0]})"
                )
        return Text(f"{self._full(node.operands[0], node.rank)}.copy()")

    def _contract(self, node: ir.Contract) -> Text:
        terms = sorted(zip(node.operands, node.inputs, strict=True), key=lambda term: -term[0].rank)
        (x, left), (y, right) = terms
        if (
            node.accumulates
            and node.rank == Rank.CONSTANT
            and x.rank == y.rank
            and left + right == node.output
        ):
            over = tuple(range(x.rank))
            return Text(f"np.tensordot({self._atom(x)}, {self._atom(y)}, ({over}, {over}))")
        if (
            y.rank == Rank.CONSTANT
            and len(right) == 2
            and len(left) == 1 == len(node.output)
            and left[0] in right
        ):
            matrix = self._atom(y) + ".T" * right.index(left[0])
            if node.rank == Rank.STEP and not self.section.loop:
                return Text(f"np.tensordot({self._atom(x)}, {matrix}, 1)")
            return Text(f"{self._atom(x)} @ {matrix}", Binding.PRODUCT)

        def letters(rank: Rank, labels: ir.Labels) -> str:
            return "".join([*self._leading(rank), *(ascii_lowercase[label] for label in labels)])

        subscripts = f"{letters(x.rank, left)},{letters(y.rank, right)}->{letters(node.rank, node.output)}"
        optimise = not self.section.loop or math.prod(node.sizes.values()) >= _WORTH_OPTIMISING
        return Text(
            f'np.einsum("{subscripts}", {self._atom(x)}, {self._atom(y)}{", optimize=True" * optimise})'
        )
