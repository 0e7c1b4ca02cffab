"""A spec at concrete sizes."""

import math
from collections.abc import Hashable, Mapping
from functools import cache, cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import sympy

from srngen.errors import Location
from srngen.language import Recurrence
from srngen.language.composite import alike
from srngen.language.declarations import Read, Static
from srngen.language.expressions import shape_of
from srngen.language.sizes import evaluate
from srngen.language.tensors import Gather, Gradient, ScatterAdd, Tensor, Window, tensors_in
from srngen.verify.elementwise import operands_of


class Inside(NamedTuple):
    """The parts of the scalar that a Gradient differentiates, each after its operands."""

    # Those that are its variable, those that depend on it, and the rest.
    uses: list[sympy.Basic]
    computed: list[sympy.Basic]
    held: list[sympy.Basic]


class Layout:
    """Shapes, lags and the state's form, worked out from the contract and not from the compiler."""

    def __init__(self, spec: Recurrence, sizes: Mapping[str, int]) -> None:
        self.spec, self.sizes = spec, dict(sizes)
        self.equations = spec.ordered(sizes)
        self.number = cache(lambda size: evaluate(size, sizes, spec.where))
        self.shape, self.rows, self.inside = cache(self._shape), cache(self._rows), cache(_inside)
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
        self.state_size = sum(math.prod(self.state_shape(name, 1)) for name in self.depths)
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
        return _parts_of([root for root, _ in self.roots])

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.number(size) for size in tensor.shape)

    def _rows(self, lookup: Gather | ScatterAdd) -> int:
        """The size of the axis that its indices count along."""
        if isinstance(lookup, Gather):
            return self.number(shape_of(lookup.operands[0])[lookup.axis])
        return self.shape(lookup)[0]

    def lag(self, read: Read) -> int:
        return self.spec.offset(read.declaration.name) - self.number(read.offset)

    def state_shape(self, name: str, batch: int) -> tuple[int, ...]:
        lags = (self.depths[name],) if name in self.stacked else ()
        return (*lags, batch, *self.shapes[name])


def _parts_of(roots: list[sympy.Basic]) -> list[sympy.Basic]:
    needs, waiting = {}, list(roots)
    while waiting:
        if (part := waiting.pop()) not in needs:
            needs[part] = operands_of(part)
            waiting += needs[part]
    return list(TopologicalSorter(needs).static_order())


def _inside(gradient: Gradient) -> Inside:
    (scalar, by), inside, moving = gradient.operands, Inside([], [], []), set[sympy.Basic]()
    for part in _parts_of([scalar]):
        if alike(part, by):
            inside.uses.append(part)
        elif not isinstance(part, Window) and moving.intersection(operands_of(part)):
            inside.computed.append(part)
        else:
            inside.held.append(part)
            continue
        moving.add(part)
    return inside
