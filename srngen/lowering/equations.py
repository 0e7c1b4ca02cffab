"""Each equation in turn, and each tensor in it, as nodes."""

import math
from collections.abc import Collection, Mapping
from functools import partial

import sympy

from srngen.derive.adjoint import inner_gradient
from srngen.errors import SpecError
from srngen.ir.graph import Graph, Term, a, b, part_ranges
from srngen.ir.nodes import CONSTANT, SEQUENCE, STEP, Concat, Contract, Copy, Map, Node, Shape, Source, View
from srngen.ir.program import Lowered, Program, Result, ancestors
from srngen.language import limits, tensors
from srngen.language.composite import alike
from srngen.language.declarations import Declaration, Input, Param, Read, Static
from srngen.language.equations import Equation
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import Size, evaluate, show
from srngen.lowering.constants import Constants
from srngen.lowering.formulas import Formulas
from srngen.lowering.indexing import Indexing
from srngen.lowering.signals import Signals, name_at


def lower(spec: Recurrence, sizes: Mapping[str, int], symbols: Collection[str] = ()) -> Lowered:
    """`symbols` names the Inputs and Statics that arrive as one-hot symbols."""
    return Lowering(spec, sizes, symbols).run()


def concrete_shape(tensor: tensors.Tensor, sizes: Mapping[str, int]) -> Shape:
    shape = tuple(evaluate(size, sizes, tensor.where) for size in tensor.shape)
    if min(shape, default=1) < 1:
        raise SpecError(f"{show(tensor)} has shape {shape} at these sizes.", tensor.where)
    if math.prod(shape) > limits.ELEMENTS:
        mistake = f"{show(tensor)} has shape {shape}; the limit is {limits.ELEMENTS:,} elements."
        raise SpecError(mistake, tensor.where)
    return shape


def _countable(tensor: tensors.Tensor, shape: Shape) -> Shape:
    """Indices are floats, which count exactly only so far."""
    if (count := math.prod(shape)) > limits.SYMBOLS:
        mistake = f"{show(tensor)} indexes {count:,} places; the limit is {limits.SYMBOLS:,}."
        raise SpecError(mistake, tensor.where)
    return shape


