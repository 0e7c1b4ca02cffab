"""What C and CUDA share: the statements for one element of a FusedLoop."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable

from srngen.backends.names import Names, comment
from srngen.backends.printer import CPrinter, Inliner, Text
from srngen.ir.annotations import Annotations
from srngen.ir.nodes import Copy, Gather, Index, Map, Node
from srngen.schedule.stages import FusedLoop, Sum, elementwise_operands


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def loaded_by(nodes: list[Node]) -> list[Node]:
    """What a fused loop of these nodes loads element by element."""
    inside = set(nodes)
    operands = (x for node in nodes for x in elementwise_operands(node))
    return [x for x in dict.fromkeys(operands) if x not in inside]


class FusedLoopBody(ABC):
    """Loads, then the maps under their equations. A backend says how its values reach memory."""

    value_type: str

    def __init__(self, fused: FusedLoop, names: Names, printer: CPrinter, annotations: Annotations) -> None:
        self.fused, self.names, self.printer, self.annotations = fused, names, printer, annotations
        self.loaded = loaded_by(fused.nodes)

    @abstractmethod
    def load(self, node: Node) -> str:
        """An expression for this element of a value from outside the loop."""

    @abstractmethod
    def position(self) -> str:
        """An expression for this element of an Index."""

    @abstractmethod
    def store(self, node: Node, value: str) -> list[str]: ...

    @abstractmethod
    def gather(self, node: Gather, index: str) -> str:
        """An expression for this element of a Gather or a Tap, given that of its index."""

    @abstractmethod
    def accumulate(self, node: Sum, value: str, index: str | None) -> str:
        """Only a Deposit, and a Scatter that is not by rows, have an index for each element."""

    def loads(self, nodes: Iterable[Node]) -> list[str]:
        return [f"const {self.value_type} {self.names(node)} = {self.load(node)};" for node in nodes]

    def statements(self, hoisted: Collection[Node] = ()) -> list[str]:
        """The `hoisted` values have been loaded already."""
        fused, names = self.fused, self.names
        named = (node for node in fused.nodes if node in self.annotations.named or not node.operands)
        inliner = Inliner(self.printer, fused.nodes, {*fused.stored, *named}, lambda x: Text(names(x)))
        used = {x for node in fused.nodes for x in node.operands}
        lines = self.loads(x for x in self.loaded if x not in hoisted)
        for equation, nodes in self.annotations.by_equation(
            [x for x in fused.nodes if x not in inliner.inlined]
        ):
            only_moves = all(isinstance(x, Copy) and x.operands[0] not in inliner.inlined for x in nodes)
            lines += [f"// {comment(equation)}"] * bool(equation and not only_moves)
            for node in nodes:
                lines += self._statement(node, inliner, node in used)
        return lines

    def _statement(self, node: Node, inliner: Inliner, used: bool) -> list[str]:
        value = self._value(node, inliner)
        if isinstance(node, Sum):
            index = next((inliner.value(x).code for x in elementwise_operands(node)[1:]), None)
            return [self.accumulate(node, value, index)]
        if isinstance(node, Copy) and not used:
            return self.store(node, value)
        stores = self.store(node, self.names(node)) if node in self.fused.stored else []
        return [f"const {self.value_type} {self.names(node)} = {value};", *stores]

    def _value(self, node: Node, inliner: Inliner) -> str:
        if isinstance(node, Index):
            return self.position()
        if isinstance(node, Gather):
            return self.gather(node, inliner.value(node.operands[1]).code)
        if isinstance(node, Map):
            return self.printer.widened(inliner.formula(node), node.expr).code
        return inliner.value(node.operands[0]).code
