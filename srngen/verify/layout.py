"""A spec at concrete sizes, and the search for tiny sizes that it allows."""

import math
from collections.abc import Hashable, Mapping
from functools import cache, cached_property
from graphlib import TopologicalSorter
from itertools import islice
from typing import Any

import sympy

from srngen.errors import Location, SpecError
from srngen.language import Recurrence
from srngen.language.declarations import Read, Static
from srngen.language.sizes import evaluate
from srngen.language.tensors import Reshape, Slice, Tensor, shape_of, tensors_in
from srngen.verify.elementwise import operands_of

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
        self.lags = {self.number(lag) for each in lags.values() for lag in each}
        # What depends on Params and numbers alone, and so is computed once.
        self.constants: set[sympy.Basic] = set()
        for part in self.parts:
            if not isinstance(part, Read | Static) and self.constants.issuperset(operands_of(part)):
                self.constants.add(part)
        # What has been measured on trials at these sizes.
        self.measured: dict[Hashable, Any] = {}

    @cached_property
    def roots(self) -> list[tuple[sympy.Expr, Location]]:
        """Every right side, and the initial value of all that has a state, with its line."""
        initial = [self.spec.declarations[name] for name in self.depths]
        return [(x.value, x.where) for x in self.equations] + [(x.initial, x.where) for x in initial]

    @cached_property
    def parts(self) -> list[sympy.Basic]:
        """Every sub-expression that is computed, each after its operands."""
        needs, waiting = {}, [root for root, _ in self.roots]
        while waiting:
            if (part := waiting.pop()) not in needs:
                needs[part] = operands_of(part)
                waiting += needs[part]
        return list(TopologicalSorter(needs).static_order())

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
