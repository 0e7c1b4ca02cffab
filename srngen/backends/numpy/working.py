"""A bound on the arrays that a NumPy function holds at once."""

import sympy

from srngen.backends.numpy.function import NumpyFunction
from srngen.ir.nodes import (
    SEQUENCE,
    STEP,
    Contract,
    Deposit,
    Gather,
    Map,
    Node,
    Reshape,
    Scatter,
    Variability,
    View,
)
from srngen.schedule.footprint import Footprint

# Each of these is a call of NumPy's, where any other function may be a helper with values of its own.
_UFUNCS = (sympy.Add, sympy.Mul, sympy.exp, sympy.tanh)


def working_memory(function: NumpyFunction) -> Footprint:
    """Every value lasts until the function returns, and the temporaries of one statement come on top."""
    plan, feeds = function.plan, function.program.feeds
    held = [Footprint(0, sum(delay.length * delay.size for delay in feeds), function.working_size())]
    temporaries = []
    for node, section in plan.section_of.items():
        top = SEQUENCE if section.loop else STEP
        if node.variability != STEP or node in function.local:
            held.append(Footprint.of(node.size, min(node.variability, top)))
        copied = [x for x in node.operands if isinstance(node, Contract | Scatter) or _is_reshaped(x)]
        # A loop lays out beforehand the operands that are the same at each step, or known for all of them.
        laid_out = [x for x in copied if section.loop and (x.variability != STEP or _is_reshaped(x))]
        held += [Footprint.of(x.size, x.variability) for x in laid_out]
        sizes = [(x.size, x.variability) for x in copied if x not in laid_out] + _intermediates(node)
        temporaries.append(
            Footprint.total(Footprint.of(size, min(variability, top)) for size, variability in sizes)
        )
    return Footprint.total([*held, Footprint.largest(temporaries)])


def _is_reshaped(node: Node) -> bool:
    """Reshaping a view may copy it."""
    if not isinstance(node, View) or not isinstance(inner := node.operands[0], View):
        return False
    return isinstance(node, Reshape) or _is_reshaped(inner)


def _is_plain(expr: sympy.Basic) -> bool:
    """Whether NumPy computes it in one array beside the result."""
    nested = [x for x in expr.args if not x.is_Atom]
    square = expr.is_Pow and expr.args[1] == 2
    return (square or isinstance(expr, _UFUNCS)) and len(nested) <= 1 and all(map(_is_plain, nested))


def _intermediates(node: Node) -> list[tuple[int, Variability]]:
    if isinstance(node, Gather):
        # Its index, and NumPy's own copy of it, in 64 bits.
        return [(5 * node.size, node.variability)]
    if isinstance(node, Scatter | Deposit):
        # Two arrays of 64-bit places.
        return [
            (4 * node.operands[0].size, node.extent),
            ((3 if len(node.operands[1].shape) else 1) * node.size, node.variability),
        ]
    if isinstance(node, Map) and node.expr.has(sympy.erf, sympy.erfc):
        # These go through a list of Python floats.
        return [(10 * node.size, node.variability)]
    if isinstance(node, Map) and not _is_plain(node.expr):
        return [(3 * node.size, node.variability)]
    # A partial result, or the value from the step before.
    return [(node.size, node.variability)]
