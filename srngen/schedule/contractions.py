"""Einsums as the cheapest chain of binary products, with those of one operand merged."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cache
from itertools import combinations

from srngen.ir.descriptions import describe
from srngen.ir.graph import Graph, Term, part_ranges
from srngen.ir.nodes import CONSTANT, Arrange, Concat, Contract, Gather, Labels, Node
from srngen.ir.program import Program

# Costs, in multiply-adds of a matrix product: a multiply-add in a map, and keeping an element on the tape.
_MAP_COST, _KEEP_COST = 4, 8
# A multiply-add of a product in the loop, where few sequences share each pass over the weights.
_LOOP_COST = 2


def has_choice_of_order(program: Program) -> bool:
    return any(isinstance(node, Contract) and len(node.operands) > 2 for node in program.nodes)


def order_contractions(program: Program, for_inference: bool = False) -> Program:
    """In inference nothing is kept for an adjoint, and work is cheaper outside the loop."""
    graph = program.graph

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if type(node) is Gather:
            return _as_lookup(graph, operands[0], operands[1], node.axis)
        if not isinstance(node, Contract):
            return None
        recurrent = {new for old, new in zip(node.operands, operands, strict=True) if old in program.cycles}
        terms = _with_lookups(graph, list(zip(operands, node.inputs, strict=True)), node.output, node.sizes)
        pair = _cheapest_pair(graph, terms, node.output, node.sizes, recurrent if for_inference else None)
        return graph.contract(pair, node.output)

    return program.rewrite(visit)


def _as_lookup(graph: Graph, table: Node, index: Node, axis: int) -> Node | None:
    """One whole row of a weight, as in an embedding, can be read in place."""
    symbol = index.operands[0] if isinstance(index, Arrange) else index
    if not (table.variability == CONSTANT < index.variability and symbol.size == index.shape[axis] == 1):
        return None
    order = (axis, *(i for i in range(len(table.shape)) if i != axis))
    rows = graph.arrange(table, order, tuple(table.shape[i] for i in order))
    return graph.reshape(graph.lookup(rows, graph.reshape(symbol, ())), index.shape)


def _with_lookups(graph: Graph, terms: list[Term], output: Labels, sizes: dict[int, int]) -> list[Term]:
    """A one-hot operand that only selects from a weight becomes a look-up."""
    for x, labels in terms:
        if x in graph.symbols and labels[0] not in output:
            holders = [term for term in terms if labels[0] in term[1] and term != (x, labels)]
            if len(holders) == 1 and holders[0][0].variability == CONSTANT and terms.count((x, labels)) == 1:
                weight, held = holders[0]
                rest = tuple(sorted((i for i in held if i != labels[0]), key=lambda i: (i in output, i)))
                row = graph.lookup(graph.align(weight, held, labels + rest, sizes), graph.symbols[x])
                others = [term for term in terms if term not in (holders[0], (x, labels))]
                return _with_lookups(graph, [(row, rest), *others], output, sizes)
    return terms


def _cheapest_pair(
    graph: Graph, terms: list[Term], output: Labels, sizes: dict[int, int], recurrent: set[Node] | None
) -> list[Term]:
    """Contract all but the last product, in the best order over all subsets of the operands."""
    Subset = frozenset[int]
    everything = frozenset(range(len(terms)))

    @cache
    def labels_of(subset: Subset) -> frozenset[int]:
        outside = set(output).union(*(terms[i][1] for i in everything - subset))
        inside = frozenset(label for i in subset for label in terms[i][1])
        return inside if len(subset) == 1 else inside & outside

    def constant(subset: Subset) -> bool:
        return all(terms[i][0].variability == CONSTANT for i in subset)

    def pair_cost(left: Subset, right: Subset) -> int:
        first, second, kept = labels_of(left), labels_of(right), labels_of(left | right)
        work = math.prod(sizes[label] for label in first | second)
        reuses = constant(left) or constant(right) or bool(first - second and second - first)
        if first | second == kept or not reuses:
            return _MAP_COST * work
        size = math.prod(sizes[label] for label in kept)
        # However few its multiply-adds, a product has to read what varies.
        varying = (labels_of(side) for side in (left, right) if not constant(side))
        work = max([work, *(_MAP_COST * math.prod(sizes[label] for label in labels) for labels in varying)])
        if recurrent is None:
            return work + _KEEP_COST * size
        return (
            work * (_LOOP_COST if any(terms[i][0] in recurrent for i in left | right) else 1)
            + _MAP_COST * size
        )

    @cache
    def best(subset: Subset) -> tuple[int, Subset, Subset]:
        if len(subset) == 1:
            return 0, subset, subset
        head, *rest = sorted(subset)
        lefts = [frozenset([head, *more]) for count in range(len(rest)) for more in combinations(rest, count)]
        costs = [(best(x)[0] + best(subset - x)[0] + pair_cost(x, subset - x), x, subset - x) for x in lefts]
        return min(costs, key=lambda option: option[0])

    def build(subset: Subset) -> Term:
        if len(subset) == 1:
            return terms[min(subset)]
        left, right = best(subset)[1:]
        shared = labels_of(left) & labels_of(right)
        # The last axis is the one that vector lanes and threads run along, so it should be long.
        labels = tuple(sorted(labels_of(subset), key=lambda i: (i not in shared, sizes[i], i)))
        if all(label in output for label in labels) or (output[-1:] and output[-1] in set(labels) - shared):
            labels = (*(i for i in labels if i not in output), *(i for i in output if i in labels))
        return graph.contract([build(left), build(right)], labels), labels

    return terms if len(terms) <= 2 else [build(half) for half in best(everything)[1:]]


def merge_contractions(program: Program) -> Program:
    """Products of one value with several weights become slices of one product with their concatenation."""
    graph = program.graph
    families: dict[Hashable, list[Contract]] = defaultdict(list)
    labels = _stacking_labels(program)
    for node, label in labels.items():
        side, others = _weight_side(node), tuple(size for i, size in sorted(node.sizes.items()) if i != label)
        # A read-out must not be drawn into the loop by a recurrent product of the same value.
        form = (side, node.inputs, label, others, node.operands[side].variability, program.cycles.get(node))
        families[node.operands[1 - side], form].append(node)
    words = describe(program)
    family_of = {node: family for family in families.values() if len(family) > 1 for node in family}

    def visit(node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract) or node not in family_of:
            return None
        side, label, family = _weight_side(node), labels[node], family_of[node]
        weights, axis = [member.operands[side] for member in family], node.inputs[side].index(label)
        purpose = f"The products with {', '.join(words[weight] for weight in weights)}, as one"
        operands[side] = graph.concat(weights, axis)
        merged = graph.serves(graph.rebuild(node, operands), purpose)
        _, start, stop = part_ranges(Concat((), CONSTANT, tuple(weights), axis))[family.index(node)]
        return graph.slice(merged, label, start, stop)

    return program.rewrite(visit)


def _weight_side(node: Contract) -> int:
    return int(node.operands[1].variability < node.variability)


def _stacking_labels(program: Program) -> dict[Contract, int]:
    """For each product with a weight, an axis of the result that comes from the weight alone.

    It is the first that suits all results of that shape, since their stacks can then share one cotangent.
    """
    own: dict[Contract, list[int]] = {}
    for node in program.nodes:
        if (
            isinstance(node, Contract)
            and node.operands[side := _weight_side(node)].variability < node.variability
        ):
            own[node] = [label for label in node.output if label not in node.inputs[1 - side]]
    votes = Counter((node.shape, label) for node, labels in own.items() for label in labels)
    return {
        node: max(labels, key=lambda label: votes[node.shape, label])
        for node, labels in own.items()
        if labels
    }
