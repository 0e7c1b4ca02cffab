"""One Program as the statements of a NumPy function."""

import keyword
from dataclasses import dataclass

from srngen.backends.names import Names, comment, quoted
from srngen.backends.numpy.expressions import HELPERS, ArrayPrinter, Expressions, shape_text
from srngen.ir import nodes as ir
from srngen.ir.nodes import STEP, Node
from srngen.ir.program import TAPE
from srngen.ir.signature import Collection
from srngen.primitives import PRIMITIVES, Handwritten, name_of
from srngen.schedule.module import EntryPoint
from srngen.schedule.plan import Section

_RESERVED = (
    *keyword.kwlist,
    *HELPERS,
    *("np", "math", "real", "one", "int", "range", "reversed", "add_at", "t", "T", "B"),
)


@dataclass(frozen=True)
class Paragraph:
    """Statements that run once, then those that run at each step."""

    title: str
    once: list[str]
    stepwise: list[str]


class NumpyFunction:
    def __init__(self, entry: EntryPoint, printer: ArrayPrinter) -> None:
        self.name, self.signature, self.printer = entry.name, entry.signature, printer
        self.buffers, self.annotations = entry.buffers, entry.annotations
        self.program, self.plan = program, plan = entry.program, entry.plan
        defined = (name_of(x) for x, entry in PRIMITIVES.items() if isinstance(entry.numpy, Handwritten))
        collections = (each.name for each in (*self.signature.reads, *self.signature.writes))
        self.names = Names(entry.annotations.names, [*_RESERVED, *defined, *collections, TAPE])
        self.fed = set(program.feeds.values())
        self.local = {node for node in plan.section_of if plan.is_local(node, in_place=False)}
        # Copies that are only returned are made where they are returned.
        self.returned = {
            node
            for node in program.results.values()
            if isinstance(node, ir.Copy) and not plan.section_of[node].loop
        }
        self.paragraphs = [Paragraph("", self._arguments(), []), *map(self._paragraph, plan.sections)]

    def working_size(self) -> int:
        """The elements that one step of one sequence takes."""
        outside = [node for node, section in self.plan.section_of.items() if not section.loop]
        lookups = {x for node in outside for x in node.operands if _is_looked_up(x)}
        held = [*self.plan.section_of.keys() - self.local, *lookups]
        return sum(node.size for node in held if node.variability == STEP)

    def results(self, collection: Collection) -> list[tuple[str, str]]:
        """The entries of a dict that it returns."""
        if collection is self.signature.state(written=True):
            return self._final_state()
        inliner = Expressions(self.printer, self.names, Section(STEP, False, [])).inliner

        def value(node: Node) -> str:
            if isinstance(node, ir.Delay):
                return self._history(node)
            code = inliner.formula(node).code if node in self.returned else self.names(node)
            return code if node.variability or node.shape else f"np.asarray({code})"

        results = self.program.results.items()
        return [
            (quoted(result.name), value(node))
            for result, node in results
            if result.collection == collection.name
        ]

    def _final_state(self) -> list[tuple[str, str]]:
        entries = []
        for state in self.program.states:
            delays = sorted((d for d in self.program.feeds if d.state == state), key=lambda d: d.start)
            rows = [self._history(d) + (f"[:{d.length}]" if d.reverse else "[T:]") for d in delays]
            joined = f"np.concatenate([{', '.join(rows)}])"
            single = f"{self._history(delays[0])}[{0 if delays[0].reverse else 'T'}].copy()"
            entries.append((quoted(state.name), joined if state.stacked else single))
        return entries

    def _history(self, delay: ir.Delay) -> str:
        return self.names.get((delay, "history"), self.annotations.history(delay))

    def _steps(self, node: Node) -> str:
        """The slice of its buffer that holds a value's T steps."""
        buffer, shift = self.buffers.rows(node)
        return (f"[{shift}:]" if shift else "[:T]") if buffer.extra else ""

    def _arguments(self) -> list[str]:
        lines = []
        for node in self.program.nodes:
            if isinstance(node, ir.Source):
                lines.append(
                    f"{self.names(node)} = {node.collection}[{quoted(node.name)}]{self._steps(node)}"
                )
        for delay, feed in self.program.feeds.items():
            history, length = self._history(delay), delay.length
            state, start = self.buffers.state(delay, written=False)
            given = f"{state.collection}[{quoted(state.key)}]"
            rows = f"[{start}:{start + length}]" if length < delay.state.depth else ""
            first, windows = "T:" if delay.reverse else f":{length}", map(self._steps, (delay, feed))
            lines += [
                f"{history} = np.empty({shape_text((f'{length} + T', 'B'), delay.shape)}, real)",
                f"{history}[{first}] = {given}{rows}",
                f"{self.names(delay)}, {self.names(feed)} = {', '.join(history + each for each in windows)}",
            ]
        return lines

    def _paragraph(self, section: Section) -> Paragraph:
        expressions = Expressions(self.printer, self.names, section, self._kept(section), self.local)
        unwritten = self.returned.union(expressions.inliner.inlined)
        written = [node for node in section.nodes if node not in unwritten and not _is_number(node)]
        lines = []
        for equation, nodes in self.annotations.by_equation(written):
            lines += [f"# {comment(equation)}"] * bool(equation)
            lines += [line for node in nodes for line in self._statement(node, section, expressions)]
        allocations = [
            f"{self.names(node)} = np.empty({shape_text(('T', 'B'), node.shape)}, real)"
            for node in written
            if section.loop and node not in self.local and node not in self.fed
        ]
        hoisted = [f"{name} = {code}" for name, code in expressions.hoisted.items()]
        title = self.plan.when(section).capitalize()
        return Paragraph(title, hoisted + allocations, lines) if section.loop else Paragraph(title, lines, [])

    def _statement(self, node: Node, section: Section, expressions: Expressions) -> list[str]:
        if isinstance(node, ir.Deposit):
            return expressions.deposit(node)
        index = "[t]" if section.loop and node not in self.local else "[...]" * (node in self.fed)
        assigned, inliner = index and isinstance(node, ir.Copy), expressions.inliner
        text = inliner.value(node.operands[0]) if assigned else inliner.formula(node)
        return [f"{self.names(node)}{index} = {text.code}"]

    def _kept(self, section: Section) -> set[Node]:
        """The nodes that get a statement, however few their uses: among them, those that the spec names."""
        program, inside = self.program, set(section.nodes) - self.returned
        named = () if self.signature.reads_tape else self.annotations.named
        return {
            node
            for node in section.nodes
            if node in program.roots
            or not node.operands
            or (node in named and not isinstance(node, ir.Contract))
            or not inside.issuperset(program.users[node])
            or any(isinstance(user, ir.Concat | ir.Contract) for user in program.users[node])
        }


def _is_number(node: Node) -> bool:
    return ir.constant_value(node) is not None


def _is_looked_up(node: Node) -> bool:
    return isinstance(node, ir.Lookup) or (isinstance(node, ir.View) and _is_looked_up(node.operands[0]))
