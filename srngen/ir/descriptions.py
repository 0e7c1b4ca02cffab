"""Words for the values that the spec does not name.

A value is described by its operands where that is short, as in `tanh c` or `W x`. Otherwise it is described
by the named value that it goes into: `z from x` is the part of the sum z that varies with x.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile

import sympy

from srngen.ir.graph import a, b
from srngen.ir.nodes import (
    CONSTANT,
    STEP,
    Concat,
    Contract,
    Copy,
    Delay,
    Deposit,
    Gather,
    Index,
    Lookup,
    Map,
    Node,
    Reduce,
    Scatter,
    Slice,
    Source,
    Tap,
    View,
    base_of,
    constant_value,
)
from srngen.ir.program import Program

# In characters: the longest description that is made of the spec's names, and of other descriptions.
_LONGEST, _LONGEST_NESTED = 30, 16
_FORMS = {
    -a: "minus {}",
    1 - a: "one minus {}",
    a**2: "{} squared",
    1 / a: "inverse {}",
    1 / sympy.sqrt(a): "rsqrt {}",
    sympy.sqrt(a): "sqrt {}",
    a + b: "{} plus {}",
    a - b: "{} minus {}",
    b - a: "{1} minus {0}",
    a * b: "{} times {}",
    a / b: "{} over {}",
}
_KINDS: dict[type, str] = {Contract: "product", Gather: "taken", Tap: "taps", Deposit: "from taps"}


def describe(program: Program) -> dict[Node, str]:
    graph = program.graph
    given = {x: name for x in program.nodes if (name := graph.names.get(x) or graph.descriptions.get(x))}
    # For each node: the nearest named value that it goes into, and the named ones that it varies with.
    targets = {node: result.name for result, node in program.results.items()}
    # The constants that are only added to what varies.
    added: set[Node] = set()
    for node in reversed(program.nodes):
        if users := program.users[node]:
            targets[node] = given.get(users[0]) or targets.get(users[0], "value")
            if node.variability == CONSTANT and all(
                x in added if isinstance(x, View) else _is_sum(x) and x.variability > CONSTANT for x in users
            ):
                added.add(node)
    origins: dict[Node, frozenset[str]] = {}
    # What stands for a node among the words of its users. One that is described by its target has nothing.
    short: dict[Node, str] = {}
    words: dict[Node, str] = {}
    for node in program.nodes:
        below, target = frozenset().union(*(origins[x] for x in node.operands)), targets.get(node, "value")
        origins[node] = (
            frozenset([given[node]]) if node in graph.names and node.variability == STEP else below
        )
        plain = all(base_of(x) in graph.names or x in graph.names for x in node.operands)
        if node in given:
            words[node] = short[node] = given[node]
        elif node in added and _is_sum(base := base_of(node)) and base not in graph.names:
            words[node] = short[node] = f"{target} bias"
        elif own := _by_operands(node, short, target, _LONGEST if plain else _LONGEST_NESTED):
            words[node] = short[node] = own
        elif isinstance(node, View | Copy):
            words[node] = words[node.operands[0]]
        else:
            words[node] = _by_target(node, target, sorted(below - {target}))
        if isinstance(node, Copy) and (program.users[node] or isinstance(node.operands[0], Delay)):
            words[node] += " rows" if node.variability > node.operands[0].variability else " copy"
    return words


def _is_sum(node: Node) -> bool:
    return isinstance(node, Map) and bool(node.operands) and node.expr.is_Add


def _by_operands(node: Node, short: Mapping[Node, str], target: str, longest: int) -> str:
    if not all(parts := [short.get(x, "") for x in node.operands]):
        return ""
    match node:
        case Source():
            return node.name
        case Index():
            return "index"
        case Slice():
            return f"{parts[0]} for {target}"
        case Lookup():
            return f"{parts[0]} row"
        case View() | Copy():
            return parts[0]
        case Concat() if node.variability == CONSTANT:
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*parts, strict=False))
            return f"{''.join(letters[0] for letters in shared).strip('_ ') or 'weights'} stacked"
        case Contract():
            weights_first = sorted(zip(node.operands, parts, strict=True), key=lambda x: x[0].variability)
            text = " ".join(name for _, name in weights_first)
        case Tap():
            history = node.operands[0]
            text = f"{history.state.name if isinstance(history, Delay) else parts[0]} taps"
        case Gather():
            text = f"{parts[0]} at {parts[1]}"
        case Scatter() if not node.by_rows:
            text = f"{parts[0]} by {parts[1]}"
        case Reduce():
            text = f"{node.operation} {parts[0]}"
        case Map() if node.operands:
            text = _formula(node, parts, short)
        case _:
            return ""
    return text if len(text) <= longest else ""


def _formula(node: Map, parts: Sequence[str], short: Mapping[Node, str]) -> str:
    expr, first = node.expr, base_of(node.operands[0])
    if (
        isinstance(first, Reduce)
        and first.operation == "sum"
        and expr == a * first.size / first.operands[0].size
    ):
        return f"mean {short.get(first.operands[0], parts[0])}"
    if expr in _FORMS:
        return _FORMS[expr].format(*(sorted(parts) if expr in (a + b, a * b) else parts))
    if expr.is_Function and expr.args == (a,):
        return f"{expr.func.__name__.lower()} {parts[0]}"
    return f"scaled {parts[0]}" if expr.as_coeff_Mul()[1] == a else ""


def _by_target(node: Node, target: str, origins: Sequence[str]) -> str:
    """Such as `h tanh`, for the hyperbolic tangent in the equation of h."""
    expr = node.expr if isinstance(node, Map) else None
    if (value := constant_value(node)) is not None:
        kind = "zero" if value.is_zero else "constant"
    elif expr is None:
        kind = _KINDS.get(type(node)) or getattr(node, "operation", type(node).__name__)
    elif expr.is_Add:
        kind = f"from {' '.join(origins)}" if 0 < len(origins) <= 2 else "sum"
    elif expr.is_Mul or expr.is_Pow:
        kind = "scale" if expr.is_Pow and expr.exp.is_negative else "term"
    else:
        kind = expr.func.__name__
    return f"{target} {kind.lower() if kind.istitle() else kind}"
