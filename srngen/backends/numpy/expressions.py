"""Nodes as NumPy expressions."""

import math
from collections.abc import Collection, Sequence

import sympy

from srngen.backends.names import Names, quoted
from srngen.backends.numpy.products import Axes, as_matmul
from srngen.backends.printer import Binding, Inliner, Printer, Text
from srngen.ir import nodes as ir
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Node, Variability
from srngen.primitives import PRIMITIVES, Handwritten, name_of
from srngen.scalars import Where
from srngen.schedule.array_operations import ScatterOuter
from srngen.schedule.plan import Section

# The functions other than primitives that the module defines for itself, when it needs them.
HELPERS = ("whole_power", "gather", "tap", "scatter", "scatter_rows", "scatter_outer", "deposit")

_LEADING: dict[Variability, tuple[str, ...]] = {CONSTANT: (), SEQUENCE: ("B",), STEP: ("T", "B")}


class ArrayPrinter(Printer):
    def __init__(self) -> None:
        self.helpers: set[str] = set()

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return f"np.{value}"
        return repr(int(value) if value.is_integer() and value < 1e9 else value)

    def call(self, function: str, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        if function in HELPERS:
            self.helpers.add(function)
            return super().call(function, arguments, exprs)
        return super().call(f"np.{function}", arguments, exprs)

    def apply(self, function: type, arguments: Sequence[Text], exprs: Sequence[sympy.Basic]) -> Text:
        if function is Where:
            if exprs[1].is_number and exprs[2].is_number:
                arguments = [arguments[0], *(Text(f"real({each.code})") for each in arguments[1:])]
            return self.call("where", arguments, exprs)
        if isinstance(spelling := PRIMITIVES[function].numpy, Handwritten):
            return super().call(name_of(function), arguments, exprs)
        return self.call(spelling or name_of(function), arguments, exprs)

    def integer_power(self, base: Text, exponent: int) -> Text:
        if exponent > 2:
            return self.call("whole_power", [base, Text(str(exponent))], [])
        return super().integer_power(base, exponent)


def shape_text(leading: Sequence[str], shape: ir.Shape) -> str:
    sizes = [*leading, *map(str, shape)]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


class Expressions:
    """The text of nodes within one section. `kept` nodes have statements; `local` ones hold a single step."""

    def __init__(
        self,
        printer: ArrayPrinter,
        names: Names,
        section: Section,
        kept: Collection[Node] = (),
        local: Collection[Node] = (),
    ) -> None:
        self.printer, self.names, self.section, self.local = printer, names, section, local
        self.inliner = Inliner(printer, section.nodes, kept, self._read, self._spell)
        self._computed = set(section.nodes)
        self._outside = Expressions(printer, names, Section(STEP, False, [])) if section.loop else self
        # The statements that a loop needs before it starts, by the names that they define.
        self.hoisted: dict[str, str] = {}

    def _leading(self, variability: Variability) -> tuple[str, ...]:
        return _LEADING[variability][-1:] if self.section.loop else _LEADING[variability]

    def _shape(self, node: Node, variability: Variability) -> str:
        return shape_text(self._leading(variability), node.shape)

    def _atom(self, node: Node) -> str:
        return self.printer.bound(self.inliner.value(node), Binding.ATOM)

    def _is_narrow(self, node: Node, variability: Variability) -> bool:
        """Whether its text lacks leading axes of this variability, or leaves repeated axes at length 1."""
        repeats = isinstance(node, ir.Arrange) and node.size != node.operands[0].size
        return repeats or self._leading(node.variability) != self._leading(variability)

    def _full(self, node: Node, variability: Variability) -> str:
        """A value's text, broadcast so that every axis has its true length."""
        if ir.constant_value(node) is not None:
            return self._new(node, variability)
        if self._is_narrow(node, variability):
            return f"np.broadcast_to({self._atom(node)}, {self._shape(node, variability)})"
        return self._atom(node)

    def _new(self, node: Node, variability: Variability) -> str:
        """The text of a new array that holds a value, with every axis at its true length."""
        if (value := ir.constant_value(node)) == 0:
            return f"np.zeros({self._shape(node, variability)}, real)"
        if value is None and not self._is_narrow(node, variability):
            return f"{self._atom(node)}.copy()"
        filling = self.inliner.value(node) if value is None else self.printer.format(value, [])
        return f"np.full({self._shape(node, variability)}, {filling.code}, real)"

    def _precedes_loop(self, node: Node) -> bool:
        while isinstance(node, ir.View) and not isinstance(node, ir.Lookup):
            node = node.operands[0]
        return self.section.loop and not (node in self._computed or isinstance(node, ir.Delay | ir.Lookup))

    def _hoist(self, node: Node, role: str, code: str) -> str:
        self.hoisted[name := self.names.get((node, code), f"{self.names.hint(node)} {role}")] = code
        return name + "[t]" * (node.variability == STEP)

    def _read(self, node: Node) -> Text:
        if ir.constant_value(node) is not None:
            return Text(self._new(node, node.variability))
        if not isinstance(node, ir.View):
            stepped = self.section.loop and node.variability == STEP and node not in self.local
            return Text(self.names(node) + "[t]" * stepped)
        if self._precedes_loop(node):
            return Text(self._hoist(node, "", self._outside._view(node)))
        return Text(self._view(node))

    def _view(self, node: ir.View) -> str:
        x = node.operands[0]
        match node:
            case ir.Slice():
                stop, later = node.start + node.shape[node.axis], len(node.shape) - 1 - node.axis
                span = f"{node.start or ''}:{stop if stop < x.shape[node.axis] else ''}"
                return f"{self._atom(x)}[..., {span}{', :' * later}]"
            case ir.Lookup():
                return self._lookup(*node.operands)
            case ir.Arrange():
                return self._atom(x) + _arranged(node, len(self._leading(node.variability)))
        return f"{self._full(x, x.variability)}.reshape({self._shape(node, node.variability)})"

    def _lookup(self, table: Node, symbol: Node) -> str:
        rows = self._outside._full(table, table.variability)
        if not self._precedes_loop(symbol):
            return f"{rows}[{self._atom(symbol)}.astype(int)]"
        index = self._hoist(symbol, "index", f"{self._outside._atom(symbol)}.astype(int)")
        return f"{self._hoist(table, 'table', f'np.ascontiguousarray({rows})')}.take({index}, axis=0)"

    def _spell(self, node: Node) -> Text:
        match node:
            case ir.Contract():
                return self._contract(node)
            case ir.Index():
                return Text(f"np.arange({node.size}, dtype=real)")
            case ir.Concat():
                parts = ", ".join(self._full(part, node.variability) for part in node.operands)
                return Text(f"np.concatenate([{parts}], axis={node.axis - len(node.shape)})")
            case ir.Reduce():
                (x,) = node.operands
                axes = (
                    *range(x.variability - node.variability),
                    *(axis - len(x.shape) for axis in node.axes),
                )
                return Text(
                    f"{self._full(x, x.variability)}.{node.operation}(axis={axes if axes[1:] else axes[0]})"
                )
            case ir.Tap():
                history, index = node.operands
                steps = "t" if self.section.loop else f"np.arange(T).reshape(T, 1{', 1' * len(node.shape)})"
                return self._helper("tap", self.history(history), f"{steps} + {self._index(index)}")
            case ir.Gather():
                table, axis = node.operands[0], str(node.axis - len(node.shape))
                return self._helper(
                    "gather", self._full(table, table.variability), self._index(node.operands[1]), axis
                )
            case ir.Scatter() if not node.by_rows:
                shape, axis = self._shape(node, node.variability), str(node.axis - len(node.shape))
                values, places = self._full(node.operands[0], node.extent), self._index(node.operands[1])
                return self._helper("scatter", shape, places, values, axis)
            case ir.Scatter():
                values, symbol, *factor = (self._full(x, node.operands[1].variability) for x in node.operands)
                arguments = [str(node.shape[0]), f"{symbol}.astype(int)", values, *factor]
                helper = "scatter_outer" if isinstance(node, ScatterOuter) else "scatter_rows"
                return self._helper(helper, *arguments)
        return Text(self._new(node.operands[0], node.variability))

    def deposit(self, node: ir.Deposit) -> list[str]:
        values, index, own = node.operands
        history = self.history(node.delay)
        added = self._helper("deposit", f"{history}[t:]", self._index(index), self._full(values, STEP))
        return [f"{history}[t] = {self.inliner.value(own).code}", added.code]

    def history(self, node: Node) -> str:
        """All the rows of a delay, or of one that is on the tape."""
        if isinstance(node, ir.Source):
            return f"{node.collection}[{quoted(node.name)}]"
        return self.names.get((node, "history"), "history")

    def _index(self, index: Node) -> str:
        if self._precedes_loop(index):
            return self._hoist(index, "index", self._outside._index(index))
        return f"{self._atom(index)}.astype(int)"

    def _helper(self, name: str, *arguments: str) -> Text:
        return self.printer.call(name, list(map(Text, arguments)), [])

    def _contract(self, node: ir.Contract) -> Text:
        output = self._axes(node, node.output)
        terms = [(x, self._axes(x, each)) for x, each in zip(node.operands, node.inputs, strict=True)]
        # The operand that has the first of the result's unshared axes goes on the left.
        unshared = [axis for axis in output if any(axis not in axes for _, axes in terms)]
        (x, left), (y, right) = terms[::-1] if unshared and unshared[0] in terms[1][1] else terms
        if left == right and left[:-1] == output:
            return Text(
                f'np.einsum("...k,...k", {self._full(x, x.variability)}, {self._full(y, y.variability)})'
            )
        # Weights are laid out to suit the result, and all else to suit the larger operand.
        varying = sorted((term for term in terms if term[0].variability), key=lambda term: -term[0].size)
        order = tuple(axis for _, axes in varying for axis in axes) + output + left + right
        matmul = as_matmul(left, right, output, node.sizes, order)
        first, second = self._matrix(x, matmul.left), self._matrix(y, matmul.right)
        if self.section.loop and not matmul.batched:
            # For small matrices, dot takes half the time of @.
            return Text(f"{first}.dot({second}){matmul.result}")
        product = f"{first} @ {second}"
        result = matmul.result + ".copy()" * (matmul.transposed and not self.section.loop)
        return Text(f"({product}){result}") if result else Text(product, Binding.PRODUCT)

    def _axes(self, node: Node, labels: ir.Labels) -> Axes:
        return (*self._leading(node.variability), *labels)

    def _matrix(self, node: Node, layout: str) -> str:
        if self.section.loop and node.variability != STEP and layout not in ("", ".T"):
            return self._hoist(node, "matrix", self._outside._full(node, node.variability) + layout)
        return self._full(node, node.variability) + layout


def _arranged(node: ir.Arrange, leading: int) -> str:
    """The indexing and transposition that make an Arrange of its operand, with new axes at length 1."""
    kept = [axis for axis in node.axes if axis is not None]
    given = range(len(node.operands[0].shape))
    text = ""
    if len(kept) < len(given):
        text += f"[..., {', '.join(':' if axis in kept else '0' for axis in given)}]"
    if kept != sorted(kept):
        order = (*range(leading), *(leading + sorted(kept).index(axis) for axis in kept))
        text += ".T" if order == (1, 0) else f".transpose{order}"
    if None in node.axes:
        text += f"[..., {', '.join('None' if axis is None else ':' for axis in node.axes)}]"
    return text
