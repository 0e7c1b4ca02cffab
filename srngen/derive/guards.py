"""A value that a selection discards has cotangent zero, which must stay zero if it is NaN or infinite.

Guards cost time, so they go only where a selection lies downstream, or a function that saturates.
"""

import sympy

from srngen.derive.activity import differentiable
from srngen.derive.slopes import hidden_overflows, may_diverge
from srngen.ir.graph import Term, a, b
from srngen.ir.nodes import CONSTANT, STEP, Contract, Delay, Labels, Lookup, Map, Node, Source, base_of
from srngen.ir.program import Program, ancestors
from srngen.scalars import Where, is_finite


class Guards:
    def __init__(self, forward: Program, smooth: bool = False) -> None:
        """What `smooth` guards give can itself be differentiated."""
        self.graph, self.feeds, self.smooth = forward.graph, forward.feeds, smooth
        masks, conditions, extrema = list[Node](), list[Node](), list[Node]()
        self.saturated: set[Node] = set()
        for node in (node for node in forward.nodes if isinstance(node, Map)):
            self.saturated |= hidden_overflows(node)
            if isinstance(node.expr, sympy.Max | sympy.Min):
                extrema += self._operands(node)
            # The NaN for an index that is out of range is a result, and hides nothing.
            elif isinstance(node.expr, Where) and not node.expr.has(sympy.nan):
                (masks if _is_mask(node) else conditions).extend(self._operands(node))
        # Initial values are the results of a Program of their own, and any step may discard them.
        conditions += [node for node in forward.results.values() if node.variability < STEP]

        # A condition may discard any element, whatever it holds, of this step or an earlier one.
        self.conditional = set(ancestors(conditions, self._operands_or_feed))
        # Max and Min discard only infinities. A state that is mixed by a product would give NaN instead.
        direct = ancestors(extrema, lambda x: [] if isinstance(x, Contract) else self._operands_or_feed(x))
        self.outranked = set(ancestors(direct, self._operands))
        # Lengths and resets discard whole steps, in which only the inputs may be NaN.
        self.padded = {x for x in ancestors(masks, self._operands) if x.variability != CONSTANT}
        # Where each sequence is itself a batch, its flags have an axis, and one step may be partly padding.
        selections = (x for x in forward.nodes if isinstance(x, Map) and isinstance(x.expr, Where))
        self.partly = any(_is_mask(x) and base_of(x.operands[0]).shape for x in selections)

    def _operands(self, node: Node) -> list[Node]:
        return [node.operands[position] for position in differentiable(node)]

    def _operands_or_feed(self, node: Node) -> list[Node]:
        return [self.feeds[node]] if isinstance(node, Delay) and node in self.feeds else self._operands(node)

    def cover(self, node: Node) -> bool:
        return any(node in nodes for nodes in (self.conditional, self.outranked, self.padded, self.saturated))

    def product(self, node: Contract, terms: list[Term]) -> list[Term]:
        """Guard the factors of one operand's cotangent: the product's own, and then the other operands."""
        d, others = terms[0][0], []
        for x, labels in terms[1:]:
            by_element = node in self.conditional or (node in self.outranked and _may_be_infinite(x))
            by_step = node in self.padded and x.variability != CONSTANT and not isinstance(x, Delay | Lookup)
            shared = tuple(label for label in node.output if (by_element or self.partly) and label in labels)
            if (by_element or by_step) and x.variability < d.variability:
                x, d = self._finite_part(node, (x, labels), d, shared)
            elif by_element or by_step:
                used = self._summed(node, (self.graph.map(abs(a), d), node.output), shared, labels)
                if self.smooth:
                    used = self.graph.map(Where(is_finite(b), 1, a), used, x)
                x = self.graph.where(used, x, self.graph.constant(0))
            others.append((x, labels))
        return [(d, node.output), *others]

    def _finite_part(self, node: Contract, operand: Term, d: Node, shared: Labels) -> tuple[Node, Node]:
        """A weight is too large to mask at each step, so what is not finite in it becomes zero once.

        Where such a part is selected after all, `d` becomes NaN in its stead.
        """
        graph, (x, labels) = self.graph, operand
        lost = self._summed(node, (graph.map(Where(is_finite(a), 0, 1), x), labels), shared, node.output)
        spoiled = graph.map(Where(sympy.Ne(a, 0) & sympy.Ne(b, 0), sympy.nan, a), d, lost)
        return graph.map(Where(is_finite(a), a, 0), x), spoiled

    def _summed(self, node: Contract, term: Term, shared: Labels, wanted: Labels) -> Node:
        """Summed over all but the shared labels, and repeated along the other wanted ones."""
        return self.graph.align(self.graph.contract([term], shared), shared, wanted, node.sizes)


def _is_mask(selection: Map) -> bool:
    """Lengths and resets put their flag first. A spec's own condition comes after its branches."""
    return selection.expr.args[0] == sympy.Ne(a, 0) and isinstance(base_of(selection.operands[0]), Source)


def _may_be_infinite(node: Node) -> bool:
    return any(may_diverge(each.expr) for each in ancestors([node]) if isinstance(each, Map))