class Lowering:
    # Whether the result of `grad` keeps 0 * NaN at zero.
    guards = True

    def __init__(self, spec: Recurrence, sizes: Mapping[str, int], symbols: Collection[str]) -> None:
        self.spec, self.sizes, self.symbols = spec, sizes, symbols
        self.graph = Graph()
        self.formulas = Formulas(self.graph, self.value, self.recurrent)
        self.values: dict[sympy.Expr, Node] = {}
        self.signals = Signals(self.graph, spec, sizes, partial(concrete_shape, sizes=sizes))
        self.on_state: dict[Node, bool] = {
            delay: name in spec.vars
            for name, chain in self.signals.delays.items()
            for delay in chain.values()
        }
        self.constants = Constants(self.graph, spec)
        self.indexing = Indexing(self.graph, self.constants.arrays)
        # Inside `grad`, from the outermost one on: each tensor that is differentiated by, and its node.
        self.variables: list[tuple[sympy.Expr, Copy]] = []
        self.right_sides = {equation.value for equation in spec.equations.values()}
        self.where, self.nesting = spec.where, 0

    def run(self) -> Lowered:
        spec, graph = self.spec, self.graph
        for name, declaration in spec.inputs.items():
            self.signals.newest[name] = self._given(declaration)
        for equation in spec.ordered(self.sizes):
            self._define(equation)
        outputs = {
            Result("outputs", var.name, STEP): self.signals.at(var.name, spec.offset(var.name))
            for var in spec.outputs
        }
        step = Program(graph, outputs, self.signals.feeds)
        initial = {
            Result("outputs", state.name, STEP): graph.broadcast(
                self._whole(spec.declarations[state.name].initial), state.shape
            )
            for state in step.states
        }
        variables = {name: x for name, x in self.signals.newest.items() if name in spec.vars}
        aliases = {alias: self.values[expr] for expr, alias in spec.aliases.items() if expr in self.values}
        declared = tuple(map(self._source, (spec.params | spec.inputs | spec.statics).values()))
        return Lowered(
            step.checked(),
            Program(graph, initial).checked(),
            declared,
            self.constants.by_name,
            variables,
            aliases,
            self.values,
        )

    def _source(self, declaration: Declaration) -> Source:
        name = declaration.name
        shape = () if name in self.symbols else concrete_shape(declaration, self.sizes)
        if isinstance(declaration, Param):
            return self.graph.source("params", name, shape, CONSTANT)
        variability = STEP if isinstance(declaration, Input) else SEQUENCE
        return self.graph.source("inputs", name, shape, variability)

    def _given(self, declaration: Declaration) -> Node:
        source = self._source(declaration)
        if declaration.name in self.symbols:
            return self.graph.one_hot(source, *concrete_shape(declaration, self.sizes))
        return source

    def _define(self, equation: Equation) -> None:
        name, graph = equation.var.name, self.graph
        self.where = equation.where
        node = graph.broadcast(self._whole(equation.value), concrete_shape(equation.var, self.sizes))
        self._label(node, f"{name}[t{' + 1' * equation.offset}]", equation.value)
        self.signals.newest[name] = graph.name(node, name_at(name, equation.offset))
        if isinstance(node, Map) and len(node.operands) == 1:
            graph.name(node.operands[0], f"{name}_pre")

    def _label(self, node: Node, left: str, right: sympy.Expr) -> None:
        """An equation is served by the nodes that no earlier one needs."""
        aliases = {expr: alias for expr, alias in self.spec.aliases.items() if expr != right}
        text, known = f"{left} = {show(right, aliases)}", self.graph.equations
        for each in ancestors([node], lambda x: () if x in known else x.operands):
            self.graph.serves(each, text)

    def recurrent(self, node: Node) -> bool:
        stack = [node]
        while node not in self.on_state:
            if waiting := [x for x in stack[-1].operands if x not in self.on_state]:
                stack += waiting
            else:
                done = stack.pop()
                self.on_state[done] = any(self.on_state[x] for x in done.operands)
        return self.on_state[node]

    def _whole(self, expr: sympy.Expr) -> Node:
        """Its tensors go first, innermost first, so that only SymPy's own operations recurse."""
        for tensor in tensors.tensors_in(expr):
            self.value(tensor)
        return self.value(expr)

    def value(self, expr: sympy.Expr) -> Node:
        if expr not in self.values:
            self.nesting += 1
            if self.nesting > limits.NESTING:
                mistake = f"A formula is nested over {limits.NESTING} deep, which is the limit."
                raise SpecError(mistake, self.where, "Wrap a part of it in as_tensor, or give it a Var.")
            if isinstance(expr, Size):
                node = self.graph.constant(self.sizes[expr.name])
            else:
                node = (
                    self._variable(expr) or self._tensor(expr)
                    if isinstance(expr, tensors.Tensor)
                    else self.formulas.formula(expr)
                )
            self.values[expr] = self.graph.name(node, alias := self.spec.aliases.get(expr))
            if alias and not isinstance(node, View) and expr not in self.right_sides:
                self._label(node, alias, expr)
            self.nesting -= 1
        return self.values[expr]

    def _tensor(self, tensor: tensors.Tensor) -> Node:
        graph = self.graph
        if isinstance(tensor, Read):
            return self.signals.at(tensor.declaration.name, self.spec.lag(tensor, self.sizes, self.where))
        if isinstance(tensor, Param | Static):
            return self._given(tensor)
        shape = concrete_shape(tensor, self.sizes)
        match tensor:
            case tensors.Arange():
                return graph.index(*_countable(tensor, shape))
            case tensors.Constant():
                return self.constants.node(tensor)
            case tensors.Window():
                return self.signals.window(tensor, self.where)
            case tensors.Gradient():
                return self._gradient(*tensor.operands)
        operands = [self.value(operand) for operand in tensor.operands]
        x = operands[0]
        match tensor:
            case tensors.Gather(stride=(start, step), axis=axis) if shape[axis] * step == x.shape[axis]:
                grid = graph.reshape(x, (*shape[: axis + 1], step, *shape[axis + 1 :]))
                return graph.reshape(graph.slice(grid, axis + 1, start, start + 1), shape)
            case tensors.Gather():
                _countable(tensor, x.shape[tensor.axis :][:1])
                return self.indexing.take(x, operands[1], tensor.axis, shape)
            case tensors.ScatterAdd():
                return self.indexing.scatter_add(x, operands[1], *_countable(tensor, shape[:1]))
            case tensors.Patches():
                _countable(tensor, x.shape[:-1])
                return self.indexing.patches(x, tensor.padding, shape)
            case tensors.Cumsum():
                return self.indexing.cumsum(x, tensor.axis)
            case tensors.Einsum():
                labels = [tuple(map(ord, letters)) for letters in (*tensor.inputs, tensor.output)]
                return self._einsum(list(zip(operands, labels, strict=False)), labels[-1])
            case tensors.Slice():
                start = evaluate(tensor.start, self.sizes, tensor.where)
                if start < 0 or start + shape[tensor.axis] > x.shape[tensor.axis]:
                    raise SpecError(f"{show(tensor)} reaches outside the shape {x.shape}.", tensor.where)
                return graph.slice(x, tensor.axis, start, start + shape[tensor.axis])
            case tensors.Concat():
                return graph.concat(operands, tensor.axis)
            case tensors.Reshape():
                if math.prod(shape) != x.size:
                    raise SpecError(f"reshape cannot turn shape {x.shape} into {shape}.", tensor.where)
                return graph.reshape(x, shape)
            case tensors.Peak():
                return graph.reshape(graph.reduce("max", x, [len(shape) - 1]), shape)
        return graph.broadcast(x, shape)

    def _gradient(self, scalar: sympy.Expr, variable: sympy.Expr) -> Node:
        """The scalar is lowered afresh, from a Copy of the variable that no rewrite can see through."""
        copy = self.graph.copy(self.value(variable), STEP)
        assert isinstance(copy, Copy)
        outer = self.values, self.formulas
        self.values, self.formulas = {}, Formulas(self.graph, self.value, self.recurrent)
        self.variables.append((variable, copy))
        node = self._whole(scalar)
        self.variables.pop()
        self.values, self.formulas = outer
        return inner_gradient(self.graph, node, copy, self.guards)

    def _variable(self, tensor: tensors.Tensor) -> Node | None:
        """The node of a tensor that an enclosing `grad` differentiates by."""
        inner: list[sympy.Expr] = []
        for variable, copy in reversed(self.variables):
            if alike(tensor, variable):
                if not any(map(tensor.holds, inner)):
                    return copy
                # It is computed from an inner grad's variable too. The difference is zero, with slope 1.
                difference = self.graph.map(a - b, copy, copy.operands[0])
                return self.graph.add([self._tensor(tensor), difference])
            inner.append(variable)
        return None

    def _einsum(self, terms: list[Term], output: tuple[int, ...]) -> Node:
        graph = self.graph
        for position, (x, labels) in enumerate(terms):
            others = terms[:position] + terms[position + 1 :]
            # (W @ a) @ b is one einsum, whose order is chosen by cost.
            inner = isinstance(x, Contract) and len(x.shape) > 1 and x.variability != CONSTANT
            if inner and others and len(others) + len(x.operands) <= limits.OPERANDS:
                assert isinstance(x, Contract)
                unused = max(label for _, each in terms for label in each) + 1
                relabel = {i: labels[i] if i in x.output else unused + i for i in x.sizes}
                inputs = [tuple(relabel[i] for i in each) for each in x.inputs]
                if any(operand.variability == CONSTANT and operand.size > x.size for operand in x.operands):
                    return self._einsum([*zip(x.operands, inputs, strict=True), *others], output)
            # W @ concat(a, b) is a sum of two products, of which one may leave the loop.
            if isinstance(x, Concat) and x.variability != CONSTANT and (cut := labels[x.axis]) not in output:
                holders = [other for other, each in others if cut in each]
                if labels.count(cut) == 1 and holders and all(w.variability == CONSTANT for w in holders):
                    parts = [
                        self._einsum([*self._cut(others, cut, start, stop), (part, labels)], output)
                        for part, start, stop in part_ranges(x)
                    ]
                    return self.formulas.combine(sympy.Add, [(part, a) for part in parts])
        return graph.contract(terms, output)

    def _cut(self, terms: list[Term], label: int, start: int, stop: int) -> list[Term]:
        cut = []
        for x, labels in terms:
            for axis in (axis for axis, each in enumerate(labels) if each == label):
                x = self.graph.slice(x, axis, start, stop)
            cut.append((x, labels))
        return cut
