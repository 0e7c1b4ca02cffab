"""The search for tiny sizes that a spec allows."""

import math
from collections.abc import Mapping
from itertools import islice

import sympy

from srngen.errors import SpecError
from srngen.language import Recurrence
from srngen.language.declarations import Declaration, Read
from srngen.language.expressions import shape_of
from srngen.language.index_sources import Lookup, lookups_in
from srngen.language.sizes import evaluate
from srngen.language.tensors import Reshape, Slice, Tensor, tensors_in
from srngen.verify import operations
from srngen.verify.arithmetic import Arithmetic
from srngen.verify.elementwise import Known, compute
from srngen.verify.indices import index_errors
from srngen.verify.layout import Layout

# Below this, layer_norm's result hardly depends on its operand, and an axis may be mistaken for the batch.
SMALLEST = 4
CANDIDATES = 6


def tiny_sizes(spec: Recurrence, sizes: Mapping[str, int]) -> dict[str, int]:
    """Small sizes at which the axes differ, and every slice, reshape, lag and fixed index still fits."""
    values = [equation.value for equation in spec.equations.values()]
    tensors = tensors_in(*spec.declarations.values(), *values, *(var.initial for var in spec.vars.values()))
    axes = {size for tensor in tensors for size in tensor.shape}
    counts = {size - 1 for size in axes}.union(*map(_margins, tensors))
    fixed = [x for x in lookups_in(spec) if _is_fixed(x.operands[1])]
    # A spec may guard an index that is out of range at its own sizes too.
    fixed = [x for x in fixed if _in_range([x], Layout(spec, sizes))]

    def fits(trial: dict[str, int]) -> bool:
        try:
            spec.ordered(trial)
            exists = all(evaluate(count, trial, spec.where) >= 0 for count in counts)
            return exists and (not fixed or _in_range(fixed, Layout(spec, trial)))
        except SpecError:
            return False

    def distinct_axes(trial: dict[str, int]) -> int:
        return len({1, *(evaluate(size, trial, spec.where) for size in axes | set(spec.dims.values()))})

    # One size at a time, so that the sizes fit throughout; twice, as a smaller divisor frees its multiple.
    tiny = dict(sizes)
    for name in [*tiny, *tiny]:
        trials = (tiny | {name: size} for size in range(SMALLEST, tiny[name] + SMALLEST + CANDIDATES))
        tiny = max(islice(filter(fits, trials), CANDIDATES), key=distinct_axes, default=tiny)
    return tiny


def _is_fixed(index: sympy.Expr) -> bool:
    return not any(isinstance(x, Declaration | Read) for x in tensors_in(index))


def _in_range(lookups: list[Lookup], layout: Layout) -> bool:
    numbers = Arithmetic()
    known: Known = {size: numbers.constant(layout.sizes[name]) for name, size in layout.spec.dims.items()}
    for tensor in tensors_in(*(lookup.operands[1] for lookup in lookups)):
        known[tensor] = operations.evaluate(tensor, layout, known, numbers)
    return not any(index_errors(x, compute(x.operands[1], known, numbers), layout).any() for x in lookups)


def _margins(tensor: Tensor) -> list[sympy.Expr]:
    """What must be a whole number, and not negative, for a tensor to exist."""
    if isinstance(tensor, Slice):
        whole = shape_of(tensor.operands[0])[tensor.axis]
        return [tensor.start, whole - tensor.start - tensor.shape[tensor.axis]]
    if isinstance(tensor, Reshape):
        surplus = sympy.sympify(math.prod(tensor.shape) - math.prod(shape_of(tensor.operands[0])))
        return [surplus, -surplus]
    return []
