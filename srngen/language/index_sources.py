"""Which values of a spec are used as indices, and so cannot be drawn as other numbers are.

Fingerprints draw by this too, and saved files hold them: what it finds in a spec must never change.
"""

import sympy

from srngen.language.composite import walk
from srngen.language.declarations import Declaration, Read, Var
from srngen.language.recurrence import Recurrence
from srngen.language.tensors import Einsum, Gather, Gradient, Peak, ScatterAdd, Tensor
from srngen.scalars import Surrogate

Lookup = Gather | ScatterAdd


def lookups_in(spec: Recurrence) -> list[Lookup]:
    return [x for x in walk(*spec.formulas) if isinstance(x, Lookup)]


def index_sources(spec: Recurrence, through_sums: bool = True) -> dict[str, bool]:
    """The declarations whose values become indices, and for each, whether it has to be whole.

    One that is rounded on the way need not be whole. If it is squashed, clipped or wrapped as well,
    any number will do, and it is left out. So is what is summed or multiplied out, unless `through_sums`.
    """
    seen, waiting = set(), [(lookup.operands[1], True) for lookup in lookups_in(spec)]
    while waiting:
        if (entry := waiting.pop()) not in seen:
            seen.add(entry)
            part, whole = entry
            whole = whole and not isinstance(part, sympy.floor | sympy.ceiling)
            if through_sums or not isinstance(part, Einsum):
                waiting += [(each, whole) for each in _passed_on(part, whole, spec)]
    found = [(part.name, whole) for part, whole in seen if isinstance(part, Declaration)]
    # Where a name is found both ways, True sorts last and so counts.
    return dict(sorted(found))


def _passed_on(part: sympy.Basic, whole: bool, spec: Recurrence) -> list[sympy.Basic]:
    """What it is made of by plain arithmetic and by moving elements."""
    match part:
        case Read():
            return [part.declaration]
        case Var():
            return [spec.equations[part.name].value, part.initial]
        case Gather() | ScatterAdd():
            return [part.operands[0]]
        case Gradient():
            return []
        case Einsum() | Peak():
            return list(part.operands) * whole
        case Tensor():
            return list(part.operands)
        case sympy.Piecewise():
            return [pair.expr for pair in part.args] * whole
        case Surrogate():
            return [part.args[0]]
        case sympy.Add() | sympy.Mul() | sympy.floor() | sympy.ceiling():
            return list(part.args)
        case sympy.Pow() | sympy.Mod() | sympy.Max() | sympy.Min() | sympy.Abs():
            return list(part.args) * whole
    return []
