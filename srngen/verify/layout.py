"""A spec at concrete sizes, and the search for tiny sizes that it allows."""

import math
from collections.abc import Mapping
from functools import cache
from itertools import islice

import sympy

from srngen.errors import SpecError
from srngen.language import Recurrence
from srngen.language.declarations import Read
from srngen.language.sizes import evaluate
from srngen.language.tensors import Reshape, Slice, Tensor, shape_of, tensors_in

# Below this, layer_norm's result hardly depends on its operand, and an axis may be mistaken for the batch.
SMALLEST = 4
CANDIDATES = 6


class Layout:
    """Shapes, lags and the state's form, worked out from the contract and not from the compiler."""

    def __init__(self, spec: Recurrence, sizes: Mapping[str, int]) -> None:
        self.spec, self.sizes = spec, dict(sizes)
        self.equations = spec.ordered(sizes)
        self.number = cache(lambda size: evaluate(size, sizes, spec.where))
        self.shapes = {name: self.shape(each) for name, each in spec.declarations.items()}
        self.tensors = [tensors_in(equation.value) for equation in self.equations]

        lags: dict[str, list[sympy.Expr]] = {}
        reads = [(read.declaration.name, read.offset) for each in self.equations for read in each.reads]
        for name, offset in [*reads, *((var.name, 0) for var in spec.outputs)]:
            lags.setdefault(name, []).append(sympy.sympify(spec.offset(name) - offset))
        depths = {name: max(map(self.number, each)) for name, each in lags.items()}
        self.depths = {name: depth for name, depth in depths.items() if depth}
        # The names whose state has a leading axis of lags.
        self.stacked = {name for name in self.depths if sympy.Max(*lags[name]) != 1}

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.number(size) for size in tensor.shape)

    def lag(self, read: Read) -> int:
        return self.spec.offset(read.declaration.name) - self.number(read.offset)

    def state_shape(self, name: str, batch: int) -> tuple[int, ...]:
        lags = (self.depths[name],) if name in self.stacked else ()
        return (*lags, batch, *self.shapes[name])


def tiny_sizes(spec: Recurrence, sizes: Mapping[str, int]) -> dict[str, int]:
    """Small sizes at which the axes differ, and every split, slice, reshape and lag still fits."""
    values = [equation.value for equation in spec.equations.values()]
    tensors = tensors_in(*spec.declarations.values(), *values, *(var.initial for var in spec.vars.values()))
    axes = {size for tensor in tensors for size in tensor.shape}
    counts = {size - 1 for size in axes}.union(*map(_margins, tensors))

    def fits(trial: dict[str, int]) -> bool:
        try:
            spec.ordered(trial)
            return all(evaluate(count, trial, spec.where) >= 0 for count in counts)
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


def _margins(tensor: Tensor) -> list[sympy.Expr]:
    """What must be a whole number, and not negative, for a tensor to exist."""
    if isinstance(tensor, Slice):
        whole = shape_of(tensor.operands[0])[tensor.axis]
        return [tensor.start, whole - tensor.start - tensor.shape[tensor.axis]]
    if isinstance(tensor, Reshape):
        surplus = sympy.sympify(math.prod(tensor.shape) - math.prod(shape_of(tensor.operands[0])))
        return [surplus, -surplus]
    return []
